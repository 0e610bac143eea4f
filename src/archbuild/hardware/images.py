"""Images of device code, which GPUs run them, and which of several a GPU picks.

An image is either machine code for some GPUs (SASS, on NVIDIA), or portable code that the driver must compile just in
time (PTX or SPIR-V). The two classes below answer the same questions, each by its vendor's rules.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from archbuild.hardware.facts import AMD, Platform
from archbuild.hardware.gpus import Gpu, amd_gpu, nvidia_gpu

Coverage = Literal["exact", "compatible", "jit", "none"]

SPIRV = "amdgcnspirv"
AMD_NAME = rf"gfx[1-9][0-9]{{1,2}}[0-9a-f](?:-strict)?|gfx[0-9]+(?:-[0-9]+)?-generic|{SPIRV}"
"""A regular expression for the name of any AMD image, without its modes."""
GENERIC_MEMBERS = {name: tuple(map(amd_gpu, facts["members"])) for name, facts in AMD["generics"].items()}
AMD_MODES: dict[str, tuple[str, ...]] = {
    name: tuple(facts.get("modes", ())) for name, facts in {**AMD["gpus"], **AMD["generics"], SPIRV: {}}.items()
}
"""Every AMD name in the data, with the modes (xnack, sramecc) that code for it can be tied to."""
AMD_FAMILIES: dict[str, list[str]] = {
    name.casefold(): family["members"] for family in AMD["families"] for name in family["names"]
}
"""The names that ROCm's builds have for sets of GPU targets. Each member gets code of its own."""
AMD_FAMILY_NAMES: list[str] = [name for family in AMD["families"] for name in family["names"]]
RETIRED_GPU_TARGETS: dict[str, str] = AMD["retired"]
"""The GPU targets that compilers have dropped, each with the one that took its place."""

_SUFFIXES_BY_PREFERENCE = ("", "f", "a")


@dataclass(frozen=True)
class CudaImage:
    """SASS such as `sm_90a`, or PTX such as `compute_90`."""

    platform: ClassVar[Platform] = "cuda"

    number: int
    """As the toolkit spells it, which for a renamed GPU differs from `gpu.number`."""
    suffix: str = ""
    """With "a" it may use all instructions of its own GPU and runs only there; with "f", those of its family."""
    ptx: bool = False

    @classmethod
    def named(cls, name: str) -> "CudaImage | None":
        """The SASS of an architecture such as "90a"."""
        match = re.fullmatch(r"(\d+)([af]?)", name)
        return cls(int(match[1]), match[2]) if match else None

    @property
    def jit(self) -> bool:
        """Whether the driver must compile it first."""
        return self.ptx

    @property
    def gpu(self) -> Gpu:
        """The GPU whose own number it bears."""
        return nvidia_gpu(self.number)

    @property
    def architecture(self) -> str:
        """Its name in a compiler's list, such as "90a"."""
        return f"{self.number}{self.suffix}"

    @property
    def known(self) -> bool:
        return self.gpu.known

    @property
    def suffixed(self) -> bool:
        return bool(self.suffix)

    @property
    def rank(self) -> tuple[int, ...]:
        """A GPU picks the highest: SASS before PTX, then the highest number, then `a`, `f` and plain."""
        return (not self.ptx, self.gpu.number, _SUFFIXES_BY_PREFERENCE.index(self.suffix))

    @property
    def machine_code(self) -> "CudaImage":
        """The SASS that is made from the same source as this image."""
        return replace(self, ptx=False)

    def runs_on(self, gpu: Gpu) -> bool:
        own = self.gpu
        if gpu.platform != self.platform or gpu.number < own.number:
            return False
        if gpu.number == own.number:
            return True
        if self.ptx and not self.suffix:
            return True
        if self.suffix == "a" or gpu.tegra or own.tegra:
            return False
        return gpu.major == own.major

    def __str__(self) -> str:
        kind = "compute" if self.ptx else "sm"
        return f"{kind}_{self.architecture}"


@dataclass(frozen=True)
class AmdImage:
    """Code for one GPU target such as `gfx942`, for a generic target such as `gfx11-generic`, or SPIR-V."""

    platform: ClassVar[Platform] = "hip"
    suffixed: ClassVar[bool] = False

    gpu_target: str
    modes: tuple[str, ...] = ()
    """Such as ("sramecc+", "xnack-"), in alphabetical order."""

    @property
    def jit(self) -> bool:
        """Whether the runtime must compile it first."""
        return self.gpu_target == SPIRV

    @property
    def generic(self) -> bool:
        return self.gpu_target.endswith("-generic")

    @property
    def gpu(self) -> Gpu | None:
        """The one GPU that it is for, if there is just one."""
        if self.jit or self.generic:
            return None
        return amd_gpu(self.gpu_target)

    @property
    def architecture(self) -> str:
        """Its name in a compiler's list."""
        return self.gpu_target

    @property
    def known(self) -> bool:
        return self.gpu_target in AMD_MODES

    @property
    def members(self) -> tuple[Gpu, ...]:
        """The GPU targets that run it as machine code."""
        if self.gpu:
            return (self.gpu,)
        return GENERIC_MEMBERS.get(self.gpu_target, ())

    @property
    def rank(self) -> tuple[int, ...]:
        """A GPU picks the highest: its own code, then generic code, then SPIR-V."""
        return (not self.jit, not self.generic)

    @property
    def machine_code(self) -> "AmdImage":
        """Itself, since SPIR-V has no one machine code that goes with it."""
        return self

    def runs_on(self, gpu: Gpu) -> bool:
        return gpu.platform == self.platform and (self.jit or gpu in self.members)

    def __str__(self) -> str:
        return ":".join((self.gpu_target, *self.modes))


Image = CudaImage | AmdImage


def plain_image(gpu: Gpu) -> Image:
    """The GPU's own machine code, with no suffix or mode."""
    match gpu.platform:
        case "cuda":
            return CudaImage(gpu.number)
        case "hip":
            return AmdImage(str(gpu))


def own_images(gpu: Gpu) -> list[Image]:
    """Every image that bears the GPU's number in any release, the plain machine code first."""
    match gpu.platform:
        case "cuda":
            # A GPU that the data lacks may have any suffix.
            suffixes = gpu.first_cuda or ("", "a", "f")
            return [CudaImage(gpu.number, suffix, ptx) for ptx in (False, True) for suffix in suffixes]
        case "hip":
            return [plain_image(gpu)]


def pick(images: Iterable[Image], gpu: Gpu) -> Image | None:
    """The image that `gpu` would run."""
    running = [image for image in images if image.runs_on(gpu)]
    # The name settles a tie between AMD modes, so that the answer does not depend on the order.
    return max(running, key=lambda image: (image.rank, str(image)), default=None)


def is_picked(image: Image, images: Iterable[Image], gpus: Iterable[Gpu]) -> bool:
    """Whether any of `gpus` picks `image`. Images that differ only in their AMD modes count alike."""
    images = tuple(images)
    for gpu in filter(image.runs_on, gpus):
        picked = pick(images, gpu)
        if picked is None or picked.rank == image.rank:
            return True
    return False


def coverage(images: Iterable[Image], gpu: Gpu) -> Coverage:
    """What kind of code the GPU picks among these."""
    picked = pick(images, gpu)
    if picked is None:
        return "none"
    if picked.jit:
        return "jit"
    return "exact" if picked.gpu == gpu else "compatible"


def in_order(images: Iterable[Image]) -> tuple[Image, ...]:
    """Machine code first, each kind from the oldest GPU to the newest."""

    def position(image: Image) -> tuple[bool, bool, int, str]:
        gpu = image.gpu
        return (image.jit, gpu is None, gpu.number if gpu else 0, str(image))

    return tuple(sorted(images, key=position))


def in_order_of_options(images: Iterable[Image]) -> list[Image]:
    """Like `in_order`, but with `a` before `f` before plain. A fatbin keeps it, and the driver may break ties by it."""
    return sorted(in_order(images), key=lambda image: (image.jit, image.rank[1], -image.rank[-1]))
