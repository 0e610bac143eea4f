"""Describes a CMake project's compiles and links to the pipeline."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from archbuild.config.settings import read_settings
from archbuild.config.sources import load_project
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import Platform, language_of
from archbuild.integrations.cmake import graph
from archbuild.integrations.cmake.description import CMakeTarget, Description
from archbuild.integrations.cmake.expressions import options_in_list, options_in_string
from archbuild.model.build import Build, GpuCompile, Link, OptionList
from archbuild.model.project import BuildFile, identifier

_CURE_IF_EMPTY = "Add a target GPU that they serve, or create it only if archbuild_query(<group> BUILT ...) says so."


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
        language = language_of(self.platform)
        sources = graph.gpu_sources_of(self.cmake, target)
        common = self._options_of_target(target, language) if sources else []
        compiles = []
        for source in sources:
            place = f"A compile property of {source.path.name}"
            own = options_in_string(place, source.compile_flags, language)
            own += options_in_list(place, source.compile_options, language)
            compiles.append(GpuCompile(source.path, (*common, *own), relocatable=self._is_separable(target)))
        return compiles

    def _options_of_target(self, target: CMakeTarget, language: str) -> list[OptionList]:
        """In the order in which CMake writes them."""
        lists = []
        for name, text in target.settings.items():
            if name.startswith(f"CMAKE_{language}_FLAGS"):
                lists += options_in_string(name, text, language)
        of_target = f"of the target '{target.name}'"
        lists += options_in_string(f"COMPILE_FLAGS {of_target}", target.settings["COMPILE_FLAGS"], language)
        lists += options_in_list(f"COMPILE_OPTIONS {of_target}", target.settings["COMPILE_OPTIONS"], language)
        for other in graph.dependencies(self.cmake, target):
            name = "INTERFACE_COMPILE_OPTIONS"
            lists += options_in_list(f"{name} of the target '{other.name}'", other.settings[name], language)
        return lists

    def _is_separable(self, target: CMakeTarget) -> bool:
        match self.platform:
            case "cuda":
                return target.separable
            case "hip":
                return False  # CMake has no such property for HIP.


def with_targets(build: Build, compiles: Compiles) -> Build:
    """The build with the files, compiles and links of the managed targets."""
    cmake = compiles.cmake
    parts = {target: [part for part in graph.parts_of(cmake, target) if part.managed] for target in cmake.managed}
    # A library that is linked into another managed target is judged as a part of that one.
    within_another = {part for whole, its_parts in parts.items() for part in its_parts if part is not whole}
    binaries = []
    device_links = []
    for target in cmake.managed:
        name = f"the target '{target.name}'"
        if target not in within_another:
            binaries.append(Link(name, compiles.of(parts[target]), _CURE_IF_EMPTY))
        if graph.links_device_code(target):
            device_links.append(Link(name, compiles.of(graph.unlinked_parts(cmake, target))))
    return replace(
        build,
        files=(*_declaring_files_of_other_targets(build, cmake), *_queried_files(build, cmake), *_managed_files(cmake)),
        compiles=compiles.of(cmake.managed),
        binaries=tuple(binaries),
        device_links=tuple(device_links),
    )


def _managed_files(cmake: Description) -> list[BuildFile]:
    sources = [source for target in cmake.managed for source in graph.sources_of(cmake, target)]
    # GPU sources come last, to prevail where another target compiles the same file as host code.
    sources.sort(key=lambda source: source.on_gpu)
    return [BuildFile(Path(source.spelt), source.on_gpu, source.generated) for source in sources]


def _declaring_files_of_other_targets(build: Build, cmake: Description) -> list[BuildFile]:
    """These are planned so that archbuild can warn that their declarations have no effect."""
    files = []
    for target in cmake.targets.values():
        if not target.managed:
            files += [BuildFile(each.path, generated=each.generated) for each in graph.gpu_sources_of(cmake, target)]
    if not files:
        return []
    # A fault in a file that archbuild does not build is not archbuild's to report.
    with suppress(ArchbuildError):
        project = load_project(build.root, read_settings(build.root), files, scan=False, build_dir=build.build_dir)
        declaring = {source.path for source in project.sources if source.groups}
        return [file for file in files if file.path in declaring]
    return []


def _queried_files(build: Build, cmake: Description) -> list[BuildFile]:
    """A file that forms its own group is in no target once a query has ruled it out, but the header must know it."""
    settings = read_settings(build.root)
    asked = set(map(identifier, cmake.queries)) - {identifier(group.name) for group in settings.groups}
    if not asked:
        return []
    files = []
    for source in load_project(build.root, settings, [], scan=True, build_dir=build.build_dir).sources:
        if any(identifier(group.name) in asked for group in source.groups):
            files.append(BuildFile(source.path))
    return files
