"""What a project declares, in pyproject.toml and in its sources."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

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
    platform: Platform
    versions: "SpecifierSet | None"
    flags: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Group:
    name: str
    recipe: Recipe
    place: str
    patterns: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    flags: tuple[FlagSet, ...] = ()
    required: bool = False

    @property
    def macros(self) -> tuple[str, ...]:
        return (f"ARCHBUILD_HAVE_{identifier(self.name).upper()}", *self.defines)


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


Recipes = tuple[tuple[Group | None, Recipe], ...]


@dataclass(frozen=True)
class Source:
    name: str
    path: Path
    recipes: Recipes
    """For each of its groups, that group's recipe with the file's own declarations added."""
    tests_arch_macro: bool = False
    """Whether it mentions `__CUDA_ARCH_FEAT_SM1…`, which an `f` image leaves undefined."""


@dataclass(frozen=True)
class Project:
    root: Path
    settings: Settings
    groups: tuple[Group, ...]
    """The groups of the settings, then those that declaring files form."""
    sources: tuple[Source, ...]
    diagnostics: tuple[Diagnostic, ...] = ()
