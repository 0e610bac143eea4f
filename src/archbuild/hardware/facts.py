"""Reads the data files, and holds the two small types that every other module shares."""

import re
import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

if sys.version_info >= (3, 11):
    import tomllib as tomllib
else:
    import tomli as tomllib

__all__ = ["AMD", "NVIDIA", "PLATFORMS", "Platform", "Release", "language_of", "read_data", "tomllib", "vendor_of"]

Platform = Literal["cuda", "hip"]
"""Whose GPUs a build is for. Code that differs by platform uses `match`, which mypy checks for a missing case."""
PLATFORMS: tuple[Platform, ...] = get_args(Platform)


def vendor_of(platform: Platform) -> str:
    """The maker of the platform's GPUs."""
    match platform:
        case "cuda":
            return "NVIDIA"
        case "hip":
            return "AMD"


def language_of(platform: Platform) -> str:
    """The name of the platform's language, as CMake and messages write it."""
    match platform:
        case "cuda":
            return "CUDA"
        case "hip":
            return "HIP"


class Release(NamedTuple):
    """A toolkit's version, to the precision that decides what it can emit."""

    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> "Release":
        """Takes "12", "12.4" or "12.4.0", and raises ValueError for anything else."""
        match = re.fullmatch(r"([0-9]{1,3})(?:\.([0-9]{1,3})(?:\.0)?)?", text.strip())
        if not match:
            raise ValueError(text)
        return cls(int(match[1]), int(match[2] or 0))

    @classmethod
    def from_cuda_number(cls, number: int) -> "Release":
        """CUDA's headers and NVIDIA's driver write a release as one number: 12080 is 12.8."""
        return cls(number // 1000, number % 1000 // 10)

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


def read_data(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


NVIDIA = read_data("nvidia.toml")
AMD = read_data("amd.toml")
