"""What the audit needs to know of a plan. Under CMake it runs in other processes, long after the plan was made."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archbuild.audit.left_out import LeftOut, files_left_out
from archbuild.compilers.preprocessed import foreign_dirs
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AmdImage, CudaImage, Image, pick
from archbuild.model.diagnostic import Diagnostic, Strictness, graded
from archbuild.model.manifest import Manifest
from archbuild.outputs.manifest import start_manifest
from archbuild.planning.selection import is_meant_for
from archbuild.wrapper.workspace import Workspace

if TYPE_CHECKING:
    from archbuild.audit.recompiling import Recompiler
    from archbuild.pipeline import Resolved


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
    def of(cls, resolved: "Resolved", workspace: Workspace | None) -> "Promises":
        plan, toolkit = resolved.plan, resolved.plan.toolkit
        promised = [gpu for gpu in sorted(plan.listed) if is_meant_for(gpu, plan.settings.recipe, toolkit)]
        own = {gpu: toolkit.own_machine_code(gpu) for gpu in (*plan.wanted, *plan.of_groups)}
        planned = {source.device_images for source in plan.sources.values()}
        images = {image.machine_code for each in (*own.values(), *planned) for image in each}
        return cls(
            start_manifest(plan),
            str(resolved.build.root),
            plan.strictness,
            files_left_out(resolved),
            listed=[str(gpu) for gpu in promised if pick(toolkit.plain_images, gpu) and plan.list_kind != "guess"],
            in_groups=[name for name, source in plan.sources.items() if source.groups],
            with_own_images=[each.name for each in resolved.project.sources if all(r.images for r in each.recipes)],
            architectures={str(gpu): [image.architecture for image in each] for gpu, each in own.items()},
            image_options={
                str(image): resolved.compiler.image_options([image])
                for image in sorted(images, key=str)
                if not image.jit
            },
            tool_dirs=list(map(str, resolved.compiler.tool_dirs)),
            foreign_dirs=foreign_dirs(resolved.compiler.toolkit),
            wrapper=str(workspace.directory.absolute()) if workspace else "",
        )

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
