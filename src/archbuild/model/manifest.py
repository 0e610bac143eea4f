"""The manifest: what a wheel records of its plan and its binaries, in `archbuild.json`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from archbuild.hardware.images import SPIRV
from archbuild.model.diagnostic import Diagnostic, allowed_by_source, graded

SCHEMA = 1
"""The version of every JSON value that archbuild writes."""
FILE_NAME = "archbuild.json"
MAX_BYTES = 64 * 2**20


@dataclass(frozen=True)
class SourceRecord:
    """What was planned for one source. Images and GPUs stay names, since a later release may have written them."""

    images: tuple[str, ...]
    """Empty if the file was not built."""
    meant_for: tuple[str, ...]
    serves: tuple[str, ...]
    flags: tuple[str, ...] = ()
    coverage: Mapping[str, str] = field(default_factory=dict)
    """By wanted GPU."""
    needs_tensor_cores: bool = False
    hollow: tuple[str, ...] = ()
    """The images in which the build found it hollow."""
    unchecked: str = ""
    """Why the build could not check its code, if it could not."""
    allow: frozenset[str] = frozenset()
    """The codes that its groups allow."""


@dataclass(frozen=True)
class FatbinRecord:
    """One fatbin of a binary, as it was when the build checked it."""

    sources: tuple[str, ...]
    """Empty for code from another library."""
    device_linked: bool
    other_images: tuple[str, ...]
    """What it held beyond its sources' images."""
    kernels: tuple[str, ...]
    """Some of its kernels, by which it is known again."""
    digest: str = ""
    shipped: bool = True
    """False for a fatbin that should have been in the binary, and that the build knew was not."""

    @classmethod
    def unseen(cls, source: str) -> "FatbinRecord":
        """The record for a source whose code was never made."""
        return cls((source,), device_linked=False, other_images=(), kernels=())


@dataclass(frozen=True)
class Manifest:
    """A wheel's plan, and the fatbins of each of its binaries."""

    sources: Mapping[str, SourceRecord]
    diagnostics: tuple[Diagnostic, ...]
    binaries: Mapping[str, tuple[FatbinRecord, ...]]
    """By their paths in the wheel."""
    toolkit: Mapping[str, Any] = field(default_factory=dict)
    targets: Mapping[str, Any] = field(default_factory=dict)
    """This and `toolkit` are as in the plan's JSON. They are there for people, and no verdict rests on them."""
    defines: tuple[str, ...] = ()
    allow: frozenset[str] = frozenset()
    accounts_for_every_source: bool = True
    """False for the manifest of an earlier release, which recorded only what it happened to find."""
    overrides: tuple[str, ...] = ()

    @property
    def allow_by_source(self) -> dict[str, frozenset[str]]:
        return allowed_by_source(self.sources)

    def joined_with(self, other: "Manifest") -> "Manifest":
        """The manifest of a wheel that two builds have put code into. It keeps the first one's toolkit and targets."""
        sources = dict(self.sources)
        names = {}
        for name, source in other.sources.items():
            # Each build may have compiled the same file for other GPUs, or have found it hollow in other images.
            names[name] = name
            number = 1
            while sources.setdefault(names[name], source) != source:
                number += 1
                names[name] = f"{name} ({number})"
        binaries = dict(self.binaries)
        for path, fatbins in other.binaries.items():
            binaries[path] = tuple(
                replace(fatbin, sources=tuple(names[name] for name in fatbin.sources)) for fatbin in fatbins
            )
        return replace(
            self,
            sources=sources,
            binaries=binaries,
            diagnostics=graded([*self.diagnostics, *other.diagnostics]),
            defines=tuple(dict.fromkeys((*self.defines, *other.defines))),
            overrides=tuple(dict.fromkeys((*self.overrides, *other.overrides))),
        )

    def planned_images(self, sources: Iterable[str], *, device_linked: bool = False) -> frozenset[str]:
        """The images of a fatbin that is made from these sources. A device link gives machine code alone."""
        images = {image for name in sources for image in self.sources[name].images}
        if device_linked:
            images = {image for image in images if not image.startswith(("compute_", SPIRV))}
        return frozenset(images)
