"""Prints tables. Cells are Text, never strings, so that a path is not read as markup."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from archbuild.hardware.images import Coverage

_UNLIMITED = 10_000
_MARKS: dict[Coverage, tuple[str, str, str]] = {
    "exact": ("●", "#", "green"),
    "compatible": ("○", "o", "green"),
    "jit": ("JIT", "JIT", "yellow"),
    "none": ("·", "-", "dim"),
}


def console() -> Console:
    """Output that goes to a file or a pipe is never wrapped."""
    return Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else _UNLIMITED)


def mark(coverage: Coverage, out: Console) -> Text:
    symbol, letter, style = _MARKS[coverage]
    return Text(letter if out.options.ascii_only else symbol, style)


def left(title: str) -> Column:
    return Column(Text(title), overflow="fold")


def print_table(out: Console, columns: Sequence[Column], rows: Iterable[Sequence[Text | str]]) -> None:
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    with out.capture() as captured:
        out.print(table)
    print("\n".join(line.rstrip() for line in captured.get().split("\n")), end="")
