"""Reads a project's options before a compiler is chosen, and strips the absolute paths that a wheel must not carry."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from archbuild.compilers.options import Option, Role
from archbuild.compilers.syntax import CLANG, NVCC, usual_syntax

if TYPE_CHECKING:
    # The compile wrapper runs without site-packages, where Python 3.10 has its TOML parser.
    from archbuild.hardware.facts import Platform

PLACEHOLDER = "<path>"
_START = r"(?:/|[A-Za-z]:[\\/]|\\\\)"
"""How an absolute path starts, on Linux or on Windows."""
_IN_PROSE = re.compile(rf"(?<![\w./\\]){_START}[^\s,:]*[^\s,:.]")
_IN_VALUE = re.compile(rf"""(?P<before>^|[=:"' ]){_START}[^"']*""")
"""In an option, a path may hold spaces, and so runs to the end of the value or of its quotes."""


def split_flags(text: str, platform: "Platform") -> list[str]:
    """The options in a group's `flags` that are written as one string."""
    return usual_syntax(platform).split(text)


def include_dirs_in(arguments: Sequence[str]) -> list[str]:
    """The directories that any compiler would search, given these options."""
    directories = [*CLANG.parse(arguments).include_dirs, *NVCC.parse(arguments).include_dirs]
    return list(dict.fromkeys(directories))


def options_that_choose_tools(arguments: Sequence[str]) -> tuple[str, ...]:
    """The options that tell any compiler which host compiler, headers and libraries to take."""
    for_clang = CLANG.parse(arguments).only(Role.TOOLCHAIN)
    for_nvcc = NVCC.parse(arguments).only(Role.TOOLCHAIN, Role.HOST_COMPILER)
    return (*for_clang.arguments, *for_nvcc.arguments)


def without_options_holding(text: str, arguments: Sequence[str], platform: "Platform") -> tuple[str, ...]:
    """Drops each option that has the text in its name or in its value."""
    options = usual_syntax(platform).parse(arguments).items
    return tuple(argument for option in options if text not in str(option) for argument in option.arguments)


def text_without_paths(text: str) -> str:
    return _IN_PROSE.sub(PLACEHOLDER, text)


def options_without_paths(arguments: Sequence[str], platform: "Platform") -> list[str]:
    """Puts a placeholder for each absolute path. The number of arguments stays the same."""
    options = usual_syntax(platform).parse(arguments).items
    return [argument for option in options for argument in _without_paths(option)]


def _without_paths(option: Option) -> tuple[str, ...]:
    if option.role is Role.OTHER and not option.value:
        items = [_item_without_paths(item) for item in option.arguments[0].split(",")]
        return (",".join(items), *option.arguments[1:])
    value = ",".join(_item_without_paths(item) for item in option.value.split(","))
    return option.arguments if value == option.value else option.with_value(value).arguments


def _item_without_paths(item: str) -> str:
    """An item of a value may itself be a host compiler's option, as in -Xcompiler=-isystem/usr/include."""
    if not item.startswith("-"):
        return _IN_VALUE.sub(rf"\g<before>{PLACEHOLDER}", item)
    (option,) = CLANG.parse([item]).items
    if option.value and item.endswith(option.value):
        return option.with_value(_item_without_paths(option.value)).arguments[0]
    # Nothing tells where the name of an unknown option ends, so a slash after it is taken for the start of a path.
    joined = re.sub(r"^(-[\w-]+)/.*", rf"\1{PLACEHOLDER}", item)
    return _IN_VALUE.sub(rf"\g<before>{PLACEHOLDER}", joined)
