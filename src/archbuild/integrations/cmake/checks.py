"""Finds the ways in which a CMake project could defeat its plan."""

from collections.abc import Iterator

from archbuild.hardware.facts import language_of
from archbuild.integrations.cmake import graph
from archbuild.integrations.cmake.compiles import Compiles
from archbuild.integrations.cmake.description import CMakeTarget, Description
from archbuild.integrations.cmake.script import is_true
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import Project
from archbuild.pipeline import Resolved
from archbuild.wording import series


def check_targets(compiles: Compiles, resolved: Resolved) -> Iterator[Diagnostic]:
    cmake = compiles.cmake
    for target in cmake.managed:
        yield from _check_own_architectures(cmake, target, language_of(resolved.plan.toolkit.platform))
    for target in cmake.targets.values():
        if graph.links_device_code(target):
            inputs = []
            for part in graph.unlinked_parts(cmake, target):
                if any(resolved.is_relocatable(each) for each in compiles.of([part])):
                    inputs.append(part)
            yield from _check_link_is_managed(cmake, target, inputs)
    yield from _check_declarations_are_applied(compiles, resolved.project)


def _check_own_architectures(cmake: Description, target: CMakeTarget, language: str) -> Iterator[Diagnostic]:
    """CMake gives each target the list in its variable, so only a list that differs is the project's doing."""
    own = target.settings[f"{language}_ARCHITECTURES"]
    if is_true(own) and own != cmake.value(f"CMAKE_{language}_ARCHITECTURES"):
        yield Diagnostic(
            "stray-arch-flag",
            "warning",
            f"The target '{target.name}' has {language}_ARCHITECTURES of its own, '{own}'.",
            cost="archbuild overrides that, and builds the target from its list like any other.",
            cure="Remove the property, and narrow those files with `needs` or `images`.",
        )


def _check_link_is_managed(cmake: Description, target: CMakeTarget, inputs: list[CMakeTarget]) -> Iterator[Diagnostic]:
    """A device link and the `inputs` that have relocatable code must all get their images from the plan, or none."""
    involved = list(dict.fromkeys((target, *inputs)))
    unmanaged = [part.name for part in involved if not part.managed]
    if not inputs or len(unmanaged) == len(involved):
        return
    if unmanaged:
        summary = f"archbuild plans only a part of the device link of '{target.name}'."
        cure = f"Call archbuild_apply({' '.join(unmanaged)})."
    elif not cmake.device_link_takes_options:
        summary = f"Under the old policy CMP0105, CMake gives no options to the device link of '{target.name}'."
        cure = "Begin the project with cmake_minimum_required(VERSION 3.25)."
    else:
        return
    cost = "The link would take other images than the code has, and leave the kernels out."
    yield Diagnostic("mixed-device-link", "error", summary, cost=cost, cure=cure)


def _check_declarations_are_applied(compiles: Compiles, project: Project) -> Iterator[Diagnostic]:
    """A file that declares its needs, and that only unmanaged targets compile, is built as if it declared nothing."""
    unplanned = {source.path: source.name for source in project.unplanned}
    for target in compiles.cmake.targets.values():
        if missed := [unplanned[each.path] for each in compiles.of([target]) if each.path in unplanned]:
            yield Diagnostic(
                "unmatched-sources",
                "warning",
                f"The target '{target.name}' compiles {series(missed, limit=3)} without archbuild.",
                cost="The declarations have no effect there, so a kernel may be missing or hollow.",
                cure=f"Call archbuild_apply({target.name}).",
            )
