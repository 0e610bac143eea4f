"""Matches `sources` patterns against names, and against the files of a project."""

import os
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

_OUTPUT_FOLDERS = {"build", "dist", "_skbuild"}
"""These are passed over at the top of a project alone: `csrc/build` may well hold sources."""
_FOREIGN_FOLDERS = {"__pycache__", "node_modules", "site-packages"}
_MARKS_OF_FOREIGN_FOLDERS = {"pyvenv.cfg", "conda-meta", "CMakeCache.txt"}


class Glob:
    """A pattern in which `*`, `?` and `[…]` stay within a folder, and `**` stands for any number of folders."""

    def __init__(self, pattern: str) -> None:
        self._text = posixpath.normpath(pattern.replace("\\", "/"))
        parts = self._text.split("/")
        self._fixed_parts = list(takewhile(lambda part: not re.search(r"[*?[]", part), parts))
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

    def files(self, root: Path) -> list[str]:
        """The names of the files under `root` that match."""
        if os.path.isfile(root / self._text):
            return [self._text]
        if not self._other_parts:
            return []
        depth = None if "**" in self._other_parts else len(self._other_parts) - 1
        return [name for name in walk(root, "/".join(self._fixed_parts), depth) if self.matches(name)]


class _Folder(NamedTuple):
    """A folder that a walk has yet to read."""

    name: str
    level: int


def walk(root: Path, start: str = "", depth: int | None = None) -> Iterator[str]:
    """The files under `start`, named from `root`, outside build folders and environments. Links are followed once."""
    seen: set[tuple[int, int]] = set()
    real = [_Folder(start, 0)]
    linked: list[_Folder] = []
    while real or linked:
        # Links wait until last, so that a folder goes by its own name where it has one.
        folder = (real or linked).pop()
        for entry in _entries(root, folder, seen):
            name = f"{folder.name}/{entry.name}" if folder.name else entry.name
            if entry.is_file():
                yield name
            elif entry.is_dir() and folder.level != depth and not _is_passed_over(name, entry.name):
                waiting = linked if entry.is_symlink() else real
                waiting.append(_Folder(name, folder.level + 1))


def _is_passed_over(path: str, last_part: str) -> bool:
    return path in _OUTPUT_FOLDERS or last_part in _FOREIGN_FOLDERS


def _entries(root: Path, folder: _Folder, seen: set[tuple[int, int]]) -> list[os.DirEntry[str]]:
    """A folder's entries, but for hidden ones and broken links. Nothing for a folder that is foreign or was seen."""
    try:
        status = (root / folder.name).stat()
        entries = sorted(os.scandir(root / folder.name), key=lambda entry: entry.name)
    except (OSError, ValueError):
        return []
    identity = (status.st_dev, status.st_ino)
    foreign = folder.level > 0 and any(entry.name in _MARKS_OF_FOREIGN_FOLDERS for entry in entries)
    if foreign or identity in seen:
        return []
    seen.add(identity)
    return [entry for entry in entries if not entry.name.startswith(".") and not _is_broken_link(entry)]


def _is_broken_link(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not os.path.exists(entry)
