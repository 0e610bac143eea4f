"""What the configure step notes down for the audit, which runs in other processes: after links, and at the install."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archbuild.audit.promises import Promises
from archbuild.files import write_if_changed
from archbuild.model.manifest import FILE_NAME
from archbuild.outputs.manifest import parse_manifest, write_manifest

NOTES_FILE = "audit.json"
LOADABLE = ("SHARED_LIBRARY", "MODULE_LIBRARY")
LINKED = (*LOADABLE, "EXECUTABLE")


@dataclass(frozen=True)
class TargetNotes:
    """One library or program."""

    type: str
    managed: bool
    directories: list[str]
    """Its source directory and its build directory."""
    sources: dict[str, str]
    """The name of each GPU source that it compiles, by the path that CMake knows it by."""
    undecided: list[str]
    """The names of those that a generator expression may yet leave out."""
    left_out: list[str]
    """The names of its sources that got no image."""
    parts: list[str]
    """The targets whose code it holds, itself among them."""


@dataclass(frozen=True)
class Notes:
    """What the configure step leaves for the later ones."""

    promises: Promises
    targets: dict[str, TargetNotes]
    wheel_dirs: list[str]
    """Where scikit-build-core puts the wheel's files together, that of its packages first. None under plain CMake."""
    metadata_dir: str
    python_module: dict[str, Any] | None = None
    """The fields of a PythonModule."""
    python_module_in_place: str = ""
    """Its path in the source tree, for a build that has no install step."""
    packages_from_prefix: str = "."
    """The way from the install prefix to the directory that holds the packages."""

    @classmethod
    def read(cls, directory: Path) -> "Notes":
        fields = json.loads((directory / NOTES_FILE).read_bytes())
        manifest = parse_manifest((directory / FILE_NAME).read_bytes(), directory)
        targets = {name: TargetNotes(**each) for name, each in fields["targets"].items()}
        return cls(**{**fields, "promises": Promises.from_json(fields["promises"], manifest), "targets": targets})

    def write(self, directory: Path) -> None:
        write_manifest(self.promises.manifest, directory)
        promises = self.promises.to_json()
        targets = {name: vars(target) for name, target in self.targets.items()}
        write_if_changed(directory / NOTES_FILE, json.dumps({**vars(self), "promises": promises, "targets": targets}))

    def holders(self, name: str) -> list[str]:
        """The libraries, modules and programs that a target's code is linked into."""
        return [other for other, target in self.targets.items() if target.type in LINKED and name in target.parts]

    def parts_of(self, name: str) -> list[str]:
        """An archive takes in the objects that it depends on, but not the archives."""
        target = self.targets[name]
        if target.type in LINKED:
            return target.parts
        if target.type == "OBJECT_LIBRARY":
            return [name]
        return [part for part in target.parts if part == name or self.targets[part].type == "OBJECT_LIBRARY"]

    def is_an_end(self, name: str) -> bool:
        """Whether a target is meant to ship by itself. Programs are taken for tests and tools."""
        kind = self.targets[name].type
        if kind == "OBJECT_LIBRARY":
            # An object that no target takes may yet be linked or installed by a command of the project's own.
            return not any(name in target.parts for target in self.targets.values() if target.type != kind)
        return kind in LOADABLE or (kind == "STATIC_LIBRARY" and not self.holders(name))

    def planned_sources(self, name: str) -> list[str]:
        """The GPU sources that the plan has for a target's binary."""
        parts = [self.targets[part] for part in self.parts_of(name)]
        return list(dict.fromkeys(source for part in parts if part.managed for source in part.sources.values()))
