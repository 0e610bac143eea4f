"""A stretch of a file, which no read can leave."""

import struct
from dataclasses import dataclass
from typing import IO, Any

MAX_PARTS = 1_000_000
"""Of sections, members or images in one file."""
_CHUNK = 2**16


class Damaged(Exception):
    """The text completes "X is damaged: "."""


@dataclass(frozen=True)
class Window:
    file: IO[bytes]
    start: int
    size: int

    def part(self, offset: int, size: int, what: str) -> "Window":
        if offset < 0 or size < 0 or offset + size > self.size:
            raise Damaged(f"{what} at byte {self.start + offset} runs past the end of what holds it")
        return Window(self.file, self.start + offset, size)

    def read(self, offset: int = 0, most: int = _CHUNK) -> bytes:
        """Fewer bytes where the window ends first."""
        if offset >= self.size:
            return b""
        self.file.seek(self.start + offset)
        return self.file.read(min(most, self.size - offset))

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        size = struct.calcsize(layout)
        data = self.read(offset, size)
        if len(data) < size:
            raise Damaged(f"{what} at byte {self.start + offset} is cut short")
        return struct.unpack(layout, data)

    def after_padding(self, offset: int) -> int:
        """The first byte from `offset` on that is not zero, or the end."""
        most = 16
        while chunk := self.read(offset, most):
            if rest := chunk.lstrip(b"\0"):
                return offset + len(chunk) - len(rest)
            offset, most = offset + len(chunk), _CHUNK
        return self.size
