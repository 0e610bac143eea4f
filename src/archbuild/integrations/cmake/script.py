"""Writes CMake commands in which any text stays text."""

import re
from collections.abc import Iterable

from archbuild.errors import ArchbuildError

_IN_EXPRESSION = {"$": "$<1:$>", ">": "$<ANGLE-R>", ",": "$<COMMA>", ";": "\\$<SEMICOLON>"}


def command(name: str, *arguments: object) -> str:
    """One line of a script."""
    quoted = [_bracketed(str(argument)) for argument in arguments]
    return f"{name}({' '.join(quoted)})\n"


def _bracketed(text: str) -> str:
    """Within [=[ and ]=], CMake expands nothing. The brackets take more equals signs if the text holds them."""
    level = "="
    while f"]{level}]" in f"{text}]":
        level += "="
    return f"[{level}[{text}]{level}]"


def as_list(items: Iterable[object]) -> str:
    """The items as one CMake list. Raises ArchbuildError for one that would split or join the items around it."""
    texts = list(map(str, items))
    for text in texts:
        if ";" in text or text.count("[") != text.count("]") or text.endswith("\\"):
            raise ArchbuildError(
                f"CMake cannot hold '{text}' in a list, because of a semicolon, a lone bracket or a last backslash.\n"
                "Rename the file, or move the option's text into a header."
            )
    return ";".join(texts)


def literal(text: str) -> str:
    """Escapes a text for a property that evaluates generator expressions."""
    return re.sub(r"[$>,;]", lambda match: _IN_EXPRESSION[match[0]], text)


def conditional(condition: str, options: Iterable[str]) -> str:
    """A list of options, each within a generator expression that gives it only under the condition."""
    return as_list(f"$<{condition}:{literal(option)}>" for option in options)


def is_true(text: str) -> bool:
    """Whether CMake takes a constant for true: https://cmake.org/cmake/help/latest/command/if.html#constant"""
    upper = text.upper()
    return upper not in ("", "0", "OFF", "NO", "FALSE", "N", "IGNORE") and not upper.endswith("NOTFOUND")
