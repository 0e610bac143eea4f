"""What the commands for any wheel share: their options, and a reader that uses all cores."""

import argparse
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from archbuild.audit.queries import GpuQuery, parse_queries
from archbuild.binaries.code_object import Disassembler
from archbuild.binaries.contents import Binary
from archbuild.binaries.files import Reader
from archbuild.binaries.workers import Workers
from archbuild.cli import output
from archbuild.errors import ArchbuildError
from archbuild.machine.environment import count_in
from archbuild.machine.resources import usable_cores
from archbuild.outputs import reports
from archbuild.outputs.reports import Block

PATH_HELP = "a wheel, a directory or a binary"


def add_output_options(parser: argparse.ArgumentParser) -> None:
    output.add_format_options(parser)
    parser.add_argument("--all", action="store_true", help="leave nothing out of a long report")


def queries_in(texts: Iterable[str] | None, option: str) -> list[GpuQuery]:
    return list(dict.fromkeys(query for text in texts or () for query in parse_queries(text, option, os.environ)))


@contextmanager
def reader() -> Iterator[Reader]:
    """It shows its progress on a terminal."""
    with output.progress() as progress, closing(Workers(count_in(os.environ, "MAX_JOBS") or usable_cores())) as workers:
        yield Reader(progress=progress.show, workers=workers)


def disassembler() -> Disassembler:
    # Plain `inspect` has no use for it, and most of its time goes into loading modules.
    from archbuild.machine.disassembler import AmdDisassembler

    return AmdDisassembler(dict(os.environ))


def refuse_damage(binaries: Iterable[Binary]) -> None:
    for binary in binaries:
        for fatbin in binary.fatbins:
            for image, fault in fatbin.code.damaged.items():
                summary = f"{binary.path} is damaged, in {image} of {fatbin.label}: {fault}."
                raise ArchbuildError(f"{summary}\nFetch or build it again.")


def show(blocks: list[Block], options: argparse.Namespace) -> None:
    """Prints a report unless JSON was asked for. On GitHub Actions it goes to the step's summary either way."""
    if not options.json:
        output.show(blocks, options.format)
    reports.add_to_step_summary(blocks)
