"""Unpacks the beginning of compressed data, within a bound on memory."""

import sys
import zlib
from typing import Any

from archbuild.binaries.window import Damaged, Window

_MAX_WINDOW_LOG = 27
"""zstd's own default: a frame may ask for 128 MiB."""


def start_of(packed: Window, method: str, most: int) -> bytes:
    if method == "lz4":
        return _lz4(packed.read(0, most + most // 128), most)
    errors: tuple[type[Exception], ...] = (zlib.error, EOFError, MemoryError)
    if method == "zlib":
        stream: Any = zlib.decompressobj()
    else:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        stream = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _MAX_WINDOW_LOG})
        errors += (zstd.ZstdError,)
    output, offset = b"", 0
    try:
        while len(output) < most and not stream.eof and (chunk := packed.read(offset)):
            output += stream.decompress(chunk, most - len(output))
            offset += len(chunk)
    except errors as error:
        raise Damaged(f"the data at byte {packed.start} cannot be unpacked ({error})") from None
    return output


def _lz4(block: bytes, most: int) -> bytes:
    """A bare LZ4 block, as CUDA 12 and earlier write. It serves for names alone, which do not earn a dependency."""
    output, position = bytearray(), 0

    def length(nibble: int) -> int:
        nonlocal position
        more = nibble == 15
        while more and position < len(block):
            nibble, more, position = nibble + block[position], block[position] == 255, position + 1
        return nibble

    while position < len(block) and len(output) < most:
        token, position = block[position], position + 1
        literals = length(token >> 4)
        output += block[position : position + literals]
        distance = int.from_bytes(block[position + literals : position + literals + 2], "little")
        position += literals + 2
        if not 0 < distance <= len(output):
            break
        count = min(length(token & 15) + 4, most)
        start = len(output) - distance
        output += (output[start : start + count] * (count // distance + 1))[:count]
    return bytes(output[:most])
