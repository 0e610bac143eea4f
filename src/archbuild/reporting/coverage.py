"""Describes which GPUs binaries run on."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from archbuild.audit.queries import GpuQuery
from archbuild.binaries.units import Binary, Unit
from archbuild.hardware.gpus import known_gpus
from archbuild.hardware.images import Coverage, in_order
from archbuild.reporting import conditions, kernels
from archbuild.reporting.document import Block, Grid, Heading
from archbuild.wording import counted, series

MOST_NAMED = 10
"""How many units of one kind an answer names."""

_OUTCOMES: dict[Coverage, str] = {
    "exact": "code of its own",
    "compatible": "compatible code",
    "jit": "only code that the driver must JIT-compile",
    "none": "nothing that runs",
}


def all_gpus(binary: Binary) -> list[GpuQuery]:
    """The known GPUs of the binary's vendors, and any other that it has code for."""
    gpus = {entry.image.gpu for entry in binary.entries if entry.image and entry.image.gpu}
    for platform in binary.platforms:
        gpus.update(known_gpus(platform))
    return [GpuQuery(gpu) for gpu in sorted(gpus)]


def counts(binary: Binary, query: GpuQuery) -> dict[Coverage, int]:
    """How many units have each kind of code for the GPU."""
    found = dict.fromkeys(get_args(Coverage), 0)
    for units in binary.alike_units:
        found[query.coverage(units[0])] += len(units)
    return found


def odd_ones_out(units: Sequence[Unit], query: GpuQuery) -> dict[Coverage, list[Unit]]:
    """The units whose coverage is not the commonest, which are the ones worth naming."""
    groups = defaultdict(list)
    for unit in units:
        groups[query.coverage(unit)].append(unit)
    # Of equally common ones, the best is the norm.
    usual = max(get_args(Coverage), key=lambda value: len(groups[value]))
    return {value: group for value, group in groups.items() if group and value != usual}


def describe(binaries: Sequence[Binary], queries: Sequence[GpuQuery], *, with_kernels: bool = False) -> list[Block]:
    """An answer for each GPU that was asked about, or else tables for all."""
    blocks: list[Block] = []
    for binary in binaries:
        if not binary.units:
            continue
        blocks.append(Heading(f"{binary.path}: {counted(len(binary.counted_units), 'unit')}"))
        for query in queries:
            blocks += _answer(binary, query)
        if not queries:
            blocks += [coverage_grid(binary, all_gpus(binary), with_kernels=with_kernels), _sizes(binary)]
        drivers = conditions.oldest_drivers(binary)
        uses = (("its SASS", drivers.sass), ("JIT", drivers.jit))
        if needed := [f"{driver} for {use}" for use, driver in uses if driver]:
            blocks.append(f"Oldest driver: {series(needed)}.")
        blocks += conditions.of_binary(binary)
        if with_kernels:
            blocks += kernels.describe_kernels(binary, queries)
    blocks += kernels.notes_on(binaries, queries)
    blocks += [f"{binary.path}: passed over {binary.skipped.reason}." for binary in binaries if binary.skipped]
    return blocks


def coverage_grid(binary: Binary, queries: Sequence[GpuQuery], *, with_kernels: bool = False) -> Grid:
    """A row of counts for each GPU. Those on which nothing runs share the last."""
    titles = ["GPU", "Exact", "Compatible", "JIT", "None"]
    total = len(binary.counted_units)
    rows = []
    left_out = []
    for query in dict.fromkeys(queries):
        found = counts(binary, query)
        if found["none"] == total:
            left_out.append(query.key)
        else:
            numbers = [*found.values(), len(kernels.hollow_units(binary, query))]
            rows.append([query.gpu.described, *(str(number or "") for number in numbers)])
    if left_out:
        label = series(left_out) if len(left_out) < 4 else "any other"
        rows.append([label, "", "", "", str(total), ""])
    if with_kernels:
        titles.append("Hollow")
    return Grid(titles, [row[: len(titles)] for row in rows])


def _sizes(binary: Binary) -> Grid:
    entries = binary.entries
    units: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for entry in entries:
        units[entry.name] += 1
        sizes[entry.name] += entry.size
    images = in_order({entry.image for entry in entries if entry.image})
    total = sizes.total() or 1
    rows = []
    # Entries that are no image, such as input to link-time optimisation, come last.
    for name in dict.fromkeys([*map(str, images), *units]):
        rows.append([name, str(units[name]), f"{sizes[name]:,}", f"{sizes[name] / total:.0%}"])
    return Grid(["Image", "Units", "Bytes", "Share"], rows)


def _answer(binary: Binary, query: GpuQuery) -> Iterator[str]:
    if all(unit.empty for unit in binary.units):
        yield f"Nothing to run: its fat binaries are empty, and ask nothing of {query}. It may load other code."
        return
    found = {value: count for value, count in counts(binary, query).items() if count}
    hollow = kernels.hollow_units(binary, query)
    clauses = [f"{_OUTCOMES[value]} in {counted(count, 'unit')}" for value, count in found.items()]
    but = f", but its kernels are hollow in {counted(len(hollow), 'unit')}" if hollow else ""
    yield f"{_in_a_word(binary, query, found, len(hollow))}: {query} has {series(clauses)}{but}."
    yield from _named("hollow", hollow)
    for value, units in odd_ones_out(binary.counted_units, query).items():
        yield from _named(value, units)
    yield from conditions.of_answer(binary, query)
    if "none" in found:
        yield conditions.cure_for(binary, query)
    if hollow:
        yield f"A hollow kernel launches and does no work. Build those units for {query.key}, if their code allows."


def _named(kind: str, units: list[Unit]) -> Iterator[str]:
    for unit in units[:MOST_NAMED]:
        yield f"  {kind}: {unit.label} ({' '.join(map(str, in_order(unit.images)))})"
    if len(units) > MOST_NAMED:
        yield f"  {kind}: {len(units) - MOST_NAMED} more"


def _in_a_word(binary: Binary, query: GpuQuery, found: dict[Coverage, int], hollow: int) -> str:
    failing = found.get("none", 0) + hollow
    if conditions.is_for_another_cpu(binary, query):
        return "No"
    if failing == len(binary.counted_units):
        # The code that was passed over may be this GPU's.
        return "Not known" if binary.skipped and binary.skipped.platform == query.gpu.platform else "No"
    if failing:
        return "In part"
    return "By JIT" if "jit" in found else "Yes"
