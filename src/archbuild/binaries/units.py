"""What a binary holds."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from archbuild.hardware.facts import Platform, Release
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import Coverage, Image, coverage


@dataclass(frozen=True)
class Entry:
    name: str
    image: Image | None
    """None for what no driver loads by itself, such as input to link-time optimisation."""
    size: int
    """The bytes that it takes in the file; of a compressed bundle, its share."""
    release: Release | None = None
    """For PTX, the CUDA release of its dialect."""
    content: Callable[[], bytes] = field(default=bytes, compare=False)
    """Its first megabytes, unpacked, or nothing if they cannot be had. It works only while the file is open."""


@dataclass(frozen=True)
class Unit:
    """One fat binary or offload bundle: normally one source file's code."""

    platform: Platform
    entries: tuple[Entry, ...]
    relocatable: bool = False
    relinks: tuple[Image, ...] = ()
    """The PTX of its relocatable parts, from which the driver can link it again."""
    source: str = ""
    kernels: tuple[str, ...] = ()
    """Known only if names were asked for, like `source` in most cases."""

    @cached_property
    def images(self) -> frozenset[Image]:
        return frozenset(entry.image for entry in self.entries if entry.image)

    @property
    def label(self) -> str:
        return self.source or (f"the unit with {self.kernels[0]}" if self.kernels else "a unit with no kernel")

    def coverage(self, gpu: Gpu) -> Coverage:
        return coverage((*self.images, *self.relinks), gpu)


@dataclass(frozen=True)
class Binary:
    path: str
    units: tuple[Unit, ...]
    passed_over: str = ""
    """Why some or all of its GPU code was not read."""
    sass_release: Release | None = None
    """The newest CUDA release that its SASS is known to come from."""

    @cached_property
    def kinds(self) -> list[tuple[Unit, int]]:
        """One unit for each set of images, with the number that have that set."""
        alike = defaultdict(list)
        for unit in self.units:
            alike[unit.images, unit.relinks].append(unit)
        return [(units[0], len(units)) for units in alike.values()]

    @property
    def platforms(self) -> list[Platform]:
        return sorted({unit.platform for unit in self.units})
