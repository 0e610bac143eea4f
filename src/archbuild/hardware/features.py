"""Features, and the images that provide them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from archbuild.hardware.facts import FEATURES, Platform, Release
from archbuild.hardware.gpus import Gpu, known_gpus
from archbuild.hardware.images import AmdImage, CudaImage, Image


@dataclass(frozen=True, eq=False)
class Feature(ABC):
    name: str
    summary: str = field(default="", kw_only=True)

    @abstractmethod
    def provided_by(self, image: Image, release: Release | None) -> bool:
        """Whether `image` provides it when built by `release`; None stands for any release."""

    def used_in(self, code: str, platform: Platform) -> bool | None:
        """Whether PTX or AMD assembly has its instructions; None if it has none to be known by."""
        return None


@dataclass(frozen=True)
class CudaRule:
    """One entry of a feature's `cuda` table. features.toml explains the patterns."""

    lowest: int
    highest: int | None
    suffixes: tuple[str, ...]
    ptx: bool
    since: Release

    @classmethod
    def parse(cls, pattern: str, since: str) -> "CudaRule":
        if sass := re.fullmatch(r"sm_(\d+)", pattern):
            return cls(int(sass[1]), int(sass[1]), ("",), False, Release.parse(since))
        match = re.fullmatch(r"(\d+)\.([\dx])([af+]?)", pattern)
        if not match:
            raise ValueError(f"features.toml: bad pattern {pattern!r}")
        major, minor, mark = match.groups()
        lowest, highest = (int(major + minor.replace("x", digit)) for digit in "09")
        suffixes = {"a": ("a",), "f": ("a", "f")}.get(mark, ("", "a", "f"))
        return cls(lowest, None if mark == "+" else highest, suffixes, True, Release.parse(since))

    def admits(self, image: CudaImage, release: Release | None) -> bool:
        number = image.gpu.number
        return (
            self.lowest <= number <= (self.highest or number)
            and image.suffix in self.suffixes
            and (self.ptx or not image.ptx)
            and (release is None or release >= self.since)
        )


@dataclass(frozen=True, eq=False)
class BuiltinFeature(Feature):
    cuda: tuple[CudaRule, ...]
    hip: tuple[str, ...]
    instructions: Mapping[Platform, str | None]
    rejection: str | None

    def used_in(self, code: str, platform: Platform) -> bool | None:
        pattern = self.instructions[platform]
        return bool(re.search(pattern, code)) if pattern else None

    def provided_by(self, image: Image, release: Release | None) -> bool:
        if isinstance(image, AmdImage):
            return any(fnmatchcase(image.processor, pattern) for pattern in self.hip)
        return isinstance(image, CudaImage) and any(rule.admits(image, release) for rule in self.cuda)


@dataclass(frozen=True, eq=False)
class CombinedFeature(Feature):
    """A project's `any-of` or `all-of`."""

    parts: tuple[Feature, ...]
    needs_all: bool

    def used_in(self, code: str, platform: Platform) -> bool | None:
        known = [used for part in self.parts if (used := part.used_in(code, platform)) is not None]
        return (all if self.needs_all else any)(known) if known else None

    def provided_by(self, image: Image, release: Release | None) -> bool:
        return (all if self.needs_all else any)(part.provided_by(image, release) for part in self.parts)


@dataclass(frozen=True, eq=False)
class ListedFeature(Feature):
    """A project's feature that exactly the listed images provide."""

    images: frozenset[Image]

    def provided_by(self, image: Image, release: Release | None) -> bool:
        if isinstance(image, AmdImage):
            return not image.jit and bool({image, AmdImage(image.processor)} & self.images)
        # Rank ignores which of its two numbers a renamed GPU goes by.
        return any(listed.platform == "cuda" and listed.rank == image.rank for listed in self.images)


def provides(image: Image | None, features: Iterable[Feature], release: Release | None) -> bool:
    return image is not None and all(feature.provided_by(image, release) for feature in features)


def own_images(gpu: Gpu) -> list[Image]:
    """Every image that bears the GPU's number in any release."""
    if gpu.platform == "hip":
        return [AmdImage(str(gpu))]
    suffixes = gpu.first_cuda or ("", "a", "f")
    return [CudaImage(gpu.number, suffix, ptx) for ptx in (False, True) for suffix in suffixes]


def has(gpu: Gpu, features: Iterable[Feature]) -> bool:
    """Whether one image of the GPU's own number provides all the features, in any release."""
    features = tuple(features)
    return any(provides(image, features, None) for image in own_images(gpu))


def gpus_with(feature: Feature, platform: Platform) -> list[Gpu]:
    return [gpu for gpu in known_gpus(platform) if has(gpu, [feature])]


def narrowest_first(features: Iterable[Feature], platform: Platform) -> list[Feature]:
    """By how few GPUs have them. Of equals, the one that plain images provide comes first."""

    def breadth(feature: Feature) -> tuple[int, int]:
        gpus = gpus_with(feature, platform)
        return len(gpus), -sum(feature.provided_by(own_images(gpu)[0], None) for gpu in gpus)

    return sorted(features, key=breadth)


def _inherited(name: str, platform: Platform) -> list[Any]:
    own = FEATURES[name].get(platform, ())
    entries = list(own.items() if isinstance(own, dict) else own)
    return entries + [
        entry for other in FEATURES[name].get(f"{platform}-as", ()) for entry in _inherited(other, platform)
    ]


BUILTIN_FEATURES: Mapping[str, BuiltinFeature] = {
    name: BuiltinFeature(
        name,
        summary=facts["summary"],
        cuda=tuple(CudaRule.parse(*entry) for entry in _inherited(name, "cuda")),
        hip=tuple(_inherited(name, "hip")),
        instructions={"cuda": facts.get("ptx"), "hip": facts.get("amdgcn")},
        rejection=facts.get("rejected"),
    )
    for name, facts in FEATURES.items()
}
FORMATS = frozenset(name for name, facts in FEATURES.items() if facts.get("format"))
"""Number formats share their instructions with other features, so code alone seldom shows that one is meant."""
