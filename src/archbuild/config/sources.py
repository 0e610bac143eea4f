"""Gathers a project's sources, and joins each with the groups and comments that declare for it."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from archbuild.config.comments import Declarations, read_declarations
from archbuild.config.globs import Glob, walk
from archbuild.errors import ArchbuildError, closest
from archbuild.files import read_text
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import GPU_SUFFIXES, Group, Project, Recipe, Settings, Source, identifier


@dataclass(frozen=True)
class BuildFile:
    """A file that a build or a command names."""

    path: Path
    on_gpu: bool = True
    """False for host code, which is planned only if a group takes it."""
    generated: bool = False
    """Whether the build makes it, so that it cannot be read while planning."""


class _Names:
    """Files go by their path from the project; those in a build folder, by their path from there."""

    def __init__(self, root: Path, build_dir: Path | None) -> None:
        self._root = os.path.realpath(root)
        self._build_dir = os.path.realpath(build_dir) if build_dir else None
        self._real_folders: dict[str, str] = {}

    def location(self, path: Path) -> str:
        """The same for every way of reaching the file's folder."""
        folder, name = os.path.split(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return os.path.join(self._real_folders[folder], name)

    def of(self, path: Path) -> list[str]:
        """Every name that a pattern may know it by, the usual one first."""
        location = self.location(path)
        names = [_relative(location, self._root), _relative(str(path), self._root)]
        if os.path.islink(location):
            names.append(_relative(os.path.realpath(location), self._root))
        if self._build_dir and not (self._root + os.sep).startswith(self._build_dir + os.sep):
            from_build = _relative(location, self._build_dir)
            names = names if from_build.startswith("../") else [from_build, *names]
        return list(dict.fromkeys(names))


def _relative(path: str, start: str) -> str:
    inside = path.removeprefix(start + os.sep)
    return (inside if inside != path and ".." not in inside else os.path.relpath(path, start)).replace(os.sep, "/")


def load_project(
    root: Path, settings: Settings, files: Iterable[BuildFile] = (), *, scan: bool, build_dir: Path | None = None
) -> Project:
    """Takes `files`, whatever the groups match and, with `scan`, every GPU source under `root`."""
    names = _Names(root, build_dir)
    given = {names.location(file.path): file for file in files}
    given_names = {location: names.of(file.path) for location, file in given.items()}
    groups_of: dict[str, dict[Group, None]] = {location: {} for location, file in given.items() if file.on_gpu}
    diagnostics: list[Diagnostic] = []
    for group in settings.groups:
        for pattern in group.patterns:
            glob = Glob(pattern)
            hits = [names.location(root / name) for name in glob.files(root)]
            hits += [location for location, known_as in given_names.items() if any(map(glob.matches, known_as))]
            for location in hits:
                groups_of.setdefault(location, {})[group] = None
            if not hits:
                diagnostics.append(_unmatched(pattern, group, root))
    for name in walk(root) if scan else ():
        if name.endswith(GPU_SUFFIXES):
            groups_of.setdefault(names.location(root / name), {})

    sources: dict[str, Source] = {}
    own_groups: dict[str, Group] = {}
    for location, groups in sorted(groups_of.items()):
        file = given.get(location) or BuildFile(Path(location))
        name = next((n for n in given_names.get(location) or names.of(file.path) if n not in sources), location)
        found = Declarations() if file.generated else read_declarations(read_text(file.path), name, settings.features)
        diagnostics += found.diagnostics
        if not groups and (found.needs or found.wants):
            stem = posixpath.splitext(name)[0]
            group_name = identifier(stem).strip("_").upper()
            groups = {own_groups.setdefault(stem, Group(group_name, Recipe(cover=settings.cover), place=name)): None}
        recipes = tuple(_recipes(groups, found, settings))
        sources[name] = Source(name, Path(location), recipes, found.tests_arch_macro)

    all_groups = (*settings.groups, *own_groups.values())
    _check_names_differ(all_groups)
    return Project(root, settings, all_groups, tuple(sources.values()), tuple(diagnostics))


def _recipes(groups: Iterable[Group], found: Declarations, settings: Settings) -> Iterator[tuple[Group | None, Recipe]]:
    if not groups:
        yield None, Recipe(cover=settings.cover)
    for group in groups:
        needs, wants = (*group.recipe.needs, *found.needs), (*group.recipe.wants, *found.wants)
        yield group, replace(group.recipe, needs=tuple(dict.fromkeys(needs)), wants=tuple(dict.fromkeys(wants)))


def _unmatched(pattern: str, group: Group, root: Path) -> Diagnostic:
    if os.path.isdir(root / pattern):
        cure = f"That is a folder. Did you mean '{pattern.rstrip('/')}/*.cu'?"
    else:
        gpu_files = [name for name in walk(root) if name.endswith(GPU_SUFFIXES)]
        near = closest(pattern, {*gpu_files, *(posixpath.join(posixpath.dirname(n), "*.cu") for n in gpu_files)})
        cure = f"Did you mean '{near}'?" if near else "Patterns start from the folder of pyproject.toml."
    headline = f"{group.place}: the pattern '{pattern}' matches no file."
    cost = "Any file that it was meant for is built without this group's declarations."
    return Diagnostic.of("warning", "unmatched-sources", headline, cost, cure)


def _check_names_differ(groups: Iterable[Group]) -> None:
    seen: dict[str, Group] = {}
    for group in groups:
        first = seen.setdefault(group.macros[0], group)
        if first is not group:
            raise ArchbuildError(
                f"{group.place}: this group would share the macro {group.macros[0]} with {first.place}.\n"
                "Rename one, or put the file in a group under [tool.archbuild.kernels]."
            )
