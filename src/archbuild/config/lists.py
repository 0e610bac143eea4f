"""Chooses the target list among the settings that can hold one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from archbuild.config.spellings import parse_list
from archbuild.hardware.facts import PLATFORMS, Platform
from archbuild.model.target import TargetList

CUSTOMARY: Mapping[Platform, tuple[str, ...]] = {
    "cuda": ("CMAKE_CUDA_ARCHITECTURES", "TORCH_CUDA_ARCH_LIST", "CUDAARCHS"),
    "hip": ("CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS", "PYTORCH_ROCM_ARCH", "GPU_ARCHS"),
}
LIST_VARIABLES = ("ARCHBUILD_TARGETS", *CUSTOMARY["cuda"], *CUSTOMARY["hip"])
_CMAKE_SPELLING = ("CMAKE_CUDA_ARCHITECTURES", "CUDAARCHS")


@dataclass(frozen=True)
class ListSources:
    project: TargetList | None
    explicit: tuple[str, str] | None = None
    """The option that the user gave a list with, and that list."""
    variables: Mapping[str, str] = field(default_factory=dict)

    def for_platform(self, platform: Platform) -> TargetList | None:
        """The first list that is set and not empty. Those that it outranks are not even parsed."""
        return next(self._explicit(), None) or next(self._customary(platform), None) or self.project

    def sole_platform(self) -> Platform | None:
        """The vendor that the list names, if it names only one."""
        if explicit := next(self._explicit(), None):
            named = explicit.platforms
        else:
            named = {platform for platform in PLATFORMS if any(self.variables.get(v) for v in CUSTOMARY[platform])}
            if self.project and len(named) != 1:
                named = self.project.platforms
        return next(iter(named)) if len(named) == 1 else None

    def _explicit(self) -> Iterator[TargetList]:
        if self.explicit:
            yield from _parsed(*self.explicit, "explicit")
        yield from _parsed("ARCHBUILD_TARGETS", self.variables.get("ARCHBUILD_TARGETS", ""), "explicit")

    def _customary(self, platform: Platform) -> Iterator[TargetList]:
        for name in CUSTOMARY[platform]:
            yield from _parsed(name, self.variables.get(name, ""), "customary")


def _parsed(origin: str, text: str, kind: Literal["explicit", "customary"]) -> Iterator[TargetList]:
    if entries := parse_list(text, origin, bare_has_ptx=origin in _CMAKE_SPELLING):
        yield TargetList(entries, origin, kind)


def fallback_list(*, has_gpus: bool) -> TargetList:
    if has_gpus:
        return TargetList(("native",), "this machine's GPUs", "machine")
    return TargetList(("all-major",), "all-major", "guess")
