"""Reads clang's offload bundles, plain or compressed, which hold the AMD images of one source each."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from archbuild.binaries import bounded
from archbuild.binaries.bounded import MAX_PARTS, Damaged, Window
from archbuild.binaries.contents import Entry, Fatbin, Payload
from archbuild.hardware.images import AMD_NAME, AmdImage

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"

_ALIGNMENT = 4096
_HEADER_BYTES = 32
_ROW_BYTES = 24
_MAX_ROWS = 500
_MAX_NAME = 256
_MAX_TABLE_BYTES = _HEADER_BYTES + _MAX_ROWS * (_ROW_BYTES + _MAX_NAME)
_TARGET = re.compile(
    rf"hip.*?-amdhsa-.*?(?P<gpu_target>gfx[0-9a-f]{{3,4}}-[a-z]+(?<!-generic)|{AMD_NAME})"
    r"(?P<modes>(?::[a-z-]+[+-])*)"
)
_METHODS: tuple[bounded.Method, ...] = ("zlib", "zstd")
"""By the number that a compressed bundle's header has for each."""


class _Row(NamedTuple):
    """Where a bundle's table says that an image lies."""

    image: AmdImage
    offset: int
    size: int


class _Table(NamedTuple):
    """The table at the start of a plain bundle."""

    rows: list[_Row]
    bundle_size: int
    has_host_code: bool


class _Bundle(NamedTuple):
    """A bundle's images, and the bytes that it takes in its section."""

    entries: list[Entry]
    size: int
    has_host_code: bool
    """Only a relocatable object that is itself a bundle has any."""
    version: int | None = None


def amd_image(identifier: str) -> AmdImage | None:
    """The image that an entry's name stands for, such as "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+"."""
    match = _TARGET.fullmatch(identifier[:_MAX_NAME])
    if not match:
        return None
    modes = match["modes"].split(":")[1:]
    return AmdImage(match["gpu_target"], tuple(sorted(modes)))


def compressed_version(content: bytes) -> int | None:
    """The version of the format of a compressed bundle; None for anything else."""
    if not content.startswith(COMPRESSED_MAGIC):
        return None
    return int.from_bytes(content[4:6], "little")


def read_bundles(section: Window) -> Iterator[Fatbin]:
    """Gives a fatbin for each bundle that holds an image."""
    offset = section.after_padding(0)
    parts_read = 0
    while offset < section.size:
        rest = section.part(offset, section.size - offset, "a bundle")
        if rest.read(0, len(COMPRESSED_MAGIC)) == COMPRESSED_MAGIC:
            bundle = _read_compressed(rest)
        else:
            bundle = _read_plain(rest)
        parts_read += len(bundle.entries) + 1
        if parts_read > MAX_PARTS:
            raise Damaged(f"it has more than {MAX_PARTS:,} images")
        if bundle.entries:
            extent = rest.part(0, bundle.size, "a bundle")
            yield Fatbin(
                "hip", tuple(bundle.entries), bundle.has_host_code, bundle_version=bundle.version, extent=extent
            )
        offset = section.after_padding(offset + bundle.size)


def _read_table(bundle: Window, room: int) -> _Table:
    """`room` is the most that the bundle can take, which for a compressed one is more than the window holds."""
    magic, count = bundle.unpack("<24sQ", 0, "a bundle")
    if magic != MAGIC or count > _MAX_ROWS:
        raise Damaged(f"there is no offload bundle at byte {bundle.start}, where one should start")
    rows = []
    has_host_code = False
    position = end = _HEADER_BYTES
    for _ in range(count):
        offset, size, name_size = bundle.unpack("<QQQ", position, "a bundle's entry")
        # The host's entry is empty, and its offset means nothing.
        entry_end = offset + size if size else 0
        if name_size > _MAX_NAME or entry_end > room:
            raise Damaged(f"the bundle's entry at byte {bundle.start + position} runs past the end of what holds it")
        (name,) = bundle.unpack(f"{name_size}s", position + _ROW_BYTES, "a bundle's entry")
        position += _ROW_BYTES + name_size
        end = max(end, position, entry_end)
        if image := amd_image(name.decode("latin-1")):
            rows.append(_Row(image, offset, size))
        elif name.startswith(b"host"):
            has_host_code = size > 0
        else:
            raise Damaged(f"a bundle holds code for {name!r}, which is no AMD target")
    return _Table(rows, end, has_host_code)


def _read_plain(bundle: Window) -> _Bundle:
    table = _read_table(bundle, bundle.size)
    entries = []
    for row in table.rows:
        entries.append(Entry(str(row.image), row.image, row.size, payload=Payload(bundle, row.offset, row.size)))
    return _Bundle(entries, table.bundle_size, table.has_host_code)


def _read_compressed(bundle: Window) -> _Bundle:
    """A compressed bundle is a header and then a whole plain bundle, of which only the table need be unpacked."""
    what = "a compressed bundle"
    version, method_number = bundle.unpack("<HH", 4, what)
    if version not in (1, 2, 3) or method_number >= len(_METHODS):
        raise Damaged(f"the compressed bundle at byte {bundle.start} has an unknown version or method")
    if version == 1:
        header_size = 20
        (unpacked_size,) = bundle.unpack("<I", 8, what)
        size = _start_of_next_bundle(bundle)
    elif version == 2:
        header_size = 24
        size, unpacked_size = bundle.unpack("<II", 8, what)
    else:
        header_size = 32
        size, unpacked_size = bundle.unpack("<QQ", 8, what)

    (md5_start,) = bundle.unpack("8s", header_size - 8, what)
    window = bundle.part(header_size, size - header_size, what)
    packed = bounded.Packed(window, _METHODS[method_number], unpacked_size, md5_start)
    head = bounded.start_of(packed, _MAX_TABLE_BYTES)
    table = _read_table(Window(io.BytesIO(head), 0, len(head)), unpacked_size)

    total = sum(row.size for row in table.rows) or 1
    entries = []
    for row in table.rows:
        share = size * row.size // total
        entries.append(Entry(str(row.image), row.image, share, payload=Payload(packed, row.offset, row.size)))
    return _Bundle(entries, size, table.has_host_code, version)


def _start_of_next_bundle(bundle: Window) -> int:
    """The first version of the format does not state its length."""
    for offset in range(_ALIGNMENT, bundle.size, _ALIGNMENT):
        if bundle.read(offset, len(MAGIC)).startswith((MAGIC, COMPRESSED_MAGIC)):
            return offset
    return bundle.size
