"""CUDA's fat binaries: a run of containers, each a run of entries. Their headers say all that is needed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from archbuild.binaries import unpack
from archbuild.binaries.units import Entry, Unit
from archbuild.binaries.window import MAX_PARTS, Damaged, Window
from archbuild.hardware.images import CudaImage
from archbuild.hardware.releases import release_of_ptx

MAGIC = (0xBA55ED50).to_bytes(4, "little")
CONTENT_BYTES = 4 * 2**20
_PTX, _ELF, _LTO = 1, 2, 8
_ENTRY = "<HHIQIIHHIIIQ"
_SPECIFIC, _FAMILY, _LZ4, _ZSTD = 1 << 20, 1 << 21, 1 << 13, 1 << 15


def read_fatbins(section: Window, *, relocatable: bool) -> Iterator[Unit]:
    offset, count = section.after_padding(0), 0
    while offset < section.size:
        magic, _, header_size, size = section.unpack("<4sHHQ", offset, "a fat binary")
        if magic != MAGIC or header_size < 16:
            raise Damaged(f"there is no fat binary at byte {section.start + offset}, where one should start")
        body = section.part(offset + header_size, size, "a fat binary")
        entries, source, position = [], "", 0
        while position < size and count <= MAX_PARTS:
            entry, identifier, length = _entry(body, position)
            entries += [entry] if entry else []
            source, position, count = source or identifier, position + length, count + 1
        if (count := count + 1) > MAX_PARTS:
            raise Damaged(f"it has more than {MAX_PARTS:,} images")
        if entries:
            yield Unit("cuda", tuple(entries), relocatable, source=source)
        offset = section.after_padding(offset + header_size + size)


def _entry(body: Window, position: int) -> tuple[Entry | None, str, int]:
    fields = body.unpack(_ENTRY, position, "an image's header")
    kind, _, header_size, size, packed_size, _, minor, major, number, name_offset, name_size, flags = fields
    if header_size < 48:
        raise Damaged(f"the image at byte {body.start + position} has a header of {header_size} bytes")
    payload = body.part(position + header_size, size, "an image")
    if kind not in (_PTX, _ELF, _LTO):
        return None, "", header_size + size
    if not 10 <= number < 1000:
        raise Damaged(f"the image at byte {body.start + position} is for architecture {number}")
    named = name_size and name_offset + name_size <= header_size
    identifier = os.fsdecode(body.read(position + name_offset, min(name_size, 1024))) if named else ""
    suffix = "a" if flags & _SPECIFIC else "f" if flags & _FAMILY else ""
    image = None if kind == _LTO else CudaImage(number, suffix, ptx=kind == _PTX)
    method = "zstd" if flags & _ZSTD else "lz4" if flags & _LZ4 else None
    entry = Entry(
        str(image or f"lto_{number}{suffix}"),
        image,
        size,
        release=release_of_ptx(major, minor) if kind == _PTX else None,
        content=partial(_content, payload, method, packed_size) if image else bytes,
    )
    return entry, identifier.strip("\0 "), header_size + size


def _content(payload: Window, method: str | None, packed_size: int) -> bytes:
    if not method:
        return payload.read(0, CONTENT_BYTES)
    with suppress(Damaged):
        return unpack.start_of(payload.part(0, packed_size, "an image"), method, CONTENT_BYTES)
    return b""
