"""What the configure step leaves for the audit, which runs in another process when the targets are installed."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from archbuild.audit.left_out import LeftOut
from archbuild.files import write_if_changed

_FILE_NAME = "audit.json"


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
    python_module: dict[str, Any] | None = None
    """The fields of a PythonModule."""
    packages_from_prefix: str = "."
    """The way from the install prefix to the folder that holds the packages."""

    @classmethod
    def read(cls, folder: Path) -> "Notes":
        fields = json.loads((folder / _FILE_NAME).read_text(encoding="utf-8"))
        fields["targets"] = {name: TargetNotes(**each) for name, each in fields["targets"].items()}
        fields["left_out"] = [LeftOut(**each) for each in fields["left_out"]]
        return cls(**fields)

    def write(self, folder: Path) -> None:
        write_if_changed(folder / _FILE_NAME, json.dumps(asdict(self)))
