"""Describes the kernels in a binary: their sizes, their tensor-core instructions, and where they are hollow."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from archbuild.audit import hollow
from archbuild.audit.queries import GpuQuery
from archbuild.binaries.behaviour import Behaviour
from archbuild.binaries.contents import Binary, Fatbin
from archbuild.binaries.kernels import FatbinCode
from archbuild.binaries.mangling import kernel_label
from archbuild.binaries.resources import Resources
from archbuild.hardware.images import Image, in_order
from archbuild.outputs.reports import Block, Grid, Heading
from archbuild.wording import counted

_TITLES = ["Kernel", "Image", "Count", "Bytes", "Registers", "Stack", "Shared", "Block", "Tensor cores", "Hollow"]
_LINES_AROUND_A_TABLE = 5


def hollow_fatbins(binary: Binary, query: GpuQuery) -> list[Fatbin]:
    """The fatbins in which the GPU picks an image whose kernels are all hollow."""
    hollow_ones = []
    for alike in binary.alike_fatbins:
        if image := query.pick(alike[0]):
            hollow_ones += [fatbin for fatbin in alike if fatbin.code.is_hollow(image)]
    return hollow_ones


def describe_kernels(binary: Binary, queries: Sequence[GpuQuery], most_lines: int | None) -> Iterator[Block]:
    """A table for each fatbin, of the images that the GPUs pick, or of all. A template's instantiations share a row."""
    tables = []
    for fatbin in binary.counted_fatbins:
        images = _images_shown(fatbin, queries)
        if rows := sorted((row for image in images for row in _rows(fatbin.code, image)), key=lambda row: row[0]):
            tables.append((fatbin, Grid(_TITLES, rows)))
    room = sum(len(grid.rows) + _LINES_AROUND_A_TABLE for _, grid in tables)
    if most_lines and room > most_lines:
        room = most_lines
        # Those with the largest share of hollow kernels come first.
        tables.sort(key=lambda table: -sum(bool(row[-1]) for row in table[1].rows) / len(table[1].rows))
    for number, (fatbin, grid) in enumerate(tables):
        room -= _LINES_AROUND_A_TABLE
        if room < 1:
            yield f"--all also shows the kernels of {counted(len(tables) - number, 'more fatbin')}."
            return
        yield Heading(f"Kernels of {fatbin.label}")
        yield from grid.shortened(room)
        room -= len(grid.rows)


def notes_on(binaries: Sequence[Binary], queries: Sequence[GpuQuery]) -> list[str]:
    unjudged = []
    for binary in binaries:
        for fatbin in binary.counted_fatbins:
            unjudged += [(fatbin.code, image) for image in _images_shown(fatbin, queries)]
    return [note.message for note in hollow.note_not_judged(unjudged)]


def image_as_json(code: FatbinCode, image: Image | None) -> dict[str, object]:
    """The counts are null for an image whose kernels cannot be judged."""
    if not image or image not in code.judged:
        return {"kernels": None, "hollow": None}
    kernels = code.judged[image]
    return {"kernels": len(kernels), "hollow": len(code.hollow_kernels(image).intersection(kernels))}


def kernels_as_json(code: FatbinCode) -> list[dict[str, object]]:
    described: list[dict[str, object]] = []
    for symbol in sorted(code.symbols):
        images: dict[str, dict[str, object]] = {}
        for image, taken in code.resources.items():
            if symbol in taken:
                each = taken[symbol]
                images[str(image)] = {"registers": each.registers, "stack": each.stack, "shared": each.shared}
                images[str(image)]["largest-block"] = _largest_block(each, image)
        for image, kernels in code.judged.items():
            if kernel := kernels.get(symbol):
                images[str(image)] = images.get(str(image), {}) | {
                    "bytes": kernel.size,
                    "tensor-core": sorted(kernel.tensor_instructions),
                    "hollow": symbol in code.hollow_kernels(image),
                }
        described.append({"name": kernel_label(symbol), "symbol": symbol, "images": images})
    return described


def _images_shown(fatbin: Fatbin, queries: Sequence[GpuQuery]) -> tuple[Image, ...]:
    if not queries:
        return in_order(fatbin.images)
    return in_order({image for query in queries if (image := query.pick(fatbin))})


def _rows(code: FatbinCode, image: Image) -> Iterator[list[str]]:
    kernels, taken = code.judged.get(image, {}), code.resources.get(image, {})
    hollow_symbols = code.hollow_kernels(image)
    by_label = defaultdict(list)
    for symbol in hollow_symbols.union(kernels, taken):
        by_label[kernel_label(symbol)].append(symbol)
    for label, symbols in by_label.items():
        # A kernel that the image lacks altogether has no bytes.
        forms = [kernels.get(symbol, Behaviour()) for symbol in symbols]
        size = sum(form.size for form in forms)
        instructions = sorted({name for form in forms for name in form.tensor_instructions})
        count = len(hollow_symbols.intersection(symbols))
        state = "hollow" if count == len(symbols) else f"{count} hollow"
        start = [label, str(image), str(len(symbols)), f"{size:,}" if kernels else ""]
        worst = _worst([taken[symbol] for symbol in symbols if symbol in taken], image)
        yield [*start, *worst, " ".join(instructions), state if count else ""]


def _worst(taken: Sequence[Resources], image: Image) -> list[str]:
    """The most that any instantiation takes, and the block that all allow. PTX has none of these yet."""
    if not taken:
        return [""] * 4
    most = [
        max(each.registers for each in taken),
        max(each.stack for each in taken),
        max(each.shared for each in taken),
    ]
    return [f"{value:,}" for value in (*most, min(_largest_block(each, image) for each in set(taken)))]


def _largest_block(taken: Resources, image: Image) -> int:
    return taken.largest_block(image.gpu) if image.gpu else taken.launch_bounds
