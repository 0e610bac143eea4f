"""What one file's code does on each image: whether it compiles, which features it uses, and whether it is hollow."""

from collections.abc import Iterable, Mapping
from functools import cache, cached_property

from archbuild.errors import ArchbuildError
from archbuild.hardware.features import BUILTIN_FEATURES, Feature
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AmdImage, CudaImage, Image, own_images
from archbuild.planning.base import Base
from archbuild.probing.listings import Kernel, Listing
from archbuild.probing.probe import Probe

_QUOTED_LINES = 12


def readable(images: Iterable[Image]) -> list[Image]:
    """Those that have instructions to read. SPIR-V has none until the user's machine compiles it."""
    return [image for image in images if _has_instructions(image)]


def _has_instructions(image: Image) -> bool:
    match image:
        case CudaImage():
            return True
        case AmdImage():
            return not image.jit


class Survey:
    """Compiles for every GPU, so it does so only once a file must be understood as a whole."""

    def __init__(self, probe: Probe, base: Base) -> None:
        self.probe = probe
        self.platform = probe.toolkit.platform
        self._features_in = cache(self._recognise)
        # Beyond the wanted GPUs it takes all others that are sold, since a file may be written for one of those.
        offered = [image.gpu for image in probe.toolkit.plain_images if image.gpu]
        sold = [gpu for gpu in offered if gpu.products and not gpu.tegra]
        self.gpus = [gpu for gpu in sorted(base.wanted.union(sold)) if self.own_images(gpu)]

    def own_images(self, gpu: Gpu) -> list[Image]:
        """The GPU's own machine code that the toolkit can emit, the most capable last."""
        spelt = [self.probe.toolkit.spelling(image) for image in own_images(gpu) if not image.jit]
        return sorted(filter(None, spelt), key=lambda image: image.rank)

    @cached_property
    def _listings(self) -> Mapping[Image, Listing]:
        """Of every image that the file compiles for."""
        images = [image for gpu in self.gpus for image in self.own_images(gpu)]
        results = self.probe.pool.map(self.probe.assembled, images)
        listings = {}
        for image, built in zip(images, results, strict=True):
            if built.listing and not built.errors:
                listings[image] = built.listing
        if not listings:
            said = "\n".join(results[-1].errors.splitlines()[:_QUOTED_LINES])
            raise ArchbuildError(
                f"{self.probe.source.name} compiles for no GPU:\n{said}\n"
                "Give its include paths and macros with -I and -D, or with --compile-commands."
            )
        return listings

    def having(self, feature: Feature) -> list[Image]:
        """The images that compile to its instructions."""
        images = []
        for image, listing in self._listings.items():
            provided = feature.provided_by(image, self.probe.toolkit.version)
            if provided and feature.used_in(listing.instructions, self.platform):
                images.append(image)
        return images

    def features(self, image: Image) -> frozenset[Feature]:
        """Those whose instructions its code has."""
        listing = self.probe.listed(image).listing
        return self._features_in(listing.instructions) if listing else frozenset()

    def works(self, image: Image) -> bool:
        """Whether it compiles, and none of its kernels does less than it does on another image."""
        others = self._listings.values()
        built = self.probe.assembled(image)
        if not built.listing or built.errors:
            return False
        own = built.listing.kernels
        if not own:
            return not any(other.kernels for other in others)
        for other in others:
            for name in own.keys() & other.kernels.keys():
                if self._is_hollow(own[name], other.kernels[name]):
                    return False
        return True

    def _is_hollow(self, kernel: Kernel, elsewhere: Kernel) -> bool:
        if not elsewhere.stores:
            return False
        if not kernel.stores:
            return True
        # Libraries such as CUTLASS keep the kernel, and put a trap where each missing instruction would be.
        lost = self._features_in(elsewhere.instructions) - self._features_in(kernel.instructions)
        return bool(lost) and kernel.gives_up > elsewhere.gives_up

    def _recognise(self, instructions: str) -> frozenset[Feature]:
        return frozenset(each for each in BUILTIN_FEATURES.values() if each.used_in(instructions, self.platform))
