"""Unpacks the beginning of compressed data, within a bound on memory."""

import sys
import zlib
from typing import Any, Literal

from archbuild.binaries.window import Damaged, Window

Method = Literal["lz4", "zlib", "zstd"]

_MAX_WINDOW_LOG = 27
"""zstd's own default: a frame may ask for 128 MiB."""
_LZ4_SHORTEST_MATCH = 4


def start_of(packed: Window, method: Method, most: int) -> bytes:
    """Gives the first `most` bytes of the unpacked data, or all of it if it is shorter."""
    match method:
        case "lz4":
            # Data that does not compress grows by less than one byte in 128.
            return _lz4(packed.read(0, most + most // 128), most)
        case "zlib":
            return _from_stream(zlib.decompressobj(), zlib.error, packed, most)
        case "zstd":
            if sys.version_info >= (3, 14):
                from compression import zstd
            else:
                from backports import zstd
            stream = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _MAX_WINDOW_LOG})
            return _from_stream(stream, zstd.ZstdError, packed, most)


def _from_stream(stream: Any, its_error: type[Exception], packed: Window, most: int) -> bytes:
    output = b""
    offset = 0
    try:
        while len(output) < most and not stream.eof:
            chunk = packed.read(offset)
            if not chunk:
                break
            output += stream.decompress(chunk, most - len(output))
            offset += len(chunk)
    except (its_error, EOFError, MemoryError) as error:
        raise Damaged(f"the data at byte {packed.start} cannot be unpacked ({error})") from None
    return output


def _lz4(block: bytes, most: int) -> bytes:
    """Unpacks a bare LZ4 block, as CUDA 12 and earlier write them.

    A block is a run of sequences. Each has some literal bytes, and then a match: a copy of earlier output.
    """
    output = bytearray()
    position = 0
    while position < len(block) and len(output) < most:
        token = block[position]
        literals, position = _lz4_length(token >> 4, block, position + 1)
        output += block[position : position + literals]
        position += literals

        distance = int.from_bytes(block[position : position + 2], "little")
        if not 0 < distance <= len(output):
            break  # The last sequence has no match.
        length, position = _lz4_length(token & 15, block, position + 2)
        length = min(length + _LZ4_SHORTEST_MATCH, most)
        # A match may be longer than its distance, and then repeats itself.
        start = len(output) - distance
        repeats = length // distance + 1
        output += (output[start : start + length] * repeats)[:length]
    return bytes(output[:most])


def _lz4_length(length: int, block: bytes, position: int) -> tuple[int, int]:
    """Gives a length and the position after it. One of 15 goes on in the next bytes, for as long as they are 255."""
    goes_on = length == 15
    while goes_on and position < len(block):
        length += block[position]
        goes_on = block[position] == 255
        position += 1
    return length, position
