"""Compares two packages: which kernels each GPU would run from either, and whether their machine code is the same."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import starmap
from typing import Literal, NamedTuple, get_args

from archbuild.audit import drivers
from archbuild.audit.packages import Package, stable_path
from archbuild.audit.queries import GpuQuery, every_gpu
from archbuild.binaries.contents import Binary, Fatbin
from archbuild.binaries.inventory import KernelCode
from archbuild.binaries.mangling import is_cubs_empty_kernel, kernel_label, plain_name, portable
from archbuild.binaries.resources import Resources
from archbuild.hardware.images import Image, in_order
from archbuild.hardware.releases import DriverNeed

Kind = Literal[
    "lost", "now-hollow", "now-jit", "lost-tensor-cores", "changed", "data-changed", "no-longer-jit", "gained"
]
"""What became of a kernel on a GPU. The worst comes first."""
KINDS: tuple[Kind, ...] = get_args(Kind)
LOSSES = KINDS[: KINDS.index("changed")]


class Run(NamedTuple):
    """A kernel as one GPU would run it."""

    image: Image
    code: KernelCode
    shared_digest: bytes
    is_hollow: bool
    tensor_instructions: frozenset[str] | None
    """None where the image could not be judged."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """One fatbin's copy of a kernel. A fatbin that cannot be taken apart counts as one, with no symbol."""

    binary: str
    fatbin: Fatbin
    symbol: str

    @property
    def label(self) -> str:
        return kernel_label(self.symbol) or self.fatbin.label

    @cached_property
    def name(self) -> tuple[str, str]:
        """The same in any build, whatever its file is called."""
        return self.fatbin.platform, portable(self.symbol)

    @property
    def digests(self) -> frozenset[bytes]:
        return frozenset(run.code.digest for run in map(self.run_from, self.fatbin.images) if run)

    def run_from(self, image: Image | None) -> Run | None:
        inventory = self.fatbin.inventories.get(image) if image else None
        if not image or not inventory:
            return None
        code = KernelCode(0, inventory.shared_digest) if inventory.is_opaque else inventory.kernels.get(self.symbol)
        if not code:
            return None
        behaviour = self.fatbin.code.judged.get(image, {}).get(self.symbol)
        is_hollow = self.symbol in self.fatbin.code.hollow_kernels(image)
        return Run(
            image, code, inventory.shared_digest, is_hollow, behaviour.tensor_instructions if behaviour else None
        )


Pair = tuple[Kernel | None, Kernel | None]


class Change(NamedTuple):
    """What became of one kernel on one GPU."""

    kind: Kind
    kernel: Kernel
    old: Run | None
    new: Run | None

    @property
    def resources(self) -> tuple[Resources, Resources] | None:
        """Before and after, if they differ."""
        old, new = (run.code.resources if run else None for run in (self.old, self.new))
        return (old, new) if old and new and old != new else None


@dataclass
class GpuChanges:
    """The changes that some GPUs have in common."""

    gpus: list[GpuQuery]
    changes: list[Change] = field(default_factory=list)
    unchanged: int = 0
    drivers: tuple[DriverNeed | None, DriverNeed | None] = (None, None)
    """The oldest that loads all of it on the first of the GPUs, before and after."""

    def of_kind(self, kind: Kind) -> list[Change]:
        return [change for change in self.changes if change.kind == kind]

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """In the order of `KINDS`."""
        return tuple(len(self.of_kind(kind)) for kind in KINDS)

    @property
    def has_lost(self) -> bool:
        return any(self.counts[: len(LOSSES)])


@dataclass(frozen=True)
class Difference:
    """All that changed between two packages."""

    by_gpu: list[GpuChanges]
    """The worst first."""
    ptx: tuple[tuple[Image, ...], tuple[Image, ...]]
    not_compared: list[str]
    """The files that hold code which archbuild does not read, and whose bytes differ."""


def compare(old: Package, new: Package, queries: Sequence[GpuQuery]) -> Difference:
    """With no queries, it answers for every GPU that either package has code for."""
    pairs_by_fatbins: dict[tuple[int, int], list[Pair]] = defaultdict(list)
    is_one_file = all(each.is_one_binary for each in (old, new))
    for first, second in _paired(_kernels(old, is_one_file), _kernels(new, is_one_file)):
        pairs_by_fatbins[id(first and first.fatbin), id(second and second.fatbin)].append((first, second))
    groups = list(pairs_by_fatbins.values())

    @cache
    def of_group(number: int, images: tuple[Image | None, ...]) -> GpuChanges:
        return _changes(groups[number], *images)

    # Most GPUs pick the same images as some other, in all fatbins or in nearly all.
    by_picks: dict[Hashable, GpuChanges] = {}
    for query in queries or _gpus_to_compare([*old.binaries, *new.binaries]):
        picks = tuple(tuple(_pick(query, kernel) for kernel in pairs[0]) for pairs in groups)
        if picks not in by_picks:
            parts = list(starmap(of_group, enumerate(picks)))
            changes = [change for part in parts for change in part.changes]
            needs = (_driver_for(query, old), _driver_for(query, new))
            by_picks[picks] = GpuChanges([], changes, sum(part.unchanged for part in parts), needs)
        by_picks[picks].gpus.append(query)
    by_gpu = [each for each in by_picks.values() if queries or each.changes or each.unchanged]
    by_gpu.sort(key=lambda each: [-count for count in each.counts])
    return Difference(by_gpu, (_ptx_in(old), _ptx_in(new)), _unreadable_changes(old, new))


def _gpus_to_compare(binaries: Sequence[Binary]) -> list[GpuQuery]:
    """The GPUs of another CPU count where some code is for no others, since it would otherwise never be compared."""
    own = every_gpu(binaries)
    kinds = [alike[0] for binary in binaries for alike in binary.alike_fatbins]
    is_all_reached = all(any(query.pick(fatbin) for query in own) for fatbin in kinds)
    return own if is_all_reached else every_gpu(binaries, with_other_cpus=True)


def _pick(query: GpuQuery, kernel: Kernel | None) -> Image | None:
    return query.pick(kernel.fatbin) if kernel else None


def _changes(pairs: Sequence[Pair], old_image: Image | None, new_image: Image | None) -> GpuChanges:
    found = GpuChanges([])
    for first, second in pairs if old_image or new_image else ():
        old, new = first.run_from(old_image) if first else None, second.run_from(new_image) if second else None
        kernel = second or first
        assert kernel
        if kind := _kind_of(old, new):
            found.changes.append(Change(kind, kernel, old, new))
        elif old and new:
            found.unchanged += 1
    return found


def _kind_of(old: Run | None, new: Run | None) -> Kind | None:
    """None if the GPU can tell no difference. A hollow kernel is as good as none."""
    if not old or not new:
        present = old or new
        return None if not present or present.is_hollow else "lost" if old else "gained"
    if old.code.digest == new.code.digest:
        return None if old.shared_digest == new.shared_digest or old.is_hollow else "data-changed"
    if old.is_hollow != new.is_hollow:
        return "now-hollow" if new.is_hollow else "gained"
    if old.is_hollow:
        return None
    if new.image.jit and not old.image.jit:
        return "now-jit"
    if old.tensor_instructions and new.tensor_instructions == frozenset():
        return "lost-tensor-cores"
    return "no-longer-jit" if old.image.jit and not new.image.jit else "changed"


def _kernels(package: Package, is_one_file: bool) -> list[Kernel]:
    kernels = []
    for binary in package.binaries:
        path = "" if is_one_file else stable_path(binary.path)
        for fatbin in binary.counted_fatbins:
            symbols = {symbol for inventory in fatbin.inventories.values() for symbol in inventory.kernels}
            is_opaque = any(inventory.is_opaque for inventory in fatbin.inventories.values())
            named = sorted(symbol for symbol in symbols if not is_cubs_empty_kernel(symbol))
            kernels += [Kernel(path, fatbin, symbol) for symbol in named or [""] * is_opaque]
    return kernels


def _paired(old: list[Kernel], new: list[Kernel]) -> Iterator[Pair]:
    """Kernels are paired by the most that they have in common. Several files may each have one of the same name."""
    # Of several copies, the one with the most images stands for all.
    copies = [
        {(each.binary, each.name): each for each in sorted(side, key=lambda each: len(each.fatbin.images))}
        for side in (old, new)
    ]
    by_name: tuple[Callable[[Kernel], Hashable], ...] = (
        lambda each: (each.binary, each.name, each.fatbin.source) if each.fatbin.source else None,
        lambda each: (each.binary, each.name, each.digests),
        lambda each: (each.binary, each.name, each.fatbin.images),
        lambda each: (each.binary, each.name),
    )
    for key in by_name:
        yield from _take_pairs(old, new, key)
    # Each file that uses a template has a copy of it, and one more or less is no change to the package.
    yield from ((each, copies[1][each.binary, each.name]) for each in _take_copies(old, copies[1]))
    new += [each for each in _take_copies(new, copies[0]) if each.digests - copies[0][each.binary, each.name].digests]
    moved_or_renamed: tuple[Callable[[Kernel], Hashable], ...] = (
        lambda each: each.name,
        lambda each: (each.binary, plain_name(each.symbol), each.digests),
        lambda each: (each.binary, _without_parameters(each.name[1])),
        lambda each: (each.binary, each.digests),
    )
    for key in moved_or_renamed:
        yield from _take_pairs(old, new, key)
    yield from ((each, None) for each in old)
    yield from ((None, each) for each in new)


def _take_pairs(old: list[Kernel], new: list[Kernel], key: Callable[[Kernel], Hashable]) -> list[Pair]:
    """Takes the kernels with equal keys out of both lists. A key of None equals nothing."""
    waiting = defaultdict(list)
    for kernel in reversed(new if old else ()):
        waiting[key(kernel)].append(kernel)
    waiting.pop(None, None)
    pairs: list[Pair] = [(kernel, same.pop()) for kernel in old if waiting and (same := waiting.get(key(kernel)))]
    taken = {kernel for pair in pairs for kernel in pair}
    for kernels in (old, new):
        kernels[:] = [kernel for kernel in kernels if kernel not in taken]
    return pairs


def _take_copies(kernels: list[Kernel], others: dict[tuple[str, tuple[str, str]], Kernel]) -> list[Kernel]:
    """Takes out the templates that the other side has too. Private kernels of one name need not be alike."""
    shared = (each for each in kernels if each.name[1] == each.symbol and _without_parameters(each.symbol)[1])
    copies = dict.fromkeys(each for each in shared if (each.binary, each.name) in others)
    kernels[:] = [kernel for kernel in kernels if kernel not in copies]
    return list(copies)


def _without_parameters(symbol: str) -> tuple[str, str]:
    """A kernel's name, and for a template all up to the end of its arguments. Its return type, void, follows those."""
    name = plain_name(symbol)
    after_name = symbol.partition(name.rpartition("::")[2] or "?")[2]
    return name, after_name.rpartition("Ev")[0] if after_name.startswith("I") else ""


def _driver_for(query: GpuQuery, package: Package) -> DriverNeed | None:
    return drivers.newest(need for binary in package.binaries for need in query.oldest_drivers(binary))


def _ptx_in(package: Package) -> tuple[Image, ...]:
    fatbins = [fatbin for binary in package.binaries for fatbin in binary.counted_fatbins]
    return in_order({image for fatbin in fatbins for image in (*fatbin.images, *fatbin.relinks) if image.jit})


def _unreadable_changes(old: Package, new: Package) -> list[str]:
    def digests(binaries: Iterable[Binary]) -> dict[str, str]:
        return {binary.digest: binary.path for binary in binaries if binary.skipped}

    before, after = digests(old.binaries), digests(new.binaries)
    return sorted({(before | after)[digest] for digest in before.keys() ^ after.keys()})
