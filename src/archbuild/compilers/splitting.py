"""Splits a string of options into words, by the rules of whichever program the string was written for."""

import re
import shlex
import sys

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
WORD_WITH_QUOTES = re.compile(rf"(?:{_QUOTED}|\\\s|\S)+")
"""A word as it stands in the text. A space does not end it between quotes, or after a backslash."""


def split_as_shell(text: str) -> tuple[str, ...]:
    """Splits CUDAFLAGS and its kin as a shell would, except that the backslashes of a Windows path stay."""

    def keep_backslash(match: re.Match[str]) -> str:
        following = match["escaped"]
        return match[0] if following is None or _is_escape(following) else f"\\\\{following}"

    protected = re.sub(rf"{_QUOTED}|\\(?P<escaped>.)", keep_backslash, text)
    try:
        return tuple(shlex.split(protected))
    except ValueError:
        # A quote is left open, so it cannot have been meant as one.
        return tuple(text.split())


def _is_escape(following: str) -> bool:
    """Whether a backslash before this character is there to take away its meaning to a shell."""
    if sys.platform == "win32":
        return following == '"'
    return not re.fullmatch(r"[\w.+-]", following)


def split_as_nvcc(text: str) -> tuple[str, ...]:
    """Splits NVCC_APPEND_FLAGS and its twin as nvcc does, so that each word means the same on a command line.

    nvcc keeps the quotes within a word: -DNAME="text" defines a string. A word that only a shell's rules make sense
    of, and that nvcc would refuse, is read by those.
    """
    words: list[str] = []
    for word in WORD_WITH_QUOTES.findall(text):
        outside_double_quotes = re.sub(r'"[^"]*"', "", word)
        if word.startswith(("'", '"')) or '\\"' in word or re.search(r"\s", outside_double_quotes):
            words += split_as_shell(word)
        else:
            words.append(word)
    return tuple(words)
