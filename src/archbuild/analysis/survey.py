"""What one file's code does on each image: whether it compiles, which features it uses, and whether it is hollow."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from archbuild.analysis.probe import Probe
from archbuild.binaries.kernels import is_hollow_file, lost_kernels
from archbuild.binaries.mangling import kernel_label
from archbuild.compilers.failures import machine_causes
from archbuild.compilers.listings import Listing
from archbuild.errors import ArchbuildError
from archbuild.hardware.features import Feature
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AmdImage, CudaImage, Image
from archbuild.model.tuning import plain_sass
from archbuild.planning.base import Base
from archbuild.wording import lines

_QUOTED_LINES = 12
_GIVE_OPTIONS = (
    "Give its include paths and macros with -I and -D, or with --compile-commands. "
    "In a torch project, torch's are found if torch is installed beside archbuild."
)
_SHORTEST_RUN = 5
"""In a shorter one, to assemble both ends could take longer than to compile the images between."""


def readable(images: Iterable[Image]) -> list[Image]:
    """The images that have instructions to read. SPIR-V has none until the user's machine compiles it."""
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
    compiled only when asked about. An image with no working kernel is never assembled, nor is the same PTX twice. And
    where the file's own code is the same for a long run of images, the oldest and the newest speak for those between.
    """

    def __init__(self, probe: Probe, base: Base) -> None:
        probe.restore_assertions()
        self.probe = probe
        self.platform = probe.toolkit.platform
        # Before Python 3.12, a cached_property would make all files' surveys wait for each other.
        self._listings = cache(self._list_all)
        self._representatives = cache(self._find_representatives)
        self._hollow = cache(self._find_hollow)
        # Beyond the wanted GPUs it takes all others that are sold, since a file may be written for one of those.
        offered = [image.gpu for image in probe.toolkit.nameable_images if image.gpu]
        sold = [gpu for gpu in offered if gpu.products and not gpu.tegra]
        self.gpus = [gpu for gpu in sorted(base.wanted.union(sold)) if self.own_images(gpu)]
        self._images = [image for gpu in self.gpus for image in self.telling_images(gpu)]

    def own_images(self, gpu: Gpu) -> list[Image]:
        """The GPU's own machine code that the toolkit can emit, the most capable last."""
        return self.probe.toolkit.own_machine_code(gpu)

    def telling_images(self, gpu: Gpu) -> list[Image]:
        """A GPU's least and most capable machine code. The images between them seldom tell anything more."""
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
        """The features whose instructions the image's code has."""
        listing = self.listing(image)
        return listing.features if listing else frozenset()

    def listing(self, image: Image) -> Listing | None:
        """The file's code for an image, or None if the front end refuses it."""
        return self.probe.listed(self._representative(image)).listing

    def hollow_kernels(self, image: Image) -> Mapping[str, str]:
        """The names of the kernels that do their work in some other image and not in this one, by their symbols."""
        return self._hollow(self._representative(image))

    def working_kernels(self, image: Image) -> frozenset[str]:
        """The symbols of those that write something and are not hollow. It takes `is_usable` to know they compile."""
        listing = self.listing(image)
        if not listing:
            return frozenset()
        storing = frozenset(symbol for symbol, kernel in listing.kernels.items() if kernel.works)
        return storing.difference(self.hollow_kernels(image))

    def is_hollow(self, image: Image) -> bool:
        """Whether the file has kernels that work in other images, and none that works in this one."""
        listing, lost = self.listing(image), self.hollow_kernels(image)
        return bool(listing and lost and is_hollow_file(listing.kernels, lost))

    def is_usable(self, image: Image) -> bool:
        """Whether it compiles and is not hollow. One working kernel is enough, since some user may need just that."""
        return bool(self.listing(image)) and not self.is_hollow(image) and self._is_accepted(image)

    def usable_images(self) -> list[Image]:
        """The usable images among each GPU's `telling_images`."""
        images = list(self._listings())
        answers = self.probe.pool.map(self.is_usable, images)
        return [image for image, is_usable in zip(images, answers, strict=True) if is_usable]

    def _find_hollow(self, image: Image) -> dict[str, str]:
        hollow: dict[str, str] = {}
        listing = self.listing(image)
        if not listing:
            return hollow
        # The shortest listing is the quickest to assemble.
        for other, elsewhere in sorted(self._listings().items(), key=lambda pair: pair[1].size):
            lost = {symbol: kernel_label(symbol) for symbol in lost_kernels(listing.kernels, elsewhere.kernels)}
            if lost.keys() - hollow.keys() and self._is_accepted(other):
                hollow |= lost
        return hollow

    def _list_all(self) -> Mapping[Image, Listing]:
        """Of every image that the front end accepts."""
        results = self.probe.pool.map(self.probe.listed, list(map(self._representative, self._images)))
        listings = {image: built.listing for image, built in zip(self._images, results, strict=True) if built.listing}
        if not any(map(self._is_accepted, sorted(listings, key=lambda image: listings[image].size))):
            errors = self.probe.assembled(self._images[-1]).errors
            fixes = list(machine_causes(errors)) or [_GIVE_OPTIONS]
            said = errors.splitlines()[:_QUOTED_LINES]
            raise ArchbuildError(lines(f"{self.probe.source.name} compiles for no GPU:", *said, *fixes))
        return listings

    def _is_accepted(self, image: Image) -> bool:
        """NVIDIA's GPUs keep every plain instruction of older ones, so PTX that one accepts needs no second try."""
        image = self._representative(image)
        oldest = self._oldest_with_same_ptx(image)
        return not self.probe.assembled(oldest).errors or not self.probe.assembled(image).errors

    def _oldest_with_same_ptx(self, image: Image) -> Image:
        own = self.probe.listed(image).listing
        if own and isinstance(image, CudaImage):
            for other in plain_sass(self._images):
                listing = self.probe.listed(self._representative(other)).listing
                if other.number <= image.number and listing and listing.digest == own.digest:
                    return self._representative(other)
        return image

    def _representative(self, image: Image) -> Image:
        """The image whose compile tells about this one, which is mostly itself."""
        return self._representatives().get(image.machine_code, image)

    def _find_representatives(self) -> dict[Image, Image]:
        """For each image of a run whose two ends are alike, the oldest."""
        runs = defaultdict(list)
        for image, text in zip(self._images, self.probe.pool.map(self.probe.preprocessed, self._images), strict=True):
            if isinstance(image, CudaImage) and not text.errors:
                runs[text.own_digest].append(image)
        representatives: dict[Image, Image] = {}
        for run in runs.values():
            oldest, newest = run[0], run[-1]
            if len(run) >= _SHORTEST_RUN and not oldest.suffix and self._are_alike(oldest, newest):
                representatives.update(dict.fromkeys(run, oldest))
        return representatives

    def _are_alike(self, oldest: Image, newest: Image) -> bool:
        """The toolkit's headers differ by GPU even where the file's own code does not."""
        outlines = []
        for built in self.probe.pool.map(self.probe.listed, [oldest, newest]):
            if not built.listing:
                return False
            kernels = built.listing.kernels
            # Sizes and checksums differ anyway.
            facts = {symbol: kernel._replace(size=0, checksum=0) for symbol, kernel in kernels.items()}
            outlines.append((built.listing.features, facts))
        if outlines[0] != outlines[1]:
            return False
        return not any(built.errors for built in self.probe.pool.map(self.probe.assembled, [oldest, newest]))
