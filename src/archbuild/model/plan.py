"""The planner's result."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import Coverage, Image
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.target import Target
from archbuild.model.toolkit import Toolkit

SCHEMA = 1


@dataclass(frozen=True)
class SourcePlan:
    """What one file gets. A file with no images must not be compiled."""

    path: Path
    code: tuple[Image, ...]
    flags: tuple[str, ...]
    coverage: Mapping[str, Coverage]
    groups: tuple[str, ...]
    needs: tuple[str, ...]
    wants: tuple[str, ...]
    meant_for: tuple[Gpu, ...]
    """The GPUs, wanted or not, that have what it needs and that its groups do not rule out."""
    serves: tuple[Gpu, ...]

    @property
    def images(self) -> tuple[str, ...]:
        return tuple(map(str, self.code))


@dataclass(frozen=True)
class GroupPlan:
    name: str
    built: bool
    code: tuple[Image, ...]
    """The images that the group gives to any of its files."""
    dispatch: tuple[tuple[tuple[Image, bool], ...], ...]
    """For each kind of file in it: the file's images, and whether each provides what the file needs."""


@dataclass(frozen=True)
class Plan:
    """Which images each source gets, and what there is to say about it."""

    toolkit: Toolkit
    targets: tuple[Target, ...]
    targets_from: str
    listed: frozenset[Gpu]
    wanted: tuple[Gpu, ...]
    sources: Mapping[str, SourcePlan]
    groups: tuple[GroupPlan, ...]
    defines: tuple[str, ...]
    link_flags: tuple[str, ...]
    """What a device link takes besides its sources' images."""
    diagnostics: tuple[Diagnostic, ...]
    strict: bool

    @property
    def ok(self) -> bool:
        """False when a build must stop: there is an error, or a warning in strict mode."""
        fatal = ("error", "warning") if self.strict else ("error",)
        return not any(diagnostic.level in fatal for diagnostic in self.diagnostics)

    @property
    def target_names(self) -> list[str]:
        return list(dict.fromkeys(map(str, self.targets)))

    def to_json(self) -> dict[str, Any]:
        """The value that `archbuild plan --json` prints."""
        version = self.toolkit.version
        return {
            "schema": SCHEMA,
            "toolkit": {"platform": self.toolkit.platform, "version": str(version) if version else None},
            "targets": {"from": self.targets_from, "list": self.target_names},
            "sources": {
                name: {"images": list(source.images), "flags": list(source.flags), "coverage": dict(source.coverage)}
                for name, source in self.sources.items()
            },
            "defines": list(self.defines),
            "diagnostics": [{"code": d.code, "level": d.level, "message": d.message} for d in self.diagnostics],
        }
