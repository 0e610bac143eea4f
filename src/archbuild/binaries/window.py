"""A stretch of a file, which no read can leave."""

import struct
from dataclasses import dataclass
from typing import IO, Any

MAX_PARTS = 1_000_000
"""The most sections, archive members or images that one file may have."""
_CHUNK = 2**16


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
