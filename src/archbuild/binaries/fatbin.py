"""Reads CUDA's fat binaries: a run of containers, each a run of entries. Their headers say all that is needed."""

import os
import struct
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from archbuild.binaries import unpack
from archbuild.binaries.units import CONTENT_BYTES, Entry, Unit
from archbuild.binaries.window import MAX_PARTS, Damaged, Window
from archbuild.hardware.images import CudaImage
from archbuild.hardware.releases import release_of_ptx

MAGIC = (0xBA55ED50).to_bytes(4, "little")

_CONTAINER_LAYOUT = "<4s2xHQ"
_ENTRY_LAYOUT = "<H2xIQI4xHHIIIQ"
_MAX_SOURCE_NAME = 1024

# The kinds of entry: PTX, SASS in an ELF file, and input to link-time optimisation.
_PTX = 1
_ELF = 2
_LTO = 8

# The bits of an entry's flags.
_LZ4 = 1 << 13
_ZSTD = 1 << 15
_SUFFIX_A = 1 << 20
_SUFFIX_F = 1 << 21


class _EntryHeader(NamedTuple):
    """The fields of `_ENTRY_LAYOUT`."""

    kind: int
    header_size: int
    payload_size: int
    packed_size: int
    ptx_minor: int
    ptx_major: int
    architecture: int
    name_offset: int
    name_size: int
    flags: int

    @property
    def suffix(self) -> str:
        if self.flags & _SUFFIX_A:
            return "a"
        if self.flags & _SUFFIX_F:
            return "f"
        return ""

    @property
    def compression(self) -> unpack.Method | None:
        if self.flags & _ZSTD:
            return "zstd"
        if self.flags & _LZ4:
            return "lz4"
        return None


def read_fatbins(section: Window, *, relocatable: bool) -> Iterator[Unit]:
    """Gives a unit for each container that holds an image."""
    parts_read = 0
    for container in _containers(section):
        entries = []
        source = ""
        position = 0
        while position < container.size and parts_read <= MAX_PARTS:
            header = _read_header(container, position)
            payload = container.part(position + header.header_size, header.payload_size, "an image")
            if header.kind in (_PTX, _ELF, _LTO):
                entries.append(_entry(header, payload))
                source = source or _source_name(header, container, position)
            position += header.header_size + header.payload_size
            parts_read += 1
        parts_read += 1
        if parts_read > MAX_PARTS:
            raise Damaged(f"it has more than {MAX_PARTS:,} images")
        if entries:
            yield Unit("cuda", tuple(entries), relocatable, source=source)


def _containers(section: Window) -> Iterator[Window]:
    """The body of each container. The linker may have put zeros between them."""
    offset = section.after_padding(0)
    while offset < section.size:
        magic, header_size, size = section.unpack(_CONTAINER_LAYOUT, offset, "a fat binary")
        if magic != MAGIC or header_size < struct.calcsize(_CONTAINER_LAYOUT):
            raise Damaged(f"there is no fat binary at byte {section.start + offset}, where one should start")
        yield section.part(offset + header_size, size, "a fat binary")
        offset = section.after_padding(offset + header_size + size)


def _read_header(container: Window, position: int) -> _EntryHeader:
    header = _EntryHeader(*container.unpack(_ENTRY_LAYOUT, position, "an image's header"))
    if header.header_size < struct.calcsize(_ENTRY_LAYOUT):
        raise Damaged(f"the image at byte {container.start + position} has a header of {header.header_size} bytes")
    return header


def _entry(header: _EntryHeader, payload: Window) -> Entry:
    if not 10 <= header.architecture < 1000:
        start = payload.start - header.header_size
        raise Damaged(f"the image at byte {start} is for architecture {header.architecture}")
    if header.kind == _LTO:
        return Entry(f"lto_{header.architecture}{header.suffix}", None, payload.size)
    image = CudaImage(header.architecture, header.suffix, ptx=header.kind == _PTX)
    release = release_of_ptx(header.ptx_major, header.ptx_minor) if image.ptx else None
    return Entry(str(image), image, payload.size, release, content=partial(_content, header, payload))


def _source_name(header: _EntryHeader, container: Window, position: int) -> str:
    """Some headers end in the name of the file that the image was compiled from."""
    if not header.name_size or header.name_offset + header.name_size > header.header_size:
        return ""
    name = container.read(position + header.name_offset, min(header.name_size, _MAX_SOURCE_NAME))
    return os.fsdecode(name).strip("\0 ")


def _content(header: _EntryHeader, payload: Window) -> bytes:
    if not header.compression:
        return payload.read(0, CONTENT_BYTES)
    try:
        return unpack.start_of(payload.part(0, header.packed_size, "an image"), header.compression, CONTENT_BYTES)
    except Damaged:
        return b""
