"""Checks what a build made against its plan, and notes in the manifest which source each unit came from."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from archbuild import log
from archbuild.audit.matching import Expected, difference, match_exactly
from archbuild.binaries.files import Reader
from archbuild.binaries.units import Unit
from archbuild.errors import CheckFailed
from archbuild.model.manifest import Manifest, UnitRecord
from archbuild.wording import lines, some_files


@dataclass
class _Findings:
    """What has been learnt of one binary so far."""

    faults: list[str] = field(default_factory=list)
    whole: list[Expected] = field(default_factory=list)
    """The units of objects that go into the binary as they are."""
    to_device_link: dict[frozenset[str], list[str]] = field(default_factory=lambda: defaultdict(list))
    """The sources of relocatable objects, by the images that their device link should give."""


class BuildAudit:
    """Holds each binary of one build to the plan in a manifest."""

    def __init__(self, manifest: Manifest, allow: Collection[str]) -> None:
        self.manifest = manifest
        # A project that accepts an architecture option of its own accepts the images that it adds.
        self._allows_extra_images = "stray-arch-flag" in allow

    def record(self, path_in_wheel: str, units: Sequence[UnitRecord]) -> None:
        self.manifest = replace(self.manifest, binaries={**self.manifest.binaries, path_in_wheel: tuple(units)})

    def check(self, binary: Path, objects: Mapping[Path, str]) -> list[UnitRecord]:
        """Gives the records of the binary's units, or raises CheckFailed if they are not as planned.

        `objects` has each GPU object that went into it, with its source's name in the plan.
        """
        findings = _Findings()
        for path, source in objects.items():
            self._check_object(path, source, findings)
        units = _units_in(binary)
        # The linker may leave out a static library's object that nothing uses, so a missing unit is no fault.
        matching = match_exactly(findings.whole, units)
        records = [self._record(pair.expected.sources, pair.unit) for pair in matching.pairs]
        others = matching.unexpected

        # An archive has yet to be linked. After a faulty object, a faulty link would be no news.
        if not findings.faults and not any(unit.relocatable for unit in units):
            for planned, sources in findings.to_device_link.items():
                records += self._check_device_link(planned, sources, others, findings)
        if findings.faults:
            cure = "Look for an architecture option that does not come from archbuild, as in a compiler wrapper."
            raise CheckFailed(lines(f"{binary.name} is not built as planned.", *findings.faults, cure))
        log.debug("%s is as planned: %d of its %d units are the project's own.", binary, len(records), len(units))
        return records + [self._record((), unit) for unit in others]

    def _check_object(self, path: Path, source: str, findings: _Findings) -> None:
        planned = self.manifest.planned_images([source])
        # An object with no device code may have no unit.
        for unit in _units_in(path):
            found = unit.image_names & planned if self._allows_extra_images else unit.image_names
            if found != planned:
                findings.faults.append(f"{source} {difference(planned, found)}.")
            if unit.relocatable:
                findings.to_device_link[self.manifest.planned_images([source], device_linked=True)].append(source)
            else:
                findings.whole.append(Expected((source,), unit.image_names, unit.kernels))

    def _check_device_link(
        self, planned: frozenset[str], sources: list[str], others: list[Unit], findings: _Findings
    ) -> list[UnitRecord]:
        """Takes out of `others` the unit that these sources were linked into."""
        if not planned:
            return []  # From PTX alone, the driver does the linking.
        fitting = [unit for unit in others if self._fits(planned, _machine_code(unit))]
        if not fitting:
            nearest = max(map(_machine_code, others), key=lambda found: len(found & planned), default=frozenset[str]())
            findings.faults.append(f"The device link of {some_files(sources)} {difference(planned, nearest)}.")
            return []
        linked = max(fitting, key=lambda unit: len(unit.kernels))
        others[:] = [unit for unit in others if unit is not linked]
        return [self._record(sources, linked, device_linked=True)]

    def _fits(self, planned: frozenset[str], found: frozenset[str]) -> bool:
        return planned <= found if self._allows_extra_images else planned == found

    def _record(self, sources: Iterable[str], unit: Unit, *, device_linked: bool = False) -> UnitRecord:
        names = tuple(sorted(set(sources)))
        other_images = unit.image_names - self.manifest.planned_images(names, device_linked=device_linked)
        return UnitRecord(names, device_linked, tuple(sorted(other_images)), unit.kernels)


def _units_in(path: Path) -> list[Unit]:
    binaries = Reader(wants_names=lambda units: units).read_all({path.name: path})
    return [unit for binary in binaries for unit in binary.units]


def _machine_code(unit: Unit) -> frozenset[str]:
    return frozenset(str(image) for image in unit.images if not image.jit)
