"""Tells how many bytes a file, or a range within it, takes in its wheel."""

import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from archbuild.binaries.contents import Binary
from archbuild.binaries.files import is_wheel, opened_wheel

_LOCAL_HEADER = struct.Struct("<26xHH")
"""It ends in the lengths of the two fields that lie between it and the data: APPNOTE.TXT, section 4.3.7."""
_CHUNK = 2**14


@dataclass(frozen=True)
class Storage:
    """Files on a disk take their own size. Those of a wheel are among `members`."""

    path: Path
    members: dict[str, zipfile.ZipInfo] = field(default_factory=dict)
    overhead: int = 0
    """The bytes of a wheel that are no member's data."""

    def size_of(self, binary: Binary) -> int:
        return self.members[binary.path].compress_size if self.members else binary.size

    def rate_of(self, binary: Binary) -> float:
        return self.size_of(binary) / binary.size

    def sizes_within(self, binary: Binary) -> dict[int, int]:
        """The stored size of each image's location, by its start."""
        locations = {
            (at.start, at.size) for fatbin in binary.fatbins for each in fatbin.entries if (at := each.location)
        }
        if not self.members or self.members[binary.path].compress_type == zipfile.ZIP_STORED:
            return dict(locations)
        offsets = sorted({offset for start, size in locations for offset in (start, start + size)})
        stored = dict(zip(offsets, self._stored_offsets(self.members[binary.path], offsets), strict=True))
        return {start: stored[start + size] - stored[start] for start, size in locations}

    def _stored_offsets(self, member: zipfile.ZipInfo, offsets: Sequence[int]) -> Iterator[int]:
        """Inflates the member, and notes how much of its stream it has taken to reach each offset."""
        with open(self.path, "rb") as file:
            file.seek(member.header_offset)
            file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
            start = file.tell()
            stream = zlib.decompressobj(-zlib.MAX_WBITS)
            reached = 0
            for offset in offsets:
                while reached < offset and not stream.eof:
                    piece = stream.unconsumed_tail or file.read(_CHUNK)
                    unpacked = stream.decompress(piece, offset - reached)
                    if not piece and not unpacked:
                        break
                    reached += len(unpacked)
                yield min(file.tell() - start - len(stream.unconsumed_tail), member.compress_size)


def storage_of(path: Path) -> Storage:
    if not is_wheel(path):
        return Storage(path)
    with opened_wheel(path) as wheel:
        data = sum(member.compress_size for member in wheel.infolist())
        return Storage(path, {member.filename: member for member in wheel.infolist()}, path.stat().st_size - data)
