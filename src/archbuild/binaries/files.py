"""Finds the binaries in a file, archive, wheel or folder."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from archbuild.binaries import archive, bundle, elf, fatbin
from archbuild.binaries.names import sass_release, with_names
from archbuild.binaries.units import Binary, Contents, Unit
from archbuild.binaries.window import Damaged, Window
from archbuild.errors import ArchbuildError

MAX_EXPANSION = 50
"""A wheel's binaries may unpack to this many times its size. More than that is taken for a zip bomb."""
ALWAYS_ALLOWED_BYTES = 2**30
"""They may unpack to this much, however small the wheel."""

_MAGICS = (elf.MAGIC, archive.MAGIC, archive.THIN_MAGIC, fatbin.MAGIC, bundle.MAGIC, bundle.COMPRESSED_MAGIC)
_LONGEST_MAGIC = max(map(len, _MAGICS))
_ZIP_MAGIC = b"PK"
_TEXT_SUFFIXES = (".py", ".pyi", ".h", ".hpp", ".cuh")
"""A wheel may have thousands of these, which are not worth opening."""
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OverflowError)


@dataclass(frozen=True)
class Reader:
    """Reads GPU code wherever it is packed. Its results hold only the files that have some."""

    wants_names: Callable[[list[Unit]], Iterable[Unit]] = lambda units: ()
    """Chooses those of a file's units whose kernels are worth unpacking an image for."""
    progress: Callable[[str, float], None] = lambda name, fraction: None

    def read(self, path: Path) -> list[Binary]:
        """Reads a folder, a wheel or a single binary."""
        if os.path.isdir(path):
            return self.read_all(_files_under(path))
        with _opened(path) as file:
            start = file.read(_LONGEST_MAGIC)
        if start.startswith(_ZIP_MAGIC):
            return list(self._in_wheel(path))
        if not start.startswith(_MAGICS):
            raise ArchbuildError(f"{path} is no wheel, ELF file or static archive.\nGive one of those, or a folder.")
        return self.read_all({str(path): path})

    def read_all(self, files: dict[str, Path]) -> list[Binary]:
        """Reads files, given by the names that reports should use. One that several links lead to is read once."""
        found: list[Binary] = []
        seen = set()
        # Links come last, so that a file goes by its own name where it has one.
        names = sorted(files, key=lambda name: os.path.islink(files[name]))
        for number, name in enumerate(names):
            self.progress(name, number / len(files))
            path = files[name]
            real_path = os.path.realpath(path)
            if real_path in seen or not os.path.isfile(path):
                continue
            seen.add(real_path)
            with _opened(path) as file:
                found += self._in_file(file, name, str(path))
        return found

    def _in_file(self, file: IO[bytes], name: str, place: str) -> Iterator[Binary]:
        try:
            contents = _read_contents(Window(file, 0, file.seek(0, os.SEEK_END)))
        except Damaged as fault:
            raise ArchbuildError(f"{place} is damaged: {fault}.\nFetch or build it again.") from None
        if not contents.units and not contents.passed_over:
            return
        # Units are told apart by identity, since two may well be equal.
        chosen = set(map(id, self.wants_names(contents.units)))
        units = tuple(with_names(unit) if id(unit) in chosen else unit for unit in contents.units)
        yield Binary(name, units, contents.passed_over, sass_release(units))

    def _in_wheel(self, path: Path) -> Iterator[Binary]:
        with opened_wheel(path) as wheel:
            members = [member for member in wheel.infolist() if _is_binary(wheel, member)]
            total = sum(member.file_size for member in members)
            if total > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size):
                raise ArchbuildError(
                    f"{path} would unpack to {total // 2**20:,} MiB of binaries, over {MAX_EXPANSION} times its size.\n"
                    "If you trust it, unpack it and give the folder."
                )
            done = 0
            for member in members:
                self.progress(member.filename, done / total)
                done += member.file_size
                # An ELF file is read from its end, which a compressed stream reaches only slowly.
                with tempfile.TemporaryFile() as copy, wheel.open(member) as packed:
                    shutil.copyfileobj(packed, copy, 2**20)
                    yield from self._in_file(copy, member.filename, f"{member.filename} in {path}")


def _files_under(top: Path) -> dict[str, Path]:
    paths: list[str] = []
    for folder, _, names in os.walk(top):
        paths += [os.path.join(folder, name) for name in names]
    return {os.path.relpath(path, top): Path(path) for path in sorted(paths)}


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    # To open a pipe or a device could block for good.
    if os.path.exists(path) and not os.path.isfile(path):
        raise ArchbuildError(f"{path} is not a regular file.\nGive a wheel or a binary.")
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise ArchbuildError(f"Cannot read {path}: {error.strerror or error}.") from None


@contextmanager
def opened_wheel(path: Path) -> Iterator[zipfile.ZipFile]:
    """Opens a wheel, and turns whatever zipfile raises while it is read into a message."""
    try:
        with _opened(path) as file, zipfile.ZipFile(file) as wheel:
            yield wheel
    except _ZIP_ERRORS as error:
        raise ArchbuildError(f"{path} is damaged, or is no wheel: {error}.\nFetch or build it again.") from None


def start_of_member(wheel: zipfile.ZipFile, member: zipfile.ZipInfo, most: int) -> bytes:
    """Unpacks no more than `most` bytes of a wheel's file."""
    # zipfile bounds what it unpacks at a time only for these two methods.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise NotImplementedError(f"{member.filename} is compressed with a method that wheels do not use")
    with wheel.open(member) as packed:
        return packed.read(most)


def _is_binary(wheel: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    if member.filename.endswith(_TEXT_SUFFIXES):
        return False
    return start_of_member(wheel, member, _LONGEST_MAGIC).startswith(_MAGICS)


def _read_contents(file: Window) -> Contents:
    """Hands a file to the reader that its first bytes call for."""
    start = file.read(0, _LONGEST_MAGIC)
    if start.startswith(elf.MAGIC):
        return elf.read_elf(file)
    if start.startswith(fatbin.MAGIC):
        return Contents(list(fatbin.read_fatbins(file, relocatable=False)))
    if start.startswith((bundle.MAGIC, bundle.COMPRESSED_MAGIC)):
        return Contents(list(bundle.read_bundles(file)))
    if start.startswith(archive.MAGIC):
        return archive.read_archive(file)
    if start.startswith(archive.THIN_MAGIC):
        return Contents(passed_over="a thin archive, whose objects are elsewhere")
    return Contents()
