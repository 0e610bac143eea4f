"""The options of host compilers such as GCC, some of which every GPU compiler takes too."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from archbuild.compilers.options import Options, Role
from archbuild.compilers.syntax import CLANG

POSITION_INDEPENDENT = "-fPIC"
DEBUG_INFORMATION = "-g"
WITH_ASSERTIONS = "-UNDEBUG"
LEAVE_UNRESOLVED = "-Wl,--unresolved-symbols=ignore-all,--emit-relocs,--strip-debug"
"""A program keeps an unresolved symbol only with its relocations. The last option overrides a -s."""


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


def output_of_host_link(command: Sequence[str]) -> Path | None:
    """None for a device link, whose result is only an input of the host's."""
    output = parse(command).expanded().last(Role.OUTPUT)
    return Path(output.path) if output and "-dlink" not in command else None


def with_output(command: Sequence[str], output: str) -> list[str]:
    return [*parse(command).without(Role.OUTPUT).arguments, "-o", output]


def library_dir_option(directory: str | Path) -> str:
    return f"-L{directory}"


def objects_and_library_dirs(link: Sequence[str]) -> tuple[list[Path], list[str]]:
    """What a link command reads, and where it finds shared libraries."""
    arguments = parse(link).expanded().arguments
    directories = [each.removeprefix("-L") for each in arguments if each.startswith("-L")]
    directories += [os.path.dirname(each) or os.curdir for each in arguments if ".so" in Path(each).suffixes]
    return [Path(each) for each in arguments if each.endswith(".o")], directories


def arguments_to_link_source(source: Path, link: Sequence[str]) -> list[str]:
    """Has a link's own driver compile a C++ file too, since that has the options for the right CPU and library."""
    # A C compiler's driver does not link the C++ library by itself. The first argument may be a launcher.
    library = [] if any("++" in each for each in link[:2]) else ["-lstdc++"]
    return ["-w", POSITION_INDEPENDENT, "-fexceptions", "-x", "c++", str(source), "-x", "none", *library]
