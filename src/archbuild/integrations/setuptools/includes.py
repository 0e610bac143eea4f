"""Follows #include lines without a compiler, taking every branch of every condition."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from archbuild.compilers.flags import include_folders_in
from archbuild.config.settings import read_settings
from archbuild.files import from_here
from archbuild.integrations.setuptools.jobs import Job

_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*["<]([^">\n\0]+)[">]')


class _File(NamedTuple):
    """A file's size in bytes, and those of the headers that it names which were found."""

    size: int
    headers: tuple[str, ...]


class IncludeGraph:
    """Which file includes which, for one list of include folders. Each file is read once."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._read = cache(self._read_afresh)
        self._in_folders = cache(lambda name: _first_file(folders, name))

    def closure(self, source: str) -> dict[str, int]:
        """The source and every header that it may include, each with its size."""
        sizes: dict[str, int] = {}
        pending = [source]
        while pending:
            path = pending.pop()
            if path not in sizes:
                file = self._read(path)
                sizes[path] = file.size
                pending += file.headers
        return sizes

    def _read_afresh(self, path: str) -> _File:
        try:
            content = Path(path).read_bytes()
        except OSError:
            return _File(0, ())
        headers = []
        for name in map(os.fsdecode, _INCLUDE.findall(content)):
            if found := _first_file([os.path.dirname(path)], name) or self._in_folders(name):
                headers.append(found)
        return _File(len(content), tuple(headers))


def _first_file(folders: Sequence[str], name: str) -> str | None:
    for folder in folders:
        path = os.path.normpath(os.path.join(folder, name))
        if os.path.isfile(path):
            return path
    return None


def headers_in_project(jobs: Sequence[Job], common_folders: Sequence[str]) -> Iterator[str]:
    """The project's own files that the sources may include, under the flags of any platform and release."""
    of_groups: list[str] = []
    for group in read_settings(Path.cwd()).groups:
        for entry in group.flags:
            of_groups += include_folders_in(entry.flags)
    for job in jobs:
        of_arguments = include_folders_in([*job.arguments_for("cxx"), *job.arguments_for("nvcc")])
        folders = map(from_here, [*job.include_dirs, *common_folders, *of_groups, *of_arguments])
        graph = IncludeGraph(list(filter(_in_project, folders)))
        for source in job.sources:
            yield from (path for path in graph.closure(from_here(source)) if _in_project(path) and os.path.isfile(path))


def _in_project(path: str) -> bool:
    parts = Path(os.path.normpath(path)).parts
    return not os.path.isabs(path) and os.pardir not in parts and "site-packages" not in parts
