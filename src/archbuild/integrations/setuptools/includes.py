"""Follows #include lines without a compiler, taking every branch of every condition."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path

_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*["<]([^">\n\0]+)[">]')


def include_dirs_in(options: Sequence[str]) -> list[str]:
    joined = [option[2:] for option in options if option.startswith("-I") and option != "-I"]
    return joined + [folder for option, folder in pairwise(options) if option in ("-I", "-isystem")]


class IncludeGraph:
    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = folders
        self._read = cache(self._read_afresh)
        self._on_path = cache(lambda name: _first_file(self._folders, name))

    def closure(self, source: str) -> dict[str, int]:
        """The source and every header that it may include, each with its size."""
        sizes: dict[str, int] = {}
        pending = [source]
        while pending:
            if (path := pending.pop()) not in sizes:
                sizes[path], headers = self._read(path)
                pending += headers
        return sizes

    def _read_afresh(self, path: str) -> tuple[int, list[str]]:
        with suppress(OSError):
            content = Path(path).read_bytes()
            names = map(os.fsdecode, _INCLUDE.findall(content))
            found = (_first_file([os.path.dirname(path)], name) or self._on_path(name) for name in names)
            return len(content), list(filter(None, found))
        return 0, []


def _first_file(folders: Sequence[str], name: str) -> str | None:
    return next(filter(os.path.isfile, (os.path.normpath(os.path.join(folder, name)) for folder in folders)), None)
