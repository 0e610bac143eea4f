"""Shows a report in the format asked for, and progress while it is made."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from archbuild.cli import tables
from archbuild.reporting.document import Block, Grid, Heading, markdown, printable


def show(blocks: Sequence[Block], form: str) -> None:
    if form == "markdown":
        print(markdown(blocks), end="")
        return
    for index, block in enumerate(blocks):
        if index and (isinstance(block, Grid | Heading) or isinstance(blocks[index - 1], Grid)):
            print()
        if isinstance(block, Grid):
            tables.print_table(block.titles, (list(map(printable, r)) for r in block.rows))
        else:
            print(tables.styled(printable(block), "bold" if isinstance(block, Heading) else ""))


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
