"""What archbuild has to say about a plan."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal, get_args

Level = Literal["note", "warning", "error"]
Code = Literal[
    "compression",
    "driver-too-old",
    "family-hides-code",
    "intended-jit",
    "jit-fallback",
    "kernel-not-built",
    "local-gpu-uncovered",
    "mixed-device-link",
    "mixed-toolkit",
    "older-sass",
    "ptx-replaced",
    "stray-arch-flag",
    "suffix-replaced",
    "target-dropped",
    "targets-guessed",
    "toolkit-too-old",
    "unknown-declaration",
    "unknown-gpu",
    "unmatched-sources",
]
CODES: tuple[str, ...] = get_args(Code)


@dataclass(frozen=True)
class Diagnostic:
    """`message` says what happened, what it costs and what to do, a line each."""

    code: Code
    level: Level
    message: str
    sources: tuple[str, ...] = ()
    """The files that it concerns; empty when it concerns the whole build."""

    @classmethod
    def of(cls, level: Level, code: Code, *lines: str, sources: tuple[str, ...] = ()) -> "Diagnostic":
        return cls(code, level, "\n".join(filter(None, lines)), sources)

    def concerns(self, names: Container[str]) -> bool:
        return not self.sources or any(name in names for name in self.sources)

    def __str__(self) -> str:
        return f"{self.level}[{self.code}]: " + self.message.replace("\n", "\n  ")
