"""Follows #include lines without a compiler, for advice and estimates. Nothing is taken for up to date by this."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from archbuild.compilers.flags import include_dirs_in
from archbuild.files import package_dir_of, text_or_nothing
from archbuild.model.build import Build
from archbuild.model.project import Settings
from archbuild.sources.globs import Tree
from archbuild.sources.lexer import DIRECTIVE, OpenConditions, without_comments

_INCLUDE = re.compile(r'#[ \t]*include[ \t]*["<]([^">\n\0]+)[">]')
_ARCHBUILD_NAME = re.compile(r"ARCHBUILD\w*")
_TESTS_THE_GPU = re.compile(r"__CUDA_ARCH|__gfx|__GFX|__amdgcn_|ARCHBUILD_HAVE_")

_INSTALLED = (
    "/usr/include",
    "/usr/lib",
    "/usr/local",
    "/opt/rocm",
    sys.prefix + "/include",
    sys.base_prefix + "/include",
)


class Scan(NamedTuple):
    """What is kept of a file's text."""

    included: tuple[str, ...]
    """The names in its #include lines."""
    archbuild_names: frozenset[str]
    """Its words that may be archbuild's macros, or the start of one."""
    size: int


class IncludeFinder:
    """Which file includes which, for one list of include directories. Each file is read once."""

    def __init__(self, directories: Sequence[str], *, search_in: Tree | None = None) -> None:
        """Where the directories are not known, `search_in` is a tree in which a header may be anywhere."""
        self.directories = directories
        self._search_in = search_in
        self._in_dirs = cache(lambda name: _files_in(directories, name))
        self._find = cache(self._find_afresh)
        self._unguarded_includes = cache(self._find_unguarded)
        self._includes: dict[str, tuple[str, ...]] = {}
        self._scans: dict[str, Scan] = {}

    def with_dirs(self, directories: Sequence[str]) -> "IncludeFinder":
        """A finder that looks elsewhere. It does not read again what this one has read."""
        other = IncludeFinder(directories)
        other._scans = self._scans
        return other

    def closure(self, *sources: str) -> list[str]:
        """The sources and every header that they may include, taking every branch of every condition."""
        return _reached_from(sources, self.includes_of)

    def scan(self, path: str, text: str | None = None) -> Scan:
        """A caller that has read the file gives its text."""
        if path not in self._scans:
            self._scans[path] = _scan(text_or_nothing(path) if text is None else text)
        return self._scans[path]

    def includes_of(self, path: str, text: str | None = None) -> tuple[str, ...]:
        """The headers that a file names, as far as they are found."""
        if path not in self._includes:
            self._includes[path] = self._found(path, self.scan(path, text).included)
        return self._includes[path]

    def unguarded_closure(self, source: str, macros: Sequence[str]) -> list[str]:
        """Leaves out what is included under `#if 0`, or under a test of the GPU or of one of these macros."""
        return _reached_from([source], lambda path: self._unguarded_includes(path, tuple(macros)))

    def _find_unguarded(self, path: str, macros: tuple[str, ...]) -> tuple[str, ...]:
        return self._found(path, list(_unguarded_names(text_or_nothing(path), macros)))

    def _found(self, includer: str, names: Sequence[str]) -> tuple[str, ...]:
        directory = os.path.dirname(includer)
        return tuple(path for name in names for path in self._find(directory, name))

    def _find_afresh(self, directory: str, name: str) -> list[str]:
        """The file that a compiler would take, if there is one."""
        if paths := _files_in([directory], name) or self._in_dirs(name):
            return paths[:1]

        includers_dir = Path(os.path.abspath(directory))

        def nearness(path: str) -> int:
            """How many directories hold both."""
            return len(set(Path(path).parents).intersection((includers_dir, *includers_dir.parents)))

        return sorted(self._anywhere(name), key=nearness, reverse=True)[:1]

    def _anywhere(self, name: str) -> list[str]:
        if not self._search_in:
            return []
        same_names = self._search_in.under().by_part.get(os.path.basename(name), ())
        paths = [os.path.normpath(self._search_in.root / each) for each in same_names]
        return [path for path in paths if path.endswith(os.sep + os.path.normpath(name))]


def _scan(text: str) -> Scan:
    return Scan(tuple(_INCLUDE.findall(text)), frozenset(_ARCHBUILD_NAME.findall(text)), len(text))


def _files_in(directories: Sequence[str], name: str) -> list[str]:
    paths = [os.path.normpath(os.path.join(directory, name)) for directory in directories]
    return list(filter(os.path.isfile, paths))


def _reached_from(sources: Sequence[str], includes_of: Callable[[str], Sequence[str]]) -> list[str]:
    reached: dict[str, None] = {}
    pending = list(sources)
    while pending:
        path = pending.pop()
        if path not in reached:
            reached[path] = None
            pending += includes_of(path)
    return list(reached)


def _unguarded_names(text: str, macros: Sequence[str]) -> Iterator[str]:
    conditions = OpenConditions()
    for directive in DIRECTIVE.finditer(without_comments(text)):
        conditions.follow(directive)
        names = _INCLUDE.findall(directive[0])
        if names and not conditions.are_off and not any(_is_a_guard(test, macros) for test in conditions.tests):
            yield from names


def _is_a_guard(test: str, macros: Sequence[str]) -> bool:
    return bool(_TESTS_THE_GPU.search(test)) or any(word[0] in macros for word in re.finditer(r"\w+", test))


def include_finder(settings: Settings, build: Build, tree: Tree) -> IncludeFinder:
    """A finder for the project's own headers, under the flags of any platform and release."""
    directories = list(build.include_dirs)
    for flags in settings.flags_of(settings.groups):
        for entry in flags.entries:
            directories += include_dirs_in(entry.flags)
    paths = dict.fromkeys(Path(os.path.normpath(build.root / directory)) for directory in directories)
    own = [str(path) for path in paths if may_be_own(path, build.root)]
    return IncludeFinder(own, search_in=tree if build.scan else None)


def may_be_own(directory: Path, root: Path) -> bool:
    """Installed headers declare nothing, and are many. In a monorepo, the project's own may lie outside its root."""
    if directory.is_relative_to(root):
        return package_dir_of(directory.relative_to(root)) is None
    is_installed = package_dir_of(directory) is not None or any(map(directory.is_relative_to, _INSTALLED))
    return not is_installed
