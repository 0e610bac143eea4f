"""Gathers a project's sources, and joins each with the groups and comments that declare for it."""

import os
import posixpath
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from archbuild.config.comments import Declarations, read_declarations
from archbuild.config.globs import Glob, walk
from archbuild.config.names import SourceNames
from archbuild.errors import ArchbuildError, closest
from archbuild.files import read_text
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import (
    GPU_SUFFIXES,
    BuildFile,
    Group,
    Membership,
    Project,
    Recipe,
    Settings,
    Source,
    identifier,
)


def load_project(
    root: Path, settings: Settings, files: Iterable[BuildFile] = (), *, scan: bool, build_dir: Path | None = None
) -> Project:
    """Takes `files`, whatever the groups match and, with `scan`, every GPU source under `root`."""
    loader = _Loader(root, settings, files, build_dir)
    loader.add_files_of_groups()
    if scan:
        loader.add_all_gpu_files()
    return loader.read()


class _Loader:
    """Collects the files to plan, each by its location, and then reads them."""

    def __init__(self, root: Path, settings: Settings, files: Iterable[BuildFile], build_dir: Path | None) -> None:
        self._root = root
        self._settings = settings
        self._names = SourceNames(root, build_dir)
        self._given = {self._names.location(file.path): file for file in files}
        self._given_names = {location: self._names.of(file.path) for location, file in self._given.items()}
        self._groups_of: dict[str, list[Group]] = {
            location: [] for location, file in self._given.items() if file.on_gpu
        }
        self._own_groups: dict[str, Group] = {}
        self._diagnostics: list[Diagnostic] = []

    def add_files_of_groups(self) -> None:
        for group in self._settings.groups:
            for pattern in group.patterns:
                locations = self._matching(Glob(pattern))
                if not locations:
                    self._diagnostics.append(_unmatched(pattern, group, self._root))
                for location in locations:
                    groups = self._groups_of.setdefault(location, [])
                    if group not in groups:
                        groups.append(group)

    def add_all_gpu_files(self) -> None:
        for name in walk(self._root):
            if name.endswith(GPU_SUFFIXES):
                self._groups_of.setdefault(self._names.location(self._root / name), [])

    def read(self) -> Project:
        sources: dict[str, Source] = {}
        for location in sorted(self._groups_of):
            file = self._given.get(location) or BuildFile(Path(location))
            # A generated file may have the same path from the build folder as another has from the project.
            known_as = self._given_names.get(location) or self._names.of(file.path)
            name = next((name for name in known_as if name not in sources), location)
            sources[name] = self._read_source(name, location, file)
        groups = (*self._settings.groups, *self._own_groups.values())
        _check_names_differ(groups)
        return Project(self._root, self._settings, groups, tuple(sources.values()), tuple(self._diagnostics))

    def _matching(self, glob: Glob) -> list[str]:
        """A build's files are matched by name too, since they may not exist yet, or lie in a build folder."""
        locations = [self._names.location(self._root / name) for name in glob.files(self._root)]
        for location, known_as in self._given_names.items():
            if any(map(glob.matches, known_as)):
                locations.append(location)
        return locations

    def _read_source(self, name: str, location: str, file: BuildFile) -> Source:
        declared = Declarations()
        if not file.generated:
            declared = read_declarations(read_text(file.path), name, self._settings.features)
        self._diagnostics += declared.diagnostics

        groups = self._groups_of[location]
        if not groups and (declared.needs or declared.wants):
            groups = [self._own_group(name)]
        memberships = [Membership(group, _with_declarations(group.recipe, declared)) for group in groups]
        if not memberships:
            memberships = [Membership(None, Recipe(cover=self._settings.cover))]
        return Source(name, Path(location), tuple(memberships), declared.tests_arch_macro)

    def _own_group(self, name: str) -> Group:
        """The group that a declaring file forms. Its twin with the other suffix, .cu or .hip, shares it."""
        stem = posixpath.splitext(name)[0]
        if stem not in self._own_groups:
            group_name = identifier(stem).strip("_").upper()
            self._own_groups[stem] = Group(group_name, Recipe(cover=self._settings.cover), place=name)
        return self._own_groups[stem]


def _with_declarations(recipe: Recipe, declared: Declarations) -> Recipe:
    needs = dict.fromkeys((*recipe.needs, *declared.needs))
    wants = dict.fromkeys((*recipe.wants, *declared.wants))
    return replace(recipe, needs=tuple(needs), wants=tuple(wants))


def _unmatched(pattern: str, group: Group, root: Path) -> Diagnostic:
    return Diagnostic(
        "unmatched-sources",
        "warning",
        f"{group.place}: the pattern '{pattern}' matches no file.",
        cost="Any file that it was meant for is built without this group's declarations.",
        cure=_cure_for_pattern(pattern, root),
    )


def _cure_for_pattern(pattern: str, root: Path) -> str:
    if os.path.isdir(root / pattern):
        return f"That is a folder. Did you mean '{pattern.rstrip('/')}/*.cu'?"
    candidates = set()
    for name in walk(root):
        if name.endswith(GPU_SUFFIXES):
            candidates.add(name)
            candidates.add(posixpath.join(posixpath.dirname(name), "*.cu"))
    if near := closest(pattern, candidates):
        return f"Did you mean '{near}'?"
    return "Patterns start from the folder of pyproject.toml."


def _check_names_differ(groups: Iterable[Group]) -> None:
    """Two groups with one macro could not be told apart in the code."""
    by_macro: dict[str, Group] = {}
    for group in groups:
        first = by_macro.setdefault(group.own_macro, group)
        if first is not group:
            raise ArchbuildError(
                f"{group.place}: this group would share the macro {group.own_macro} with {first.place}.\n"
                "Rename one, or put the file in a group under [tool.archbuild.kernels]."
            )
