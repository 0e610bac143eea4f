"""What a project declares, in pyproject.toml and in its sources."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from archbuild.hardware.facts import Platform, Release
from archbuild.hardware.features import BUILTIN_FEATURES, Feature
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.target import Target, TargetList

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

Cover = Literal["listed", "minimal"]
Compression = Literal["size", "speed", "none"]

GPU_SUFFIXES = (".cu", ".hip")
HOST_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C")
OWN_MACRO_PREFIX = "ARCHBUILD_HAVE_"
MACROS_HEADER = "archbuild_macros.h"
"""The generated header that defines those macros."""


def identifier(name: str) -> str:
    """A group's name as it appears in C, in lower case."""
    return re.sub(r"[^a-z0-9]", "_", name.lower())


@dataclass(frozen=True)
class Recipe:
    """All that decides which images a file gets from one group. Files with equal recipes are planned once."""

    needs: tuple[Feature, ...] = ()
    wants: tuple[Feature, ...] = ()
    images: tuple[Target, ...] = ()
    excluded: tuple[Target, ...] = ()
    min_toolkit: tuple[tuple[Platform, Release], ...] = ()
    cover: Cover = "listed"


@dataclass(frozen=True)
class FlagSet:
    """One entry of a group's `flags`: compiler options for a platform, and perhaps for some of its releases only."""

    platform: Platform
    versions: "SpecifierSet | None"
    flags: tuple[str, ...]

    def applies_to(self, platform: Platform, release: Release) -> bool:
        return self.platform == platform and (not self.versions or str(release) in self.versions)


@dataclass(frozen=True, eq=False)
class Group:
    """Sources that are declared for together: a table under `kernels`, or one file that declares for itself."""

    name: str
    recipe: Recipe
    place: str
    """Where it is declared, for messages."""
    patterns: tuple[str, ...] = ()
    """Empty for the group that a declaring file forms."""
    defines: tuple[str, ...] = ()
    flags: tuple[FlagSet, ...] = ()
    required: bool = False
    """Whether it is an error for one of its files to get no image."""

    @property
    def own_macro(self) -> str:
        return f"{OWN_MACRO_PREFIX}{identifier(self.name).upper()}"

    @property
    def macros(self) -> tuple[str, ...]:
        """All that are defined when the group is built."""
        return (self.own_macro, *self.defines)

    def flags_for(self, platform: Platform, release: Release) -> tuple[str, ...]:
        """The compiler options that it has for this toolkit."""
        flags: list[str] = []
        for entry in self.flags:
            if entry.applies_to(platform, release):
                flags += entry.flags
        return tuple(flags)


@dataclass(frozen=True)
class Settings:
    """The `[tool.archbuild]` table."""

    targets: TargetList | None = None
    strict: bool = False
    allow: frozenset[str] = frozenset()
    cover: Cover = "listed"
    compress: Compression | None = None
    fetch_toolkit: "SpecifierSet | None" = None
    groups: tuple[Group, ...] = ()
    features: Mapping[str, Feature] = field(default_factory=lambda: BUILTIN_FEATURES)
    feature_images: tuple[Target, ...] = ()
    """The entries of the project's own features, kept so that they can be checked against the toolkit."""


@dataclass(frozen=True)
class BuildFile:
    """A file that a build or a command names."""

    path: Path
    on_gpu: bool = True
    """False for host code, which is planned only if a group takes it."""
    generated: bool = False
    """Whether the build makes it, so that it cannot be read while planning."""
    compiled: bool = True
    """False for a file that the build has, and compiles without archbuild. It is not planned."""


class Membership(NamedTuple):
    """A file's part in one group."""

    group: Group | None
    """None for a file that is in no group."""
    recipe: Recipe
    """The group's recipe, with the file's own declarations added."""


class Included(NamedTuple):
    """A file that a source includes, and what is declared for it."""

    name: str
    recipe: Recipe


@dataclass(frozen=True)
class Source:
    """A file to plan, with all that is declared for it."""

    name: str
    path: Path
    memberships: tuple[Membership, ...]
    """At least one, even for a file that declares nothing."""
    tests_arch_macro: bool = False
    """Whether it mentions `__CUDA_ARCH_FEAT_SM1…`, which an `f` image leaves undefined."""
    included: tuple[Included, ...] = ()
    """Those of the files that it includes which are declared for."""

    @property
    def groups(self) -> tuple[Group, ...]:
        return tuple(membership.group for membership in self.memberships if membership.group)

    @property
    def recipes(self) -> tuple[Recipe, ...]:
        return tuple(membership.recipe for membership in self.memberships)


@dataclass(frozen=True)
class Project:
    """A project's settings and sources, once they have been read."""

    root: Path
    settings: Settings
    groups: tuple[Group, ...]
    """The groups of the settings, then those that declaring files form."""
    sources: tuple[Source, ...]
    diagnostics: tuple[Diagnostic, ...] = ()
    unplanned: tuple[Source, ...] = ()
    """The files that are declared for, and that this build does not plan."""
    hip_diagnostics: tuple[Diagnostic, ...] = ()
    """Those that are warnings only in a build for HIP."""
