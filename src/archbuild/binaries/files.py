"""Finds the binaries in a file, archive, wheel or directory."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO

from archbuild.binaries import formats, kpack, survey
from archbuild.binaries.bounded import Damaged, Window
from archbuild.binaries.code_object import Disassembler, no_disassembler
from archbuild.binaries.contents import Binary, Fatbin
from archbuild.binaries.names import sass_release, with_names
from archbuild.binaries.survey import marking_empty_fatbins
from archbuild.binaries.workers import Workers
from archbuild.errors import ArchbuildError
from archbuild.files import relative

MAX_EXPANSION = 50
"""A wheel's binaries may unpack to this many times its size. More than that is taken for a zip bomb."""
ALWAYS_ALLOWED_BYTES = 2**30
"""They may unpack to this much, however small the wheel."""

_ZIP_MAGIC = b"PK"
_TEXT_SUFFIXES = (".py", ".pyi", ".h", ".hpp", ".cuh")
"""A wheel may have thousands of these, which are not worth opening."""
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OverflowError)


@dataclass(frozen=True)
class Reader:
    """Reads GPU code wherever it is packed. Its results hold only the files that have some."""

    wants_names: Callable[[list[Fatbin]], Iterable[Fatbin]] = lambda fatbins: ()
    """Chooses those of a file's fatbins whose kernels are worth unpacking an image for."""
    progress: Callable[[str, float], None] = lambda name, fraction: None
    wants_digests: bool = False
    wants_code: Callable[[Fatbin], bool] = lambda fatbin: False
    """Chooses the fatbins whose every image is unpacked, and whose kernels are judged."""
    disassembler: Disassembler = no_disassembler
    wants_inventories: bool = False
    """For the fatbins that `wants_code` chooses."""
    workers: Workers = field(default_factory=Workers)

    def read(self, path: Path) -> list[Binary]:
        """Reads a directory, a wheel or a single binary."""
        return kpack.joined(list(self.each(path)))

    def read_all(self, files: dict[str, Path]) -> list[Binary]:
        """Reads files, given by the names that reports should use. One that several links lead to is read once."""
        return kpack.joined(list(self._in_files(files)))

    def each(self, path: Path) -> Iterator[Binary]:
        """Like `read`, but file by file. A binary's images can be unpacked until the next is asked for."""
        if os.path.isdir(path):
            return self._in_files(files_under(path))
        if is_wheel(path):
            return self._in_wheel(path)
        if not is_binary(path, path.name):
            raise ArchbuildError(
                f"{path} is no wheel, ELF file or static archive, and no binary for Windows or for a GPU.\n"
                "Give one of those, or a directory."
            )
        return self._in_files({str(path): path})

    def _in_files(self, files: dict[str, Path]) -> Iterator[Binary]:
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
            if name.endswith(".whl") and zipfile.is_zipfile(path):
                yield from (replace(binary, path=f"{name}/{binary.path}") for binary in self._in_wheel(path))
                continue
            with _opened(path) as file:
                yield from self._in_file(file, name, str(path))

    def _in_file(self, file: IO[bytes], name: str, location: str) -> Iterator[Binary]:
        whole = Window(file, 0, file.seek(0, os.SEEK_END))
        try:
            contents = formats.read_contents(name, whole)
        except Damaged as fault:
            raise ArchbuildError(f"{location} is damaged: {fault}.\nFetch or build it again.") from None
        if not contents.fatbins and not contents.skipped:
            return
        contents.fatbins = marking_empty_fatbins(contents.fatbins)
        # Fatbins are told apart by identity, since two may well be equal.
        chosen = set(map(id, self.wants_names(contents.fatbins)))
        fatbins = []
        for fatbin in contents.fatbins:
            digest = fatbin.extent.digest() if self.wants_digests and fatbin.extent else ""
            fatbins.append(replace(with_names(fatbin) if id(fatbin) in chosen else fatbin, digest=digest))
        fatbins = self._with_code(fatbins, name)
        release = sass_release(fatbin for fatbin in fatbins if not fatbin.is_placeholder)
        digest = whole.digest() if self.wants_digests and contents.skipped else ""
        yield Binary(name, tuple(fatbins), contents.skipped, contents.host, release, whole.size, digest)

    def _with_code(self, fatbins: list[Fatbin], name: str) -> list[Fatbin]:
        numbers = [number for number, fatbin in enumerate(fatbins) if self.wants_code(fatbin)]
        work = partial(survey.read_code, disassembler=self.disassembler, with_inventories=self.wants_inventories)
        for done, found in enumerate(self.workers.map(work, [fatbins[number] for number in numbers])):
            self.progress(name, done / len(numbers))
            number = numbers[done]
            fatbins[number] = replace(fatbins[number], code=found.code, inventories=found.inventories)
        return fatbins

    def _in_wheel(self, path: Path) -> Iterator[Binary]:
        with opened_wheel(path) as wheel:
            members = [member for member in wheel.infolist() if _is_binary_member(wheel, member)]
            total = sum(member.file_size for member in members)
            if total > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size):
                raise ArchbuildError(
                    f"{path} would unpack to {total // 2**20:,} MiB of binaries, over {MAX_EXPANSION} times its size.\n"
                    "If you trust it, unpack it and give the directory."
                )
            done = 0
            for member in members:
                self.progress(member.filename, done / total)
                done += member.file_size
                # An ELF file is read from its end, which a compressed stream reaches only slowly.
                with tempfile.TemporaryFile() as copy, wheel.open(member) as packed:
                    shutil.copyfileobj(packed, copy, 2**20)
                    yield from self._in_file(copy, member.filename, f"{member.filename} in {path}")


def is_wheel(path: Path) -> bool:
    if os.path.isdir(path):
        return False
    with _opened(path) as file:
        return file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC


def is_binary(path: Path, name: str = "") -> bool:
    """Whether the file is in a format that archbuild reads, so that finding no GPU code in it means something."""
    with _opened(path) as file:
        return formats.may_hold_code(name, file.read(formats.START_BYTES))


def files_under(top: Path) -> dict[str, Path]:
    paths: list[str] = []
    for directory, _, names in os.walk(top):
        paths += [os.path.join(directory, name) for name in names]
    return {relative(path, top): Path(path) for path in sorted(paths)}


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


def _is_binary_member(wheel: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    if member.filename.endswith(_TEXT_SUFFIXES):
        return False
    return formats.may_hold_code(member.filename, start_of_member(wheel, member, formats.START_BYTES))
