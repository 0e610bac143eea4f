"""`archbuild size` shows where a wheel's bytes go, and what would save the most."""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from archbuild.audit import size
from archbuild.audit.packages import one_package_at
from archbuild.audit.size import Sizes
from archbuild.cli import output, reading
from archbuild.outputs.reports import Block, Grid, Heading, first_of
from archbuild.wording import in_bytes

_MOST_ROWS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help=reading.PATH_HELP)
    reading.add_output_options(parser)


def run(options: argparse.Namespace) -> None:
    path = one_package_at(options.path)
    with reading.reader() as reader:
        sizes = size.measure(path, reader, reading.disassembler())
    if options.json:
        output.show_json(_as_json(sizes))
    total = sum(sizes.parts.values())
    blocks = [Heading(f"{path.name or path}: {in_bytes(total)}"), *_describe(sizes, total, in_full=options.all)]
    reading.show(blocks, options)


def _describe(sizes: Sizes, total: int, *, in_full: bool) -> Iterator[Block]:
    most = None if in_full else _MOST_ROWS
    tables = {
        "Part": Counter(sizes.parts),
        "Image": sizes.by_image,
        "Source": sizes.by_source,
        "Kernel": sizes.by_kernel,
    }
    for title, counts in tables.items():
        if rows := [[name, in_bytes(count), f"{count / (total or 1):.0%}"] for name, count in counts.most_common()]:
            yield from Grid([title, "Stored", "Share"], rows).shortened(most)
    if sizes.remedies:
        yield Heading("What would save the most, each by itself")
    # To drop a target saves the most, and is seldom the wish. So each of the other remedies is always shown.
    targets = [each for each in sizes.remedies if each.code == "target"][: None if in_full else 3]
    for remedy in sizes.remedies:
        if (remedy.code != "target" or remedy in targets) and (in_full or remedy.saving > total / 1000):
            yield f"{in_bytes(remedy.saving)}: {remedy.what}. {remedy.how}"
    yield from first_of(
        [f"{each.path}: skipped {each.skipped.reason}." for each in sizes.skipped if each.skipped], most
    )


def _as_json(sizes: Sizes) -> dict[str, object]:
    return {
        "bytes": sum(sizes.parts.values()),
        "parts": sizes.parts,
        "images": dict(sizes.by_image.most_common()),
        "sources": dict(sizes.by_source.most_common()),
        "kernels": dict(sizes.by_kernel.most_common()),
        "remedies": [remedy._asdict() for remedy in sizes.remedies],
        "skipped": [{"path": each.path, "reason": each.skipped.reason} for each in sizes.skipped if each.skipped],
    }
