"""What the audit needs to know of a plan. Under CMake it runs in other processes, long after the plan was made."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AmdImage, CudaImage, Image
from archbuild.model.diagnostic import Diagnostic, Strictness, graded
from archbuild.model.manifest import Manifest
from archbuild.wrapper.workspace import Workspace

if TYPE_CHECKING:
    from archbuild.audit.recompiling import Recompiler


@dataclass(frozen=True)
class LeftOut:
    """A file that got no image, and so was not compiled."""

    name: str
    path: str
    on_gpu: bool
    macros: Sequence[str]
    """Macros of this file's groups. They are undefined because the file was left out."""
    headers: Sequence[str]
    """The project's files that it seems to include."""
    options: Sequence[str]
    """What to add to another source's command, in order to compile this one's host code."""
    lacks_toolkit: bool
    stub_message: str
    """This and `lacks_toolkit` are as in its plan."""


@dataclass(frozen=True)
class Promises:
    """All but the manifest and the files that are left out is plain data."""

    manifest: Manifest
    """It has no binaries yet."""
    root: str
    strictness: Strictness
    left_out: Sequence[LeftOut]
    listed: Sequence[str]
    """The listed GPUs that this toolkit has machine code for. Empty if the list is a guess."""
    in_groups: Sequence[str]
    """The sources for which a macro or the header makes a promise."""
    with_own_images: Sequence[str]
    """The sources whose groups list their `images`."""
    architectures: Mapping[str, Sequence[str]]
    """By wanted GPU, those of its own that the toolkit has, the most capable last."""
    image_options: Mapping[str, Sequence[str]]
    """By name, the options that emit one of those images, or one of the plan's."""
    tool_dirs: Sequence[str]
    """Those of the compiler, which may have a disassembler."""
    foreign_dirs: Sequence[str]
    """Where the toolkit's and the system's headers are."""
    wrapper: str
    """The compile wrapper's directory. Empty for a build without it."""

    @classmethod
    def from_json(cls, values: Mapping[str, Any], manifest: Manifest) -> "Promises":
        left_out = [LeftOut(**each) for each in values["left_out"]]
        strictness = Strictness(*values["strictness"])
        return cls(**{**values, "manifest": manifest, "left_out": left_out, "strictness": strictness})

    def to_json(self) -> dict[str, Any]:
        """The manifest has a file of its own."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {**values, "manifest": None, "left_out": list(map(vars, self.left_out))}

    @property
    def workspace(self) -> Workspace | None:
        return Workspace(Path(self.wrapper)) if self.wrapper else None

    @cached_property
    def recompiler(self) -> "Recompiler":
        """Most builds compile nothing extra, and this is slow to import."""
        from archbuild.audit.recompiling import Recompiler

        return Recompiler(Workspace(Path(self.wrapper)))

    def own_images(self, gpu: Gpu) -> list[Image]:
        names = self.architectures.get(str(gpu), ())
        if gpu.platform == "hip":
            return [AmdImage(name) for name in names]
        return [image for name in names if (image := CudaImage.named(name))]

    def graded(self, diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
        return graded(diagnostics, self.manifest.allow, self.manifest.allow_by_source)
