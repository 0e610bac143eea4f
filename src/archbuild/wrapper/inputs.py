"""The files that a compile has read: dependency files, and one digest of all that the preprocessor's result rests on.

That digest decides whether an object is up to date, whether a cache hit is right, and whether a tuning record holds.
"""

import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from archbuild.compilers.commands import CompileCommand
from archbuild.digests import digest
from archbuild.files import PACKAGE_DIRS
from archbuild.model.records import MACROS_HEADER, OWN_MACRO_PREFIX

_MACRO_NAME = re.compile(rb"ARCHBUILD\w*")
_PROBED_HEADER = re.compile(rb'__has_include\s*\(\s*[<"]([^>"\n\0]+)')
_EVERY_MACRO = "ARCHBUILD"


class Depfile(NamedTuple):
    """A dependency file in make's syntax, as every compiler writes it."""

    files: list[str]
    empty_rules: list[str]
    """The targets of the rules after the first."""

    @classmethod
    def read(cls, path: Path) -> "Depfile":
        text = os.fsdecode(path.read_bytes()).replace("\\\n", " ").partition(":")[2]
        names = text.split()
        if "\\" in text or "$" in text:
            names = [re.sub(r"\\([ #])|\$(\$)", r"\1\2", token) for token in re.findall(r"(?:\\[ #]|\S)+", text)]
        files = [name for name in names if not name.endswith(":")]
        return cls(list(dict.fromkeys(files)), [name[:-1] for name in names if name.endswith(":")])

    def write(self, path: Path, target: str) -> None:
        rules = [" \\\n ".join([f"{_escaped(target)}:", *map(_escaped, self.files)])]
        rules += [f"{_escaped(name)}:" for name in self.empty_rules]
        path.write_bytes(os.fsencode("\n".join(rules) + "\n"))


def _escaped(name: str) -> str:
    return name.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")


def without_macros_header(files: Iterable[str]) -> list[str]:
    return [path for path in files if not _is_macros_header(path)]


def _is_macros_header(path: str) -> bool:
    return path.endswith(MACROS_HEADER) and os.path.basename(path) == MACROS_HEADER


class _Content(NamedTuple):
    """What is kept of a file."""

    digest: str
    macro_names: frozenset[str]
    """Its identifiers that may be one of archbuild's macros, or be pasted into one."""
    probed_headers: frozenset[str]
    """The names that it gives to __has_include."""
    embeds_files: bool


class InputReader:
    """Reads each file and directory once, however many compiles it is asked about."""

    def __init__(self) -> None:
        self._content = cache(_read_content)
        self._listing = cache(_list_directory)
        self._real_directory = cache(os.path.realpath)

    def content_digest(self, path: str | Path) -> str:
        return self._content(str(path)).digest

    def digests_of_files_in_options(self, command: CompileCommand) -> list[str]:
        return list(map(self.content_digest, command.files_in_options))

    def embeds_files(self, command: CompileCommand, files: Sequence[str]) -> bool:
        """Whether the assembler may read a file, which the compiler's dependency file does not list.

        https://sourceware.org/binutils/docs/as/Incbin.html
        """
        return any(self._content(os.path.join(command.directory, path)).embeds_files for path in files)

    def macro_names(self, command: CompileCommand, files: Sequence[str]) -> set[str]:
        """The identifiers through which a compile can see archbuild's macros. Linux's fixdep does this for Kconfig.

        https://github.com/torvalds/linux/blob/master/scripts/basic/fixdep.c
        """
        names = set(_macro_names_in(os.fsencode(" ".join(command.options.expanded().arguments))))
        # A precompiled header hands every macro on to the sources that use it.
        if not (command.output or "").endswith((".o", ".obj")):
            names.add(_EVERY_MACRO)
        for path in without_macros_header(files):
            names |= self._content(os.path.join(command.directory, path)).macro_names
        return names

    def digest(self, command: CompileCommand, files: Sequence[str], environ: Mapping[str, str]) -> str:
        """Changes if the preprocessor would now see other text. It holds no directory, so it is the same in any copy.

        It covers the files' contents, the macros that they name, and the headers that could be found in their place.
        """
        paths = [os.path.join(command.directory, path) for path in without_macros_header(files)]
        contents = [f"{os.path.basename(path)} {self._content(path).digest}" for path in paths]
        macros = self._visible_macros(command, files)
        return digest(*contents, "", *macros, "", *sorted(self._unread_namesakes(command, paths, environ)))

    def _visible_macros(self, command: CompileCommand, files: Sequence[str]) -> Iterator[str]:
        names = self.macro_names(command, files)
        headers = [os.path.join(command.directory, path) for path in filter(_is_macros_header, files)]
        if not names or not headers:
            return
        defined = sorted(self._content(headers[0]).macro_names)
        for name in sorted(names):
            # A prefix counts, since the preprocessor can paste a name together, as in `ARCHBUILD_HAVE_##group`.
            yield from defined[bisect_left(defined, name) : bisect_left(defined, f"{name}~")]

    def _unread_namesakes(self, command: CompileCommand, paths: Sequence[str], environ: Mapping[str, str]) -> list[str]:
        """The headers that were not read, but lie where an #include or a __has_include might look.

        No dependency file says where the compiler looked in vain, so a new header that hides another shows only here.
        """
        searched = [os.path.join(command.directory, path, "") for path in command.include_directories(environ)]
        read: dict[str, set[str]] = defaultdict(set)
        for path in paths:
            directory, _, name = path.rpartition("/")
            read[f"{directory}/"].add(name)

        # For each subdirectory that an #include may have spelt, the names of the files within it.
        spelt: dict[str, set[str]] = defaultdict(set)
        for directory, names in read.items():
            for subdirectory in _possible_spellings(directory, searched):
                spelt[subdirectory] |= names
        for header in {name for path in paths for name in self._content(path).probed_headers}:
            subdirectory, slash, name = header.rpartition("/")
            spelt[subdirectory + slash].add(name)

        # An #include with quotes first looks beside the file that holds it. Installed packages gain no files there.
        own = (*searched, os.path.join(command.directory, os.path.dirname(command.source or ""), ""))
        beside = [each for each in read if each.startswith(own) and not self._is_installed(each)]
        unread: dict[str, set[str]] = defaultdict(set)
        for top in dict.fromkeys([*searched, *beside]):
            for subdirectory, names in spelt.items():
                if not subdirectory or subdirectory.partition("/")[0] in self._listing(top):
                    unread[self._real_directory(top + subdirectory)] |= names & self._listing(top + subdirectory)
        for directory, names in read.items():
            unread[self._real_directory(directory)] -= names
        return [name for names in unread.values() for name in names if name != MACROS_HEADER]

    def _is_installed(self, directory: str) -> bool:
        return any(f"/{name}/" in self._real_directory(directory) for name in PACKAGE_DIRS)


def _possible_spellings(directory: str, searched: Sequence[str]) -> list[str]:
    """The subdirectories by which an #include may have led to a directory. Each ends with a slash, or is empty."""
    if known := [directory.removeprefix(top) for top in searched if directory.startswith(top)]:
        return known
    # It is under one of the compiler's built-in directories, so any last part of its path may have been spelt.
    return [directory[slash.end() :] for slash in re.finditer("/", directory)]


def _read_content(path: str) -> _Content:
    try:
        with open(path, "rb") as file:
            text = file.read()
    except OSError:
        return _Content("missing", frozenset(), frozenset(), False)
    # A checkout with other line endings has the same code. Here and below, `in` is far quicker than what it guards.
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n")
    probed = map(os.fsdecode, _PROBED_HEADER.findall(text) if b"has_include" in text else ())
    return _Content(sha256(text).hexdigest(), frozenset(_macro_names_in(text)), frozenset(probed), b".incbin" in text)


def _macro_names_in(text: bytes) -> Iterator[str]:
    for name in map(bytes.decode, _MACRO_NAME.findall(text) if b"ARCHBUILD" in text else ()):
        if name.startswith(OWN_MACRO_PREFIX) or OWN_MACRO_PREFIX.startswith(name):
            yield name


def _list_directory(directory: str) -> frozenset[str]:
    try:
        return frozenset(os.listdir(directory))
    except OSError:
        return frozenset()
