"""Reads a project's options before a compiler is chosen, and strips the absolute paths that a wheel must not carry."""

import re
from collections.abc import Sequence

from archbuild.compilers.options import Option, Role
from archbuild.compilers.syntax import CLANG, NVCC, usual_syntax
from archbuild.hardware.facts import Platform

PLACEHOLDER = "<path>"
_START = r"(?:/|[A-Za-z]:[\\/]|\\\\)"
"""How an absolute path starts, on Linux or on Windows."""
_IN_PROSE = re.compile(rf"(?<![\w./\\]){_START}[^\s,:]*[^\s,:.]")
_IN_VALUE = re.compile(rf"""(?P<before>^|[=:"' ]){_START}[^"']*""")
"""In an option, a path may hold spaces, and so runs to the end of the value or of its quotes."""


def split_flags(text: str, platform: Platform) -> list[str]:
    """The options in a group's `flags` that are written as one string."""
    return usual_syntax(platform).split(text)


def include_folders_in(words: Sequence[str]) -> list[str]:
    """The folders that any compiler would search, given these options."""
    folders = [*CLANG.parse(words).include_folders, *NVCC.parse(words).include_folders]
    return list(dict.fromkeys(folders))


def options_that_choose_tools(words: Sequence[str]) -> tuple[str, ...]:
    """The options that tell any compiler which host compiler, headers and libraries to take."""
    for_clang = CLANG.parse(words).only(Role.TOOLCHAIN)
    for_nvcc = NVCC.parse(words).only(Role.TOOLCHAIN, Role.HOST_COMPILER)
    return (*for_clang.words, *for_nvcc.words)


def without_options_holding(text: str, words: Sequence[str], platform: Platform) -> tuple[str, ...]:
    """Drops each option that has the text in its name or in its value."""
    options = usual_syntax(platform).parse(words).items
    return tuple(word for option in options if text not in str(option) for word in option.words)


def text_without_paths(text: str) -> str:
    return _IN_PROSE.sub(PLACEHOLDER, text)


def options_without_paths(words: Sequence[str], platform: Platform) -> list[str]:
    """Puts a placeholder for each absolute path. The number of words stays the same."""
    options = usual_syntax(platform).parse(words).items
    return [word for option in options for word in _without_paths(option)]


def _without_paths(option: Option) -> tuple[str, ...]:
    if option.role is Role.OTHER and not option.value:
        items = [_item_without_paths(item) for item in option.words[0].split(",")]
        return (",".join(items), *option.words[1:])
    value = ",".join(_item_without_paths(item) for item in option.value.split(","))
    return option.words if value == option.value else option.with_value(value).words


def _item_without_paths(item: str) -> str:
    """An item of a value may itself be a host compiler's option, as in -Xcompiler=-isystem/usr/include."""
    if not item.startswith("-"):
        return _IN_VALUE.sub(rf"\g<before>{PLACEHOLDER}", item)
    (option,) = CLANG.parse([item]).items
    if option.value and item.endswith(option.value):
        return option.with_value(_item_without_paths(option.value)).words[0]
    # Nothing tells where the name of an unknown option ends, so a slash after it is taken for the start of a path.
    joined = re.sub(r"^(-[\w-]+)/.*", rf"\1{PLACEHOLDER}", item)
    return _IN_VALUE.sub(rf"\g<before>{PLACEHOLDER}", joined)
