"""Prints a command's result in the format asked for: tables, styled lines, diagnostics and progress."""

import argparse
import json
import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from archbuild.model.diagnostic import Diagnostic
from archbuild.model.manifest import SCHEMA
from archbuild.outputs.reports import Block, Grid, Heading, inert, markdown
from archbuild.wording import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

GAP = 2
"""The spaces between two columns."""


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
    """Prints a report. `form` is the value of --format."""
    if form == "markdown":
        print(markdown(blocks), end="")
        return
    previous = None
    for block in blocks:
        if previous is not None and (not isinstance(block, str) or isinstance(previous, Grid)):
            print()
        match block:
            case Grid():
                print_table(block.titles, (list(map(inert, row)) for row in block.rows))
            case Heading():
                print(styled(inert(block.text), "bold"))
            case str():
                print(inert(block))
        previous = block


def show_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    # On a terminal, they then follow the result.
    sys.stdout.flush()
    for diagnostic in diagnostics:
        print(diagnostic, file=sys.stderr)


class ProgressReport:
    """Writes a line to stderr for each file that is done. On a terminal, a bar below those shows what is going on."""

    def __init__(self, bar: "Progress | None" = None) -> None:
        self._bar = bar
        if bar:
            self._task = bar.add_task("", total=1)

    def show(self, title: str, fraction_done: float | None = None) -> None:
        if self._bar:
            self._bar.start()
            self._bar.update(self._task, description=printable(title), completed=fraction_done, refresh=False)

    def file_is_done(self, number: int, total: int, outcome: str) -> None:
        print(f"[{number}/{total}] {printable(outcome)}", file=sys.stderr, flush=True)
        if number < total:
            self.show(outcome, number / total)
        else:
            self.close()

    def close(self) -> None:
        """Takes the bar away, so that results can be printed."""
        if self._bar:
            self._bar.stop()


@contextmanager
def progress() -> Iterator[ProgressReport]:
    if not sys.stderr.isatty():
        yield ProgressReport()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with closing(ProgressReport(Progress(*columns, console=Console(stderr=True), transient=True))) as report:
        yield report


class Cell(NamedTuple):
    """Text for a table, with a style in rich's words."""

    text: str
    style: str = ""
    centred: bool = False


@cache
def _console() -> "Console":
    from rich.console import Console

    return Console(highlight=False, markup=False, emoji=False)


def width() -> int:
    """Output that goes to a file or a pipe is never wrapped."""
    return _console().width if sys.stdout.isatty() else sys.maxsize


def ascii_only() -> bool:
    """Whether the output's encoding may lack lines and bullets."""
    return not (sys.stdout.encoding or "").casefold().startswith("utf")


def styled(text: str, style: str) -> str:
    """The text with the terminal's codes for a style, if the output shows those."""
    shows_colour = sys.stdout.isatty() or os.environ.get("FORCE_COLOR")
    return _coloured(text, style) if style and shows_colour else text


@cache
def _coloured(text: str, style: str) -> str:
    with _console().capture() as captured:
        _console().print(text, style=style, end="", soft_wrap=True)
    return captured.get()


def say(line: str) -> None:
    """On a terminal, a long line is broken between words."""
    if len(line) <= width():
        print(line)
        return
    from rich.text import Text

    _console().print(Text.from_ansi(line))


def _columns_of(text: str) -> int:
    """The room that a text takes on a terminal: none for an accent, and two for a Chinese character."""
    if text.isascii():
        return len(text)
    visible = [char for char in text if not unicodedata.combining(char)]
    wide = [char for char in visible if unicodedata.east_asian_width(char) in ("W", "F")]
    return len(visible) + len(wide)


def print_table(titles: Sequence[Cell | str], rows: Iterable[Sequence[Cell | str]]) -> None:
    """rich takes a millisecond for each row, so it lays out only the tables that must be wrapped to fit a terminal."""
    head = [Cell(title, "bold") if isinstance(title, str) else title for title in titles]
    body = [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = []
    for column in zip(head, *body, strict=True):
        widths.append(max(map(_columns_of, {cell.text for cell in column})))
    total = sum(widths) + GAP * (len(widths) - 1)
    if total > width():
        _print_wrapped(head, body)
        return

    @cache
    def padded(cell: Cell, room: int) -> str:
        spare = room - _columns_of(cell.text)
        before = spare // 2 if cell.centred else 0
        return f"{' ' * before}{styled(cell.text, cell.style)}{' ' * (spare - before)}"

    title_line, *lines = [(" " * GAP).join(map(padded, row, widths)).rstrip() for row in (head, *body)]
    rule = ("-" if ascii_only() else "─") * total
    print("\n".join([title_line, rule, *lines]))


def _print_wrapped(head: list[Cell], body: list[list[Cell]]) -> None:
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    # Cells are Text, never strings, so that a path is not read as markup.
    columns = []
    for title in head:
        text = Text(title.text, title.style)
        columns.append(Column(text, overflow="fold", justify="center" if title.centred else "left"))
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in body:
        table.add_row(*(Text(cell.text, cell.style) for cell in row))
    _console().print(table)
