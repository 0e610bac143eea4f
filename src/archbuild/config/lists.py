"""Chooses the target list among the settings that can hold one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from archbuild.config.spellings import parse_list
from archbuild.hardware.facts import PLATFORMS, Platform
from archbuild.model.target import ListKind, TargetList


def customary_variables(platform: Platform) -> tuple[str, ...]:
    """The variables in which other tools keep a platform's list, the strongest first."""
    match platform:
        case "cuda":
            return ("CMAKE_CUDA_ARCHITECTURES", "TORCH_CUDA_ARCH_LIST", "CUDAARCHS")
        case "hip":
            return ("CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS", "PYTORCH_ROCM_ARCH", "GPU_ARCHS")


OWN_VARIABLE = "ARCHBUILD_TARGETS"
LIST_VARIABLES = (OWN_VARIABLE, *(name for platform in PLATFORMS for name in customary_variables(platform)))
_SPELT_AS_IN_CMAKE = ("CMAKE_CUDA_ARCHITECTURES", "CUDAARCHS")


@dataclass(frozen=True)
class ListSources:
    """Every place that may hold the target list."""

    project: TargetList | None
    explicit: tuple[str, str] | None = None
    """The option that the user gave a list with, and that list."""
    variables: Mapping[str, str] = field(default_factory=dict)

    def for_platform(self, platform: Platform) -> TargetList | None:
        """The first list that is set and not empty. Those that it outranks are not even parsed."""
        return self._explicit() or self._customary(platform) or self.project

    def sole_platform(self) -> Platform | None:
        """The platform that the lists name, if they name only one."""
        if explicit := self._explicit():
            named = explicit.platforms
        else:
            named = {platform for platform in PLATFORMS if any(map(self.variables.get, customary_variables(platform)))}
            if len(named) != 1 and self.project:
                named = self.project.platforms
        return named.pop() if len(named) == 1 else None

    def _explicit(self) -> TargetList | None:
        if self.explicit and (given := _parsed(*self.explicit, "explicit")):
            return given
        return _parsed(OWN_VARIABLE, self.variables.get(OWN_VARIABLE, ""), "explicit")

    def _customary(self, platform: Platform) -> TargetList | None:
        for name in customary_variables(platform):
            if found := _parsed(name, self.variables.get(name, ""), "customary"):
                return found
        return None


def _parsed(origin: str, text: str, kind: ListKind) -> TargetList | None:
    entries = parse_list(text, origin, bare_has_ptx=origin in _SPELT_AS_IN_CMAKE)
    return TargetList(entries, origin, kind) if entries else None


def fallback_list(*, has_gpus: bool) -> TargetList:
    """The list for a build in which nothing sets one."""
    if has_gpus:
        return TargetList(("native",), "this machine's GPUs", "machine")
    return TargetList(("all-major",), "all-major", "guess")
