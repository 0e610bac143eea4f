"""Finds the ways in which a CMake project could defeat its plan."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from archbuild.config.comments import read_declarations
from archbuild.config.settings import read_settings
from archbuild.errors import ArchbuildError
from archbuild.files import read_text
from archbuild.integrations.cmake import graph
from archbuild.integrations.cmake.description import LANGUAGES, CMakeTarget, Description, is_true
from archbuild.integrations.cmake.settings import option_words
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.plan import Plan, SourcePlan
from archbuild.model.toolkit import Toolkit
from archbuild.planning.linking import check_device_link, nothing_left
from archbuild.wording import series


def outside_flags(build: Description, toolkit: Toolkit) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The options that managed targets get from CMake, each list with its place."""
    variable = f"CMAKE_{LANGUAGES[toolkit.platform]}_FLAGS"
    for target in (target for target in build.targets.values() if target.managed):
        for name, text in target.options.items():
            if name.startswith(variable):
                yield name, option_words(text)
            elif name.startswith("COMPILE_"):
                yield f"{name} of the target '{target.name}'", option_words(text)
        for other in graph.dependencies(build, target):
            name = "INTERFACE_COMPILE_OPTIONS"
            yield f"{name} of the target '{other.name}'", option_words(other.options[name])
        for source in graph.sources_of(build, target):
            if source.options.strip():
                yield f"A compile property of {source.path.name}", option_words(source.options)


def check_targets(build: Description, plan: Plan) -> Iterator[Diagnostic]:
    names = {source.path: name for name, source in plan.sources.items()}

    def gpu_sources(*targets: CMakeTarget) -> dict[str, SourcePlan]:
        paths = (s.path for target in targets for s in graph.sources_of(build, target) if s.on_gpu and s.path in names)
        return {names[path]: plan.sources[names[path]] for path in paths}

    managed = [target for target in build.targets.values() if target.managed]
    wholes = {target: [part for part in graph.parts_of(build, target) if part.managed] for target in managed}
    for target, parts in wholes.items():
        yield from _check_own_architectures(build, target, LANGUAGES[plan.toolkit.platform])
        # A library that is linked into another managed target is judged as a part of that one.
        within_another = any(target in others[1:] for others in wholes.values())
        sources = gpu_sources(*parts)
        if sources and not within_another and not any(source.code for source in sources.values()):
            cure = "Add a target GPU that they serve, or create it only if archbuild_query(<group> BUILT ...) says so."
            raise nothing_left(f"The target '{target.name}'", sources, plan, cure)

    planned = gpu_sources(*managed)
    for target in build.targets.values():
        if graph.links_device_code(target):
            inputs = graph.device_link_inputs(build, target)
            yield from _check_link_is_managed(build, target, inputs)
            if target.managed:
                yield from check_device_link(f"the target '{target.name}'", gpu_sources(*inputs))
        if missed := [name for name, source in gpu_sources(target).items() if source.groups and name not in planned]:
            yield Diagnostic.of(
                "warning",
                "unmatched-sources",
                f"The target '{target.name}' compiles {series(missed, limit=3)} without archbuild.",
                "The declarations have no effect there, so a kernel may be missing or hollow.",
                f"Call archbuild_apply({target.name}).",
            )


def _check_own_architectures(build: Description, target: CMakeTarget, language: str) -> Iterator[Diagnostic]:
    own = target.options[f"{language}_ARCHITECTURES"]
    if is_true(own) and own != build.value(f"CMAKE_{language}_ARCHITECTURES"):
        yield Diagnostic.of(
            "warning",
            "stray-arch-flag",
            f"The target '{target.name}' has {language}_ARCHITECTURES of its own, '{own}'.",
            "archbuild overrides that, and builds the target from its list like any other.",
            "Remove the property, and narrow those files with `needs` or `images`.",
        )


def _check_link_is_managed(build: Description, target: CMakeTarget, inputs: list[CMakeTarget]) -> Iterator[Diagnostic]:
    involved = [part for part in inputs if any(source.on_gpu for source in graph.sources_of(build, part))]
    if not involved or not any(part.managed for part in (target, *involved)):
        return
    cost = "The link would take other images than the code has, and leave the kernels out."
    if unmanaged := [part.name for part in dict.fromkeys((target, *involved)) if not part.managed]:
        headline = f"archbuild plans only a part of the device link of '{target.name}'."
        yield Diagnostic.of(
            "error", "mixed-device-link", headline, cost, f"Call archbuild_apply({' '.join(unmanaged)})."
        )
    elif not build.device_link_takes_options:
        headline = f"Under the old policy CMP0105, CMake gives no options to the device link of '{target.name}'."
        cure = "Begin the project with cmake_minimum_required(VERSION 3.25)."
        yield Diagnostic.of("error", "mixed-device-link", headline, cost, cure)


def expectations(root: Path, generated: Mapping[str, SourcePlan]) -> str:
    """What `check_generated` needs, at build time, to know of the plan."""
    files = {name: {"path": str(s.path), "needs": s.needs, "wants": s.wants} for name, s in generated.items()}
    return json.dumps({"root": str(root), "files": files}, indent=1)


def check_generated(expectations_file: Path) -> None:
    expected = json.loads(expectations_file.read_text(encoding="utf-8"))
    features = read_settings(Path(expected["root"])).features
    for name, planned in expected["files"].items():
        found = read_declarations(read_text(Path(planned["path"])), name, features)
        unplanned = [f'needs = "{f.name}"' for f in found.needs if f.name not in planned["needs"]]
        unplanned += [f'wants = "{f.name}"' for f in found.wants if f.name not in planned["needs"] + planned["wants"]]
        if unplanned:
            raise ArchbuildError(
                f"{name} declares features in a comment, but it is generated after the plan is made.\n"
                f'Put it in a group under [tool.archbuild.kernels], with sources = "{name}" and {series(unplanned)}.'
            )
