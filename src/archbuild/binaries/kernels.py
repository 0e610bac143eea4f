"""What each kernel does in each image, and where it is hollow.

A kernel is *hollow* in an image when it loads and launches there, but the work that it does in another image is gone.
That is what an `#if __CUDA_ARCH__` leaves behind on the GPUs that fail its test.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from archbuild.hardware.images import Image


class Behaviour(NamedTuple):
    """What a function's instructions can do."""

    size: int = 0
    """Its own bytes."""
    stores: bool = False
    """Whether it may write global memory, which is the only way for a kernel to leave a result."""
    traps: bool = False
    """Whether it may stop the program, by a trap or a failed assertion."""
    prints: bool = False
    calls_unknown_code: bool = False
    """Whether it calls a function that is not in the image, or through a pointer. That function may do anything."""
    tensor_instructions: frozenset[str] = frozenset()

    @property
    def idle(self) -> bool:
        return not (self.stores or self.traps or self.prints or self.calls_unknown_code)


class Function(NamedTuple):
    """A kernel or a device function."""

    behaviour: Behaviour
    callees: Collection[str] = ()


def with_callees(symbol: str, functions: Mapping[str, Function]) -> Behaviour:
    """What a function does, counting all that it calls."""
    own = functions[symbol]
    if not own.callees:
        return own.behaviour
    reached = {symbol}
    pending = [symbol]
    parts = []
    while pending:
        function = functions.get(pending.pop(), Function(Behaviour(calls_unknown_code=True)))
        parts.append(function.behaviour)
        pending += set(function.callees) - reached
        reached.update(function.callees)
    return Behaviour(
        own.behaviour.size,
        stores=any(part.stores for part in parts),
        traps=any(part.traps for part in parts),
        prints=any(part.prints for part in parts),
        calls_unknown_code=any(part.calls_unknown_code for part in parts),
        tensor_instructions=frozenset[str]().union(*(part.tensor_instructions for part in parts)),
    )


@dataclass(frozen=True)
class FatbinCode:
    """The kernels of one fatbin. Each of its images is in one of the three tables."""

    judged: Mapping[Image, Mapping[str, Behaviour]] = field(default_factory=dict)
    """The kernels of each image, by symbol."""
    not_judged: Mapping[Image, str] = field(default_factory=dict)
    """Each with the reason, which completes the words "since ..."."""
    damaged: Mapping[Image, str] = field(default_factory=dict)
    """Each with what is wrong."""
    symbols: frozenset[str] = frozenset()
    """Those of its kernels in any image, judged or not."""

    def only(self, symbols: Iterable[str]) -> "FatbinCode":
        """The part that some of its kernels make up, as one source does of a device link."""
        kept = self.symbols.intersection(symbols)
        judged = {}
        for image, kernels in self.judged.items():
            judged[image] = {symbol: kernels[symbol] for symbol in kept if symbol in kernels}
        return replace(self, judged=judged, symbols=kept)

    def hollow_kernels(self, image: Image) -> frozenset[str]:
        """The symbols of those that are hollow in the image, or missing from it altogether."""
        return self._hollow.get(image, frozenset())

    def is_hollow(self, image: Image) -> bool:
        """Whether every kernel is hollow in the image. One that is empty everywhere, as CUB adds, does not count."""
        hollow = self.hollow_kernels(image)
        return bool(hollow) and hollow.issuperset(self.judged[image].keys() - self.idle_kernels)

    def traps_for_want_of_tensor_cores(self, image: Image) -> bool:
        """Whether the image has traps, and no tensor-core instruction at all."""
        kernels = self.judged.get(image, {}).values()
        may_use_them = any(kernel.tensor_instructions or kernel.calls_unknown_code for kernel in kernels)
        return any(kernel.traps for kernel in kernels) and not may_use_them

    @cached_property
    def idle_kernels(self) -> frozenset[str]:
        """The symbols of the kernels that do nothing in any image."""
        return frozenset(symbol for symbol, forms in self._forms.items() if all(form.idle for form in forms))

    @cached_property
    def _forms(self) -> dict[str, list[Behaviour]]:
        """Each kernel's behaviour in the images that have it."""
        forms: dict[str, list[Behaviour]] = {}
        for kernels in self.judged.values():
            for symbol, behaviour in kernels.items():
                forms.setdefault(symbol, []).append(behaviour)
        return forms

    @cached_property
    def _hollow(self) -> dict[Image, frozenset[str]]:
        hollow = {}
        for image, kernels in self.judged.items():
            found = []
            for symbol, forms in self._forms.items():
                if _is_hollow(kernels.get(symbol, Behaviour()), forms):
                    found.append(symbol)
            hollow[image] = frozenset(found)
        return hollow


def _is_hollow(here: Behaviour, everywhere: list[Behaviour]) -> bool:
    if here.calls_unknown_code:
        return False
    if not here.stores and any(other.stores for other in everywhere):
        return True
    # CUTLASS puts a trap where the matrix instruction would be, and goes on to store a meaningless result.
    if here.traps and not here.tensor_instructions:
        return any(other.tensor_instructions and not other.traps for other in everywhere)
    return False
