"""Follows #include lines without a compiler."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path

from archbuild.config.comments import without_comments
from archbuild.config.globs import walk
from archbuild.errors import ArchbuildError
from archbuild.files import read_text

_INCLUDE = re.compile(r'#[ \t]*include[ \t]*["<]([^">\n\0]+)[">]')
_DIRECTIVE = re.compile(r"(?m)^[ \t]*#[ \t]*(?P<keyword>\w+)(?P<rest>(?:\\\n|[^\n])*)")
_TESTS_THE_GPU = re.compile(r"__CUDA_ARCH|__gfx|__GFX|__amdgcn_|ARCHBUILD_HAVE_")


class IncludeFinder:
    """Which file includes which, for one list of include folders. Each file is read once."""

    def __init__(self, folders: Sequence[str], *, search_under: Path | None = None) -> None:
        """Where the folders are not known, `search_under` is a folder in which a header may be anywhere."""
        self._search_under = search_under
        self._in_folders = cache(lambda name: _first_file(folders, name))
        self._find = cache(self._find_afresh)
        self._unguarded_includes = cache(self._find_unguarded)
        self._includes: dict[str, tuple[str, ...]] = {}

    def closure(self, source: str) -> list[str]:
        """The source and every header that it may include, taking every branch of every condition."""
        return _reached_from(source, self.includes_of)

    def includes_of(self, path: str, text: str | None = None) -> tuple[str, ...]:
        """The headers that a file names, as far as they are found. A caller that has read the file gives its text."""
        if path not in self._includes:
            names = _INCLUDE.findall(text_or_nothing(path) if text is None else text)
            self._includes[path] = self._found(path, names)
        return self._includes[path]

    def unguarded_closure(self, source: str, macros: Sequence[str]) -> list[str]:
        """Leaves out what is included under `#if 0`, or under a test of the GPU or of one of these macros."""
        return _reached_from(source, lambda path: self._unguarded_includes(path, tuple(macros)))

    def _find_unguarded(self, path: str, macros: tuple[str, ...]) -> tuple[str, ...]:
        return self._found(path, list(_unguarded_names(text_or_nothing(path), macros)))

    def _found(self, includer: str, names: Sequence[str]) -> tuple[str, ...]:
        folder = os.path.dirname(includer)
        return tuple(path for name in names if (path := self._find(folder, name)))

    def _find_afresh(self, folder: str, name: str) -> str | None:
        if path := _first_file([folder], name) or self._in_folders(name):
            return path
        ending = os.sep + os.path.normpath(name)
        candidates = [path for path in self._files_by_name[os.path.basename(name)] if path.endswith(ending)]
        return max(candidates, key=lambda path: len(os.path.commonpath([path, os.path.abspath(folder)])), default=None)

    @cached_property
    def _files_by_name(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        if root := self._search_under:
            for name in walk(root):
                files[os.path.basename(name)].append(os.path.join(root, name))
        return files


def text_or_nothing(path: str) -> str:
    """A header that cannot be read is the compiler's to complain of."""
    try:
        return read_text(Path(path))
    except ArchbuildError:
        return ""


def _first_file(folders: Sequence[str], name: str) -> str | None:
    for folder in folders:
        path = os.path.normpath(os.path.join(folder, name))
        if os.path.isfile(path):
            return path
    return None


def _reached_from(source: str, includes_of: Callable[[str], Sequence[str]]) -> list[str]:
    reached: dict[str, None] = {}
    pending = [source]
    while pending:
        path = pending.pop()
        if path not in reached:
            reached[path] = None
            pending += includes_of(path)
    return list(reached)


def _unguarded_names(text: str, macros: Sequence[str]) -> Iterator[str]:
    # For each open condition: whether it tests the GPU in any branch so far, and whether this branch is `#if 0`.
    tests_gpu: list[bool] = []
    is_off: list[bool] = []
    for directive in _DIRECTIVE.finditer(without_comments(text)):
        keyword, rest = directive["keyword"], directive["rest"].strip()
        is_test = bool(_TESTS_THE_GPU.search(rest)) or not set(macros).isdisjoint(re.findall(r"\w+", rest))
        if keyword.startswith("if"):
            tests_gpu.append(is_test)
            is_off.append(rest == "0")
        elif keyword.startswith("el") and tests_gpu:
            tests_gpu[-1] |= is_test
            is_off[-1] = rest == "0"
        elif keyword == "endif":
            del tests_gpu[-1:], is_off[-1:]
        elif not any(tests_gpu + is_off):
            yield from _INCLUDE.findall(directive[0])
