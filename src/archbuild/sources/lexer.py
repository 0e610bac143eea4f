"""Takes a C++ source apart without a compiler: its comments, its code, and the #if blocks that these are in."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

# Literals are matched only so that what they hold is skipped. Unclosed ones run to the end of their line or file.
# Nothing here repeats a group for each character, since Python keeps some fifty bytes for each such repeat.
_TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*(?:(?<=\\)\n[^\n]*)*|/\*.*?(?:\*/|\Z))
      | R"(?P<delimiter>[^\s()\\]{0,16})\(.*?(?:\)(?P=delimiter)"|\Z)   # a raw string
      | ".*?(?:(?<!\\)(?:\\\\)*(?:"|(?=\n))|\Z)                         # a string, up to a quote that is not escaped
      | (?<![\w.])[0-9][\w.]*(?:'[\w.]+)+                               # a number that holds a quote: 1'000
      | '.*?(?:(?<!\\)(?:\\\\)*(?:'|(?=\n))|\Z)                         # a character
    """,
    re.VERBOSE | re.DOTALL,
)
_PYTHON_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
      | (?P<quotes>"{3}|'{3}).*?(?:(?<!\\)(?:\\\\)*(?P=quotes)|\Z)      # a string of several lines
      | (?P<quote>["'`]).*?(?:(?<!\\)(?:\\\\)*(?:(?P=quote)|(?=\n))|\Z)  # a string of one
      | [^\s\#"'`]+
    """,
    re.VERBOSE | re.DOTALL,
)
DIRECTIVE = re.compile(r"(?m)^[ \t]*#[ \t]*(?P<keyword>\w*)(?P<rest>[^\n]*(?:(?<=\\)\n[^\n]*)*)")
"""A line for the preprocessor, with the lines that backslashes join to it."""
_NEXT_COMMENT = re.compile(r"\n[ \t]*//([^\n]{0,200})")
_NEVER = ("0", "false")
_ALWAYS = ("1", "true")


class CommentLine(NamedTuple):
    """One line of a comment, without the comment's marks."""

    number: int
    text: str
    follows_code: bool
    next_text: str
    """The line below it, if that is a comment too."""
    comment_start: int
    """Where in the source its comment starts."""


def without_comments(text: str) -> str:
    """The text with a space for each comment. Every line keeps its number."""
    return _TOKEN.sub(lambda token: " " + "\n" * token[0].count("\n") if token["comment"] else token[0], text)


def without_comments_and_strings(text: str) -> str:
    """The text with a space for each comment, string and character literal."""
    return _TOKEN.sub(" ", text)


def with_cxx_comments(text: str) -> str:
    """Turns the # comments of a source such as Mojo's into // comments. It keeps the lines, and blots out the code."""

    def translated(token: re.Match[str]) -> str:
        if comment := token["comment"]:
            # The space keeps a backslash at the end from joining the next line.
            return f"//{comment.lstrip('#')} "
        return "x" + "\n" * token[0].count("\n")

    return _PYTHON_TOKEN.sub(translated, text)


def comment_lines(text: str, positions: Sequence[int]) -> Iterator[CommentLine]:
    """The lines of each comment that holds one of some positions, which are in order."""
    # Unless something before it can span lines, the search may start at the first line that is wanted.
    position = text.rfind("\n", 0, positions[0]) + 1
    if any(text.find(sign, 0, position) >= 0 for sign in ("/*", 'R"', "\\\n")):
        position = 0
    number = text.count("\n", 0, position) + 1
    follows_code = False
    for token in _TOKEN.finditer(text, position):
        start, end = token.span()
        if start > positions[-1]:
            return
        is_wanted = positions[bisect_left(positions, start)] < end
        # What ends its line cannot bear on a later comment, so a licence header is skipped quickly.
        if (not is_wanted and text.startswith("\n", end)) or not (comment := token["comment"]):
            continue
        since_last_comment = text[position : token.start()]
        number += since_last_comment.count("\n")
        if "\n" in since_last_comment:
            follows_code = False
        if since_last_comment.rpartition("\n")[2].strip():
            follows_code = True

        if is_wanted:
            lines = list(map(_without_marks, comment.removesuffix("*/").split("\n")))
            below = _NEXT_COMMENT.match(text, token.end())
            lines.append(_without_marks(below[1]) if below else "")
            for offset, (line, next_line) in enumerate(pairwise(lines)):
                yield CommentLine(number + offset, line, follows_code and offset == 0, next_line, token.start())

        number += comment.count("\n")
        position = token.end()
        if "\n" in comment:
            follows_code = False


def _without_marks(line: str) -> str:
    return line.strip().lstrip("/*!<").rstrip("*").strip()


@dataclass
class _Block:
    """An #if that has not ended yet."""

    tests: list[str]
    """That of each branch so far. An #else has an empty one."""
    is_include_guard: bool = False

    @property
    def is_off(self) -> bool:
        *earlier, own = (test.strip("() ") for test in self.tests)
        return own in _NEVER or any(test in _ALWAYS for test in earlier)

    @property
    def is_certain(self) -> bool:
        return self.is_include_guard or all(test.strip("() ") in (*_NEVER, *_ALWAYS, "") for test in self.tests)


class OpenConditions:
    """The #if blocks that are open at a place, for a reader that goes through a source's directives in order."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self._macro_just_tested: str | None = None

    def follow(self, directive: re.Match[str]) -> None:
        """Takes a match of DIRECTIVE, in a text without comments."""
        keyword, rest = directive["keyword"], directive["rest"].strip()
        if keyword.startswith("if"):
            self._blocks.append(_Block([rest]))
        elif keyword.startswith("el") and self._blocks:
            self._blocks[-1].tests.append(rest)
        elif keyword == "endif":
            del self._blocks[-1:]
        elif keyword == "define" and rest == self._macro_just_tested:
            self._blocks[-1].is_include_guard = True
        self._macro_just_tested = rest if keyword == "ifndef" else None

    @property
    def are_off(self) -> bool:
        """Whether no compiler reads this place, as under `#if 0`."""
        return any(block.is_off for block in self._blocks)

    @property
    def tests(self) -> list[str]:
        """What decides whether a compiler reads this place."""
        return [test for block in self._blocks if not block.is_certain for test in block.tests]


def with_conditions(text: str, lines: list[CommentLine]) -> Iterator[tuple[CommentLine, OpenConditions]]:
    """Gives each of some comment lines the conditions that it is under. They hold until the next line is taken."""
    conditions = OpenConditions()
    position = 0
    for line in lines:
        # A comment's start is outside every literal and every other comment, so the text can be cut there.
        since_last_line = text[position : line.comment_start]
        if "#" in since_last_line:
            for directive in DIRECTIVE.finditer(without_comments(since_last_line)):
                conditions.follow(directive)
        position = line.comment_start
        yield line, conditions
