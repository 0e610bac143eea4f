"""The one judge of hollow kernels, for a build, `check`, `init`, `inspect` and `verify`.

A kernel is *hollow* in an image when it loads and launches there, but does not do its work. That is what an
`#if __CUDA_ARCH__` leaves behind on the GPUs that fail its test.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from archbuild.binaries.behaviour import Behaviour
from archbuild.binaries.mangling import plain_name
from archbuild.hardware.images import Image

if TYPE_CHECKING:
    from archbuild.binaries.resources import Resources

Kernels = Mapping[str, Behaviour]
"""Those of one image, by symbol."""

_NO_PARAMETERS = re.compile(r"_Z.*(?<![PKV])v")


def does_nothing(symbol: str, kernel: Behaviour) -> bool:
    """Whether a kernel is hollow by itself: it is empty, or only prints, or always traps.

    One that validates its input or waits has no need to store. One with no parameters, as CUB adds, has nowhere to.
    """
    if kernel.works or kernel.always_traps:
        return not kernel.works
    return not (kernel.traps or kernel.loops or _NO_PARAMETERS.fullmatch(symbol))


def does_less(here: Behaviour, elsewhere: Behaviour) -> bool:
    """Whether a kernel is hollow in one image, by what it does in another."""
    if here.calls_unknown_code or not (elsewhere.stores and elsewhere.works) or elsewhere.breaks_before_work:
        return False
    if not here.works or here.breaks_before_work:
        return True
    if here.tensor_instructions or not elsewhere.tensor_instructions or not here.traps:
        return False
    # A trap in place of a matrix instruction ends the main loop, and a path with no iteration still stores.
    has_lost_its_loop = elsewhere.loops and not here.loops
    return has_lost_its_loop or (here.traps_in_a_loop and not elsewhere.traps_in_a_loop)


def lost_kernels(here: Kernels, elsewhere: Kernels) -> set[str]:
    """The kernels that work in another image, and that are hollow in this one or absent from it."""
    lost = {symbol for symbol in here.keys() & elsewhere.keys() if does_less(here[symbol], elsewhere[symbol])}
    if absent := [symbol for symbol in elsewhere.keys() - here.keys() if elsewhere[symbol].stores]:
        # A template may take other arguments on another GPU. Only the host's code tells whether that is a fault.
        templates = set(map(plain_name, here))
        lost.update(symbol for symbol in absent if plain_name(symbol) not in templates)
    return lost


def is_hollow_file(kernels: Kernels, lost: Iterable[str] = ()) -> bool:
    """Whether an image has a hollow kernel and no other of any use. `lost` comes from `lost_kernels`."""
    hollow = {*lost, *(symbol for symbol, kernel in kernels.items() if does_nothing(symbol, kernel))}
    others = (kernel for symbol, kernel in kernels.items() if symbol not in hollow)
    return bool(hollow) and not any(kernel.works or kernel.traps or kernel.loops for kernel in others)


def traps_in_place_of_tensor_cores(kernels: Kernels) -> bool:
    """Whether an image has no tensor-core instruction at all, and a trap that is no mere check."""
    may_use_them = any(each.tensor_instructions or each.calls_unknown_code for each in kernels.values())
    return not may_use_them and any(map(stands_in_for_work, kernels.values()))


def stands_in_for_work(kernel: Behaviour) -> bool:
    """Whether it has a trap that its work cannot avoid."""
    return kernel.always_traps or kernel.breaks_before_work or kernel.traps_in_a_loop


@dataclass(frozen=True)
class FatbinCode:
    """The kernels of one fatbin. Each of its images is in one of the three tables."""

    judged: Mapping[Image, Kernels] = field(default_factory=dict)
    not_judged: Mapping[Image, str] = field(default_factory=dict)
    """Each with the reason, which completes the words "since ..."."""
    damaged: Mapping[Image, str] = field(default_factory=dict)
    """Each with what is wrong."""
    symbols: frozenset[str] = frozenset()
    """Those of its kernels in any image, judged or not."""
    registered: frozenset[str] = frozenset()
    """The kernels that the host's code registers. Only a build knows them."""
    resources: "Mapping[Image, Mapping[str, Resources]]" = field(default_factory=dict)
    """For machine code, judged or not."""

    def only(self, symbols: Iterable[str]) -> "FatbinCode":
        """The part that some of its kernels make up, as one source does of a device link."""
        kept = self.symbols.intersection(symbols)
        judged = {}
        for image, kernels in self.judged.items():
            judged[image] = {symbol: kernels[symbol] for symbol in kept if symbol in kernels}
        return replace(self, judged=judged, symbols=kept)

    def as_registered(self, symbols: frozenset[str]) -> "FatbinCode":
        """Nothing can launch a kernel that is not registered, so the others do not count."""
        return replace(self.only(symbols), registered=symbols) if symbols else self

    def missing_kernels(self, image: Image) -> frozenset[str]:
        """The registered kernels that the image lacks."""
        return self.registered.difference(self.judged[image]) if image in self.judged else frozenset()

    def hollow_kernels(self, image: Image) -> frozenset[str]:
        """The symbols of those that are hollow in the image, or missing from it altogether."""
        return self._hollow.get(image, frozenset())

    def is_hollow(self, image: Image) -> bool:
        """Whether the file as a whole does no work in the image."""
        return image in self.judged and is_hollow_file(self.judged[image], self.hollow_kernels(image))

    @cached_property
    def _hollow(self) -> dict[Image, frozenset[str]]:
        hollow = {}
        for image, kernels in self.judged.items():
            # Nearly every kernel plainly works, and need not be compared with its other images.
            doubtful = {symbol for symbol, kernel in kernels.items() if kernel.traps or not kernel.stores}
            doubtful |= self.symbols.difference(kernels)
            found = {symbol for symbol in doubtful.intersection(kernels) if does_nothing(symbol, kernels[symbol])}
            for others in self.judged.values() if doubtful else ():
                found |= lost_kernels(kernels, {symbol: others[symbol] for symbol in doubtful.intersection(others)})
            hollow[image] = self.missing_kernels(image).union(found)
        # ptxas may find that a store in the PTX never runs, and so will the driver's copy of it.
        return {
            image: found.union(hollow.get(image.machine_code, frozenset()).intersection(self.judged[image]))
            for image, found in hollow.items()
        }
