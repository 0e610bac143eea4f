"""What a binary holds: fatbins, each with an entry for each of its images."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from archbuild.binaries import bounded
from archbuild.binaries.bounded import Damaged, Packed, Window
from archbuild.binaries.kernels import FatbinCode
from archbuild.hardware.facts import Platform, Release
from archbuild.hardware.images import Image

if TYPE_CHECKING:
    from archbuild.binaries.inventory import Inventory

START_BYTES = 4 * 2**20
"""How much of an image is read in search of names."""


@dataclass(frozen=True)
class Payload:
    """Where the code of an image lies. It can be read only while the file is open."""

    holder: Window | Packed
    offset: int
    size: int
    """Like the offset, it counts unpacked bytes."""

    @classmethod
    def filling(cls, holder: Window | Packed) -> "Payload":
        return cls(holder, 0, holder.unpacked_size if isinstance(holder, Packed) else holder.size)

    def start(self) -> bytes:
        """The first megabytes of the image, or nothing if they cannot be unpacked."""
        if isinstance(self.holder, Window):
            return self.holder.read(self.offset, min(self.size, START_BYTES))
        with suppress(Damaged):
            return bounded.start_of(self.holder, min(self.offset + self.size, START_BYTES))[self.offset :]
        return b""

    def whole(self) -> bytes:
        """Raises Damaged if it is not as its header says."""
        if isinstance(self.holder, Window):
            return self.holder.read(self.offset, self.size)
        return bounded.whole(self.holder)[self.offset : self.offset + self.size]


@dataclass(frozen=True)
class Entry:
    """One image as it lies in a file."""

    name: str
    image: Image | None
    """None for what no driver loads by itself, such as input to link-time optimisation."""
    size: int
    """The bytes that it takes in the file. Where several are compressed together, this is its share of the whole."""
    release: Release | None = None
    """For PTX, the first CUDA release that reads its version."""
    payload: Payload | None = field(default=None, compare=False)
    """None where it is stored in a way that archbuild does not read."""

    @property
    def compression(self) -> bounded.Method | None:
        holder = self.payload.holder if self.payload else None
        return holder.method if isinstance(holder, Packed) else None

    @property
    def location(self) -> Window | None:
        """Its bytes in the file. Images that are compressed together have the same."""
        if not self.payload:
            return None
        holder = self.payload.holder
        if isinstance(holder, Packed):
            return holder.window
        return holder.part(self.payload.offset, self.payload.size, "an image")

    def start(self) -> bytes:
        return self.payload.start() if self.payload else b""


@dataclass(frozen=True)
class Fatbin:
    """One fat binary or offload bundle, which normally holds all the images of one source file."""

    platform: Platform
    entries: tuple[Entry, ...]
    relocatable: bool = False
    """Whether it has yet to go through a device link, which joins GPU code that calls across files."""
    relinks: tuple[Image, ...] = ()
    """The PTX of its relocatable parts, from which the driver can link it again."""
    bare: bool = False
    """Whether it is a cubin or a code object in a file of its own, which a program chooses and loads by itself."""
    bundle_version: int | None = None
    """That of the format, if it is a compressed bundle."""
    extent: Window | None = field(default=None, compare=False)
    """All of its bytes."""
    source: str = ""
    kernels: tuple[str, ...] = ()
    """Known only if names were asked for, like `source` in most cases."""
    digest: str = ""
    """A hash of its bytes, which linking and stripping leave alone. Known only if asked for, like `code`."""
    code: FatbinCode = field(default_factory=FatbinCode, compare=False)
    inventories: "Mapping[Image, Inventory]" = field(default_factory=dict, compare=False)
    """Known only if asked for."""
    kpack_key: str = ""
    """Its name in a kpack archive."""
    meant_for: frozenset[str] | None = None
    """The names of the GPUs that its sources are meant for, if a manifest says."""
    empty: bool = False
    """Whether it is known to have no function and no variable. That is looked into only where it changes an answer."""
    is_placeholder: bool = False
    """Whether nvcc added it, when it linked or for --enable-tile, and nothing is ever launched from it."""

    @cached_property
    def images(self) -> frozenset[Image]:
        return frozenset(entry.image for entry in self.entries if entry.image)

    @property
    def image_names(self) -> frozenset[str]:
        return frozenset(map(str, self.images))

    @property
    def may_have_kernels(self) -> bool:
        """False only if its names or its code were read, and show none. Such a fatbin does no harm by not loading."""
        is_readable = not self.relocatable and all(entry.payload for entry in self.entries)
        return bool(self.code.symbols or self.kernels) or not is_readable

    @property
    def label(self) -> str:
        """The best name that a report has for it."""
        if self.source:
            return self.source
        if self.kernels:
            return f"the fatbin with {self.kernels[0]}"
        return "a fatbin with no kernel"


class Host(NamedTuple):
    """The machine that a binary's host code is for."""

    system: str
    cpu: str

    def __str__(self) -> str:
        return f"{self.system} on {self.cpu}"


class Skipped(NamedTuple):
    """Code in a file that was not read."""

    reason: str
    platform: Platform | None = None
    """The one that the code is for, if it is known to be for either."""
    kpack_name: str = ""
    """What kpack archives call the library's code, if it is there."""


@dataclass
class Contents:
    """What a reader found in one file."""

    fatbins: list[Fatbin] = field(default_factory=list)
    skipped: Skipped | None = None
    host: Host | None = None


@dataclass(frozen=True)
class Binary:
    """A file with GPU code, as reports show it."""

    path: str
    fatbins: tuple[Fatbin, ...]
    skipped: Skipped | None = None
    host: Host | None = None
    sass_release: Release | None = None
    """The newest CUDA release that its SASS is known to come from."""
    size: int = 0
    digest: str = ""
    """A hash of a file with skipped code. Known only if asked for."""

    @cached_property
    def counted_fatbins(self) -> list[Fatbin]:
        """The fatbins that decide whether the binary runs on a GPU."""
        return [fatbin for fatbin in self.fatbins if not fatbin.is_placeholder]

    @cached_property
    def alike_fatbins(self) -> list[list[Fatbin]]:
        """The counted fatbins, grouped by their images. A large library has hundreds, but few such groups."""
        alike = defaultdict(list)
        for fatbin in self.counted_fatbins:
            alike[fatbin.images, fatbin.relinks].append(fatbin)
        return list(alike.values())

    @property
    def entries(self) -> list[Entry]:
        return [entry for fatbin in self.counted_fatbins for entry in fatbin.entries]

    @property
    def platforms(self) -> list[Platform]:
        return sorted({fatbin.platform for fatbin in self.fatbins})

    @property
    def bare(self) -> bool:
        return any(fatbin.bare for fatbin in self.fatbins)
