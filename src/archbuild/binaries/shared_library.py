"""Reads which symbols a shared library takes from others. It trusts its input, which a linker has just written."""

import glob
import io
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.hash import GNUHashSection
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

_SYSTEM_DIRS = ("/usr/lib/*-linux-gnu*", "/usr/lib64", "/usr/lib", "/usr/local/lib")
_OF_PYTHON = ("Py", "_Py")


class SharedLibrary:
    """A library or a module for Linux. Nothing is loaded: it may be for another CPU architecture."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._needed_libraries: dict[tuple[str, ...], list[SharedLibrary]] = {}

    @classmethod
    def open(cls, path: Path) -> "SharedLibrary | None":
        """Opens a shared library for Linux, and gives None for any other file.

        Their linkers find a lost symbol themselves.
        """
        try:
            with open(path, "rb") as file:
                return cls(path) if ELFFile(file).header.e_type == "ET_DYN" else None
        except (OSError, ELFError):
            return None

    def undefined(self) -> list[str]:
        """The symbols that it cannot load without, but for those of Python itself."""
        with self._opened() as file:
            elf = ELFFile(file)
            # A program that was linked with unresolved symbols does not ask the loader for them.
            is_program = elf.get_section_by_name(".interp") and elf.get_section_by_name(".symtab")
            table = elf.get_section_by_name(".symtab" if is_program else ".dynsym")
            if not isinstance(table, SymbolTableSection):
                return []
            # The symbols that it defines come last, and may be very many.
            hashes = None if is_program else elf.get_section_by_name(".gnu.hash")
            count = hashes.params["symoffset"] if isinstance(hashes, GNUHashSection) else table.num_symbols()
            if count <= 1:
                count = table.num_symbols()  # That is how a linker marks a library which defines nothing.
            symbols = [table.get_symbol(index) for index in range(1, count)]
        needed = [each for each in symbols if each["st_shndx"] == "SHN_UNDEF" and each["st_info"]["bind"] != "STB_WEAK"]
        return [
            each.name for each in needed if each.name and "@" not in each.name and not each.name.startswith(_OF_PYTHON)
        ]

    def called(self) -> set[str]:
        """The symbols that it calls through its PLT, and that must therefore be functions."""
        with self._opened() as file:
            elf = ELFFile(file)
            calls, table = elf.get_section_by_name(".rela.plt"), elf.get_section_by_name(".dynsym")
            if not isinstance(calls, RelocationSection) or not isinstance(table, SymbolTableSection):
                return set()
            return {table.get_symbol(call["r_info_sym"]).name for call in calls.iter_relocations()}

    def defines(self, name: str) -> bool:
        with self._opened() as file:
            elf = ELFFile(file)
            hashes = elf.get_section_by_name(".gnu.hash")
            table = elf.get_section_by_name(".dynsym")
            if isinstance(hashes, GNUHashSection):
                symbols = [hashes.get_symbol(name)]
            elif isinstance(table, SymbolTableSection):
                symbols = list(table.get_symbol_by_name(name) or ())
            else:
                return False
        return any(symbol and symbol["st_shndx"] != "SHN_UNDEF" for symbol in symbols)

    def is_supplied(self, name: str, directories: Sequence[str]) -> bool:
        """Whether a library that it loads defines the symbol. They are looked for in `directories` too."""
        key = tuple(directories)
        if key not in self._needed_libraries:
            self._needed_libraries[key] = list(self._all_needed(directories))
        return any(library.defines(name) for library in self._needed_libraries[key])

    def _all_needed(self, directories: Sequence[str]) -> Iterator["SharedLibrary"]:
        system = [directory for pattern in _SYSTEM_DIRS for directory in glob.glob(pattern)]
        seen: set[str] = set()
        pending = [self]
        while pending:
            user = pending.pop()
            names, own_dirs = user._dynamic_section
            for name in set(names) - seen:
                seen.add(name)
                candidates = (
                    SharedLibrary.open(Path(directory, name)) for directory in (*own_dirs, *directories, *system)
                )
                if library := next(filter(None, candidates), None):
                    pending.append(library)
                    yield library

    @cached_property
    def _dynamic_section(self) -> tuple[list[str], list[str]]:
        """The libraries that it needs, and the directories that it names for them."""
        names: list[str] = []
        directories = [str(self._path.parent)]
        with self._opened() as file:
            section = ELFFile(file).get_section_by_name(".dynamic")
            if not isinstance(section, DynamicSection):
                return names, directories
            for tag in section.iter_tags():
                if needed := getattr(tag, "needed", None):
                    names.append(needed)
                if path := getattr(tag, "runpath", None) or getattr(tag, "rpath", None):
                    directories += path.replace("$ORIGIN", directories[0]).split(os.pathsep)
        return names, directories

    def _opened(self) -> io.BufferedReader:
        return open(self._path, "rb")
