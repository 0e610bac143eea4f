"""The GPUs that a user asks about, as with `--gpu` and `--require`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from archbuild.binaries.contents import Fatbin
from archbuild.config.targets import parse_list
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import PLATFORMS
from archbuild.hardware.gpus import Gpu, known_gpus
from archbuild.hardware.images import AmdImage, Coverage, Image, coverage, pick
from archbuild.hardware.releases import is_cuda_version
from archbuild.model.target import Target

_OPPOSITE_SIGN = str.maketrans("+-", "-+")


@dataclass(frozen=True)
class GpuQuery:
    """One GPU to answer for."""

    gpu: Gpu
    modes: tuple[str, ...] = ()
    """An AMD GPU's modes, where they are known."""
    product: str = ""
    """The name that the user had for it, if that was a product's."""

    def coverage(self, fatbin: Fatbin) -> Coverage:
        return coverage(self._loading(fatbin), self.gpu)

    def pick(self, fatbin: Fatbin) -> Image | None:
        """The image of the fatbin that it would run."""
        return pick(self._loading(fatbin), self.gpu)

    def _loading(self, fatbin: Fatbin) -> list[Image]:
        images = [*fatbin.images, *fatbin.relinks]
        if not self.modes:
            return images
        # An image that is tied to the other setting of a mode will not load.
        opposite = {mode.translate(_OPPOSITE_SIGN) for mode in self.modes}
        return [image for image in images if isinstance(image, AmdImage) and opposite.isdisjoint(image.modes)]

    @property
    def key(self) -> str:
        """The GPU's name in JSON, such as "gfx90a:xnack-"."""
        return ":".join((str(self.gpu), *self.modes))

    def __str__(self) -> str:
        return f"{self.product} ({self.key})" if self.product else self.key


def parse_queries(text: str, location: str, environ: Mapping[str, str]) -> list[GpuQuery]:
    """Takes the spellings of a target list. `location` names the option, for errors."""
    queries: list[GpuQuery] = []
    for entry in parse_list(text, location):
        if isinstance(entry, Target):
            queries += _listed_by(entry, location)
        elif entry == "native":
            queries += _of_this_machine(location, environ)
        else:
            raise ArchbuildError(
                f"{location}: '{entry}' depends on a compiler, and there is none here.\nName each GPU."
            )
    if not queries:
        raise ArchbuildError(f"{location} is empty.\nName a GPU, such as 8.9 or H100.")
    return list(dict.fromkeys(queries))


def _listed_by(target: Target, location: str) -> list[GpuQuery]:
    if not target.listed or not all(map(_may_exist, target.listed)):
        raise unknown_gpu(target.text, target.listed, location)
    modes = target.sass.modes if isinstance(target.sass, AmdImage) else ()
    product = "" if target.reaches else target.text
    return [GpuQuery(gpu, modes, product) for gpu in target.listed]


def unknown_gpu(text: str, gpus: Iterable[Gpu], location: str) -> ArchbuildError:
    """The error for an entry that names these GPUs, which archbuild cannot answer for."""
    what = "a CUDA version, not a GPU" if any(map(is_cuda_version, gpus)) else "no GPU that archbuild knows"
    return ArchbuildError(f"{location}: '{text}' is {what}.\n`archbuild gpus` lists the GPUs.")


def _may_exist(gpu: Gpu) -> bool:
    """A GPU above all known ones may be newer than archbuild."""
    return gpu.known or gpu > known_gpus(gpu.platform)[-1]


def _of_this_machine(location: str, environ: Mapping[str, str]) -> list[GpuQuery]:
    # Most of `inspect`'s time goes into loading modules, and it seldom needs this one.
    from archbuild.machine.gpus import local_gpus

    queries = []
    for platform in PLATFORMS:
        machine = local_gpus(platform, environ)
        with_modes = [GpuQuery(gpu, target_id.modes) for target_id in machine.target_ids for gpu in target_id.members]
        queries += with_modes or [GpuQuery(gpu) for gpu in machine.gpus]
    if not queries:
        raise ArchbuildError(f"{location}: 'native' means this machine's GPUs, and none is visible.\nName one instead.")
    return queries
