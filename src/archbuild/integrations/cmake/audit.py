"""Checks the targets against the plan when they are installed, and puts the manifest into scikit-build-core's wheel."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from archbuild.files import write_if_changed
from archbuild.generated.manifest import FILE_NAME, render_manifest, start_manifest
from archbuild.integrations.cmake import graph
from archbuild.integrations.cmake.description import CMakeSource, CMakeTarget, Description
from archbuild.integrations.cmake.script import as_list, command
from archbuild.model.plan import Plan
from archbuild.model.project import Settings


def arrange(build: Description, plan: Plan, settings: Settings) -> Iterator[str]:
    names = {source.path: name for name, source in plan.sources.items() if source.code}
    managed = [target for target in build.targets.values() if target.managed]
    sources = {
        target.name: _endings(
            {s: names[s.path] for s in graph.sources_of(build, target) if s.on_gpu and s.path in names}, target
        )
        for target in managed
    }
    wholes = (target for target in build.targets.values() if target.is_binary or target.type == "STATIC_LIBRARY")
    parts = {target.name: [part.name for part in graph.parts_of(build, target) if part.managed] for target in wholes}
    links = {name: found for name, found in parts.items() if found}
    notes = {
        "manifest": start_manifest(plan),
        "allow-extra": "stray-arch-flag" in settings.allow,
        "sources": sources,
        "links": links,
        "staging": build.value("SKBUILD_PLATLIB_DIR") or build.value("SKBUILD_PURELIB_DIR"),
        "metadata": build.value("SKBUILD_METADATA_DIR"),
    }
    write_if_changed(build.scratch / "audit.json", json.dumps(notes))
    yield command("_archbuild_audit_on_install", as_list(sources), as_list(links), build.scratch.as_posix())


def _endings(sources: Mapping[CMakeSource, str], target: CMakeTarget) -> dict[str, str]:
    """CMake names an object by its source's path from the target's folders, or by some last part of that path."""
    endings: dict[str, str] = {}
    for source, name in sources.items():
        parts = _comparable(Path(source.spelt)).split("/")
        endings |= {"/".join(parts[start:]): name for start in range(len(parts))}
    for folder in (target.source_dir, target.binary_dir):
        within = ((Path(s.spelt), name) for s, name in sources.items() if Path(s.spelt).is_relative_to(folder))
        endings |= {_comparable(path.relative_to(folder)): name for path, name in within}
    return endings


def _comparable(path: Path) -> str:
    return re.sub("[ :]", "_", path.as_posix())


def run(listing: Path) -> None:
    """`listing` holds the files of each target, as CMake's generator has named them."""
    from archbuild.audit.build import Link, audit

    notes = json.loads(listing.with_name("audit.json").read_text(encoding="utf-8"))
    records = (line.split("\t", 2) for line in os.fsdecode(listing.read_bytes()).splitlines())
    files = {(kind, target): list(map(Path, filter(None, paths.split(";")))) for kind, target, paths in records}
    manifest, staging = notes["manifest"], Path(notes["staging"])
    for target, parts in notes["links"].items():
        objects = {
            path: name
            for part in parts
            for path in files["objects", part]
            if (name := _source_of(path, notes["sources"][part]))
        }
        (binary,) = files["file", target]
        if objects and binary.exists():
            units = audit(manifest, Link(binary, objects), allow_extra=notes["allow-extra"])
            for copy in _installed_copies(binary, staging) if notes["staging"] else ():
                manifest["binaries"][copy] = units
    # An editable install that rebuilds on import has no wheel any more.
    if notes["metadata"] and os.path.isdir(notes["metadata"]):
        write_if_changed(Path(notes["metadata"], FILE_NAME), render_manifest(manifest))


def _source_of(compiled: Path, endings: dict[str, str]) -> str | None:
    """The source with the longest name that the object's path ends in."""
    names = _comparable(compiled.with_suffix("")).split("/")
    tails = ("/".join(names[start:]) for start in range(len(names)))
    return next((endings[tail] for tail in tails if tail in endings), None)


def _installed_copies(binary: Path, staging: Path) -> list[str]:
    found = (Path(folder, binary.name) for folder, _, names in os.walk(staging) if binary.name in names)
    return sorted(path.relative_to(staging).as_posix() for path in found)
