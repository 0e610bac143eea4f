"""Answers the CMake package's requests. Each answer is a CMake script."""

import os
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from archbuild import pipeline
from archbuild.config.lists import LIST_VARIABLES
from archbuild.config.settings import FILE_NAME, Configuration
from archbuild.errors import ArchbuildError, CheckFailed
from archbuild.files import write_if_changed
from archbuild.hardware.facts import language_of
from archbuild.integrations.announce import announce, announce_note
from archbuild.integrations.cmake import description, generated_sources, remembered, settings
from archbuild.integrations.cmake.audit_commands import audit_commands
from archbuild.integrations.cmake.compiles import Compiles, check_targets, with_targets
from archbuild.integrations.cmake.description import GPU_LANGUAGES, Description, read_description
from archbuild.integrations.cmake.reply import Reply
from archbuild.integrations.cmake.script import as_list, command
from archbuild.integrations.cmake.settings import find_project
from archbuild.machine.process import command_line
from archbuild.model.build import Build, Purpose
from archbuild.model.plan import GroupPlan
from archbuild.model.project import identifier
from archbuild.near_misses import name_suggestion
from archbuild.pipeline import Request, Resolved

_Answer = Callable[[Description, Build, Request], Iterator[str]]


def respond(step: str, request: Path) -> None:
    """Writes the answer beside the request."""
    answers: dict[str, _Answer] = {"find-compiler": _find_compiler, "query": _query, "apply": _apply}
    cmake = read_description(request)
    script = _watch_unmanaged(cmake) if step == "watch-unmanaged" else _ask(answers[step], cmake)
    write_if_changed(request.with_suffix(".cmake"), script)


def _ask(answer: _Answer, cmake: Description) -> str:
    if answer is not _find_compiler and set(GPU_LANGUAGES).isdisjoint(cmake.languages):
        raise ArchbuildError(
            "Neither CUDA nor HIP is enabled.\nCall archbuild_enable_language() before archbuild's other functions."
        )
    environ = remembered.environment(cmake)
    root = find_project(cmake, environ)
    configuration = Configuration(root)
    remembered.keep_environment(cmake, environ, configuration.variables)
    # Only now is it known which of CMake's variables may hold a list, so CMake must tell of them and ask again.
    untold = [name for name in configuration.target_variables if name not in (*LIST_VARIABLES, *cmake.own_variables)]
    if untold:
        return command("_archbuild_tell_of_variables", as_list(untold))
    queried = tuple(cmake.queries)
    build = Build(root, Purpose.LINK, queried=queried, build_dir=cmake.binary_dir, lasting_dir=cmake.scratch)
    return "".join(answer(cmake, build, settings.make_request(cmake, environ, configuration)))


def _watch_unmanaged(cmake: Description) -> str:
    """For a project that has found the package and then never called it. Its libraries are still held to the list."""
    libraries = [target for target in cmake.targets.values() if target.type.endswith("_LIBRARY")]
    if not any(description.gpu_sources_of(cmake, target) for target in libraries):
        return ""
    try:
        return _ask(_apply, cmake)
    except CheckFailed:
        raise
    except ArchbuildError as error:
        # The project may have meant to do without archbuild, as with a compiler that it does not know.
        print(f"archbuild: no target calls archbuild_apply(), and none will be checked. {error}", file=sys.stderr)
        return ""


def _find_compiler(cmake: Description, build: Build, request: Request) -> Iterator[str]:
    """Tells CMake which compiler to enable, and what it must know to accept it."""
    compiler = pipeline.choose_toolchain(build, request).build_compiler
    # Only now can it be seen whether the user's list was there before CMake could make one up.
    remembered.users_architectures(cmake, request.environ, compiler)
    needs = compiler.for_cmake()
    announce_note(needs.note)
    yield command("set", "language", language_of(compiler.toolkit.platform))
    yield command("set", "compiler", needs.program.as_posix())
    yield command("set", "options", command_line(needs.options))
    yield command("set", "package_dirs", as_list(directory.as_posix() for directory in needs.package_dirs))
    yield command("set", "defaults", as_list(needs.variables))
    for name, value in needs.variables.items():
        yield command("set", f"default_{name}", value)


def _query(cmake: Description, build: Build, request: Request) -> Iterator[str]:
    """Answers for every group at once, from a plan of the whole project, since no target may exist yet."""
    resolved = _plan(cmake, replace(build, scan=True), request)
    plan = resolved.plan
    by_name = {group.name: group for group in plan.groups}
    by_identifier = {group.c_name: group for group in plan.groups}
    for asked in cmake.queries:
        if asked in by_name:
            continue
        if identifier(asked) not in by_identifier:
            hint = name_suggestion(asked, by_name, "Groups are under [tool.archbuild.kernels].")
            raise ArchbuildError(f"archbuild_query(): there is no group '{asked}'.\n{hint}")
        by_name[asked] = by_identifier[identifier(asked)]

    yield _watch(resolved)
    yield command("set_property", "GLOBAL", "PROPERTY", "_ARCHBUILD_TARGETS", as_list(plan.target_names))
    for name, group in by_name.items():
        key = os.fsencode(name).hex()
        built = "TRUE" if _will_build(group) else "FALSE"
        yield command("set_property", "GLOBAL", "PROPERTY", f"_ARCHBUILD_IMAGES_{key}", as_list(group.images))
        yield command("set_property", "GLOBAL", "PROPERTY", f"_ARCHBUILD_BUILT_{key}", built)


def _will_build(group: GroupPlan) -> bool:
    """A group with no files yet is asked about by the generator of those files."""
    return group.built if group.files else bool(group.images)


def _apply(cmake: Description, build: Build, request: Request) -> Iterator[str]:
    """Plans the managed targets, and gives them their options."""
    assert request.build_platform  # A language is enabled.
    compiles = Compiles(cmake, request.build_platform)
    resolved = _plan(cmake, with_targets(build, compiles, _ruled_out_by_queries(cmake, build, request)), request)
    resolved = replace(resolved, plan=resolved.plan.with_diagnostics(check_targets(compiles, resolved)))
    compiled = {each.path for each in resolved.build.compiles}
    announce(resolved.plan, compiled, prefix="-- ", has_installer=cmake.has_installer)
    resolved.enforce()

    reply = Reply(compiles, resolved)
    sources = [source for target in cmake.targets.values() for source in description.sources_of(cmake, target)]
    yield _watch(resolved, reply.prepare(), generated={source.path for source in sources if source.generated})
    yield from reply.commands()
    yield from generated_sources.arrange_check(cmake, resolved.plan, resolved.build.root)
    yield from audit_commands(cmake, resolved, reply.workspace)


def _ruled_out_by_queries(cmake: Description, build: Build, request: Request) -> list[Path]:
    """A file with no image is in no target once a query has said so. It stays in the plan, which must tell why."""
    if not cmake.queries:
        return []
    asked = set(map(identifier, cmake.queries))
    sources = _plan(cmake, replace(build, scan=True), request).plan.sources.values()
    return [source.path for source in sources if not source.built and asked & set(map(identifier, source.groups))]


def _plan(cmake: Description, build: Build, request: Request) -> Resolved:
    toolchain = pipeline.choose_toolchain(build, request)
    lists = remembered.users_architectures(cmake, request.environ, toolchain.build_compiler)
    return pipeline.plan_with(toolchain, lists)


def _watch(resolved: Resolved, others: Iterable[Path] = (), generated: Container[Path] = ()) -> str:
    """Any source could gain a declaration, so a change to any of them plans again."""
    sources = [source for source in resolved.project.sources if source.path not in generated]
    paths = [source.path for source in sources]
    # A header is watched only while it declares, or else each edit of one would configure again.
    paths += dict.fromkeys(resolved.build.root / each.name for source in sources for each in source.included)
    # A file of the build's own would make every build configure again.
    others = [path for path in others if path not in generated]
    watched = dict.fromkeys((resolved.build.root / FILE_NAME, *paths, *others))
    existing = [path.as_posix() for path in watched if path.exists()]
    return command("_archbuild_watch", as_list(existing))
