"""What a project declares, in pyproject.toml and in its sources."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from archbuild.hardware.facts import Platform, Release
from archbuild.hardware.features import BUILTIN_FEATURES, Feature
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.records import OWN_MACRO_PREFIX
from archbuild.model.target import Target, TargetList
from archbuild.model.toolkit import CXX

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

Cover = Literal["listed", "minimal"]
Compression = Literal["size", "speed", "none"]
Ptx = Literal["listed", "newest"]
IfEmpty = Literal["skip", "error", "drop-extension", "stub"]

GPU_SUFFIXES = CXX.suffixes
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
    targets: tuple[Target, ...] = ()
    """The group's own list, which replaces the project's."""
    excluded: tuple[Target, ...] = ()
    min_toolkit: tuple[tuple[Platform, Release], ...] = ()
    cover: Cover = "listed"
    only_if: tuple[Feature, ...] = ()
    enabled: bool = True
    allow: frozenset[str] = frozenset()
    """The group's own `allow`. It chooses no image, but files that differ in it must not share a diagnostic."""
    deny: frozenset[str] = frozenset()
    of_project: frozenset[Feature] = frozenset()
    """Those of its needs and wants that only the project declares. They do not say that this file uses them."""

    def with_features(self, needs: tuple[Feature, ...], wants: tuple[Feature, ...]) -> "Recipe":
        """Adds what a group or a file declares for itself."""
        if not needs and not wants:
            return self
        return replace(
            self,
            needs=tuple(dict.fromkeys((*self.needs, *needs))),
            wants=tuple(dict.fromkeys((*self.wants, *wants))),
            of_project=self.of_project.difference(needs, wants),
        )


@dataclass(frozen=True)
class FlagSet:
    """One entry of `flags`: compiler options for a platform, and perhaps for some of its releases only."""

    platform: Platform
    versions: "SpecifierSet | None"
    flags: tuple[str, ...]

    def applies_to(self, platform: Platform, release: Release) -> bool:
        return self.platform == platform and (not self.versions or str(release) in self.versions)


@dataclass(frozen=True)
class Flags:
    """The `flags` of a group or of the project."""

    location: str = ""
    """Where they are declared, for messages."""
    entries: tuple[FlagSet, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.entries)

    @property
    def all_arguments(self) -> list[str]:
        """The options for every platform and release together."""
        return [flag for entry in self.entries for flag in entry.flags]

    def for_toolkit(self, platform: Platform, release: Release) -> tuple[str, ...]:
        return tuple(flag for entry in self.entries if entry.applies_to(platform, release) for flag in entry.flags)


@dataclass(frozen=True, eq=False)
class Group:
    """Sources that are declared for together: a table under `kernels`, or one file that declares for itself."""

    name: str
    recipe: Recipe
    location: str
    """Where it is declared, for messages."""
    patterns: tuple[str, ...] = ()
    """Empty for the group that a declaring file forms."""
    negated_patterns: tuple[str, ...] = ()
    """Those that were written with "!", here without it."""
    defines: tuple[str, ...] = ()
    else_defines: tuple[str, ...] = ()
    """The macros that are defined when it is not built."""
    flags: Flags = Flags()
    if_empty: IfEmpty = "skip"
    c_ending: str = ""
    """What tells its name in C from another group's, where the letters that differ cannot stand in C."""

    @property
    def c_name(self) -> str:
        return identifier(self.name) + self.c_ending

    @property
    def own_macro(self) -> str:
        return f"{OWN_MACRO_PREFIX}{self.c_name.upper()}"

    @property
    def macros(self) -> tuple[str, ...]:
        """All that are defined when the group is built."""
        return (self.own_macro, *self.defines)


@dataclass(frozen=True)
class Settings:
    """The `[tool.archbuild]` table, with the overrides that hold."""

    targets: TargetList | None = None
    adds_newest_ptx: bool = False
    strict: bool = False
    allow: frozenset[str] = frozenset()
    deny: frozenset[str] = frozenset()
    recipe: Recipe = Recipe()
    """What is declared for every file. The recipes of the groups include it."""
    flags: Flags = Flags()
    exclude: tuple[str, ...] = ()
    target_variables: tuple[str, ...] | None = None
    """None stands for those of other tools, such as TORCH_CUDA_ARCH_LIST."""
    python_module: str = ""
    compress: Compression | None = None
    fetch_toolkit: "SpecifierSet | None" = None
    groups: tuple[Group, ...] = ()
    features: Mapping[str, Feature] = field(default_factory=lambda: BUILTIN_FEATURES)
    feature_images: tuple[Target, ...] = ()
    """The entries of the project's own features, kept so that they can be checked against the toolkit."""
    overrides: tuple[str, ...] = ()
    """The overrides that have been applied, as reports name them."""

    def flags_of(self, groups: Iterable[Group]) -> tuple[Flags, ...]:
        """The `flags` of a file in these groups, in the order of its command line."""
        return tuple(filter(None, (self.flags, *(group.flags for group in groups))))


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
    name: str = ""
    """Its path in the project, if it has been installed elsewhere since."""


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


class ConditionalNeed(NamedTuple):
    """A need that a comment declares under an #if. It counts whether or not the condition holds."""

    feature: Feature
    location: str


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
    conditional_needs: tuple[ConditionalNeed, ...] = ()

    @property
    def groups(self) -> tuple[Group, ...]:
        return tuple(membership.group for membership in self.memberships if membership.group)

    @property
    def recipes(self) -> tuple[Recipe, ...]:
        return tuple(membership.recipe for membership in self.memberships)


class Unmatched(NamedTuple):
    """A pattern that matches no file. How much that matters depends on the plan."""

    group: Group
    pattern: str
    fix: str
    may_be_hipified: bool
    """Whether it may be meant for the hipified copies of the group's other files, which only a HIP build has."""
    may_be_generated: bool
    """Whether it may be meant for files that are generated only if the group is built."""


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
    unmatched: tuple[Unmatched, ...] = ()
