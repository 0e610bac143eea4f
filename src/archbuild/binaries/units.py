"""What a binary holds: units, each with an entry for each of its images."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from archbuild.hardware.facts import Platform, Release
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import Coverage, Image, coverage

CONTENT_BYTES = 4 * 2**20
"""How much of an image is read in search of names."""


@dataclass(frozen=True)
class Entry:
    """One image as it lies in a file."""

    name: str
    image: Image | None
    """None for what no driver loads by itself, such as input to link-time optimisation."""
    size: int
    """The bytes that it takes in the file. In a compressed bundle, this is its share of the whole."""
    release: Release | None = None
    """For PTX, the first CUDA release that reads its version."""
    content: Callable[[], bytes] = field(default=bytes, compare=False)
    """Gives its first megabytes, unpacked, or nothing if they cannot be had. It works only while the file is open."""


@dataclass(frozen=True)
class Unit:
    """One fat binary or offload bundle, which normally holds all the images of one source file."""

    platform: Platform
    entries: tuple[Entry, ...]
    relocatable: bool = False
    """Whether it has yet to go through a device link, which joins GPU code that calls across files."""
    relinks: tuple[Image, ...] = ()
    """The PTX of its relocatable parts, from which the driver can link it again."""
    source: str = ""
    kernels: tuple[str, ...] = ()
    """Known only if names were asked for, like `source` in most cases."""

    @cached_property
    def images(self) -> frozenset[Image]:
        return frozenset(entry.image for entry in self.entries if entry.image)

    @property
    def image_names(self) -> frozenset[str]:
        return frozenset(map(str, self.images))

    @property
    def label(self) -> str:
        """The best name that a report has for it."""
        if self.source:
            return self.source
        if self.kernels:
            return f"the unit with {self.kernels[0]}"
        return "a unit with no kernel"

    def coverage(self, gpu: Gpu) -> Coverage:
        return coverage((*self.images, *self.relinks), gpu)


@dataclass
class Contents:
    """What a reader found in one file."""

    units: list[Unit] = field(default_factory=list)
    passed_over: str = ""
    """Why some or all of its GPU code was not read."""


@dataclass(frozen=True)
class Binary:
    """A file with GPU code, as reports show it."""

    path: str
    units: tuple[Unit, ...]
    passed_over: str = ""
    """Why some or all of its GPU code was not read."""
    sass_release: Release | None = None
    """The newest CUDA release that its SASS is known to come from."""

    @cached_property
    def alike_units(self) -> list[list[Unit]]:
        """The units, grouped by their images. A large library has hundreds of units, but few such groups."""
        alike = defaultdict(list)
        for unit in self.units:
            alike[unit.images, unit.relinks].append(unit)
        return list(alike.values())

    @property
    def entries(self) -> list[Entry]:
        return [entry for unit in self.units for entry in unit.entries]

    @property
    def platforms(self) -> list[Platform]:
        return sorted({unit.platform for unit in self.units})
