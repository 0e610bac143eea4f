"""The user's list of targets, parsed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from archbuild.hardware.facts import Platform
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AmdImage, CudaImage, Image, plain_image

Keyword = Literal["native", "all", "all-major"]
"""An entry whose meaning depends on the machine or the compiler."""

ListKind = Literal["explicit", "variable", "other-tool", "project", "machine", "guess"]
"""Where a list is from: an option, archbuild's variable, any other variable, pyproject.toml, local GPUs, or nowhere."""


@dataclass(frozen=True)
class Target:
    """One entry of a list: the machine code and the JIT code that it spells."""

    sass: Image | None
    ptx: Image | None = None
    reaches: bool = True
    """Whether it also wants the other GPUs that its SASS runs on, which a product name does not."""
    text: str = field(default="", compare=False)
    location: str = field(default="", compare=False)
    ptx_is_implied: bool = field(default=False, compare=False)
    """Whether its PTX comes with one of torch's names, such as Hopper, and was not spelled out."""

    @classmethod
    def for_gpu(cls, gpu: Gpu, text: str = "", location: str = "") -> "Target":
        """The target that wants this GPU and no other."""
        return cls(plain_image(gpu), reaches=False, text=text, location=location)

    @property
    def images(self) -> tuple[Image, ...]:
        return tuple(image for image in (self.sass, self.ptx) if image)

    @property
    def platform(self) -> Platform:
        return self.images[0].platform

    @property
    def listed(self) -> tuple[Gpu, ...]:
        """The GPUs that it names: one, or the members of a generic AMD target, or none for PTX alone."""
        match self.sass:
            case None:
                return ()
            case CudaImage():
                return (self.sass.gpu,)
            case AmdImage():
                return self.sass.members

    def __str__(self) -> str:
        """The spelling that reports use, which parses back to the same images."""
        if not isinstance(self.sass, CudaImage):
            return str(self.images[0])
        tail = "+PTX" if self.ptx else ""
        return f"{self.sass.gpu}{self.sass.suffix}{tail}"


def gpus_of_ptx(targets: Iterable[Target]) -> set[Gpu]:
    """The GPUs whose numbers the targets' PTX bears. `compute_90` lists no GPU, but is plainly meant for 9.0."""
    return {target.ptx.gpu for target in targets if target.ptx and target.ptx.gpu}


@dataclass(frozen=True)
class TargetList:
    """A whole list, with the location that it came from."""

    entries: tuple[Target | Keyword, ...]
    origin: str
    """The setting that it came from, as reports name it."""
    kind: ListKind

    @property
    def targets(self) -> list[Target]:
        """The entries that are no keywords."""
        return [entry for entry in self.entries if isinstance(entry, Target)]

    @property
    def platforms(self) -> set[Platform]:
        return {target.platform for target in self.targets}

    def has_entry_for(self, platform: Platform) -> bool:
        """A keyword is for every platform."""
        return any(not isinstance(entry, Target) or entry.platform == platform for entry in self.entries)
