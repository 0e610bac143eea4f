"""The GPUs that a user asks about, as with `--gpu` and `--require`."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from archbuild.audit.drivers import Driver, OldestDrivers, for_picks
from archbuild.binaries.contents import Binary, Fatbin
from archbuild.config.targets import parse_list
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import PLATFORMS
from archbuild.hardware.gpus import UNKNOWN_GPU, Gpu, cpu_of_product, known_gpus
from archbuild.hardware.images import AMD_MODES, AmdImage, Coverage, Image, coverage, pick
from archbuild.hardware.releases import is_cuda_version
from archbuild.model.target import Target, gpus_of_ptx

_OPPOSITE_SIGN = str.maketrans("+-", "-+")


@dataclass(frozen=True)
class GpuQuery:
    """One GPU to answer for."""

    gpu: Gpu
    modes: tuple[str, ...] = ()
    """An AMD GPU's modes, where they are known."""
    product: str = ""
    """The name that the user had for it, if that was a product's."""
    images: tuple[Image, ...] = ()
    """Those that were asked for by name, as with `9.0a` or `+PTX`."""
    needs_machine_code: bool = True
    """False if PTX alone was asked for."""
    driver: Driver | None = None
    origin: str = ""
    """What asks for it, if not the user."""

    @property
    def cpu(self) -> str | None:
        """The CPU architecture that it comes with, if it has no choice."""
        return (cpu_of_product(self.product) if self.product else None) or self.gpu.cpu

    def has_machine_code(self, fatbin: Fatbin) -> bool:
        return self.coverage(fatbin) in ("exact", "compatible")

    def is_served_by(self, binary: Binary) -> bool:
        """Whether it has machine code in each of the binary's fatbins."""
        return all(self.has_machine_code(alike[0]) for alike in binary.alike_fatbins)

    def is_meant_for(self, fatbin: Fatbin) -> bool:
        """True unless a manifest says otherwise. It cannot speak for a GPU that came after it."""
        return fatbin.meant_for is None or str(self.gpu) in fatbin.meant_for or not self.gpu.known

    def oldest_drivers(self, binary: Binary) -> OldestDrivers:
        picks = ((each, image) for alike in binary.alike_fatbins if (image := self.pick(alike[0])) for each in alike)
        return for_picks(binary, picks, self.gpu)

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
        return "later GPUs" if self.gpu == UNKNOWN_GPU else ":".join((str(self.gpu), *self.modes))

    def __str__(self) -> str:
        if self.origin:
            return f"{self.key} ({self.origin})"
        return f"{self.product} ({self.key})" if self.product else self.key


def every_gpu(binaries: Iterable[Binary], *, with_other_cpus: bool = False) -> list[GpuQuery]:
    """The GPUs that could pick any of these binaries' images: the known ones, any other with code, and later ones."""
    binaries = list({id(binary): binary for binary in binaries}.values())
    images = {image for binary in binaries for alike in binary.alike_fatbins for image in alike[0].images}
    gpus = {image.gpu for image in images if image.gpu}
    gpus.update(gpu for platform in {image.platform for image in images} for gpu in known_gpus(platform))
    cpus = {binary.host.cpu for binary in binaries if binary.host}
    queries = []
    for gpu in sorted(each for each in gpus if with_other_cpus or not cpus or each.cpu in (None, *cpus)):
        # An AMD GPU picks by its modes, where images are tied to those.
        own = [image for image in images if isinstance(image, AmdImage) and image.runs_on(gpu)]
        names = sorted({mode[:-1] for image in own for mode in image.modes}.intersection(AMD_MODES.get(str(gpu), ())))
        queries += [GpuQuery(gpu, modes) for modes in itertools.product(*([f"{name}+", f"{name}-"] for name in names))]
    return [*queries, GpuQuery(UNKNOWN_GPU)] if any(gpu.platform == "cuda" for gpu in gpus) else queries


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
    gpus = target.listed or tuple(gpus_of_ptx([target]))
    if not gpus or not all(map(_may_exist, gpus)):
        raise unknown_gpu(target.text, gpus, location)
    modes = target.sass.modes if isinstance(target.sass, AmdImage) else ()
    product = "" if target.reaches else target.text
    images = tuple(image for image in target.images if image.suffixed or (image.jit and not target.ptx_is_implied))
    return [GpuQuery(gpu, modes, product, images, needs_machine_code=bool(target.sass)) for gpu in gpus]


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
        driver = Driver(machine.driver_release) if machine.driver_release else None
        queries += with_modes or [GpuQuery(gpu, driver=driver) for gpu in machine.gpus]
    if not queries:
        raise ArchbuildError(f"{location}: 'native' means this machine's GPUs, and none is visible.\nName one instead.")
    return queries
