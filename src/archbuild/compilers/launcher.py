"""The program that compiles are started through, such as ccache."""

import shutil
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from archbuild.compilers.splitting import split_as_shell
from archbuild.errors import ArchbuildError

VARIABLE = "ARCHBUILD_LAUNCHER"
_KNOWN = ("ccache", "sccache", "distcc", "icecc", "buildcache")


class Launched(NamedTuple):
    """A command, apart from the launcher that it came with."""

    launcher: tuple[str, ...]
    arguments: tuple[str, ...]


def launcher_for(language: str, environ: Mapping[str, str]) -> tuple[str, ...]:
    """The launcher that the user has set, with its arguments. `language` is CMake's name for it, such as "CXX"."""
    for name in (VARIABLE, f"CMAKE_{language}_COMPILER_LAUNCHER"):
        text = environ.get(name, "").strip()
        if not text:
            continue
        # CMake parts a launcher's arguments with semicolons, and people part them with spaces.
        program, *arguments = text.split(";") if ";" in text else command_in(text, environ)
        found = shutil.which(program, path=environ.get("PATH"))
        if not found:
            raise ArchbuildError(
                f"{name} is '{text}', but there is no program '{program}'.\nInstall it, or unset {name}."
            )
        return (found, *arguments)
    return ()


def command_in(text: str, environ: Mapping[str, str]) -> tuple[str, ...]:
    """The arguments of a setting that holds a program and perhaps its options. A program's path may hold spaces."""
    if shutil.which(text, path=environ.get("PATH")):
        return (text,)
    return split_as_shell(text)


def arguments_in_variables(environ: Mapping[str, str]) -> list[str]:
    """The arguments of the launcher that the user has set for nvcc, whether or not there is such a program."""
    text = environ.get(VARIABLE, "").strip() or environ.get("CMAKE_CUDA_COMPILER_LAUNCHER", "").strip()
    return [text, *text.split(";"), *text.split()] if text else []


def split_launcher(command: Sequence[str]) -> Launched:
    """Parts a command from any launcher that it brings, as CXX="ccache g++" does."""
    launcher = tuple(takewhile(lambda argument: Path(argument).stem in _KNOWN, command))
    if len(launcher) == len(command):
        return Launched((), tuple(command))
    return Launched(launcher, tuple(command[len(launcher) :]))
