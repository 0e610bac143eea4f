"""Reads the data files, and holds the two small types that every other module shares."""

import re
import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple

if sys.version_info >= (3, 11):
    import tomllib as tomllib
else:
    import tomli as tomllib

__all__ = ["AMD", "FEATURES", "NVIDIA", "PLATFORMS", "Platform", "Release", "tomllib"]

Platform = Literal["cuda", "hip"]
PLATFORMS: tuple[Platform, ...] = ("cuda", "hip")


class Release(NamedTuple):
    """A toolkit's version, to the precision that decides what it can emit."""

    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> "Release":
        match = re.fullmatch(r"([0-9]{1,3})(?:\.([0-9]{1,3})(?:\.0)?)?", text.strip())
        if not match:
            raise ValueError(text)
        return cls(int(match[1]), int(match[2] or 0))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


NVIDIA = _read("nvidia.toml")
AMD = _read("amd.toml")
FEATURES = _read("features.toml")
