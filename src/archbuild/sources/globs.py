"""Matches `sources` patterns against names, and against the files of a project."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase, translate
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from archbuild.files import PACKAGE_DIRS

_OUTPUT_DIRS = {"build", "dist", "_skbuild"}
"""These are skipped at the top of a project alone: `csrc/build` may well hold sources."""
_FOREIGN_DIRS = {"__pycache__", "node_modules", *PACKAGE_DIRS}
_MARKS_OF_FOREIGN_DIRS = {"pyvenv.cfg", "conda-meta", "CMakeCache.txt"}
_WILDCARD = re.compile(r"[*?[]")


class Names:
    """Many files' names, sorted by their parts, so that a pattern need not be tried on each of them."""

    def __init__(self, names: Iterable[str]) -> None:
        self.all = list(names)

    @cached_property
    def by_part(self) -> dict[str, list[str]]:
        """For each directory's or file's own name, the paths that have it in any place."""
        paths = defaultdict(list)
        for name in self.all:
            for part in set(name.split("/")):
                paths[part].append(name)
        return dict(paths)


class Tree:
    """The files of a project. However many patterns and searches ask for a directory, it is walked once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._walk = cache(lambda start, depth: Names(walk(root, start, depth)))

    def under(self, start: str = "", depth: int | None = None) -> Names:
        return self._walk(start, depth)


class Glob:
    """A pattern in which `*`, `?` and `[…]` stay within a directory, and `**` stands for any number of directories."""

    def __init__(self, pattern: str) -> None:
        self._text = posixpath.normpath(pattern.replace("\\", "/"))
        parts = self._text.split("/")
        self._fixed_parts = list(takewhile(lambda part: not _WILDCARD.search(part), parts))
        self._other_parts = parts[len(self._fixed_parts) :]

    def matches(self, name: str) -> bool:
        # A file's very name matches, even if it holds brackets.
        if name == self._text:
            return True
        parts = name.split("/")
        if parts[: len(self._fixed_parts)] != self._fixed_parts:
            return False
        # How many parts of the name the pattern so far can have used up.
        positions = {len(self._fixed_parts)}
        for pattern in self._other_parts:
            if not positions:
                return False
            if pattern == "**":
                positions = set(range(min(positions), len(parts) + 1))
            else:
                positions = {n + 1 for n in positions if n < len(parts) and fnmatchcase(parts[n], pattern)}
        return len(parts) in positions

    def covers(self, name: str) -> bool:
        """Whether it matches the file, or a directory above it."""
        parts = name.split("/")
        return any(self.matches("/".join(parts[:length])) for length in range(len(parts), 0, -1))

    def starts_within(self, other: "Glob") -> bool:
        """Whether the part before its first wildcard names what the other covers."""
        return other.covers("/".join(self._fixed_parts)) if self._fixed_parts else False

    def among(self, names: Names) -> list[str]:
        """The names that match."""
        parts = self._text.split("/")
        with_plain_part = [names.by_part.get(part, []) for part in parts if not _WILDCARD.search(part)]
        candidates = min(with_plain_part, key=len, default=names.all)
        # This looser test is many times quicker.
        has_last_part = re.compile(translate(f"*{parts[-1]}")).match
        return [name for name in candidates if name == self._text or (has_last_part(name) and self.matches(name))]

    def files(self, tree: Tree) -> list[str]:
        """The names of the project's files that match."""
        if os.path.isfile(tree.root / self._text):
            return [self._text]
        if not self._other_parts:
            return []
        depth = None if "**" in self._other_parts else len(self._other_parts) - 1
        return self.among(tree.under("/".join(self._fixed_parts), depth))


def pattern_for(name: str) -> str:
    """A pattern that matches this file, and that is safe to show: a wildcard stands for each control character."""
    escaped = _WILDCARD.sub(r"[\g<0>]", name)
    return "".join(char if char.isprintable() and char != "\\" else "?" for char in escaped)


class _Directory(NamedTuple):
    """A directory that a walk has yet to read."""

    name: str
    level: int


def walk(root: Path, start: str = "", depth: int | None = None) -> Iterator[str]:
    """The files under `start`, named from `root`, outside build directories and environments. Follows links once."""
    seen: set[tuple[int, int]] = set()
    real = [_Directory(start, 0)]
    linked: list[_Directory] = []
    while real or linked:
        # Links wait until last, so that a directory goes by its own name where it has one.
        directory = (real or linked).pop()
        for entry in _entries(root, directory, seen):
            name = f"{directory.name}/{entry.name}" if directory.name else entry.name
            if entry.is_file():
                yield name
            elif entry.is_dir() and directory.level != depth and not _is_skipped(name, entry.name):
                waiting = linked if entry.is_symlink() else real
                waiting.append(_Directory(name, directory.level + 1))


def _is_skipped(path: str, last_part: str) -> bool:
    return path in _OUTPUT_DIRS or last_part in _FOREIGN_DIRS


def _entries(root: Path, directory: _Directory, seen: set[tuple[int, int]]) -> list[os.DirEntry[str]]:
    """A directory's entries, but for hidden ones and broken links. Nothing if it is foreign or was seen."""
    try:
        status = (root / directory.name).stat()
        entries = sorted(os.scandir(root / directory.name), key=lambda entry: entry.name)
    except (OSError, ValueError):
        return []
    identity = (status.st_dev, status.st_ino)
    foreign = directory.level > 0 and any(entry.name in _MARKS_OF_FOREIGN_DIRS for entry in entries)
    if foreign or identity in seen:
        return []
    seen.add(identity)
    return [entry for entry in entries if not entry.name.startswith(".") and not _is_broken_link(entry)]


def _is_broken_link(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not os.path.exists(entry)
