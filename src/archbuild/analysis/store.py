"""Keeps what compiles have shown, so that a later run of `check`, `init` or `tune` need not repeat them.

A result is kept under all that it depends on, and so is never out of date: it is only no longer asked for. Whatever
goes wrong here costs a compile and nothing else.
"""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import lz4.frame

from archbuild import __version__
from archbuild.compilers.commands import COMPILER_VARIABLES
from archbuild.compilers.interface import Compiler
from archbuild.digests import digest
from archbuild.machine.cache import cache_dir

_MOST_BYTES = 2 * 2**30
_MOST_SECONDS_UNUSED = 30 * 24 * 3600
_READ_BY_COMPILERS = sorted({name for names in COMPILER_VARIABLES.values() for name in names})


class Store:
    """The results of one compiler, in the user's cache directory."""

    def __init__(self, compiler: Compiler, directory: Path | None = None) -> None:
        self.directory = directory or cache_dir("probes")
        self._compiler = compiler
        self._start = time.time()
        self._content_of = cache(_content_digest)
        self._names_in = cache(_names_in)
        self._stamp_of_program = cache(_stamp_of_program)

    def key(self, command: Sequence[str], *parts: str) -> str:
        """The key of a result that depends on `parts`, and on the compilers that such a command starts."""
        programs = map(self._stamp_of_program, self._compiler.programs_behind(command))
        variables = [os.environ.get(name, "") for name in _READ_BY_COMPILERS]
        toolkit = self._compiler.toolkit
        return digest(__version__, self._compiler.banner, str(toolkit.foreign_parts), *programs, *variables, *parts)

    def key_of_command(self, command: Sequence[str], directory: Path) -> str:
        """The key of the result of this very command, run in this directory. It is for `put_watching_files`."""
        return self.key(command, str(directory), *self._compiler.parse(command, directory).expanded().arguments)

    def get(self, key: str) -> dict[str, Any] | None:
        # lz4 reports a damaged file, whose checksum does not fit, as a RuntimeError.
        with suppress(OSError, RuntimeError, ValueError):
            result: dict[str, Any] = json.loads(lz4.frame.decompress((self.directory / key).read_bytes()))
            os.utime(self.directory / key)
            return result
        return None

    def put(self, key: str, result: dict[str, Any], files_read: Iterable[str]) -> None:
        """Keeps a result.

        Nothing is kept if a file was edited while the compiler ran, since it may have read either version.
        """
        if any(map(self._is_newer_than_start, files_read)):
            return
        with suppress(OSError):
            handle, draft = tempfile.mkstemp(dir=self.directory)
            with open(handle, "wb") as file:
                file.write(lz4.frame.compress(json.dumps(result).encode(), content_checksum=True))
            os.replace(draft, self.directory / key)

    def put_watching_files(
        self, key: str, result: dict[str, Any], files_read: Sequence[str], include_dirs: Sequence[str]
    ) -> None:
        """Keeps a result whose key says nothing of the text that the compiler has read."""
        stamp = self._stamp(files_read, include_dirs)
        self.put(key, {"result": result, "files_read": files_read, "stamp": stamp}, files_read)

    def get_if_files_unchanged(self, key: str, include_dirs: Sequence[str]) -> dict[str, Any] | None:
        """Gives such a result back, unless a compile would now read other text."""
        kept = self.get(key)
        if kept and "result" in kept and kept["stamp"] == self._stamp(kept["files_read"], include_dirs):
            return dict(kept["result"])
        return None

    def prune(self) -> None:
        """Removes what has long been unused, and then the least recently used until the rest is small enough."""
        kept_bytes = 0
        with suppress(OSError):
            entries = sorted(os.scandir(self.directory), key=lambda entry: entry.stat().st_mtime, reverse=True)
            for entry in entries:
                kept_bytes += entry.stat().st_size
                last_use = entry.stat().st_mtime
                is_surplus = kept_bytes > _MOST_BYTES and entry.is_file()
                if is_surplus or last_use < self._start - _MOST_SECONDS_UNUSED:
                    (os.unlink if entry.is_file() else shutil.rmtree)(entry.path)

    def _stamp(self, files_read: Sequence[str], include_dirs: Sequence[str]) -> str:
        """A value that changes if a compile would now read other text: if a file changes, or a new one hides it."""
        read_from = {os.path.dirname(path) for path in files_read}
        searched = {*read_from, *include_dirs}
        for directory in read_from:
            for inner in (
                os.path.relpath(directory, top) for top in include_dirs if directory.startswith(top + os.sep)
            ):
                searched.update(os.path.join(top, inner) for top in include_dirs)
        return digest(*map(self._content_of, files_read), *map(self._names_in, sorted(searched)))

    def _is_newer_than_start(self, path: str) -> bool:
        # archbuild's own headers are written as a run begins, under a name that follows from their text.
        if path.startswith(str(self.directory)):
            return False
        with suppress(OSError, ValueError):
            status = os.stat(path)
            return any(self._start <= moment <= time.time() for moment in (status.st_mtime, status.st_ctime))
        return False


def _content_digest(path: str) -> str:
    # A #line directive may name a file that does not exist.
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            return sha256(Path(path).read_bytes()).hexdigest()
    return ""


def _names_in(directory: str) -> str:
    with suppress(OSError, ValueError):
        return digest(*sorted(os.listdir(directory)))
    return ""


def _stamp_of_program(program: str) -> str:
    """Without its path or date, since a build may start a copy of the nvcc that `check` starts."""
    path = os.path.realpath(shutil.which(program) or program)
    return f"{os.path.basename(path)} {os.path.getsize(path)}" if os.path.isfile(path) else path
