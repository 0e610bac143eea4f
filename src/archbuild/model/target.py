"""The user's list of targets, parsed."""

from dataclasses import dataclass, field
from typing import Literal

from archbuild.hardware.facts import Platform
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AmdImage, CudaImage, Image

Keyword = Literal["native", "all", "all-major"]


@dataclass(frozen=True)
class Target:
    """One entry of a list: the machine code and the JIT code that it spells."""

    sass: Image | None
    ptx: Image | None = None
    reaches: bool = True
    """Whether it also wants the other GPUs that its SASS runs on, which a product name does not."""
    text: str = field(default="", compare=False)
    place: str = field(default="", compare=False)

    @classmethod
    def for_gpu(cls, gpu: Gpu, text: str, place: str) -> "Target":
        image = CudaImage(gpu.number) if gpu.platform == "cuda" else AmdImage(str(gpu))
        return cls(image, reaches=False, text=text, place=place)

    @property
    def images(self) -> tuple[Image, ...]:
        return tuple(image for image in (self.sass, self.ptx) if image)

    @property
    def platform(self) -> Platform:
        return self.images[0].platform

    @property
    def listed(self) -> tuple[Gpu, ...]:
        if isinstance(self.sass, AmdImage):
            return self.sass.members
        return (self.sass.gpu,) if isinstance(self.sass, CudaImage) else ()

    def __str__(self) -> str:
        """The spelling that reports use, which parses back to the same images."""
        image = self.images[0]
        if not isinstance(image, CudaImage) or image.ptx:
            return str(image)
        return f"{image.gpu}{image.suffix}{'+PTX' if self.ptx else ''}"


@dataclass(frozen=True)
class TargetList:
    entries: tuple[Target | Keyword, ...]
    origin: str
    """The setting that it came from, as reports name it."""
    kind: Literal["explicit", "customary", "project", "machine", "guess"]

    @property
    def platforms(self) -> set[Platform]:
        return {entry.platform for entry in self.entries if isinstance(entry, Target)}
