"""What one file's code does on each image: whether it compiles, which features it uses, and whether it is hollow."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property

from archbuild.errors import ArchbuildError
from archbuild.hardware.features import BUILTIN_FEATURES, Feature
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import Image, own_images
from archbuild.probing.listings import DeviceCode, Kernel
from archbuild.probing.probe import Probe, machine_code


def variants(gpu: Gpu, probe: Probe) -> list[Image]:
    """The GPU's own machine code that the toolkit can emit, the most capable last."""
    spelt = (probe.toolkit.spelling(image) for image in own_images(gpu) if not image.jit)
    return sorted(filter(None, spelt), key=lambda image: image.rank)


class Survey:
    """Compiles for every image of `gpus`, so it is made only where a file must be understood as a whole."""

    def __init__(self, probe: Probe, gpus: Sequence[Gpu]) -> None:
        self.probe, self.platform = probe, probe.toolkit.platform
        self._used = cache(self._recognise)
        self.gpus = [gpu for gpu in gpus if variants(gpu, probe)]
        self.images = [image for gpu in self.gpus for image in variants(gpu, probe)]

    @cached_property
    def _codes(self) -> Mapping[Image, DeviceCode]:
        results = self.probe.shop.each(self.probe.assembled, self.images)
        codes = {image: r.code for image, r in zip(self.images, results, strict=True) if r.code and not r.errors}
        if not codes:
            said = "\n".join(results[-1].errors.splitlines()[:12])
            raise ArchbuildError(
                f"{self.probe.source.name} compiles for no GPU:\n{said}\n"
                "Give its include paths and macros with -I and -D, or with --compile-commands."
            )
        return codes

    def having(self, feature: Feature) -> list[Image]:
        """The images that compile to its instructions."""
        version = self.probe.toolkit.version
        provided = (image for image in self._codes if feature.provided_by(image, version))
        return [image for image in provided if feature.used_in(self._codes[image].instructions, self.platform)]

    def features(self, image: Image) -> frozenset[Feature]:
        """Those whose instructions its code has."""
        code = self.probe.generated(image).code
        return self._used(code.instructions) if code else frozenset()

    def works(self, image: Image) -> bool:
        """It compiles, and none of its kernels does less than it does on another image."""
        compiled = self.probe.assembled(machine_code(image))
        if not self._codes or not compiled.code or compiled.errors:
            return False
        own = compiled.code.kernels
        others = [entry for code in self._codes.values() for entry in code.kernels.items()]
        if not own:
            return not others
        return not any(self._is_hollow(own[name], other) for name, other in others if name in own)

    def _is_hollow(self, kernel: Kernel, other: Kernel) -> bool:
        if not kernel.stores or not other.stores:
            return other.stores
        # Libraries such as CUTLASS keep the kernel, and put a trap where each missing instruction would be.
        return kernel.gives_up > other.gives_up and bool(
            self._used(other.instructions) - self._used(kernel.instructions)
        )

    def _recognise(self, instructions: str) -> frozenset[Feature]:
        return frozenset(each for each in BUILTIN_FEATURES.values() if each.used_in(instructions, self.platform))
