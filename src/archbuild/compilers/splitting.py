"""Splits a string of options into arguments, by the rules of whichever program the string was written for."""

import re
import shlex
import sys

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
ARGUMENT_WITH_QUOTES = re.compile(rf"(?:{_QUOTED}|\\\s|\S)+")
"""An argument as it stands in the text. A space does not end it between quotes, or after a backslash."""


def split_as_shell(text: str) -> tuple[str, ...]:
    """Splits CUDAFLAGS or HIPFLAGS as a shell would, except that the backslashes of a Windows path stay."""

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
    """Splits NVCC_APPEND_FLAGS or NVCC_PREPEND_FLAGS as nvcc does, keeping the meaning of each argument.

    nvcc keeps the quotes within an argument: -DNAME="text" defines a string. An argument that only a shell's rules
    make sense of, and that nvcc would refuse, is read by those.
    """
    arguments: list[str] = []
    for argument in ARGUMENT_WITH_QUOTES.findall(text):
        outside_double_quotes = re.sub(r'"[^"]*"', "", argument)
        if argument.startswith(("'", '"')) or '\\"' in argument or re.search(r"\s", outside_double_quotes):
            arguments += split_as_shell(argument)
        else:
            arguments.append(argument)
    return tuple(arguments)
