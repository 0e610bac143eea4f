"""Finds each target's binary and objects in a build directory, and describes them to the audit."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from archbuild.audit.results import Link
from archbuild.files import location
from archbuild.integrations.cmake.notes import Notes
from archbuild.model.records import ObjectRecord


class BuildTree:
    """One configuration of a build directory, with the files that CMake's generator has named for each target."""

    def __init__(self, listing: Path) -> None:
        self.listing = listing
        self.notes = Notes.read(listing.parent)
        self.files: dict[str, Path] = {}
        self._objects: dict[str, list[Path]] = {}
        for line in os.fsdecode(listing.read_bytes()).splitlines():
            kind, target, paths = line.split("\t", 2)
            if kind == "objects":
                self._objects[target] = [Path(os.path.normpath(path)) for path in paths.split(";") if path]
            else:
                self.files[target] = Path(paths)

    def links_of(self, name: str) -> Iterator[Link]:
        """The target's binary, or for an object library each of its GPU objects. They need not have been built."""
        notes = self.notes
        if name not in self.files:
            yield from (Link(path, {path: source}) for path, source in self._gpu_objects(name).items())
            return
        parts = {part: notes.targets[part] for part in notes.parts_of(name)}
        gpu_objects = {path: source for part in parts for path, source in self._gpu_objects(part).items()}
        without_object = set(notes.planned_sources(name)).difference(gpu_objects.values())
        undecided = {source for part in parts.values() for source in part.undecided}
        elsewhere = {source for other in self._ends if other != name for source in notes.planned_sources(other)}
        is_an_end = name in self._ends
        unmanaged = [part for part, target in parts.items() if target.sources and not target.managed]
        yield Link(
            self.files[name],
            gpu_objects,
            other_objects=[path for part in parts for path in self._objects.get(part, ()) if path not in gpu_objects],
            must_hold=set(notes.planned_sources(name)) - elsewhere if is_an_end else (),
            not_compiled=sorted(without_object & undecided & set(notes.promises.in_groups)),
            not_identified=sorted(without_object - undecided) if is_an_end else (),
            unmanaged={part: self._objects[part] for part in unmanaged} if is_an_end else {},
            left_out=[source for part in parts.values() for source in part.left_out],
            library_dirs=list(dict.fromkeys(str(path.parent) for path in self.files.values())),
        )

    @cached_property
    def _ends(self) -> list[str]:
        return list(filter(self.notes.is_an_end, self.notes.targets))

    def _gpu_objects(self, name: str) -> dict[Path, str]:
        """A managed target's GPU objects, with their sources' names."""
        target = self.notes.targets[name]
        if not target.managed or not target.sources:
            return {}
        objects = self._objects[name]
        known = {path: Path(record.source) for path in objects if (record := ObjectRecord.of(path))}
        if others := set(objects).difference(known):
            # Only a build without the wrapper gets here.
            from archbuild.compilers import database

            known |= database.sources_by_object(self.listing.parents[1] / database.NAME, others)
        return name_objects(objects, target.sources, target.directories, known)


def name_objects(
    objects: Sequence[Path], planned: Mapping[str, str], directories: Sequence[str], recorded: Mapping[Path, Path]
) -> dict[Path, str]:
    """The objects of GPU sources, each with its source's name.

    `planned` has those names by path, and `directories` are the target's. `recorded` has the sources that are known.
    """
    names = {location(Path(spelt)): name for spelt, name in planned.items()}
    sources = {path: name for path in objects if path in recorded and (name := names.get(location(recorded[path])))}
    # Only Ninja and make have launchers and compile_commands.json. The others name an object after its source.
    # https://cmake.org/cmake/help/latest/prop_tgt/LANG_COMPILER_LAUNCHER.html
    if unknown := [path for path in objects if path not in recorded]:
        sources.update(_by_ending(unknown, _endings_of_sources(planned, directories)))
    return sources


def _endings_of_sources(planned: Mapping[str, str], directories: Sequence[str]) -> dict[str, str]:
    """CMake names an object by its source's path from the target's directories, or by some last part of that path."""
    names = {Path(spelt): name for spelt, name in planned.items()}
    endings = {}
    for path, name in names.items():
        endings.update(dict.fromkeys(_endings_of(path), name))
    # Where two sources end alike, the ending stands for the one that CMake would name so.
    for directory in directories:
        for path, name in names.items():
            if path.is_relative_to(directory):
                endings[_endings_of(path.relative_to(directory))[0]] = name
    return endings


def _endings_of(path: Path) -> list[str]:
    """The path and each last part of it, the longest first, with the characters changed that CMake changes."""
    parts = re.sub("[ :]", "_", path.as_posix()).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _by_ending(objects: Iterable[Path], endings: Mapping[str, str]) -> dict[Path, str]:
    """Gives each object the source that has the longest ending in common with it."""
    sources = {}
    for path in objects:
        known = [ending for ending in _endings_of(path.with_suffix("")) if ending in endings]
        if known:
            sources[path] = endings[known[0]]
    return sources
