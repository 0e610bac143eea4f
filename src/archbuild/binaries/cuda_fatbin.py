"""Reads CUDA's fat binaries: a run of containers, each a run of entries."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from archbuild.binaries import bounded
from archbuild.binaries.bounded import MAX_PARTS, Damaged, Window
from archbuild.binaries.contents import Contents, Entry, Fatbin, Payload, Skipped
from archbuild.hardware.facts import Release
from archbuild.hardware.images import CudaImage
from archbuild.hardware.releases import release_of_ptx

MAGIC = (0xBA55ED50).to_bytes(4, "little")
TILE_IR_MAGIC = b"\x7fTileIR"

_CONTAINER_LAYOUT = "<4s2xHQ"
_ENTRY_LAYOUT = "<H2xIQI4xHHIIIQQQ"
_ENTRY_BYTES = struct.calcsize(_ENTRY_LAYOUT)
_ENTRY_VERSION = b"\1\1"
_MAX_SOURCE_NAME = 1024

# The kinds of entry: PTX, SASS in an ELF file, input to link-time optimisation, Tile IR, and several together.
_PTX = 1
_ELF = 2
_LTO = 8
_TILE_IR = 0x80
_CONCATENATED = 0x100
_KINDS_OF_IMAGE = (_PTX, _ELF, _LTO, _TILE_IR)

# The bits of an entry's flags.
_LZ4 = 1 << 13
_ZSTD = 1 << 15
_OTHER_COMPRESSION = 1 << 12 | 1 << 14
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
    scrambling_key: int
    unpacked_size: int

    @property
    def suffix(self) -> str:
        if self.flags & _SUFFIX_A:
            return "a"
        if self.flags & _SUFFIX_F:
            return "f"
        return ""

    @property
    def compression(self) -> bounded.Method | None:
        if self.flags & _ZSTD:
            return "zstd"
        if self.flags & _LZ4:
            return "lz4"
        return None


def read_fatbins(section: Window, found: Contents, *, relocatable: bool) -> None:
    """Adds a fatbin for each container that holds an image."""
    parts_read = 0
    for container in _containers(section):
        entries: list[Entry] = []
        source = ""
        position = 0
        while position < container.size and parts_read + len(entries) <= MAX_PARTS:
            header = _read_header(container, position)
            head = container.part(position, header.header_size, "an image's header")
            body = container.part(position + header.header_size, header.payload_size, "an image")
            if header.kind in _KINDS_OF_IMAGE:
                holder = _holder(header, body)
                entries.append(_entry(header, head, body.size, Payload.filling(holder) if holder else None))
                source = source or _source_name(header, head)
            elif header.kind == _CONCATENATED:
                entries += _concatenated_entries(header, head, body, found)
            else:
                found.skipped = _unknown_kind(header)
            position += header.header_size + header.payload_size
            parts_read += 1
        parts_read += 1
        if parts_read + len(entries) > MAX_PARTS:
            raise Damaged(f"it has more than {MAX_PARTS:,} images")
        if entries:
            found.fatbins.append(Fatbin("cuda", tuple(entries), relocatable, extent=container, source=source))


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
    if header.header_size < _ENTRY_BYTES:
        raise Damaged(f"the image at byte {container.start + position} has a header of {header.header_size} bytes")
    return header


def _holder(header: _EntryHeader, body: Window) -> Window | bounded.Packed | None:
    """None for code that is scrambled, or compressed by a method that archbuild lacks."""
    if header.scrambling_key or header.flags & _OTHER_COMPRESSION:
        return None
    if not header.compression:
        return body
    return bounded.Packed(body.part(0, header.packed_size, "an image"), header.compression, header.unpacked_size)


def _entry(header: _EntryHeader, head: Window, size: int, payload: Payload | None) -> Entry:
    if not 10 <= header.architecture < 1000:
        raise Damaged(f"the image at byte {head.start} is for architecture {header.architecture}")
    if header.kind == _LTO:
        return Entry(f"lto_{header.architecture}{header.suffix}", None, size)
    image = CudaImage(header.architecture, header.suffix, ptx=header.kind != _ELF)
    if header.kind == _TILE_IR:
        # Tile kernels get it where other kernels get PTX. Its version is that of the toolkit.
        name = f"tile_{header.architecture}{header.suffix}"
        return Entry(name, image, size, Release(*divmod(header.ptx_major, 256)), payload)
    release = release_of_ptx(header.ptx_major, header.ptx_minor) if image.ptx else None
    return Entry(str(image), image, size, release, payload)


def _unknown_kind(header: _EntryHeader) -> Skipped:
    return Skipped(f"a fat binary's entry of kind {header.kind:#x}, which archbuild does not read")


def _concatenated_entries(outer: _EntryHeader, head: Window, body: Window, found: Contents) -> Iterator[Entry]:
    """`nvcc --concat` compresses several images as one. Their own headers follow that of the whole.

    Each of those has its offset in the unpacked data where its length would be, and its length is stated nowhere.
    So the next header is known by the offset that it must have.
    """
    what = "the header of concatenated images"
    (count,) = head.unpack("<I", _ENTRY_BYTES, what)
    holder = _holder(outer, body)
    total = Payload.filling(holder).size if holder else outer.unpacked_size
    position = _ENTRY_BYTES + 8
    offset = 0
    for _ in range(count):
        while head.unpack("<2x2sI", position, what) != (_ENTRY_VERSION, offset):
            position += 8
        header = _EntryHeader(*head.unpack(_ENTRY_LAYOUT, position, what))
        if offset + header.payload_size > total:
            raise Damaged(f"the image at byte {head.start + position} runs past the end of what holds it")
        if header.kind in _KINDS_OF_IMAGE:
            share = body.size * header.payload_size // (total or 1)
            yield _entry(header, head, share, Payload(holder, offset, header.payload_size) if holder else None)
        else:
            found.skipped = _unknown_kind(header)
        position += _ENTRY_BYTES
        offset += header.payload_size


def _source_name(header: _EntryHeader, head: Window) -> str:
    """Some headers end in the name of the file that the image was compiled from."""
    if not header.name_size or header.name_offset + header.name_size > head.size:
        return ""
    return os.fsdecode(head.read(header.name_offset, min(header.name_size, _MAX_SOURCE_NAME))).strip("\0 ")
