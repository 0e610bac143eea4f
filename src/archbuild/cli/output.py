"""Shows a command's result in the format asked for, its diagnostics, and its progress."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice

from archbuild.cli import tables
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.plan import SCHEMA
from archbuild.reporting.document import Block, Grid, Heading, markdown, printable


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_format_options(parser: argparse.ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--json", action="store_true", help="print JSON")
    either.add_argument("--format", choices=("text", "markdown"), default="text", help="the form of the report")


def show_json(fields: Mapping[str, object]) -> None:
    # It is written in pieces, since the kernels of a large library come to tens of megabytes.
    pieces = json.JSONEncoder(indent=2).iterencode({"schema": SCHEMA, **fields})
    while batch := "".join(islice(pieces, 10_000)):
        sys.stdout.write(batch)
    print()


def show(blocks: Sequence[Block], form: str) -> None:
    """`form` is the value of --format."""
    if form == "markdown":
        print(markdown(blocks), end="")
        return
    previous = None
    for block in blocks:
        if previous is not None and (not isinstance(block, str) or isinstance(previous, Grid)):
            print()
        match block:
            case Grid():
                tables.print_table(block.titles, (list(map(printable, row)) for row in block.rows))
            case Heading():
                print(tables.styled(printable(block.text), "bold"))
            case str():
                print(printable(block))
        previous = block


def show_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    # On a terminal, they then follow the result.
    sys.stdout.flush()
    for diagnostic in diagnostics:
        print(diagnostic, file=sys.stderr)


@contextmanager
def progress() -> Iterator[Callable[[str, float], None]]:
    """Gives a function that takes what is being worked on, and the fraction done. It draws only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda name, fraction: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1)
        yield lambda name, fraction: bar.update(task, description=printable(name), completed=fraction, refresh=False)
