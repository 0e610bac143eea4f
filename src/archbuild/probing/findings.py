"""What `check` reports."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["missing-need", "hollow-kernel", "dark-code", "shared-stub", "unused-need", "redundant-image"]


@dataclass(frozen=True)
class Finding:
    code: Kind
    sources: tuple[str, ...]
    message: str
    cure: str

    @property
    def level(self) -> str:
        return "note" if self.code in ("unused-need", "redundant-image") else "error"

    def __str__(self) -> str:
        return f"{self.level}[{self.code}]: {self.message}\n{self.cure}".replace("\n", "\n  ")
