"""Matches `sources` patterns against names, and against the files of a project."""

import os
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

_OUTPUT_FOLDERS = {"build", "dist", "_skbuild"}
_FOREIGN_FOLDERS = {"__pycache__", "node_modules", "site-packages"}
_MARKS_OF_FOREIGN_FOLDERS = {"pyvenv.cfg", "conda-meta", "CMakeCache.txt"}


class Glob:
    """`*`, `?` and `[…]` stay within a folder; `**` stands for any number of folders."""

    def __init__(self, pattern: str) -> None:
        self._text = posixpath.normpath(pattern.replace("\\", "/"))
        self._parts = self._text.split("/")
        self._fixed = next((n for n, part in enumerate(self._parts) if re.search(r"[*?[]", part)), len(self._parts))

    def matches(self, name: str) -> bool:
        parts = name.split("/")
        if name == self._text or parts[: self._fixed] != self._parts[: self._fixed]:
            return name == self._text
        # How many parts of the name the pattern so far can have used up.
        positions = {self._fixed}
        for pattern in self._parts[self._fixed :]:
            if pattern == "**":
                positions = set(range(min(positions, default=len(parts) + 1), len(parts) + 1))
            else:
                positions = {n + 1 for n in positions if n < len(parts) and fnmatchcase(parts[n], pattern)}
        return len(parts) in positions

    def files(self, root: Path) -> list[str]:
        if os.path.isfile(root / self._text):
            return [self._text]
        rest = self._parts[self._fixed :]
        depth = None if "**" in rest else len(rest) - 1
        names = walk(root, "/".join(self._parts[: self._fixed]), depth) if rest else ()
        return [name for name in names if self.matches(name)]


def walk(root: Path, start: str = "", depth: int | None = None) -> Iterator[str]:
    """The files under `start`, named from `root`, outside build folders and environments. Links are followed once."""
    seen: set[tuple[int, int]] = set()
    folders: list[tuple[str, int]] = [(start, 0)]
    linked: list[tuple[str, int]] = []
    # Links wait until last, so that a folder goes by its own name where it has one.
    while folders or linked:
        folder, level = (folders or linked).pop()
        try:
            status = (root / folder).stat()
            entries = sorted(os.scandir(root / folder), key=lambda entry: entry.name)
        except (OSError, ValueError):
            continue
        foreign = level > 0 and any(entry.name in _MARKS_OF_FOREIGN_FOLDERS for entry in entries)
        if foreign or (status.st_dev, status.st_ino) in seen:
            continue
        seen.add((status.st_dev, status.st_ino))
        for entry in entries:
            name = f"{folder}/{entry.name}" if folder else entry.name
            if entry.name.startswith(".") or (entry.is_symlink() and not os.path.exists(entry)):
                continue
            if entry.is_file():
                yield name
            elif (
                entry.is_dir() and level != depth and name not in _OUTPUT_FOLDERS and entry.name not in _FOREIGN_FOLDERS
            ):
                (linked if entry.is_symlink() else folders).append((name, level + 1))
