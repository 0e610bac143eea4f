"""Reads static archives, the `.a` and `.lib` files that hold a library's objects."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from archbuild.binaries.units import Contents
from archbuild.binaries.window import MAX_PARTS, Damaged, Window

MAGIC = b"!<arch>\n"
THIN_MAGIC = b"!<thin>\n"

_MEMBER_HEADER_BYTES = 60
_MAX_MEMBER_NAME = 1024


def read_archive(archive: Window, read_object: Callable[[Window], Contents]) -> Contents:
    """Reads the units of every object, each named by its member."""
    found = Contents()
    for name, member in _members(archive):
        # The archive's own tables have no name.
        if name in ("", "/"):
            continue
        in_member = read_object(member)
        found.units += [replace(unit, source=name) for unit in in_member.units]
        found.skipped = found.skipped or in_member.skipped
        found.host = found.host or in_member.host
    return found


def _members(archive: Window) -> Iterator[tuple[str, Window]]:
    offset = len(MAGIC)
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
