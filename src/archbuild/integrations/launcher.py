"""The program that compiles are started through, such as ccache."""

import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from archbuild.errors import ArchbuildError
from archbuild.pipeline import split_flags

_KNOWN = ("ccache", "sccache", "distcc", "icecc", "buildcache")


def launcher_for(language: str, environ: Mapping[str, str]) -> tuple[str, ...]:
    """`language` is CMake's name for it."""
    for name in ("ARCHBUILD_LAUNCHER", f"CMAKE_{language}_COMPILER_LAUNCHER"):
        if text := environ.get(name, "").strip():
            whole = ";" in text or shutil.which(text, path=environ.get("PATH"))
            program, *arguments = text.split(";") if whole else split_flags(text)
            if not (found := shutil.which(program, path=environ.get("PATH"))):
                raise ArchbuildError(
                    f"{name} is '{text}', but there is no program '{program}'.\nInstall it, or unset {name}."
                )
            return (found, *arguments)
    return ()


def cache_friendly(options: Iterable[str]) -> list[str]:
    """ccache reads `-gencode=` as a `-g` option, and then ties the result to the build's folder."""
    return [re.sub(r"^-gencode=", "--generate-code=", option) for option in options]


def split_launcher(command: Sequence[str]) -> tuple[list[str], list[str]]:
    """For a command that may bring its own, as with CXX="ccache g++"."""
    count = next((n for n, word in enumerate(command) if Path(word).stem not in _KNOWN), 0)
    return list(command[:count]), list(command[count:])
