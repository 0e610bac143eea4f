"""Reads a project's options where no compiler has been chosen yet."""

from collections.abc import Sequence

from archbuild.compilers.options import Role
from archbuild.compilers.syntax import CLANG, NVCC, usual_syntax
from archbuild.hardware.facts import Platform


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
