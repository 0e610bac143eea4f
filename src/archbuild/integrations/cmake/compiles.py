"""Describes a CMake project's compiles and links to the pipeline, and finds settings that would defeat its plan."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from archbuild.compilers.flags import include_dirs_in, without_options_holding
from archbuild.compilers.splitting import split_as_shell
from archbuild.hardware.facts import Platform, language_of
from archbuild.integrations.cmake import description
from archbuild.integrations.cmake.description import CMakeTarget, Description
from archbuild.integrations.cmake.script import is_true
from archbuild.model.build import Build, GpuCompile, Link, OptionList, all_arguments
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import BuildFile, Project
from archbuild.pipeline import Resolved
from archbuild.wording import series

_UNDECIDED = "archbuild-undecided"
_FIX_IF_EMPTY = "create it only if archbuild_query(<group> BUILT ...) says so."


@dataclass(frozen=True)
class Compiles:
    """How each target of a project compiles its GPU sources."""

    cmake: Description
    platform: Platform

    def of(self, targets: Iterable[CMakeTarget]) -> tuple[GpuCompile, ...]:
        return tuple(each for target in targets for each in self._by_target[target])

    @cached_property
    def _by_target(self) -> dict[CMakeTarget, list[GpuCompile]]:
        return {target: self._of_target(target) for target in self.cmake.targets.values()}

    def _of_target(self, target: CMakeTarget) -> list[GpuCompile]:
        sources = description.gpu_sources_of(self.cmake, target)
        common = self._options_of_target(target) if sources else []
        compiles = []
        for source in sources:
            location = f"A compile property of {source.path.name}"
            own = [
                *self._options(location, source.compile_flags),
                *self._options(location, source.compile_options, is_list=True),
            ]
            compiles.append(GpuCompile(source.path, (*common, *own), self._is_separable(target)))
        return compiles

    def _options_of_target(self, target: CMakeTarget) -> list[OptionList]:
        """In the order in which CMake writes them."""
        lists = []
        for name, text in target.settings.items():
            if name.startswith(f"CMAKE_{language_of(self.platform)}_FLAGS") and text.strip():
                lists.append(OptionList(name, split_as_shell(text)))
        of_target = f"of the target '{target.name}'"
        lists += self._options(f"COMPILE_FLAGS {of_target}", target.settings["COMPILE_FLAGS"])
        lists += self._options(f"COMPILE_OPTIONS {of_target}", target.settings["COMPILE_OPTIONS"], is_list=True)
        for other in description.dependencies(self.cmake, target):
            name = "INTERFACE_COMPILE_OPTIONS"
            lists += self._options(f"{name} of the target '{other.name}'", other.settings[name], is_list=True)
        return lists

    def _options(self, location: str, text: str, *, is_list: bool = False) -> list[OptionList]:
        """A list has one argument in each item, unless that starts with `SHELL:`. A shell splits any other text."""
        arguments: list[str] = []
        for item, is_decided in self.cmake.expressions.items(text, language_of(self.platform)):
            item = item.replace("\\;", ";") if is_decided else _UNDECIDED
            is_one_argument = is_list and not item.startswith("SHELL:")
            arguments += [item] if is_one_argument else split_as_shell(item.removeprefix("SHELL:"))
        # What is not decided may be the value of the option before it.
        known = without_options_holding(_UNDECIDED, arguments, self.platform)
        return [OptionList(location, known)] if known else []

    def _is_separable(self, target: CMakeTarget) -> bool:
        match self.platform:
            case "cuda":
                return target.separable
            case "hip":
                return False  # CMake has no such property for HIP.


def with_targets(build: Build, compiles: Compiles, ruled_out: Iterable[Path]) -> Build:
    """The build with the files, compiles and links of the managed targets, and the files that a query ruled out."""
    cmake = compiles.cmake
    parts = {target: [part for part in description.parts_of(cmake, target) if part.managed] for target in cmake.managed}
    # A library that is linked into another managed target is judged as a part of that one.
    within_another = {part for whole, its_parts in parts.items() for part in its_parts if part is not whole}
    binaries = []
    device_links = []
    for target in cmake.managed:
        name = f"the target '{target.name}'"
        if target not in within_another:
            binaries.append(Link(name, compiles.of(parts[target]), _FIX_IF_EMPTY))
        if description.links_device_code(target):
            device_links.append(Link(name, compiles.of(description.unlinked_parts(cmake, target))))
    lists = dict.fromkeys(options for each in compiles.of(cmake.managed) for options in each.options)
    options = all_arguments(lists)
    return replace(
        build,
        files=(*_files_of_other_targets(cmake), *map(BuildFile, ruled_out), *_managed_files(cmake)),
        include_dirs=(*_include_dirs(cmake, language_of(compiles.platform)), *include_dirs_in(options)),
        compiles=compiles.of(cmake.managed),
        binaries=tuple(binaries),
        device_links=tuple(device_links),
    )


def _managed_files(cmake: Description) -> list[BuildFile]:
    sources = [source for target in cmake.managed for source in description.sources_of(cmake, target)]
    # GPU sources come last, to prevail where another target compiles the same file as host code.
    sources.sort(key=lambda source: source.on_gpu)
    return [BuildFile(Path(source.spelt), source.on_gpu, source.generated) for source in sources]


def _files_of_other_targets(cmake: Description) -> list[BuildFile]:
    """The GPU sources of unmanaged targets. They are read to warn that their declarations have no effect."""
    others = [target for target in cmake.targets.values() if not target.managed]
    sources = [source for target in others for source in description.gpu_sources_of(cmake, target)]
    return [BuildFile(source.path, generated=source.generated, compiled=False) for source in sources]


def _include_dirs(cmake: Description, language: str) -> tuple[str, ...]:
    lists = []
    for target in cmake.managed:
        lists.append(target.settings["INCLUDE_DIRECTORIES"])
        lists += [other.settings["INTERFACE_INCLUDE_DIRECTORIES"] for other in description.dependencies(cmake, target)]
    directories = [item.text for text in lists for item in cmake.expressions.items(text, language) if item.is_decided]
    return tuple(dict.fromkeys(directories))


def check_targets(compiles: Compiles, resolved: Resolved) -> Iterator[Diagnostic]:
    cmake = compiles.cmake
    for target in cmake.managed:
        yield from _check_own_architectures(cmake, target, language_of(resolved.plan.toolkit.platform))
    for target in cmake.targets.values():
        if description.links_device_code(target):
            inputs = []
            for part in description.unlinked_parts(cmake, target):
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
            fix="Remove the property, and narrow those files with `needs` or `images`.",
        )


def _check_link_is_managed(cmake: Description, target: CMakeTarget, inputs: list[CMakeTarget]) -> Iterator[Diagnostic]:
    """A device link and the `inputs` that have relocatable code must all get their images from the plan, or none."""
    involved = list(dict.fromkeys((target, *inputs)))
    unmanaged = [part.name for part in involved if not part.managed]
    if not inputs or len(unmanaged) == len(involved):
        return
    if unmanaged:
        summary = f"archbuild plans only a part of the device link of '{target.name}'."
        fix = f"Call archbuild_apply({' '.join(unmanaged)})."
    elif not cmake.device_link_takes_options:
        summary = f"Under the old policy CMP0105, CMake gives no options to the device link of '{target.name}'."
        fix = "Begin the project with cmake_minimum_required(VERSION 3.25)."
    else:
        return
    cost = "The link would take other images than the code has, and leave the kernels out."
    yield Diagnostic("mixed-device-link", "error", summary, cost=cost, fix=fix)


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
                fix=f"Call archbuild_apply({target.name}).",
            )
