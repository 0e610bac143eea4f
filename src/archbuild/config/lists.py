"""Chooses the target list among the settings that can hold one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from archbuild import log
from archbuild.config.targets import parse_list
from archbuild.hardware.facts import PLATFORMS, Platform
from archbuild.model.project import Settings
from archbuild.model.target import ListKind, TargetList


def other_tools_variables(platform: Platform) -> tuple[str, ...]:
    """The variables in which other tools keep a platform's list, the strongest first."""
    match platform:
        case "cuda":
            return ("CMAKE_CUDA_ARCHITECTURES", "TORCH_CUDA_ARCH_LIST", "CUDAARCHS")
        case "hip":
            return ("CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS", "PYTORCH_ROCM_ARCH", "GPU_ARCHS")


OWN_VARIABLE = "ARCHBUILD_TARGETS"
LIST_VARIABLES = (OWN_VARIABLE, *(name for platform in PLATFORMS for name in other_tools_variables(platform)))
_SPELT_AS_IN_CMAKE = ("CMAKE_CUDA_ARCHITECTURES", "CUDAARCHS")


@dataclass(frozen=True)
class ListSources:
    """Every location that may hold the target list."""

    settings: Settings
    explicit: tuple[str, str] | None = None
    """The option that the user gave a list with, and that list."""
    variables: Mapping[str, str] = field(default_factory=dict)

    def for_platform(self, platform: Platform) -> TargetList | None:
        """The first list that is set and not empty. Those that it overrides are not even parsed."""
        return self._explicit() or self._in_variables(platform) or self.settings.targets

    def sole_platform(self, of_overrides: Iterable[Platform] = ()) -> Platform | None:
        """The platform that the lists name, if they name only one. Overrides may yet bring lists for others."""
        if explicit := self._explicit():
            named = explicit.platforms
        else:
            named = self._platforms_of_variables()
            if len(named) != 1 and self.settings.targets:
                named = self.settings.targets.platforms.union(of_overrides)
        return named.pop() if len(named) == 1 else None

    def _explicit(self) -> TargetList | None:
        if self.explicit and (given := _parsed(*self.explicit, "explicit")):
            return given
        return _parsed(OWN_VARIABLE, self.variables.get(OWN_VARIABLE, ""), "variable")

    def _variables_for(self, platform: Platform) -> Sequence[str]:
        """Another tool's variable keeps to its platform, even where the project names it."""
        of_other_tools = other_tools_variables(platform)
        if self.settings.target_variables is None:
            return of_other_tools
        return [name for name in self.settings.target_variables if name in of_other_tools or name not in LIST_VARIABLES]

    def _in_variables(self, platform: Platform) -> TargetList | None:
        names = self._variables_for(platform)
        for name in other_tools_variables(platform):
            if name not in names and self.variables.get(name):
                log.debug("%s is skipped, since `target-variables` does not name it.", name)
        for_another_platform = None
        for name in names:
            found = _parsed(name, self.variables.get(name, ""), "other-tool")
            # A project may have a variable of its own for each vendor.
            if found and name not in LIST_VARIABLES and not found.has_entry_for(platform):
                for_another_platform = for_another_platform or found
            elif found:
                return found
        return for_another_platform

    def _platforms_of_variables(self) -> set[Platform]:
        named = set()
        for platform in PLATFORMS:
            for name in filter(self.variables.get, self._variables_for(platform)):
                if name in LIST_VARIABLES:
                    named.add(platform)
                elif own := _parsed(name, self.variables[name], "other-tool"):
                    named |= own.platforms
        return named


def _parsed(origin: str, text: str, kind: ListKind) -> TargetList | None:
    entries = parse_list(text, origin, bare_has_ptx=origin in _SPELT_AS_IN_CMAKE)
    return TargetList(entries, origin, kind) if entries else None


def fallback_list(*, has_gpus: bool) -> TargetList:
    """The list for a build in which nothing sets one."""
    if has_gpus:
        return TargetList(("native",), "this machine's GPUs", "machine")
    return TargetList(("all-major",), "all-major", "guess")
