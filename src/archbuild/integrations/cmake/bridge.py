"""Answers the CMake package's requests."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from archbuild import pipeline as api
from archbuild.config.settings import FILE_NAME, read_settings
from archbuild.config.sources import load_project
from archbuild.errors import ArchbuildError, report, suggestion
from archbuild.files import write_if_changed
from archbuild.integrations import announce
from archbuild.integrations.cmake import audit, checks, graph, language, reply, settings
from archbuild.integrations.cmake.description import LANGUAGES, Description, read_description
from archbuild.integrations.cmake.script import as_list, command
from archbuild.model.plan import GroupPlan
from archbuild.model.project import BuildFile, Project, Settings, identifier
from archbuild.model.toolkit import Toolkit


@dataclass(frozen=True)
class _Context:
    build: Description
    root: Path
    settings: Settings
    request: api.Request
    toolkit: Toolkit

    def load(self, files: list[BuildFile], *, scan: bool = False) -> Project:
        return load_project(self.root, self.settings, files, scan=scan, build_dir=self.build.binary_dir)

    def watch(self, project: Project, generated: set[Path]) -> str:
        """Any source could gain a declaration, so a change to any of them plans again."""
        paths = [self.root / FILE_NAME, *(source.path for source in project.sources if source.path not in generated)]
        return command("_archbuild_watch", as_list(path.as_posix() for path in paths if path.exists()))


def main(step: str, request_file: str) -> int:
    steps: dict[str, Callable[[_Context], Iterator[str]]] = {
        "find-compiler": _find_compiler,
        "query": _query,
        "apply": _apply,
    }
    try:
        if step == "check-generated":
            checks.check_generated(Path(request_file))
        elif step == "audit":
            audit.run(Path(request_file))
        else:
            context = _open(read_description(Path(request_file)), needs_language=step != "find-compiler")
            write_if_changed(Path(request_file).with_suffix(".cmake"), "".join(steps[step](context)))
    except ArchbuildError as error:
        return report(error)
    return 0


def _open(build: Description, *, needs_language: bool) -> _Context:
    if needs_language and set(LANGUAGES.values()).isdisjoint(build.languages):
        raise ArchbuildError(
            "Neither CUDA nor HIP is enabled.\nCall archbuild_enable_language() before archbuild's other functions."
        )
    request = settings.make_request(build)
    root = settings.find_project(build, request)
    declared = read_settings(root)
    request = settings.with_given_compiler(request, build, declared)
    toolkit = api.detect_for_build(declared, request)
    return _Context(build, root, declared, settings.with_edited_architectures(request, build, toolkit), toolkit)


def _find_compiler(context: _Context) -> Iterator[str]:
    return language.describe_compiler(context.toolkit)


def _query(context: _Context) -> Iterator[str]:
    project = context.load([], scan=True)
    groups = {
        identifier(group.name): group for group in api.plan_project(project, context.toolkit, context.request).groups
    }
    (asked,) = context.build.queries
    if identifier(asked) not in groups:
        hint = suggestion(
            asked, (group.name for group in groups.values()), "Groups are under [tool.archbuild.kernels]."
        )
        raise ArchbuildError(f"archbuild_query(): there is no group '{asked}'.\n{hint}")
    yield context.watch(project, set())
    for name, group in [(asked, groups[identifier(asked)]), *((group.name, group) for group in groups.values())]:
        for field, value in (("IMAGES", as_list(group.code)), ("BUILT", "TRUE" if _will_build(group) else "FALSE")):
            yield command("set_property", "GLOBAL", "PROPERTY", f"_ARCHBUILD_{field}_{os.fsencode(name).hex()}", value)


def _will_build(group: GroupPlan) -> bool:
    """A group with no files yet is asked about by the generator of those files."""
    return group.built if group.dispatch else bool(group.code)


def _apply(context: _Context) -> Iterator[str]:
    build = context.build
    compiled = [(target, source) for target in build.targets.values() for source in graph.sources_of(build, target)]
    generated = {source.path for _, source in compiled if source.generated}
    # GPU sources come last, to prevail where another target compiles the same file as host code.
    managed = sorted((source for target, source in compiled if target.managed), key=lambda source: source.on_gpu)
    unmanaged = [BuildFile(s.path, generated=s.generated) for target, s in compiled if s.on_gpu and not target.managed]
    files = [*_declared_among(unmanaged, context), *_files_of_queried_groups(context)]
    project = context.load([*files, *(BuildFile(Path(s.spelt), s.on_gpu, s.generated) for s in managed)])

    request = replace(context.request, outside_flags=tuple(checks.outside_flags(build, context.toolkit)))
    plan = api.plan_project(project, context.toolkit, request)
    plan = api.with_diagnostics(plan, checks.check_targets(build, plan), context.settings)
    announce.announce(plan, {source.path for source in managed if source.on_gpu}, prefix="-- ")
    api.enforce(plan)
    yield context.watch(project, generated)
    yield from reply.apply_plan(build, plan, context.root)
    yield from audit.arrange(build, plan, context.settings)


def _declared_among(files: list[BuildFile], context: _Context) -> list[BuildFile]:
    """Of other targets' files, those that declare something. A fault in one is not archbuild's to report."""
    with suppress(ArchbuildError):
        sources = context.load(files).sources if files else ()
        declared = {source.path for source in sources if any(group for group, _ in source.memberships)}
        return [file for file in files if file.path in declared]
    return []


def _files_of_queried_groups(context: _Context) -> list[BuildFile]:
    """A file that forms its own group is in no target once a query has ruled it out, but the header must know it."""
    asked = set(map(identifier, context.build.queries)) - {identifier(group.name) for group in context.settings.groups}
    sources = context.load([], scan=True).sources if asked else ()
    return [
        BuildFile(s.path)
        for s in sources
        if any(group and identifier(group.name) in asked for group, _ in s.memberships)
    ]
