"""Prints tables and styled lines.

rich takes a millisecond for each row, so it lays out only the tables that must be wrapped to fit a terminal.
"""

import os
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from rich.console import Console


class Cell(NamedTuple):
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
    return not (sys.stdout.encoding or "").casefold().startswith("utf")


def styled(text: str, style: str) -> str:
    return _coloured(text, style) if style and (sys.stdout.isatty() or os.environ.get("FORCE_COLOR")) else text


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
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def print_table(titles: Sequence[Cell | str], rows: Iterable[Sequence[Cell | str]]) -> None:
    head = [Cell(title, "bold") if isinstance(title, str) else title for title in titles]
    body = [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(map(_columns_of, {cell.text for cell in column})) for column in zip(head, *body, strict=True)]
    total = sum(widths) + 2 * (len(widths) - 1)
    if total > width():
        _print_wrapped(head, body)
        return

    @cache
    def padded(cell: Cell, room: int) -> str:
        spare = room - _columns_of(cell.text)
        before = spare // 2 if cell.centred else 0
        return f"{' ' * before}{styled(cell.text, cell.style)}{' ' * (spare - before)}"

    lines = ["  ".join(map(padded, row, widths)).rstrip() for row in (head, *body)]
    print("\n".join([lines[0], ("-" if ascii_only() else "─") * total, *lines[1:]]))


def _print_wrapped(head: list[Cell], body: list[list[Cell]]) -> None:
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    # Cells are Text, never strings, so that a path is not read as markup.
    columns = (Column(Text(c.text, c.style), overflow="fold", justify="center" if c.centred else "left") for c in head)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in body:
        table.add_row(*(Text(cell.text, cell.style) for cell in row))
    _console().print(table)
