"""Clang's offload bundles, plain or compressed."""

import io
import re
from collections.abc import Callable, Iterator
from functools import partial

from archbuild.binaries import unpack
from archbuild.binaries.fatbin import CONTENT_BYTES
from archbuild.binaries.units import Entry, Unit
from archbuild.binaries.window import MAX_PARTS, Damaged, Window
from archbuild.hardware.images import SPIRV, AmdImage

MAGIC, COMPRESSED_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_ALIGNMENT = 4096
_MAX_ENTRIES, _MAX_NAME = 500, 256
_TABLE_BYTES = 32 + _MAX_ENTRIES * (24 + _MAX_NAME)
_TARGET = re.compile(rf"hip.*?-amdhsa-.*?(gfx[1-9][0-9]{{1,2}}[0-9a-f]|gfx[0-9-]+generic|{SPIRV})((?::[a-z-]+[+-])*)")
_COMPRESSED_HEADERS = {1: ("<I", 20), 2: ("<II", 24), 3: ("<QQ", 32)}


def amd_image(identifier: str) -> AmdImage | None:
    """From an entry's name, such as "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+"."""
    match = _TARGET.fullmatch(identifier[:_MAX_NAME])
    return AmdImage(match[1], tuple(sorted(match[2].split(":")[1:]))) if match else None


def read_bundles(section: Window) -> Iterator[Unit]:
    offset, count = section.after_padding(0), 0
    while offset < section.size:
        rest = section.part(offset, section.size - offset, "a bundle")
        entries, length = _compressed(rest) if rest.read(0, 4) == COMPRESSED_MAGIC else _plain(rest)
        if (count := count + len(entries) + 1) > MAX_PARTS:
            raise Damaged(f"it has more than {MAX_PARTS:,} images")
        if entries:
            yield Unit("hip", tuple(entries))
        offset = section.after_padding(offset + length)


def _table(bundle: Window, size: int) -> tuple[list[tuple[AmdImage, int, int]], int]:
    """Each image with its offset and size, and the length of the whole."""
    magic, count = bundle.unpack("<24sQ", 0, "a bundle")
    if magic != MAGIC or count > _MAX_ENTRIES:
        raise Damaged(f"there is no offload bundle at byte {bundle.start}, where one should start")
    images, position, end = [], 32, 32
    for _ in range(count):
        start, length, name_size = bundle.unpack("<QQQ", position, "a bundle's entry")
        if name_size > _MAX_NAME or (length and start + length > size):
            raise Damaged(f"the bundle's entry at byte {bundle.start + position} runs past the end of what holds it")
        (name,) = bundle.unpack(f"{name_size}s", position + 24, "a bundle's entry")
        position += 24 + name_size
        end = max(end, position, start + length if length else 0)
        if image := amd_image(name.decode("latin-1")):
            images.append((image, start, length))
        elif not name.startswith(b"host"):
            raise Damaged(f"a bundle holds code for {name!r}, which is no AMD target")
    return images, end


def _plain(bundle: Window) -> tuple[list[Entry], int]:
    images, end = _table(bundle, bundle.size)
    return [
        Entry(str(image), image, size, content=partial(bundle.read, start, min(size, CONTENT_BYTES)))
        for image, start, size in images
    ], end


def _compressed(bundle: Window) -> tuple[list[Entry], int]:
    version, method = bundle.unpack("<HH", 4, "a compressed bundle")
    if version not in _COMPRESSED_HEADERS or method > 1:
        raise Damaged(f"the compressed bundle at byte {bundle.start} has an unknown version or method")
    layout, header_size = _COMPRESSED_HEADERS[version]
    *stated, unpacked_size = bundle.unpack(layout, 8, "a compressed bundle")
    length = stated[0] if stated else _next_bundle(bundle)
    packed = bundle.part(header_size, length - header_size, "a compressed bundle")
    start_of: Callable[[int], bytes] = partial(unpack.start_of, packed, ("zlib", "zstd")[method])
    head = start_of(_TABLE_BYTES)
    images, _ = _table(Window(io.BytesIO(head), 0, len(head)), unpacked_size)
    total = sum(size for _, _, size in images) or 1

    def content(start: int, size: int) -> bytes:
        try:
            return start_of(min(start + size, CONTENT_BYTES))[start:]
        except Damaged:
            return b""

    return [
        Entry(str(image), image, length * size // total, content=partial(content, start, size))
        for image, start, size in images
    ], length


def _next_bundle(bundle: Window) -> int:
    """The first version does not state its length."""
    starts = range(_ALIGNMENT, bundle.size, _ALIGNMENT)
    return next((at for at in starts if bundle.read(at, 24).startswith((MAGIC, COMPRESSED_MAGIC))), bundle.size)
