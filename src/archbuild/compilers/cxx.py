"""The options of host compilers such as GCC, some of which every GPU compiler takes too."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from archbuild.compilers.options import Options, Role
from archbuild.compilers.syntax import CLANG

POSITION_INDEPENDENT = "-fPIC"
DEBUG_INFORMATION = "-g"
WITH_ASSERTIONS = "-UNDEBUG"


def for_msvc(*, debug: bool) -> list[str]:
    """What nvcc must hand to Microsoft's compiler, so that its object has the same runtime as Python's modules."""
    return ["/MDd", "/EHsc"] if debug else ["/MD", "/EHsc", "-O2", define_option("NDEBUG")]


def parse(arguments: Iterable[str]) -> Options:
    return CLANG.parse(arguments)


def include_option(directory: str | Path) -> str:
    return f"-I{directory}"


def define_option(macro: str, value: object = None) -> str:
    return f"-D{macro}" if value is None else f"-D{macro}={value}"


def undefine_option(macro: str) -> str:
    return f"-U{macro}"


def options_for_macros(macros: Iterable[str]) -> list[str]:
    """Defines each of a plan's macros as 1."""
    return [define_option(macro, 1) for macro in macros]


def standard_option(year: str) -> str:
    return f"-std=c++{year}"


def without_macros(arguments: Iterable[str], names: Collection[str]) -> list[str]:
    return parse(arguments).without_macros(names).arguments


def pre_include_options(header: str, *, for_msvc: bool = False) -> list[str]:
    """Has a host compiler read a header before a source's first line."""
    return [f"/FI{header}"] if for_msvc else ["-include", header]


def may_pre_include(text: str) -> bool:
    """Whether some text that holds options, for any compiler and in any quoting, may name such a header."""
    return bool(re.search(r"-include(?!-)|-imacros|[/-]FI", text))


def dependency_options(depfile: str) -> list[str]:
    """Has a compile write down the headers that it read."""
    return ["-MD", "-MF", depfile]


def source_argument(path: str) -> str:
    """A source's path in a form that no compiler takes for an option, or for a file of options."""
    return f"./{path}" if path.startswith(("-", "@")) else path


def inherited_by_gpu_code(python_options: Sequence[str]) -> list[str]:
    """The options of Python's own that a kernel should have. Its warnings and debug information only bloat one."""
    return parse(python_options).only(Role.DEFINE, Role.UNDEFINE, Role.OPTIMISATION).arguments


def has_output(command: Sequence[str]) -> bool:
    return parse(command).last(Role.OUTPUT) is not None


def with_output(command: Sequence[str], output: str) -> list[str]:
    return [*parse(command).without(Role.OUTPUT).arguments, "-o", output]


def library_dir_option(directory: str | Path) -> str:
    return f"-L{directory}"
