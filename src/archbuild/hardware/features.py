"""Features, which are things that a kernel may use, and the images that provide them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from archbuild.hardware.facts import Platform, Release, read_data
from archbuild.hardware.gpus import UNKNOWN_GPU, Gpu, known_gpus
from archbuild.hardware.images import AmdImage, CudaImage, Image, own_images, pick, plain_image

_FACTS = read_data("features.toml")


@dataclass(frozen=True, eq=False)
class Feature(ABC):
    """Something that a source can name in `needs` or `wants`."""

    name: str
    summary: str = field(default="", kw_only=True)

    @abstractmethod
    def provided_by(self, image: Image, release: Release | None) -> bool:
        """Whether `image` provides it on some GPU when built by `release`; None stands for any release."""

    def provided_on(self, gpu: Gpu, image: Image, release: Release | None) -> bool:
        """The same for one GPU that runs the image."""
        return self.provided_by(image, release)

    def used_in(self, instructions: str, platform: Platform) -> bool | None:
        """Whether PTX or AMD assembly has its instructions; None if it has none to be known by."""
        return None

    @property
    def uses_tensor_cores(self) -> bool:
        """Whether code that uses it must have a matrix instruction."""
        return False


@dataclass(frozen=True)
class CudaRule:
    """One entry of a feature's `cuda` table. features.toml explains the patterns."""

    lowest: int
    highest: int | None
    suffixes: tuple[str, ...]
    includes_ptx: bool
    since: Release

    @classmethod
    def parse(cls, pattern: str, since: str) -> "CudaRule":
        if sass := re.fullmatch(r"sm_(\d+)", pattern):
            return cls(int(sass[1]), int(sass[1]), ("",), False, Release.parse(since))
        match = re.fullmatch(r"(\d+)\.([\dx])([af+]?)", pattern)
        if not match:
            raise ValueError(f"features.toml: bad pattern {pattern!r}")
        major, minor, mark = match.groups()
        lowest = int(major + minor.replace("x", "0"))
        highest = None if mark == "+" else int(major + minor.replace("x", "9"))
        # An `a` image may use all that an `f` image may, and that all that a plain one may.
        suffixes = {"a": ("a",), "f": ("a", "f")}.get(mark, ("", "a", "f"))
        return cls(lowest, highest, suffixes, True, Release.parse(since))

    def admits(self, image: CudaImage, release: Release | None) -> bool:
        number = image.gpu.number
        if number < self.lowest or (self.highest is not None and number > self.highest):
            return False
        if image.suffix not in self.suffixes or (image.ptx and not self.includes_ptx):
            return False
        return release is None or release >= self.since


@dataclass(frozen=True, eq=False)
class BuiltinFeature(Feature):
    """A feature from features.toml, whose comments explain the fields."""

    cuda_rules: tuple[CudaRule, ...]
    amd_patterns: tuple[str, ...]
    ptx_pattern: str | None
    amdgcn_pattern: str | None
    rejection_pattern: str | None
    is_format: bool
    """A number format shares its instructions with other features, so code alone seldom shows that it is meant."""

    @property
    def uses_tensor_cores(self) -> bool:
        return bool(_FACTS[self.name].get("tensor-core"))

    def used_in(self, instructions: str, platform: Platform) -> bool | None:
        match platform:
            case "cuda":
                pattern = self.ptx_pattern
            case "hip":
                pattern = self.amdgcn_pattern
        if not pattern:
            return None
        return bool(re.search(pattern, instructions))

    def provided_by(self, image: Image, release: Release | None) -> bool:
        match image:
            case CudaImage():
                return any(rule.admits(image, release) for rule in self.cuda_rules)
            case AmdImage():
                return any(fnmatchcase(image.gpu_target, pattern) for pattern in self.amd_patterns)


@dataclass(frozen=True, eq=False)
class CombinedFeature(Feature):
    """A project's `any-of` or `all-of`."""

    parts: tuple[Feature, ...]
    needs_all: bool

    @property
    def uses_tensor_cores(self) -> bool:
        answers = [part.uses_tensor_cores for part in self.parts]
        return any(answers) if self.needs_all else all(answers)

    def used_in(self, instructions: str, platform: Platform) -> bool | None:
        answers = [part.used_in(instructions, platform) for part in self.parts]
        known = [answer for answer in answers if answer is not None]
        return self._combine(known) if known else None

    def provided_by(self, image: Image, release: Release | None) -> bool:
        return self._combine(part.provided_by(image, release) for part in self.parts)

    def provided_on(self, gpu: Gpu, image: Image, release: Release | None) -> bool:
        return self._combine(part.provided_on(gpu, image, release) for part in self.parts)

    def _combine(self, answers: Iterable[bool]) -> bool:
        return all(answers) if self.needs_all else any(answers)


@dataclass(frozen=True, eq=False)
class ListedFeature(Feature):
    """A project's feature that the listed images provide. An `f` image stands for the later GPUs of its family too."""

    images: frozenset[Image]

    def provided_by(self, image: Image, release: Release | None) -> bool:
        match image:
            case CudaImage():
                return any(isinstance(listed, CudaImage) and _stands_for(listed, image) for listed in self.images)
            case AmdImage():
                # A GPU target that is listed without modes stands for all of them.
                return not image.jit and (image in self.images or AmdImage(image.gpu_target) in self.images)


def _stands_for(listed: CudaImage, image: CudaImage) -> bool:
    if image.gpu == listed.gpu:
        # Rank ignores which of its two numbers a renamed GPU goes by.
        return image.rank == listed.rank
    return listed.suffix == "f" and image.ptx == listed.ptx and _may_use_instructions_of(listed, image)


def _may_use_instructions_of(architecture: CudaImage, image: CudaImage) -> bool:
    """Plain instructions stay in all later GPUs, those of an `f` image in its family, and those of an `a` in none."""
    if not architecture.suffix:
        return image.gpu >= architecture.gpu
    return image.suffix in ("a", architecture.suffix) and architecture.runs_on(image.gpu)


@dataclass(frozen=True, eq=False)
class ArchitectureFeature(Feature):
    """An NVIDIA architecture such as `sm_80`, which stands for all of its instructions."""

    architecture: CudaImage

    def provided_by(self, image: Image, release: Release | None) -> bool:
        return isinstance(image, CudaImage) and _may_use_instructions_of(self.architecture, image)


@dataclass(frozen=True, eq=False)
class SharedMemoryFeature(Feature):
    """`smem_<N>k`. It belongs to the GPU and not to the image: 8.0 and 8.6 differ in it, and both run `sm_80`."""

    kibibytes: int

    def provided_by(self, image: Image, release: Release | None) -> bool:
        gpus = [*filter(image.runs_on, known_gpus(image.platform)), UNKNOWN_GPU]
        return any(self.provided_on(gpu, image, release) for gpu in gpus)

    def provided_on(self, gpu: Gpu, image: Image, release: Release | None) -> bool:
        return gpu.shared_memory >= self.kibibytes


def feature_from_name(name: str) -> Feature | None:
    """The feature for a name that spells its own meaning, as `sm_90a` and `smem_200k` do."""
    return architecture_feature(name) or _shared_memory_feature(name)


@cache
def _shared_memory_feature(name: str) -> Feature | None:
    size = re.fullmatch(r"smem_([1-9][0-9]{0,3})k", name)
    return size and SharedMemoryFeature(name, int(size[1]), summary=f"{size[1]} KiB of shared memory for one block")


@cache
def architecture_feature(name: str) -> Feature | None:
    """The feature for a name such as "sm_90a". None unless that exists, or is newer than all that archbuild knows."""
    is_well_formed = re.fullmatch(r"sm_[1-9][0-9]{1,2}[af]?", name)
    image = CudaImage.named(name.removeprefix("sm_")) if is_well_formed else None
    if not image or not (image.suffix in image.gpu.first_cuda or image.gpu > known_gpus("cuda")[-1]):
        return None
    return ArchitectureFeature(name, image, summary=f"The instructions of {name}")


def provides(image: Image | None, features: Iterable[Feature], release: Release | None) -> bool:
    """Whether there is an image, and it provides all the features when built by this release."""
    return image is not None and all(feature.provided_by(image, release) for feature in features)


def provides_on(gpu: Gpu, image: Image | None, features: Iterable[Feature], release: Release | None) -> bool:
    """Like `provides`, for one GPU that runs the image."""
    return image is not None and all(feature.provided_on(gpu, image, release) for feature in features)


def serves(images: Iterable[Image], gpu: Gpu, features: Iterable[Feature], release: Release | None) -> bool:
    """Whether the GPU picks one of the images, and has all the features with it."""
    return provides_on(gpu, pick(images, gpu), features, release)


def has(gpu: Gpu, features: Iterable[Feature]) -> bool:
    """Whether one image of the GPU's own number provides all the features, in any release."""
    features = tuple(features)
    return not features or any(provides_on(gpu, image, features, None) for image in own_images(gpu))


def gpus_with(feature: Feature, platform: Platform) -> list[Gpu]:
    """The known GPUs that have the feature."""
    return [gpu for gpu in known_gpus(platform) if has(gpu, [feature])]


def narrowest_first(features: Iterable[BuiltinFeature], platform: Platform) -> list[BuiltinFeature]:
    """Sorts by how few GPUs have them. Of equals, the one that plain images provide comes first."""

    def breadth(feature: Feature) -> tuple[int, int]:
        gpus = gpus_with(feature, platform)
        need_suffix = [gpu for gpu in gpus if not feature.provided_by(plain_image(gpu), None)]
        return len(gpus), len(need_suffix)

    return sorted(features, key=breadth)


def _entries(name: str, platform: Platform) -> list[Any]:
    """A feature's own entries for a platform, and those that it takes from others by `cuda-as` or `hip-as`."""
    own = _FACTS[name].get(platform, ())
    entries = list(own.items() if isinstance(own, dict) else own)
    for other in _FACTS[name].get(f"{platform}-as", ()):
        entries += _entries(other, platform)
    return entries


def _builtin(name: str) -> BuiltinFeature:
    facts = _FACTS[name]
    return BuiltinFeature(
        name,
        summary=facts["summary"],
        cuda_rules=tuple(CudaRule.parse(pattern, since) for pattern, since in _entries(name, "cuda")),
        amd_patterns=tuple(_entries(name, "hip")),
        ptx_pattern=facts.get("ptx"),
        amdgcn_pattern=facts.get("amdgcn"),
        rejection_pattern=facts.get("rejected"),
        is_format=facts.get("format", False),
    )


BUILTIN_FEATURES: Mapping[str, BuiltinFeature] = {name: _builtin(name) for name in _FACTS}
