"""Tells a file's format from its first bytes and hands it to its reader, member by member if it is a static archive."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from archbuild.binaries import cuda_fatbin, elf, kpack, lto, offload_bundle, survey, windows
from archbuild.binaries.bounded import MAX_PARTS, Damaged, Window
from archbuild.binaries.contents import Contents, Skipped

_ARCHIVE_MAGIC = b"!<arch>\n"
_THIN_ARCHIVE_MAGIC = b"!<thin>\n"
_BUNDLE_MAGICS = (offload_bundle.MAGIC, offload_bundle.COMPRESSED_MAGIC)
_ARCHIVE_MAGICS = (_ARCHIVE_MAGIC, _THIN_ARCHIVE_MAGIC)
_MAGICS = (elf.MAGIC, cuda_fatbin.MAGIC, survey.BITCODE_MAGIC, kpack.MAGIC, *_BUNDLE_MAGICS, *_ARCHIVE_MAGICS)
START_BYTES = max(windows.START_BYTES, *map(len, _MAGICS))
_KNOWN_BY_NAME = {
    re.compile(r"\.ptx$"): "PTX as text, which its program hands to the driver by itself",
    re.compile(r"\.spv$"): "SPIR-V, which its program hands to the driver by itself",
    re.compile(r"\.(?:cubin|fatbin|hsaco|co|ptx|so|dll)\.(?:gz|xz|zst|bz2|zip)$"): "a compressed file",
}
"""Files that may hold GPU code, and that are not read."""


_MEMBER_HEADER_BYTES = 60
_MAX_MEMBER_NAME = 1024


def may_hold_code(name: str, start: bytes) -> bool:
    """Whether a file is worth reading, going by its name and by `start`, its first `START_BYTES`."""
    return start.startswith(_MAGICS) or windows.may_be_windows_binary(start) or bool(_skipped_by_name(name))


def _skipped_by_name(name: str) -> Skipped | None:
    return next((Skipped(reason) for pattern, reason in _KNOWN_BY_NAME.items() if pattern.search(name)), None)


def read_contents(name: str, file: Window) -> Contents:
    start = file.read(0, START_BYTES)
    if start.startswith(_ARCHIVE_MAGIC):
        return read_archive(file, _read_object)
    if start.startswith(_THIN_ARCHIVE_MAGIC):
        return Contents(skipped=Skipped("a thin archive, whose objects are elsewhere"))
    if start.startswith(kpack.MAGIC):
        return kpack.read_archive(file)
    if skipped := _skipped_by_name(name):
        return Contents(skipped=skipped)
    return _read_object(file)


def _read_object(file: Window) -> Contents:
    """Reads any file that an archive could hold."""
    start = file.read(0, START_BYTES)
    found = Contents()
    if start.startswith(elf.MAGIC):
        found = elf.read_elf(file)
    elif start.startswith(cuda_fatbin.MAGIC):
        cuda_fatbin.read_fatbins(file, found, relocatable=False)
    elif start.startswith(_BUNDLE_MAGICS):
        found.fatbins += offload_bundle.read_bundles(file)
    elif start.startswith(survey.BITCODE_MAGIC):
        found.skipped = lto.hidden_code(file)
    elif windows.may_be_windows_binary(start):
        found = windows.read_windows_binary(file)
    return found


def read_archive(archive: Window, read_object: Callable[[Window], Contents]) -> Contents:
    """Reads the fatbins of every object, each named by its member."""
    found = Contents()
    for name, member in _members(archive):
        # The archive's own tables have no name.
        if name in ("", "/"):
            continue
        in_member = read_object(member)
        found.fatbins += [replace(fatbin, source=name) for fatbin in in_member.fatbins]
        found.skipped = found.skipped or in_member.skipped
        found.host = found.host or in_member.host
    return found


def _members(archive: Window) -> Iterator[tuple[str, Window]]:
    offset = len(_ARCHIVE_MAGIC)
    long_names = None
    for _ in range(MAX_PARTS):
        if offset >= archive.size:
            return
        padded_name, size, end_mark = archive.unpack("16s32x10s2s", offset, "an archive member")
        if end_mark != b"`\n" or not size.strip().isdigit():
            raise Damaged(f"there is no archive member at byte {offset}, where one should start")
        member = archive.part(offset + _MEMBER_HEADER_BYTES, int(size), "an archive member")
        # Members start at even offsets.
        offset += _MEMBER_HEADER_BYTES + member.size + member.size % 2

        # A name too long for the header is written "/N": an offset into the member that is named "//".
        name = padded_name.rstrip()
        if name == b"//":
            long_names = member
        elif long_names and name.startswith(b"/") and name[1:].isdigit():
            name = re.split(rb"[\n\0]", long_names.read(int(name[1:]), _MAX_MEMBER_NAME))[0]
        yield os.fsdecode(name).removesuffix("/"), member
    raise Damaged(f"it has more than {MAX_PARTS:,} members")
