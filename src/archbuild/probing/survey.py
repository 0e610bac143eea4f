"""What one file's code does on each image: whether it compiles, which features it uses, and whether it is hollow."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from archbuild.errors import ArchbuildError
from archbuild.hardware.features import BUILTIN_FEATURES, Feature
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AmdImage, CudaImage, Image, own_images
from archbuild.model.tuning import plain_sass
from archbuild.planning.base import Base
from archbuild.probing.listings import Kernel, Listing
from archbuild.probing.probe import Probe

_QUOTED_LINES = 12
_SHORTEST_RUN = 5
"""In a shorter one, to assemble both ends could take longer than to compile the images between."""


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
    """Looks at a file on every GPU, and so only once it must be understood as a whole.

    Three things keep the compiles few. A family's image (`f`) lies between a GPU's plain one and its own (`a`), and is
    compiled only when asked about. An image that is hollow is never assembled, nor is the same PTX twice. And where
    the file's own code is the same for a long run of images, the oldest and the newest speak for those between.
    """

    def __init__(self, probe: Probe, base: Base) -> None:
        self.probe = probe
        self.platform = probe.toolkit.platform
        # Before Python 3.12, a cached_property would make all files' surveys wait for each other.
        self._listings = cache(self._list_all)
        self._stand_ins = cache(self._find_stand_ins)
        self._features_in = cache(self._recognise)
        # Beyond the wanted GPUs it takes all others that are sold, since a file may be written for one of those.
        offered = [image.gpu for image in probe.toolkit.plain_images if image.gpu]
        sold = [gpu for gpu in offered if gpu.products and not gpu.tegra]
        self.gpus = [gpu for gpu in sorted(base.wanted.union(sold)) if self.own_images(gpu)]
        self._images = [image for gpu in self.gpus for image in self.telling_images(gpu)]

    def own_images(self, gpu: Gpu) -> list[Image]:
        """The GPU's own machine code that the toolkit can emit, the most capable last."""
        spelt = [self.probe.toolkit.spelling(image) for image in own_images(gpu) if not image.jit]
        return sorted(filter(None, spelt), key=lambda image: image.rank)

    def telling_images(self, gpu: Gpu) -> list[Image]:
        """Its least and its most capable machine code."""
        images = self.own_images(gpu)
        return list(dict.fromkeys((images[0], images[-1])))

    def having(self, feature: Feature) -> list[Image]:
        """The images that compile to its instructions."""
        images = []
        for image, listing in self._listings().items():
            provided = feature.provided_by(image, self.probe.toolkit.version)
            if provided and feature.used_in(listing.instructions, self.platform) and self._is_accepted(image):
                images.append(image)
        return images

    def features(self, image: Image) -> frozenset[Feature]:
        """Those whose instructions its code has."""
        return self.features_of(self.probe.listed(self._stand_in(image)).listing)

    def features_of(self, listing: Listing | None) -> frozenset[Feature]:
        return self._features_in(listing.instructions) if listing else frozenset()

    def works(self, image: Image) -> bool:
        """Whether it compiles, and none of its kernels does less than it does on another image."""
        # The shortest listing is the quickest to assemble.
        others = sorted(self._listings().items(), key=lambda pair: pair[1].size)
        listing = self.probe.listed(self._stand_in(image)).listing
        if not listing:
            return False
        for other, elsewhere in others:
            if self._does_less(listing, elsewhere) and self._is_accepted(other):
                return False
        return self._is_accepted(image)

    def working_images(self) -> set[Image]:
        """Those of the GPUs' telling images that work."""
        images = list(self._listings())
        return {image for image, works in zip(images, self.probe.pool.map(self.works, images), strict=True) if works}

    def _list_all(self) -> Mapping[Image, Listing]:
        """Of every image that the front end accepts."""
        results = self.probe.pool.map(self.probe.listed, list(map(self._stand_in, self._images)))
        listings = {image: built.listing for image, built in zip(self._images, results, strict=True) if built.listing}
        if not any(map(self._is_accepted, sorted(listings, key=lambda image: listings[image].size))):
            said = "\n".join(self.probe.assembled(self._images[-1]).errors.splitlines()[:_QUOTED_LINES])
            raise ArchbuildError(
                f"{self.probe.source.name} compiles for no GPU:\n{said}\n"
                "Give its include paths and macros with -I and -D, or with --compile-commands."
            )
        return listings

    def _is_accepted(self, image: Image) -> bool:
        """NVIDIA's GPUs keep every plain instruction of older ones, so PTX that one accepts needs no second try."""
        image = self._stand_in(image)
        oldest = self._oldest_with_same_ptx(image)
        return not self.probe.assembled(oldest).errors or not self.probe.assembled(image).errors

    def _oldest_with_same_ptx(self, image: Image) -> Image:
        own = self.probe.listed(image).listing
        if own and isinstance(image, CudaImage):
            for other in plain_sass(self._images):
                listing = self.probe.listed(self._stand_in(other)).listing
                if other.number <= image.number and listing and listing.digest == own.digest:
                    return self._stand_in(other)
        return image

    def _stand_in(self, image: Image) -> Image:
        """The image whose compile tells about this one, which is mostly itself."""
        return self._stand_ins().get(image.machine_code, image)

    def _find_stand_ins(self) -> dict[Image, Image]:
        """For each image of a run whose two ends are alike, the oldest."""
        runs = defaultdict(list)
        for image, text in zip(self._images, self.probe.pool.map(self.probe.preprocessed, self._images), strict=True):
            if isinstance(image, CudaImage) and not text.errors:
                runs[text.own_digest].append(image)
        stand_ins: dict[Image, Image] = {}
        for run in runs.values():
            oldest, newest = run[0], run[-1]
            if len(run) >= _SHORTEST_RUN and not oldest.suffix and self._are_alike(oldest, newest):
                stand_ins.update(dict.fromkeys(run, oldest))
        return stand_ins

    def _are_alike(self, oldest: Image, newest: Image) -> bool:
        """The toolkit's headers differ by GPU even where the file's own code does not."""
        outlines = []
        for built in self.probe.pool.map(self.probe.listed, [oldest, newest]):
            if not built.listing:
                return False
            kernels = built.listing.kernels.items()
            behaviour = {name: (k.stores, k.gives_up, self._features_in(k.instructions)) for name, k in kernels}
            outlines.append((self.features_of(built.listing), behaviour))
        if outlines[0] != outlines[1]:
            return False
        return not any(built.errors for built in self.probe.pool.map(self.probe.assembled, [oldest, newest]))

    def _does_less(self, listing: Listing, elsewhere: Listing) -> bool:
        if not listing.kernels:
            return bool(elsewhere.kernels)
        names = listing.kernels.keys() & elsewhere.kernels.keys()
        return any(self._is_hollow(listing.kernels[name], elsewhere.kernels[name]) for name in names)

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
