"""Describes which GPUs binaries run on, what else must hold for that, and the fix where a GPU has no image."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import get_args

from archbuild.audit import drivers, kernels
from archbuild.audit.queries import GpuQuery
from archbuild.binaries.contents import Binary, Fatbin, Host
from archbuild.hardware.facts import vendor_of
from archbuild.hardware.gpus import known_gpus
from archbuild.hardware.images import AmdImage, Coverage, CudaImage, Image, in_order, plain_image
from archbuild.hardware.releases import (
    COMPRESSED_BUNDLE_ROCM,
    GENERIC_TARGETS_ROCM,
    JETSON_TAKES_OTHER_SASS_SINCE,
    ZSTD_DRIVER,
    DriverNeed,
    other_sass_taken_by,
)
from archbuild.machine.resources import this_cpu, this_system
from archbuild.outputs.reports import Block, Grid, Heading, first_of
from archbuild.wording import counted, series, some_files

MOST_NAMED = 10
"""How many fatbins of one kind an answer names."""
MOST_BINARIES = 3
"""How many get a description of their own without --all."""
MOST_ROWS = 40

_OUTCOMES: dict[Coverage, str] = {
    "exact": "code of its own",
    "compatible": "compatible code",
    "jit": "only code that the driver must JIT-compile",
    "none": "nothing that runs",
}

ANSWERS = ("No", "In part", "Not known", "By JIT", "Yes", "Nothing to run")
"""The worst comes first."""


def all_gpus(binary: Binary) -> list[GpuQuery]:
    """The known GPUs of the binary's vendors, and any other that it has code for."""
    gpus = {entry.image.gpu for entry in binary.entries if entry.image and entry.image.gpu}
    for platform in binary.platforms:
        gpus.update(known_gpus(platform))
    return [GpuQuery(gpu) for gpu in sorted(gpus)]


def counts(binary: Binary, query: GpuQuery) -> dict[Coverage, int]:
    """How many fatbins have each kind of code for the GPU."""
    found = dict.fromkeys(get_args(Coverage), 0)
    for fatbins in binary.alike_fatbins:
        found[query.coverage(fatbins[0])] += len(fatbins)
    return found


def odd_ones_out(fatbins: Sequence[Fatbin], query: GpuQuery) -> dict[Coverage, list[Fatbin]]:
    """The fatbins whose coverage is not the commonest, which are the ones worth naming."""
    groups = defaultdict(list)
    for fatbin in fatbins:
        groups[query.coverage(fatbin)].append(fatbin)
    # Of equally common ones, the best is the norm.
    usual = max(get_args(Coverage), key=lambda value: len(groups[value]))
    return {value: group for value, group in groups.items() if group and value != usual}


def describe(
    binaries: Sequence[Binary], queries: Sequence[GpuQuery], *, with_kernels: bool = False, in_full: bool = False
) -> list[Block]:
    """An answer for each GPU that was asked about, or else tables for all."""
    shown = with_code = [binary for binary in binaries if binary.fatbins]
    blocks: list[Block] = []
    if not in_full and len(with_code) > MOST_BINARIES:
        blocks += overview(with_code, queries)
        shown = _worst_first(with_code, queries)[: MOST_BINARIES - 1 if queries else 1]
    for binary in shown:
        blocks.append(Heading(f"{binary.path}: {counted(len(binary.counted_fatbins), 'fatbin')}"))
        for query in queries:
            blocks += _answer(binary, query)
        if not queries:
            blocks += [coverage_grid(binary, all_gpus(binary), with_kernels=with_kernels), _sizes(binary)]
            blocks += _on_drivers(drivers.for_any_gpu(binary))
        blocks += of_binary(binary)
        if with_kernels:
            blocks += kernels.describe_kernels(binary, queries, None if in_full else MOST_ROWS // len(shown))
    if len(shown) < len(with_code):
        blocks.append(f"--all also describes the other {len(with_code) - len(shown)} files.")
    blocks += kernels.notes_on(binaries, queries)
    skipped = [f"{binary.path}: skipped {binary.skipped.reason}." for binary in binaries if binary.skipped]
    return blocks + first_of(skipped, None if in_full else MOST_NAMED)


def overview(binaries: Sequence[Binary], queries: Sequence[GpuQuery]) -> list[Block]:
    """A row for each binary, with its images or with an answer for each GPU. The worst and the largest come first."""
    rows = []
    for binary in _worst_first(binaries, queries):
        images = " ".join(map(str, in_order({entry.image for entry in binary.entries if entry.image})))
        answers = [in_a_word(binary, query) for query in queries] or [images]
        rows.append([binary.path, str(len(binary.counted_fatbins)), *answers])
    titles = ["File", "Fatbins", *([str(query) for query in queries] or ["Images"])]
    return Grid(titles, rows).shortened(MOST_ROWS // 2)


def _worst_first(binaries: Sequence[Binary], queries: Sequence[GpuQuery]) -> list[Binary]:
    """Another vendor's binary is no cause for concern."""

    def rank(binary: Binary) -> tuple[int, int]:
        answers = (in_a_word(binary, query) for query in queries if query.gpu.platform in binary.platforms)
        return min(map(ANSWERS.index, answers), default=len(ANSWERS)), -sum(entry.size for entry in binary.entries)

    return sorted(binaries, key=rank)


def coverage_grid(binary: Binary, queries: Sequence[GpuQuery], *, with_kernels: bool = False) -> Grid:
    """A row of counts for each GPU. Those on which nothing runs share the last."""
    titles = ["GPU", "Exact", "Compatible", "JIT", "None"]
    total = len(binary.counted_fatbins)
    rows = []
    left_out = []
    for query in dict.fromkeys(queries):
        found = counts(binary, query)
        if found["none"] == total:
            left_out.append(query.key)
        else:
            numbers = [*found.values(), len(kernels.hollow_fatbins(binary, query))]
            rows.append([query.gpu.described, *(str(number or "") for number in numbers)])
    if left_out:
        label = series(left_out) if len(left_out) < 4 else "any other"
        rows.append([label, "", "", "", str(total), ""])
    if with_kernels:
        titles.append("Hollow")
    return Grid(titles, [row[: len(titles)] for row in rows])


def _sizes(binary: Binary) -> Grid:
    entries = binary.entries
    fatbins: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for entry in entries:
        fatbins[entry.name] += 1
        sizes[entry.name] += entry.size
    images = in_order({entry.image for entry in entries if entry.image})
    total = sizes.total() or 1
    rows = []
    # Entries that are no image, such as input to link-time optimisation, come last.
    for name in dict.fromkeys([*map(str, images), *fatbins]):
        rows.append([name, str(fatbins[name]), f"{sizes[name]:,}", f"{sizes[name] / total:.0%}"])
    return Grid(["Image", "Fatbins", "Bytes", "Share"], rows)


def _answer(binary: Binary, query: GpuQuery) -> Iterator[str]:
    if all(fatbin.empty for fatbin in binary.fatbins):
        yield f"Nothing to run: its fat binaries are empty, and ask nothing of {query}. It may load other code."
        return
    word = in_a_word(binary, query)
    binary, for_others = _part_meant_for(binary, query)
    found = {value: count for value, count in counts(binary, query).items() if count}
    hollow = kernels.hollow_fatbins(binary, query)
    clauses = [f"{_OUTCOMES[value]} in {counted(count, 'fatbin')}" for value, count in found.items()]
    but = f", but its kernels are hollow in {counted(len(hollow), 'fatbin')}" if hollow else ""
    yield f"{word}: {query} has {series(clauses)}{but}."
    yield from _named("hollow", hollow)
    for value, fatbins in odd_ones_out(binary.counted_fatbins, query).items():
        yield from _named(value, fatbins)
    if for_others:
        yield f"Its manifest says that {query} is not meant to run {some_files(each.label for each in for_others)}."
    yield from of_answer(binary, query)
    if "none" in found:
        yield fix_for(binary, query)
    if hollow:
        yield "A hollow kernel launches and does no work. That is a fault unless the host code avoids it on this GPU."
    yield from _on_drivers(query.oldest_drivers(binary))


def _part_meant_for(binary: Binary, query: GpuQuery) -> tuple[Binary, list[Fatbin]]:
    """The binary without the fatbins that its manifest keeps from the GPU, unless that leaves none; and those."""
    meant = tuple(filter(query.is_meant_for, binary.counted_fatbins))
    if len(meant) in (0, len(binary.counted_fatbins)):
        return binary, []
    return replace(binary, fatbins=meant), list(filterfalse(query.is_meant_for, binary.counted_fatbins))


def _on_drivers(needs: drivers.OldestDrivers) -> list[str]:
    return [f"Oldest driver: {series(needs.in_words())}."] if any(needs) else []


def _named(kind: str, fatbins: list[Fatbin]) -> Iterator[str]:
    for fatbin in fatbins[:MOST_NAMED]:
        yield f"  {kind}: {fatbin.label} ({' '.join(map(str, in_order(fatbin.images)))})"
    if len(fatbins) > MOST_NAMED:
        yield f"  {kind}: {len(fatbins) - MOST_NAMED} more"


def in_a_word(binary: Binary, query: GpuQuery) -> str:
    """One of `ANSWERS`."""
    if all(fatbin.empty for fatbin in binary.fatbins):
        return "Nothing to run"
    binary, _ = _part_meant_for(binary, query)
    found = counts(binary, query)
    failing = found["none"] + len(kernels.hollow_fatbins(binary, query))
    if is_for_another_cpu(binary, query) or _driver_lacking(binary, query):
        return "No"
    if failing == len(binary.counted_fatbins):
        # The code that was skipped may be this GPU's.
        return "Not known" if binary.skipped and binary.skipped.platform == query.gpu.platform else "No"
    if failing:
        return "In part"
    return "By JIT" if found["jit"] else "Yes"


def _driver_lacking(binary: Binary, query: GpuQuery) -> DriverNeed | None:
    need = drivers.newest(query.oldest_drivers(binary)) if query.driver else None
    return need if need and query.driver and not query.driver.meets(need) else None


def of_binary(binary: Binary) -> Iterator[str]:
    """The conditions that hold whatever the GPU, a sentence each."""
    here = Host(this_system(), this_cpu())
    if binary.host and binary.host != here:
        yield f"It is built for {binary.host}, and this machine is {here}."
    if binary.bare:
        yield "It is a bare image, which its program chooses and loads by itself."
    if ZSTD_DRIVER in drivers.for_any_gpu(binary):
        yield f"Its code is compressed with zstd, which needs driver {ZSTD_DRIVER.branch} or later."
    yield from of_compressed_bundles(binary)


def of_compressed_bundles(binary: Binary) -> Iterator[str]:
    if version := max((fatbin.bundle_version or 0 for fatbin in binary.fatbins), default=0):
        if version in COMPRESSED_BUNDLE_ROCM:
            yield f"Its code is compressed in a way that needs ROCm {COMPRESSED_BUNDLE_ROCM[version]} or later."
        else:
            yield f"Its compressed bundles have version {version}, which no ROCm release is known to load."


def of_answer(binary: Binary, query: GpuQuery) -> Iterator[str]:
    """The conditions on what the GPU would run, a sentence each."""
    yield from of_picks(binary, query)
    if is_for_another_cpu(binary, query) and any(query.pick(alike[0]) for alike in binary.alike_fatbins):
        yield f"{query} is part of an {query.cpu} chip, and this binary is built for {binary.host}."
    if need := _driver_lacking(binary, query):
        yield f"This machine has {query.driver}, which is too old. Install driver {drivers.name_of(need)} or later."


def of_picks(binary: Binary, query: GpuQuery) -> Iterator[str]:
    """Those of the conditions that follow from the images alone."""
    fatbins = [alike[0] for alike in binary.alike_fatbins]
    picks = [image for image in map(query.pick, fatbins) if image]
    if generic := in_order({image for image in picks if isinstance(image, AmdImage) and image.generic}):
        yield f"{query} runs {series(generic)} only under ROCm {GENERIC_TARGETS_ROCM} or later."
    if modes := sorted({mode for fatbin in fatbins for mode in _modes_required(fatbin, query)}):
        yield f"{query} must be in the mode {series(modes)}. `rocminfo` shows its modes, and HSA_XNACK sets xnack."
    if tolerated := _sass_that_a_jetson_may_take(fatbins, query):
        yield (
            f"By torch's sources, {query} also runs {series(tolerated)} from CUDA {JETSON_TAKES_OTHER_SASS_SINCE} on. "
            "archbuild does not count on that."
        )


def _sass_that_a_jetson_may_take(fatbins: list[Fatbin], query: GpuQuery) -> tuple[Image, ...]:
    """Among the fatbins that have no SASS of the Jetson's own."""
    lacking = [fatbin for fatbin in fatbins if query.coverage(fatbin) in ("jit", "none")]
    taken = map(CudaImage, other_sass_taken_by(query.gpu))
    return in_order(image for image in taken if any(image in fatbin.images for fatbin in lacking))


def is_for_another_cpu(binary: Binary, query: GpuQuery) -> bool:
    """Some GPUs come only with one CPU architecture, as those of a Jetson and of DGX Spark do."""
    return binary.host is not None and query.cpu not in (None, binary.host.cpu)


def seems_meant_for_others(fatbin: Fatbin, query: GpuQuery) -> bool:
    """With no plan to tell, a fatbin is taken as deliberate unless it has ordinary code for an older NVIDIA GPU."""
    ordinary = [image for image in fatbin.images if isinstance(image, CudaImage) and not image.suffixed]
    return not any(image.gpu < query.gpu for image in ordinary)


def _modes_required(fatbin: Fatbin, query: GpuQuery) -> set[str]:
    """The AMD modes that every image for the GPU is tied to, unless the query names them already."""
    images = [image for image in fatbin.images if isinstance(image, AmdImage) and image.runs_on(query.gpu)]
    if not images or not query.pick(fatbin):
        return set()
    return set.intersection(*(set(image.modes) for image in images)).difference(query.modes)


def fix_for(binary: Binary, query: GpuQuery) -> str:
    """Says what to do for a GPU that some or all of the binary's fatbins have nothing for."""
    gpu = query.gpu
    if gpu.platform not in binary.platforms:
        vendors = series(f"{vendor_of(platform)}'s" for platform in binary.platforms)
        return f"Its code is for {vendors} GPUs. Look for a build for {vendor_of(gpu.platform)}'s."
    lacking = [alike[0] for alike in binary.alike_fatbins if not query.pick(alike[0])]
    images = in_order({image for fatbin in lacking for image in fatbin.images})
    if other_mode := [image for image in images if image.runs_on(gpu)]:
        return f"It has {series(other_mode)}: run the GPU in that mode, or build it for {query.key}."
    if not any(map(query.is_meant_for, binary.counted_fatbins)):
        return f"Its manifest says that none of this code is meant for {query}."
    if any(query.has_machine_code(alike[0]) for alike in binary.alike_fatbins):
        if all(seems_meant_for_others(fatbin, query) for fatbin in lacking):
            return f"The rest is built for {gpu}, so those fatbins seem meant for other GPUs."
        return f"The rest is built for {gpu}. Those fatbins are for older GPUs, or have a shorter list by mistake."
    rebuild = f"Build it with {gpu} among the targets"
    if first := gpu.first_cuda.get(""):
        rebuild += f", which takes CUDA {first}" + (f" to {gpu.last_cuda}" if gpu.last_cuda else " or later")
    return f"{_nearest(images, query)} {rebuild}.".strip()


def _nearest(images: tuple[Image, ...], query: GpuQuery) -> str:
    """Says why the image that comes closest does not run."""
    gpu = query.gpu
    with_gpu = [(image.gpu, image) for image in images if image.gpu and image.platform == gpu.platform]
    if not with_gpu:
        return ""
    _, nearest = min(with_gpu, key=lambda pair: (pair[0].major != gpu.major, abs(pair[0].number - gpu.number)))
    match nearest:
        case AmdImage():
            return f"The nearest code is {nearest}, but an AMD GPU runs only its own, {plain_image(gpu)}."
        case CudaImage():
            if nearest.gpu > gpu:
                return f"The nearest code is {nearest}, which is for later GPUs."
            if nearest.suffix == "a" or nearest.gpu.tegra:
                return f"The nearest code is {nearest}, which runs on {nearest.gpu} alone."
            return f"The nearest code is {nearest}, which does not run on it, and there is no PTX that does."
