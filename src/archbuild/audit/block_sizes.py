"""Finds kernels that allow a smaller block on one wanted GPU than on another, for a build and for `check`.

A launch that was tried on one GPU then fails on the other, with "too many resources requested for launch".
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from archbuild.binaries.mangling import kernel_label
from archbuild.binaries.resources import Resources
from archbuild.hardware.gpus import Gpu
from archbuild.model.diagnostic import Diagnostic
from archbuild.wording import counted, lines, series

_MOST_NAMED = 5


class SmallerBlock(NamedTuple):
    """One kernel whose largest block differs between GPUs."""

    source: str
    kernel: str
    smallest: int
    on: tuple[Gpu, ...]
    cause: str
    largest: int
    largest_on: tuple[Gpu, ...]

    def __str__(self) -> str:
        return (
            f"{self.kernel} in {self.source}: {self.smallest} threads on {series(self.on)}, for its {self.cause}, "
            f"and {self.largest} on {series(self.largest_on)}."
        )


def smaller_blocks(source: str, kernels_by_gpu: Mapping[Gpu, Mapping[str, Resources]]) -> list[SmallerBlock]:
    """`kernels_by_gpu` has the working kernels of the machine code that each GPU picks, by their symbols."""
    by_symbol: dict[str, dict[Gpu, Resources]] = defaultdict(dict)
    for gpu, kernels in sorted(kernels_by_gpu.items()):
        for symbol, resources in kernels.items():
            by_symbol[symbol][gpu] = resources
    found = []
    for symbol, by_gpu in by_symbol.items():
        gpus_by_size = defaultdict(list)
        for gpu, resources in by_gpu.items():
            gpus_by_size[resources.largest_block(gpu)].append(gpu)
        smallest, largest = min(gpus_by_size), max(gpus_by_size)
        if smallest < largest:
            worst = by_gpu[gpus_by_size[smallest][0]]
            cause = "__launch_bounds__" if worst.launch_bounds == smallest else f"{worst.registers} registers"
            on, largest_on = tuple(gpus_by_size[smallest]), tuple(gpus_by_size[largest])
            found.append(SmallerBlock(source, kernel_label(symbol), smallest, on, cause, largest, largest_on))
    return found


def note_smaller_blocks(found: Iterable[SmallerBlock]) -> Iterator[Diagnostic]:
    """One note for all. A template has one line, for its instantiation that fares worst."""
    worst: dict[tuple[str, str], SmallerBlock] = {}
    for each in sorted(found, key=lambda each: (each.smallest, each.source, each.kernel)):
        worst.setdefault((each.source, each.kernel), each)
    if not worst:
        return
    rows = [f"  {each}" for each in worst.values()]
    if len(rows) > _MOST_NAMED + 1:
        rows[_MOST_NAMED:] = [f"  `archbuild inspect --kernels` shows the other {len(rows) - _MOST_NAMED}."]
    yield Diagnostic(
        "smaller-block",
        "note",
        lines(f"The largest block of {counted(len(worst), 'kernel')} differs between the targets:", *rows),
        tuple(dict.fromkeys(source for source, _ in worst)),
        cost='A larger launch fails with "too many resources requested for launch".',
        fix="That is fine if no launch is larger. Otherwise give the kernel __launch_bounds__ for its largest block.",
    )
