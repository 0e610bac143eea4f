"""Bounded access to untrusted input: a window that no read can leave, and decompression within a memory limit."""

import struct
import sys
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any, Literal

MAX_PARTS = 1_000_000
"""The most sections, archive members or images that one file may have."""
_CHUNK = 2**16

Method = Literal["lz4", "zlib", "zstd"]

MAX_BYTES = 2**31 - 1
"""The most that one image, or the images that are compressed together, may unpack to."""

_MAX_WINDOW_LOG = 27
"""zstd's own default: a frame may ask for 128 MiB."""
_LZ4_BEST_RATIO = 256
_PACKED_CHUNK = 2**20


class Damaged(Exception):
    """A file does not follow its format. The text completes the sentence "X is damaged: "."""


@dataclass(frozen=True)
class Window:
    """A range of bytes in an open file. Offsets count from its start, so a reader need not trust a file's sizes."""

    file: IO[bytes]
    start: int
    size: int

    def part(self, offset: int, size: int, what: str) -> "Window":
        """A smaller window within this one. `what` names it in the error, should it not fit."""
        if offset < 0 or size < 0 or offset + size > self.size:
            raise Damaged(f"{what} at byte {self.start + offset} runs past the end of what holds it")
        return Window(self.file, self.start + offset, size)

    def read(self, offset: int = 0, most: int = _CHUNK) -> bytes:
        """Reads `most` bytes, or fewer where the window ends first."""
        if offset >= self.size:
            return b""
        self.file.seek(self.start + offset)
        return self.file.read(min(most, self.size - offset))

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        """Reads the fields of a `struct` layout."""
        size = struct.calcsize(layout)
        data = self.read(offset, size)
        if len(data) < size:
            raise Damaged(f"{what} at byte {self.start + offset} is cut short")
        return struct.unpack(layout, data)

    def digest(self) -> str:
        """A hash of its bytes, long enough to show any damage."""
        from hashlib import sha256

        total = sha256()
        for offset in range(0, self.size, _CHUNK):
            total.update(self.read(offset))
        return total.hexdigest()[:16]

    def after_padding(self, offset: int) -> int:
        """The offset of the first byte from `offset` on that is not zero, or the window's size."""
        # Padding is usually a few bytes, so the first read is small.
        most = 16
        while chunk := self.read(offset, most):
            rest = chunk.lstrip(b"\0")
            if rest:
                return offset + len(chunk) - len(rest)
            offset += len(chunk)
            most = _CHUNK
        return self.size


@dataclass(frozen=True)
class Packed:
    """Compressed data, with what its header says of it."""

    window: Window
    method: Method
    unpacked_size: int
    md5_start: bytes = b""
    """The first bytes of the MD5 sum of the unpacked data, in a format that has them."""


def start_of(packed: Packed, most: int) -> bytes:
    """Gives the first `most` bytes of the unpacked data, or all of it if it is shorter."""
    match packed.method:
        case "lz4":
            return _lz4(packed)[:most]
        case "zlib":
            return _from_stream(zlib.decompressobj(), zlib.error, packed.window, most)
        case "zstd":
            zstd = zstd_module()
            stream = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _MAX_WINDOW_LOG})
            return _from_stream(stream, zstd.ZstdError, packed.window, most)


@lru_cache(maxsize=1)
def whole(packed: Packed) -> bytes:
    """Unpacks all of it, and holds it to its header. The last result is kept, since several images may share it."""
    location = f"the data at byte {packed.window.start}"
    if packed.unpacked_size > MAX_BYTES:
        raise Damaged(f"{location} claims to unpack to {packed.unpacked_size:,} bytes")
    content = start_of(packed, packed.unpacked_size + 1)
    if len(content) != packed.unpacked_size:
        raise Damaged(f"{location} does not unpack to the {packed.unpacked_size:,} bytes that its header states")
    if packed.md5_start:
        from hashlib import md5

        if not md5(content, usedforsecurity=False).digest().startswith(packed.md5_start):
            raise Damaged(f"{location} does not have the checksum that its header states")
    return content


def from_msgpack(content: bytes, what: str) -> Any:
    """The first value of MessagePack data, in which AMD keeps its metadata. Padding may follow it."""
    import msgpack

    unpacker = msgpack.Unpacker(max_buffer_size=len(content) + 1)
    unpacker.feed(content)
    try:
        return unpacker.unpack()
    except (msgpack.UnpackException, ValueError, TypeError):
        raise Damaged(f"{what} cannot be decoded") from None


def zstd_module() -> Any:
    """Imports the zstd module, which is part of Python from 3.14 on."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def _from_stream(stream: Any, its_error: type[Exception], window: Window, most: int) -> bytes:
    pieces = []
    room = most
    offset = 0
    try:
        while room and not stream.eof:
            chunk = window.read(offset, min(_PACKED_CHUNK, max(most, 2**12)))
            if not chunk:
                break
            pieces.append(stream.decompress(chunk, room))
            room -= len(pieces[-1])
            offset += len(chunk)
    except (its_error, EOFError, MemoryError) as error:
        raise Damaged(f"the data at byte {window.start} cannot be unpacked ({error})") from None
    return b"".join(pieces)


def _lz4(packed: Packed) -> bytes:
    """Unpacks a bare LZ4 block, as CUDA 12 and earlier write them."""
    from lz4 import block

    window = packed.window
    # The library takes memory for the stated size before it looks at the data.
    size = min(packed.unpacked_size, _LZ4_BEST_RATIO * window.size, MAX_BYTES)
    try:
        return bytes(block.decompress(window.read(0, window.size), uncompressed_size=size))
    except (block.LZ4BlockError, MemoryError, OverflowError):
        raise Damaged(f"the data at byte {window.start} cannot be unpacked") from None
