"""The planner's result."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from archbuild.hardware.features import Feature
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import Coverage, Image
from archbuild.model.diagnostic import Diagnostic, Strictness, allowed_by_source, graded, waived, why_fatal
from archbuild.model.manifest import SCHEMA
from archbuild.model.project import Settings
from archbuild.model.records import OWN_MACRO_PREFIX
from archbuild.model.target import ListKind, Target, gpus_of_ptx
from archbuild.model.toolkit import Toolkit
from archbuild.model.tuning import Sharing


class SourcePlan(NamedTuple):
    """What one file gets. A file with no images must not be compiled."""

    path: Path
    device_images: tuple[Image, ...]
    group_flags: tuple[str, ...]
    """The options that the project and its groups give it."""
    coverage: Mapping[str, Coverage]
    groups: tuple[str, ...]
    needs: tuple[str, ...]
    wants: tuple[str, ...]
    meant_for: tuple[Gpu, ...]
    """The GPUs, wanted or not, that have what it needs and that its groups do not rule out."""
    serves: tuple[Gpu, ...]
    """The GPUs, wanted or not, whose pick of its images provides what it needs, and that are not ruled out."""
    needs_tensor_cores: bool = False
    lacks_toolkit: bool = False
    """Whether it is not built, and a newer toolkit would build it for the same list."""
    stub_message: str = ""
    """What its functions throw, if it is left out and its group has if-empty = "stub"."""
    allow: frozenset[str] = frozenset()
    """The codes that its groups allow."""
    deny: frozenset[str] = frozenset()
    flags: tuple[str, ...] = ()
    """All of its options. The planner leaves them to the pipeline, which has the compiler spell them."""
    shared: Sharing = ()
    """What its tuning record would share. Only `plan` fills this in, since a build decides as it compiles."""

    @property
    def built(self) -> bool:
        return bool(self.device_images)

    @property
    def images(self) -> tuple[str, ...]:
        """The names of its images."""
        return tuple(map(str, self.device_images))

    @property
    def front_end_runs(self) -> int:
        """How often the compiler translates the source for a GPU. SASS and PTX of one architecture take one run."""
        return len({image.machine_code for image in self.device_images})


class GroupFile(NamedTuple):
    """A file's images, beside what it declares as a member of one group."""

    images: tuple[Image, ...]
    needs: tuple[Feature, ...]
    wants: tuple[Feature, ...]


@dataclass(frozen=True)
class GroupPlan:
    """What one group gets."""

    name: str
    c_name: str
    built: bool
    images: tuple[Image, ...]
    """The images that the group gives to any of its files."""
    files: tuple[GroupFile, ...]
    """Files that are alike have one entry."""
    excluded: tuple[Gpu, ...] = ()
    """The GPUs that it does not serve, even where one of its images runs."""
    wants: tuple[Feature, ...] = ()
    """All that it or any of its files wants, whether this build has that file or not."""
    only_if: tuple[Feature, ...] = ()
    lacking: tuple[Gpu, ...] = ()
    """The GPUs without those features. It does not serve them either."""
    why_not_built: str = ""
    """The rest of a sentence that begins "It is not built, since"."""


@dataclass(frozen=True)
class Plan:
    """Which images each source gets, and what there is to say about it."""

    toolkit: Toolkit
    targets: tuple[Target, ...]
    targets_from: str
    list_kind: ListKind
    listed: frozenset[Gpu]
    wanted: tuple[Gpu, ...]
    """Like `listed`, by the project's list."""
    of_groups: tuple[Gpu, ...]
    """The other GPUs that a group's own `targets` name."""
    sources: Mapping[str, SourcePlan]
    groups: tuple[GroupPlan, ...]
    defines: tuple[str, ...]
    diagnostics: tuple[Diagnostic, ...]
    strict: bool
    settings: Settings
    compression_flags: tuple[str, ...] = ()
    """What a device link takes besides its sources' images. Like their `flags`, the pipeline adds this."""

    @property
    def ok(self) -> bool:
        """False when a build must stop: there is an error, or a warning that is denied or in strict mode."""
        return not why_fatal(self.diagnostics, self.strictness)

    @property
    def strictness(self) -> Strictness:
        by_source = {name: sorted(source.deny) for name, source in self.sources.items() if source.deny}
        return Strictness(self.strict, sorted(self.settings.deny), by_source)

    @property
    def target_names(self) -> list[str]:
        return list(dict.fromkeys(map(str, self.targets)))

    @property
    def ptx_only_gpus(self) -> list[Gpu]:
        """The GPUs that a target such as `compute_90` is meant for, and that no other target wants."""
        return sorted(gpus_of_ptx(self.targets).difference(self.wanted, self.of_groups))

    @property
    def macros_in_header(self) -> list[str]:
        """The macros that archbuild has named, of which there is one for each declaring file."""
        return [macro for macro in self.defines if macro.startswith(OWN_MACRO_PREFIX)]

    @property
    def macros_in_every_command(self) -> list[str]:
        """The macros that the project has named with `define`. They are few, and any library's header may test them."""
        return [macro for macro in self.defines if not macro.startswith(OWN_MACRO_PREFIX)]

    @property
    def allow(self) -> frozenset[str]:
        return self.settings.allow

    @property
    def allow_by_source(self) -> dict[str, frozenset[str]]:
        return allowed_by_source(self.sources)

    @cached_property
    def names(self) -> Mapping[Path, str]:
        """Each source's name, by its location."""
        return {source.path: name for name, source in self.sources.items()}

    def source_at(self, path: Path) -> SourcePlan | None:
        return self.sources[self.names[path]] if path in self.names else None

    def sources_at(self, paths: Iterable[Path]) -> dict[str, SourcePlan]:
        """The sources at these paths, by name. A path that the plan lacks is skipped."""
        names = [self.names[path] for path in paths if path in self.names]
        return {name: self.sources[name] for name in names}

    def with_diagnostics(self, more: Iterable[Diagnostic]) -> "Plan":
        """Adds what only the compiler or a build system can know, under the project's and the groups' `allow`."""
        added = waived(more, self.allow, self.allow_by_source)
        return replace(self, diagnostics=graded([*self.diagnostics, *added]))

    def limited_to(self, paths: Container[Path]) -> "Plan":
        """The part that concerns some files. The macros stay those of the whole project."""
        sources = {name: source for name, source in self.sources.items() if source.path in paths}
        diagnostics = tuple(found for found in self.diagnostics if found.concerns(sources))
        return replace(self, sources=sources, diagnostics=diagnostics)

    def to_json(self) -> dict[str, Any]:
        """The value that `archbuild plan --json` prints."""
        version = self.toolkit.version
        fields: dict[str, Any] = {
            "schema": SCHEMA,
            "toolkit": {"platform": self.toolkit.platform, "version": str(version) if version else None},
            "targets": {"from": self.targets_from, "list": self.target_names},
            "sources": {name: _source_json(source) for name, source in self.sources.items()},
            "defines": list(self.defines),
            "diagnostics": [diagnostic.to_json() for diagnostic in self.diagnostics],
        }
        if self.settings.overrides:
            fields["overrides"] = list(self.settings.overrides)
        return fields


def _source_json(source: SourcePlan) -> dict[str, Any]:
    fields = {"images": list(source.images), "flags": list(source.flags), "coverage": dict(source.coverage)}
    if source.shared:
        fields["shared"] = {str(each.image): str(each.front_end) for each in source.shared}
    return fields
