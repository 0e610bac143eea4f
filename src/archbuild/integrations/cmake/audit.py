"""Checks the targets against the plan when they are installed, and puts the manifest into scikit-build-core's wheel."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from archbuild.files import write_if_changed
from archbuild.generated.manifest import FILE_NAME, parse_manifest, start_manifest, write_manifest
from archbuild.integrations.cmake import graph
from archbuild.integrations.cmake.description import CMakeTarget, Description
from archbuild.integrations.cmake.script import as_list, command
from archbuild.model.plan import Plan

_NOTES_NAME = "audit.json"


@dataclass(frozen=True)
class _Notes:
    """What the configure step leaves for the install step, beside the plan's manifest."""

    allow: list[str]
    sources: dict[str, dict[str, str]]
    """For each managed target, the name of the source behind each possible ending of an object's path."""
    parts: dict[str, list[str]]
    """For each library or program, the managed targets whose code it holds."""
    staging_folder: str
    """Where scikit-build-core puts the wheel's files together. Like the next, it is empty under plain CMake."""
    metadata_folder: str


def arrange(cmake: Description, plan: Plan) -> Iterator[str]:
    """Has the install step call `run`."""
    parts = {}
    for target in cmake.targets.values():
        managed_parts = [part.name for part in graph.parts_of(cmake, target) if part.managed]
        if managed_parts and (target.is_binary or target.type == "STATIC_LIBRARY"):
            parts[target.name] = managed_parts
    notes = _Notes(
        allow=sorted(plan.allow),
        sources={target.name: _object_endings(cmake, target, plan) for target in cmake.managed},
        parts=parts,
        staging_folder=cmake.value("SKBUILD_PLATLIB_DIR") or cmake.value("SKBUILD_PURELIB_DIR"),
        metadata_folder=cmake.value("SKBUILD_METADATA_DIR"),
    )
    write_manifest(start_manifest(plan), cmake.scratch)
    write_if_changed(cmake.scratch / _NOTES_NAME, json.dumps(asdict(notes)))
    yield command("_archbuild_audit_on_install", as_list(notes.sources), as_list(parts), cmake.scratch.as_posix())


def _object_endings(cmake: Description, target: CMakeTarget, plan: Plan) -> dict[str, str]:
    """CMake names an object by its source's path from the target's folders, or by some last part of that path."""
    names = {}
    for source in graph.gpu_sources_of(cmake, target):
        planned = plan.source_at(source.path)
        if planned and planned.built:
            names[Path(source.spelt)] = plan.names[source.path]
    endings = {}
    for path, name in names.items():
        endings.update(dict.fromkeys(_endings_of(path), name))
    # Where two sources end alike, the ending stands for the one that CMake would name so.
    for folder in (target.source_dir, target.binary_dir):
        for path, name in names.items():
            if path.is_relative_to(folder):
                endings[_endings_of(path.relative_to(folder))[0]] = name
    return endings


def _endings_of(path: Path) -> list[str]:
    """The path and each last part of it, the longest first, with the characters changed that CMake changes."""
    parts = re.sub("[ :]", "_", path.as_posix()).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def run(listing: Path) -> None:
    """`listing` holds the files of each target, as CMake's generator has named them."""
    from archbuild.audit.build import BuildAudit

    scratch = listing.parent
    notes = _Notes(**json.loads((scratch / _NOTES_NAME).read_text(encoding="utf-8")))
    audit = BuildAudit(parse_manifest((scratch / FILE_NAME).read_bytes(), scratch), notes.allow)
    files = _read_listing(listing)
    for target, parts in notes.parts.items():
        objects = {}
        for part in parts:
            objects.update(_with_sources(files["objects", part], notes.sources[part]))
        (binary,) = files["file", target]
        # A target that is left out of the default build may not exist.
        if objects and binary.exists():
            units = audit.check(binary, objects)
            for path_in_wheel in _installed_copies(binary, notes.staging_folder):
                audit.record(path_in_wheel, units)
    # An editable install that rebuilds on import has no wheel any more.
    if os.path.isdir(notes.metadata_folder):
        write_manifest(audit.manifest, Path(notes.metadata_folder))


def _read_listing(listing: Path) -> dict[tuple[str, str], list[Path]]:
    """The paths, by their kind ("objects" or "file") and their target."""
    files = {}
    for line in os.fsdecode(listing.read_bytes()).splitlines():
        kind, target, paths = line.split("\t", 2)
        files[kind, target] = [Path(path) for path in paths.split(";") if path]
    return files


def _with_sources(objects: list[Path], endings: Mapping[str, str]) -> dict[Path, str]:
    """The objects of GPU sources, each with the source that has the longest ending in common with it."""
    sources = {}
    for path in objects:
        known = [ending for ending in _endings_of(path.with_suffix("")) if ending in endings]
        if known:
            sources[path] = endings[known[0]]
    return sources


def _installed_copies(binary: Path, staging_folder: str) -> list[str]:
    if not staging_folder:
        return []
    copies = []
    for folder, _, names in os.walk(staging_folder):
        if binary.name in names:
            copies.append(Path(folder, binary.name).relative_to(staging_folder).as_posix())
    return sorted(copies)
