"""Finds out which source each of a target's objects is compiled from."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from archbuild.files import location


def name_objects(
    objects: Sequence[Path], planned: Mapping[str, str], folders: Sequence[str], recorded: Mapping[Path, Path]
) -> dict[Path, str]:
    """The objects of GPU sources, each with its source's name.

    `planned` has those names by path, and `folders` are the target's. `recorded` has the sources that are known.
    """
    names = {location(Path(spelt)): name for spelt, name in planned.items()}
    sources = {path: name for path in objects if path in recorded and (name := names.get(location(recorded[path])))}
    # Only Ninja and make have launchers and compile_commands.json. The others name an object after its source.
    if unknown := [path for path in objects if path not in recorded]:
        sources.update(_by_ending(unknown, _endings_of_sources(planned, folders)))
    return sources


def _endings_of_sources(planned: Mapping[str, str], folders: Sequence[str]) -> dict[str, str]:
    """CMake names an object by its source's path from the target's folders, or by some last part of that path."""
    names = {Path(spelt): name for spelt, name in planned.items()}
    endings = {}
    for path, name in names.items():
        endings.update(dict.fromkeys(_endings_of(path), name))
    # Where two sources end alike, the ending stands for the one that CMake would name so.
    for folder in folders:
        for path, name in names.items():
            if path.is_relative_to(folder):
                endings[_endings_of(path.relative_to(folder))[0]] = name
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
