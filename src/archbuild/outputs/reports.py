"""Reports as paragraphs, headings and tables, and how GitHub Actions is shown them."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from archbuild.model.diagnostic import Diagnostic
from archbuild.wording import printable

_MARKDOWN_SPECIAL = re.compile(
    r"[\\`*\[\]<>|&#~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=:]|(?:(?<=^\d)|(?<=^\d\d))[.)](?= )"
)
"""With what starts a link or a list. An underscore within a word, as in sm_90, means nothing, and is left alone."""
_RUNNER_COMMAND = re.compile(r"^(?=\s*::)|(?<=##)(?=\w*\[)")


@dataclass(frozen=True)
class Grid:
    """A table."""

    titles: Sequence[str]
    rows: Sequence[Sequence[str]]

    def shortened(self, most: int | None) -> list["Block"]:
        """Its first rows, and a line for the rest."""
        rest = self.rows[most:] if most else ()
        return [Grid(self.titles, self.rows[:most]), _more(len(rest))] if len(rest) > 1 else [self]


@dataclass(frozen=True)
class Heading:
    """The title of what follows."""

    text: str


Block = str | Heading | Grid


def first_of(lines: Sequence[str], most: int | None) -> list[Block]:
    """Like `Grid.shortened`."""
    rest = lines[most:] if most else ()
    return [*lines[:most], _more(len(rest))] if len(rest) > 1 else [*lines]


def _more(count: int) -> str:
    return f"--all shows {count} more."


def inert(text: str) -> str:
    """Keeps a name from steering a terminal, or from being taken for a command by a CI runner."""
    return _RUNNER_COMMAND.sub(r"\\", printable(text))


def markdown(blocks: Iterable[Block]) -> str:
    return "\n".join(map(_block_in_markdown, blocks))


def _block_in_markdown(block: Block) -> str:
    match block:
        case str():
            return f"{_escaped(block)}\n"
        case Heading():
            return f"### {_escaped(block.text)}\n"
        case Grid():
            rule = ["---"] * len(block.titles)
            return "".join(_table_row(cells) for cells in (block.titles, rule, *block.rows))


def _table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |\n"


def _escaped(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text.replace("\n", " ")).lstrip())


def annotate(diagnostic: Diagnostic, title: str = "") -> None:
    """Marks a warning or an error on the run's page. Its code is the title, unless another is given."""
    if is_on_github() and diagnostic.level in ("warning", "error"):
        title = _percent_encoded(f"archbuild: {title or diagnostic.code}", "%\r\n:,")
        message = _percent_encoded(diagnostic.message, "%\r\n")
        print(f"::{diagnostic.level} title={title}::{message}", file=sys.stderr, flush=True)


def add_to_step_summary(blocks: Iterable[Block]) -> None:
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if is_on_github() and path:
        # Within a container the variable may name a file that is not there.
        with suppress(OSError), open(path, "a", encoding="utf-8") as summary:
            summary.write(markdown(blocks) + "\n")


def is_on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _percent_encoded(text: str, special: str) -> str:
    """The runner's commands take their special characters in percent encoding."""
    return re.sub(f"[{special}]", lambda match: f"%{ord(match[0]):02X}", text)
