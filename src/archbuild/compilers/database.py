"""Reads a compile_commands.json, in which a build has written down each file's command."""

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from archbuild import log
from archbuild.compilers.host import HostCompiler
from archbuild.compilers.interface import Compiler
from archbuild.compilers.options import Option, Role
from archbuild.compilers.splitting import split_as_shell
from archbuild.compilers.syntax import NVCC
from archbuild.errors import ArchbuildError
from archbuild.files import location, read_text
from archbuild.model.project import GPU_SUFFIXES
from archbuild.model.records import MACROS_HEADER, OWN_MACRO_PREFIX

NAME = "compile_commands.json"
DESCRIBED = Path("build/archbuild/described")
"""Where, within a project, `tune` has the build write down its commands."""

DESCRIBE_VARIABLE = "_ARCHBUILD_DESCRIBE_INTO"
"""Tells the setuptools hook to write its commands into this directory, and to run none."""
OF_COMPILE_COMMAND = Path(".archbuild")
"""Where, within its working directory, `archbuild compile` keeps its files."""

_DIRECTORIES = (Role.INCLUDE_DIR, Role.SYSTEM_INCLUDE_DIR)
_MEANING_OF_SOURCE = (
    *_DIRECTORIES,
    Role.PRE_INCLUDE,
    Role.DEFINE,
    Role.UNDEFINE,
    Role.STANDARD,
    Role.LANGUAGE_EXTENSION,
    Role.RELOCATABLE,
    Role.TEMPLATE_STUBS,
)
_OUTPUT = re.compile(r'.* -o ("(?:\\.|[^"])*"|\S+)')
"""The last such option in a command as CMake writes it. To split thousands of long commands would take seconds."""
_FROM_AN_EARLIER_PLAN = ("archbuild_guard.h", MACROS_HEADER, OWN_MACRO_PREFIX, "ARCHBUILD_PLANNED")


@dataclass(frozen=True)
class Entry:
    """One file's command, and the directory that it runs in."""

    command: tuple[str, ...]
    directory: Path
    file: str
    """The source, as the database names it."""


@dataclass(frozen=True)
class Database:
    """The commands of an earlier build, by the location of each source."""

    entries: Mapping[Path, Entry]
    directory: Path | None = None
    """Where the file is."""
    all_entries: Sequence[Entry] = ()
    """With every command of a source that is compiled more than once."""

    @classmethod
    def find(cls, root: Path) -> "Database":
        """The one in a project or in its build directory, or else the one that `tune` asked for. It may be empty."""
        for path in (
            root / OF_COMPILE_COMMAND / NAME,
            root / "build" / OF_COMPILE_COMMAND / NAME,
            root / NAME,
            root / "build" / NAME,
            *sorted(root.glob(f"build/*/{NAME}")),
            root / DESCRIBED / NAME,
        ):
            if os.path.isfile(path):
                return cls.read(path)
        return cls({})

    @classmethod
    def read(cls, path: Path) -> "Database":
        """Reads a database. `path` is the file, or its directory."""
        log.debug("Include directories and macros come from %s.", path)
        entries = read_entries(path)
        by_source = {location(entry.directory / entry.file): entry for entry in entries}
        return cls(by_source, path if os.path.isdir(path) else path.parent, entries)

    @property
    def host_compiler(self) -> HostCompiler | None:
        """The one that the build gave to nvcc."""
        entry = self._any_gpu_entry
        if not entry:
            return None
        return HostCompiler.in_option(NVCC.parse(entry.command, entry.directory).last(Role.HOST_COMPILER), NAME)

    def options_for(self, source: Path, compiler: Compiler) -> list[str]:
        """The options that decide what a source's text means, made to work from any directory."""
        # A file that the build left out is in no database, and borrows the options of one that is.
        entry = self.entries.get(source) or self._any_gpu_entry
        arguments = [] if source in self.entries else compiler.likely_options()
        if not entry:
            return arguments
        # The system's headers have other text under -O. Where it also reaches GPU code, a probe has its own level.
        roles = (*_MEANING_OF_SOURCE, Role.OPTIMISATION) if compiler.optimises_host_alone else _MEANING_OF_SOURCE
        for option in compiler.parse(entry.command, entry.directory).find(*roles):
            if not any(mark in option.value for mark in _FROM_AN_EARLIER_PLAN):
                arguments += _from_anywhere(option, entry.directory).arguments
        return arguments

    @property
    def gpu_entries(self) -> list[Entry]:
        return [entry for path, entry in self.entries.items() if path.suffix in GPU_SUFFIXES]

    @cached_property
    def _any_gpu_entry(self) -> Entry | None:
        return next(iter(self.gpu_entries), None)


def read_entries(path: Path) -> list[Entry]:
    """`path` is the file, or its directory."""
    if os.path.isdir(path):
        path /= NAME
    entries = []
    try:
        for entry in json.loads(read_text(path)):
            command = entry.get("arguments") or split_as_shell(entry["command"])
            entries.append(Entry(tuple(map(os.fspath, command)), Path(entry["directory"]), os.fspath(entry["file"])))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ArchbuildError(f"{path} is no compilation database ({error!r}).\nGenerate it again.") from None
    return entries


def sources_by_object(path: Path, objects: Collection[Path]) -> dict[Path, Path]:
    """The location of the source of each of these objects that a database has. Nothing if there is no database."""
    sources = {}
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        for entry in json.loads(os.fsdecode(path.read_bytes())):
            directory = Path(entry["directory"])
            output = Path(os.path.normpath(directory / entry.get("output", "")))
            # Some releases of CMake leave "output" out, or give it from another directory.
            if output not in objects and (option := _OUTPUT.match(entry.get("command", ""))):
                output = Path(os.path.normpath(directory / split_as_shell(option[1])[0]))
            if output in objects:
                sources[output] = location(directory / entry["file"])
    return sources


def _from_anywhere(option: Option, directory: Path) -> Option:
    # A header that is not at that path is found through the include directories.
    is_header_at_path = option.role is Role.PRE_INCLUDE and (directory / option.path).exists()
    if option.role in _DIRECTORIES or is_header_at_path:
        return option.with_value(str(directory / option.path))
    return option
