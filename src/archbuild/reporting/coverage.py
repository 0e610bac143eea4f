"""Describes which GPUs binaries run on."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

from archbuild.audit.queries import GpuQuery
from archbuild.binaries.units import Binary, Unit
from archbuild.hardware.facts import Release
from archbuild.hardware.gpus import known_gpus
from archbuild.hardware.images import Coverage, in_order
from archbuild.hardware.releases import driver_needed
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


class OldestDrivers(NamedTuple):
    """The oldest NVIDIA driver for each kind of a binary's code, by branch or else by CUDA version."""

    sass: str | None
    jit: str | None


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


def oldest_drivers(binary: Binary) -> OldestDrivers:
    newest_ptx = max((entry.release for entry in binary.entries if entry.release), default=None)
    return OldestDrivers(_driver_name(binary.sass_release, jit=False), _driver_name(newest_ptx, jit=True))


def _driver_name(release: Release | None, *, jit: bool) -> str | None:
    if not release:
        return None
    need = driver_needed(release, jit=jit)
    return need.branch or f"CUDA {need.release}"


def describe(binaries: Sequence[Binary], queries: Sequence[GpuQuery]) -> list[Block]:
    """An answer for each GPU that was asked about, or else tables for all."""
    blocks: list[Block] = []
    for binary in binaries:
        if not binary.units:
            continue
        blocks.append(Heading(f"{binary.path}: {counted(len(binary.units), 'unit')}"))
        for query in queries:
            blocks += _answer(binary, query)
        if not queries:
            blocks += [coverage_grid(binary, all_gpus(binary)), _sizes(binary)]
        drivers = oldest_drivers(binary)
        uses = (("its SASS", drivers.sass), ("JIT", drivers.jit))
        if needed := [f"{driver} for {use}" for use, driver in uses if driver]:
            blocks.append(f"Oldest driver: {series(needed)}.")
    blocks += [f"{binary.path}: passed over {binary.passed_over}." for binary in binaries if binary.passed_over]
    return blocks


def coverage_grid(binary: Binary, queries: Sequence[GpuQuery]) -> Grid:
    """A row of counts for each GPU. Those on which nothing runs share the last."""
    rows = []
    left_out = []
    for query in dict.fromkeys(queries):
        found = counts(binary, query)
        if found["none"] == len(binary.units):
            left_out.append(query.key)
        else:
            rows.append([query.gpu.described, *(str(count or "") for count in found.values())])
    if left_out:
        label = series(left_out) if len(left_out) < 4 else "any other"
        rows.append([label, "", "", "", str(len(binary.units))])
    return Grid(["GPU", "Exact", "Compatible", "JIT", "None"], rows)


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
    found = {value: count for value, count in counts(binary, query).items() if count}
    clauses = [f"{_OUTCOMES[value]} in {counted(count, 'unit')}" for value, count in found.items()]
    yield f"{_in_a_word(set(found))}: {query} has {series(clauses)}."
    for value, units in odd_ones_out(binary.units, query).items():
        for unit in units[:MOST_NAMED]:
            yield f"  {value}: {unit.label} ({' '.join(map(str, in_order(unit.images)))})"
        if len(units) > MOST_NAMED:
            yield f"  {value}: {len(units) - MOST_NAMED} more"


def _in_a_word(found: set[Coverage]) -> str:
    if found == {"none"}:
        return "No"
    if "none" in found:
        return "In part"
    if "jit" in found:
        return "By JIT"
    return "Yes"
