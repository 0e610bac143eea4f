"""Writes down, while configuring, what the audit must know when the targets are installed."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from archbuild.audit.left_out import LeftOut, files_left_out
from archbuild.files import write_if_changed
from archbuild.generated.manifest import start_manifest, write_manifest
from archbuild.hardware.images import pick
from archbuild.integrations.cmake import graph
from archbuild.integrations.cmake.description import CMakeTarget, Description
from archbuild.integrations.cmake.script import as_list, command
from archbuild.model.plan import Plan
from archbuild.pipeline import Pipeline

_FILE_NAME = "audit.json"
_FOLDERS_OF_WHEEL = ("SKBUILD_PLATLIB_DIR", "SKBUILD_PURELIB_DIR", "SKBUILD_DATA_DIR", "SKBUILD_SCRIPTS_DIR")


@dataclass(frozen=True)
class TargetNotes:
    """One library or program."""

    type: str
    managed: bool
    folders: list[str]
    """Its source folder and its build folder."""
    sources: dict[str, str]
    """The name of each GPU source that it compiles, by the path that CMake knows it by."""
    conditional: list[str]
    """The names of those that a generator expression may yet leave out."""
    left_out: list[str]
    """The names of its sources that got no image."""
    parts: list[str]
    """The targets whose code it holds, itself among them."""


@dataclass(frozen=True)
class Notes:
    """What the configure step leaves for the install step, beside the plan's manifest."""

    targets: dict[str, TargetNotes]
    left_out: list[LeftOut]
    in_groups: list[str]
    """The names of the sources for which a macro or the header makes a promise."""
    listed: list[str]
    """The listed GPUs that this toolkit has machine code for. Empty if the list is a guess."""
    strict: bool
    tool_folders: list[str]
    wheel_folders: list[str]
    """Where scikit-build-core puts the wheel's files together, that of its packages first. None under plain CMake."""
    metadata_folder: str

    @classmethod
    def read(cls, folder: Path) -> "Notes":
        fields = json.loads((folder / _FILE_NAME).read_text(encoding="utf-8"))
        fields["targets"] = {name: TargetNotes(**each) for name, each in fields["targets"].items()}
        fields["left_out"] = [LeftOut(**each) for each in fields["left_out"]]
        return cls(**fields)


def arrange(cmake: Description, pipeline: Pipeline, plan: Plan) -> Iterator[str]:
    """Has the install step call the audit."""
    targets = [target for target in cmake.targets.values() if target.type != "INTERFACE_LIBRARY"]
    listed = [gpu for gpu in sorted(plan.listed) if pick(plan.toolkit.plain_images, gpu)]
    notes = Notes(
        targets={target.name: _notes_on(target, cmake, plan) for target in targets},
        left_out=files_left_out(plan, pipeline.project, pipeline.includes),
        in_groups=[name for name, source in plan.sources.items() if source.groups],
        listed=[] if plan.list_kind == "guess" else list(map(str, listed)),
        strict=plan.strict,
        tool_folders=list(map(str, pipeline.compiler.tool_folders)),
        wheel_folders=[cmake.value(name) for name in _FOLDERS_OF_WHEEL if cmake.value(name)],
        metadata_folder=cmake.value("SKBUILD_METADATA_DIR"),
    )
    write_manifest(start_manifest(plan), cmake.scratch)
    write_if_changed(cmake.scratch / _FILE_NAME, json.dumps(asdict(notes)))
    with_sources = [name for name, target in notes.targets.items() if target.sources]
    with_files = [target.name for target in targets if target.type != "OBJECT_LIBRARY"]
    yield command("_archbuild_audit_on_install", as_list(with_sources), as_list(with_files), cmake.scratch.as_posix())


def _notes_on(target: CMakeTarget, cmake: Description, plan: Plan) -> TargetNotes:
    sources = {}
    conditional = []
    left_out = []
    for source in graph.sources_of(cmake, target):
        planned = plan.source_at(source.path) if target.managed else None
        name = plan.names[source.path] if planned else source.path.name
        if planned and not planned.built:
            left_out.append(name)
        elif source.on_gpu:
            sources[source.spelt] = name
            if source.in_expression:
                conditional.append(name)
    parts = [part.name for part in graph.parts_of(cmake, target) if part.type != "INTERFACE_LIBRARY"]
    folders = [str(target.source_dir), str(target.binary_dir)]
    return TargetNotes(target.type, target.managed, folders, sources, conditional, left_out, parts)
