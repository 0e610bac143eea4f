"""Finds the binaries in a file, archive, wheel or folder."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from archbuild.binaries import bundle, elf, fatbin
from archbuild.binaries.names import sass_release, with_names
from archbuild.binaries.units import Binary, Unit
from archbuild.binaries.window import MAX_PARTS, Damaged, Window
from archbuild.errors import ArchbuildError

MAX_EXPANSION, ALWAYS_ALLOWED_BYTES = 50, 2**30
"""A wheel's binaries may unpack to this many times its size, or to this many bytes if that is more."""

_ARCHIVE, _THIN_ARCHIVE = b"!<arch>\n", b"!<thin>\n"
_MAGICS = (elf.MAGIC, _ARCHIVE, _THIN_ARCHIVE, fatbin.MAGIC, bundle.MAGIC, bundle.COMPRESSED_MAGIC)
_TEXT_SUFFIXES = (".py", ".pyi", ".h", ".hpp", ".cuh")
"""A wheel may have thousands of these, which are not worth opening."""
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OverflowError)


@dataclass(frozen=True)
class Reader:
    wants_names: Callable[[list[Unit]], Iterable[Unit]] = lambda units: ()
    """Chooses those of a file's units whose kernels are worth unpacking an image for."""
    progress: Callable[[str, float], None] = lambda name, fraction: None

    def read(self, path: Path) -> list[Binary]:
        """Only files with GPU code are given."""
        if os.path.isdir(path):
            names = (os.path.join(folder, name) for folder, _, files in os.walk(path) for name in files)
            return self.read_all({os.path.relpath(name, path): Path(name) for name in sorted(names)})
        with _opened(path) as file:
            start = file.read(len(bundle.MAGIC))
        if start.startswith(b"PK"):
            return list(self._in_wheel(path))
        if not start.startswith(_MAGICS):
            raise ArchbuildError(f"{path} is no wheel, ELF file or static archive.\nGive one of those, or a folder.")
        return self.read_all({str(path): path})

    def read_all(self, files: dict[str, Path]) -> list[Binary]:
        """A file that several links lead to is read once."""
        found, seen = [], set()
        for number, (name, path) in enumerate(sorted(files.items(), key=lambda item: os.path.islink(item[1]))):
            self.progress(name, number / len(files))
            if os.path.isfile(path) and (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                with _opened(path) as file:
                    found += self._in_file(file, name, str(path))
        return found

    def _in_file(self, file: IO[bytes], name: str, place: str) -> list[Binary]:
        try:
            units, passed_over = _units_in(Window(file, 0, file.seek(0, os.SEEK_END)))
        except Damaged as fault:
            raise ArchbuildError(f"{place} is damaged: {fault}.\nFetch or build it again.") from None
        chosen = set(map(id, self.wants_names(units)))
        named = tuple(with_names(unit) if id(unit) in chosen else unit for unit in units)
        return [Binary(name, named, passed_over, sass_release(units))] if units or passed_over else []

    def _in_wheel(self, path: Path) -> Iterator[Binary]:
        with opened_wheel(path) as wheel:
            unknown = (member for member in wheel.infolist() if not member.filename.endswith(_TEXT_SUFFIXES))
            members = [member for member in unknown if start_of_member(wheel, member, 24).startswith(_MAGICS)]
            total, done = sum(member.file_size for member in members), 0
            if total > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size):
                raise ArchbuildError(
                    f"{path} would unpack to {total // 2**20:,} MiB of binaries, over {MAX_EXPANSION} times its size.\n"
                    "If you trust it, unpack it and give the folder."
                )
            for member in members:
                self.progress(member.filename, done / total)
                done += member.file_size
                # An ELF file is read from its end, which a compressed stream reaches only slowly.
                with tempfile.TemporaryFile() as copy, wheel.open(member) as packed:
                    shutil.copyfileobj(packed, copy, 2**20)
                    yield from self._in_file(copy, member.filename, f"{member.filename} in {path}")


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    if os.path.exists(path) and not os.path.isfile(path):
        raise ArchbuildError(f"{path} is not a regular file.\nGive a wheel or a binary.")
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise ArchbuildError(f"Cannot read {path}: {error.strerror or error}.") from None


@contextmanager
def opened_wheel(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with _opened(path) as file, zipfile.ZipFile(file) as wheel:
            yield wheel
    except _ZIP_ERRORS as error:
        raise ArchbuildError(f"{path} is damaged, or is no wheel: {error}.\nFetch or build it again.") from None


def start_of_member(wheel: zipfile.ZipFile, member: zipfile.ZipInfo, most: int) -> bytes:
    # zipfile bounds what it unpacks at a time only for these two methods.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise NotImplementedError(f"{member.filename} is compressed with a method that wheels do not use")
    with wheel.open(member) as packed:
        return packed.read(most)


def _units_in(file: Window) -> tuple[list[Unit], str]:
    start = file.read(0, len(bundle.MAGIC))
    if start.startswith(elf.MAGIC):
        return elf.read_elf(file)
    if start.startswith(fatbin.MAGIC):
        return list(fatbin.read_fatbins(file, relocatable=False)), ""
    if start.startswith((bundle.MAGIC, bundle.COMPRESSED_MAGIC)):
        return list(bundle.read_bundles(file)), ""
    if start.startswith(_THIN_ARCHIVE):
        return [], "a thin archive, whose objects are elsewhere"
    units, passed_over = [], ""
    for name, member in _members(file) if start.startswith(_ARCHIVE) else ():
        if member.read(0, 4) == elf.MAGIC:
            found, reason = elf.read_elf(member)
            units += [replace(unit, source=name) for unit in found]
            passed_over = passed_over or reason
    return units, passed_over


def _members(archive: Window) -> Iterator[tuple[str, Window]]:
    offset, long_names = len(_ARCHIVE), None
    for _ in range(MAX_PARTS):
        if offset >= archive.size:
            return
        name, size, end = archive.unpack("16s32x10s2s", offset, "an archive member")
        if end != b"`\n" or not size.strip().isdigit():
            raise Damaged(f"there is no archive member at byte {offset}, where one should start")
        member, name = archive.part(offset + 60, int(size), "an archive member"), name.rstrip()
        offset += 60 + member.size + member.size % 2
        if name == b"//":
            long_names = member
        elif long_names and name.startswith(b"/") and name[1:].isdigit():
            name = long_names.read(int(name[1:]), 1024).partition(b"\n")[0]
        yield os.fsdecode(name).removesuffix("/"), member
    raise Damaged(f"it has more than {MAX_PARTS:,} members")
