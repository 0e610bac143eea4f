"""Images of device code, which GPUs run them, and which of several a GPU picks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal

from archbuild.hardware.facts import AMD, Platform
from archbuild.hardware.gpus import Gpu, amd_gpu, nvidia_gpu

Coverage = Literal["exact", "compatible", "jit", "none"]

SPIRV = "amdgcnspirv"
GENERIC_MEMBERS = {name: tuple(map(amd_gpu, facts["members"])) for name, facts in AMD["generics"].items()}
AMD_MODES: dict[str, tuple[str, ...]] = {
    name: tuple(facts.get("modes", ())) for name, facts in {**AMD["gpus"], **AMD["generics"], SPIRV: {}}.items()
}


class Image(ABC):
    """One piece of device code."""

    platform: ClassVar[Platform]

    @property
    @abstractmethod
    def jit(self) -> bool:
        """Whether the driver must compile it first, as with PTX and SPIR-V."""

    @property
    @abstractmethod
    def gpu(self) -> Gpu | None:
        """The GPU whose own number it bears."""

    @property
    @abstractmethod
    def rank(self) -> tuple[int, ...]:
        """Among the images that run on it, a GPU picks the highest rank."""

    @property
    @abstractmethod
    def flag(self) -> str:
        """The compiler option that emits it."""

    @property
    def suffixed(self) -> bool:
        return False

    @abstractmethod
    def runs_on(self, gpu: Gpu) -> bool: ...


@dataclass(frozen=True)
class CudaImage(Image):
    platform: ClassVar[Platform] = "cuda"

    number: int
    """As the toolkit spells it, which for a renamed GPU differs from `gpu.number`."""
    suffix: str = ""
    ptx: bool = False

    @property
    def jit(self) -> bool:
        return self.ptx

    @property
    def gpu(self) -> Gpu:
        return nvidia_gpu(self.number)

    @property
    def rank(self) -> tuple[int, ...]:
        return (not self.ptx, self.gpu.number, ("", "f", "a").index(self.suffix))

    @property
    def flag(self) -> str:
        # One word, since CMake would de-duplicate a repeated `-gencode`.
        return f"-gencode=arch=compute_{self.number}{self.suffix},code={self}"

    @property
    def suffixed(self) -> bool:
        return bool(self.suffix)

    def runs_on(self, gpu: Gpu) -> bool:
        own = self.gpu
        if gpu.platform != "cuda" or gpu.number < own.number:
            return False
        if gpu.number == own.number or (self.ptx and not self.suffix):
            return True
        return self.suffix != "a" and gpu.major == own.major and not (gpu.tegra or own.tegra)

    def __str__(self) -> str:
        return f"{'compute' if self.ptx else 'sm'}_{self.number}{self.suffix}"


@dataclass(frozen=True)
class AmdImage(Image):
    platform: ClassVar[Platform] = "hip"

    processor: str
    modes: tuple[str, ...] = ()
    """Such as ("sramecc+", "xnack-"), in alphabetical order."""

    @property
    def jit(self) -> bool:
        return self.processor == SPIRV

    @property
    def generic(self) -> bool:
        return self.processor.endswith("-generic")

    @property
    def gpu(self) -> Gpu | None:
        return None if self.jit or self.generic else amd_gpu(self.processor)

    @property
    def members(self) -> tuple[Gpu, ...]:
        """The processors that run it as machine code."""
        return (self.gpu,) if self.gpu else GENERIC_MEMBERS.get(self.processor, ())

    @property
    def rank(self) -> tuple[int, ...]:
        return (not self.jit, not self.generic)

    @property
    def flag(self) -> str:
        return f"--offload-arch={self}"

    def runs_on(self, gpu: Gpu) -> bool:
        return gpu.platform == "hip" and (self.jit or gpu in self.members)

    def __str__(self) -> str:
        return ":".join((self.processor, *self.modes))


def pick(images: Iterable[Image], gpu: Gpu) -> Image | None:
    """The image that `gpu` would run."""
    return max((image for image in images if image.runs_on(gpu)), key=lambda i: (i.rank, str(i)), default=None)


def is_picked(image: Image, images: Iterable[Image], gpus: Iterable[Gpu]) -> bool:
    """Whether any of `gpus` picks `image`. Images that differ only in their AMD modes count alike."""
    images = tuple(images)
    return any(image.runs_on(gpu) and image.rank == (pick(images, gpu) or image).rank for gpu in gpus)


def coverage(images: Iterable[Image], gpu: Gpu) -> Coverage:
    picked = pick(images, gpu)
    if picked is None:
        return "none"
    if picked.jit:
        return "jit"
    return "exact" if picked.gpu == gpu else "compatible"


def in_order(images: Iterable[Image]) -> tuple[Image, ...]:
    """Machine code first, each kind from the oldest GPU to the newest."""
    return tuple(sorted(images, key=lambda i: (i.jit, i.gpu is None, i.gpu.number if i.gpu else 0, str(i))))
