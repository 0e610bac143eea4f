"""Checks what a build made against its plan, and notes which source each unit of its binaries came from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archbuild.audit.matching import Expected, difference, match_units, names_of
from archbuild.binaries.files import Reader
from archbuild.binaries.units import Unit
from archbuild.errors import CheckFailed
from archbuild.generated.manifest import expected_images
from archbuild.wording import some_files

_READER = Reader(wants_names=lambda units: units)


@dataclass(frozen=True)
class Link:
    """What went into one binary."""

    binary: Path
    objects: Mapping[Path, str]
    """Each GPU object, with its source's name in the plan."""


def audit(manifest: Mapping[str, Any], link: Link, *, allow_extra: bool) -> list[dict[str, Any]]:
    """The manifest's record of the binary's units. Raises CheckFailed where they are not as planned."""
    faults: list[str] = []
    expected: list[Expected] = []
    relocatable: dict[frozenset[str], list[str]] = defaultdict(list)
    for path, name in link.objects.items():
        planned = expected_images(manifest, [name])
        # An object with no device code may have no unit.
        for unit in _units(path):
            found = names_of(unit) & planned if allow_extra else names_of(unit)
            faults += [f"{name} {difference(planned, found)}."] if found != planned else []
            if unit.relocatable:
                relocatable[expected_images(manifest, [name], linked=True)].append(name)
            else:
                expected.append(Expected((name,), names_of(unit), unit.kernels))
    units = _units(link.binary)
    # The linker may leave out a static library's object that nothing uses, so only exact matches count.
    pairs, _, others = match_units(expected, units, exact=True)
    records = [_record(manifest, each.sources, unit) for each, unit in pairs]
    # An archive is yet to be linked, and from PTX alone the driver does the linking.
    unlinked = bool(faults) or any(unit.relocatable for unit in units)
    for planned, names in (entry for entry in relocatable.items() if entry[0] and not unlinked):
        able = (unit for unit in others if planned == _sass(unit) or (allow_extra and planned < _sass(unit)))
        if linked := max(able, key=lambda unit: len(unit.kernels), default=None):
            others = [unit for unit in others if unit is not linked]
            records.append(_record(manifest, names, linked, linked=True))
        else:
            nearest = max(map(_sass, others), key=lambda names: len(names & planned), default=frozenset[str]())
            faults.append(f"The device link of {some_files(names)} {difference(planned, nearest)}.")
    if faults:
        raise CheckFailed(
            "\n".join([f"{link.binary.name} is not built as planned.", *faults])
            + "\nLook for an architecture option that does not come from archbuild, as in a compiler wrapper."
        )
    return [*records, *(_record(manifest, (), unit) for unit in others)]


def _units(path: Path) -> Sequence[Unit]:
    return [unit for binary in _READER.read_all({path.name: path}) for unit in binary.units]


def _sass(unit: Unit) -> frozenset[str]:
    return frozenset(str(image) for image in unit.images if not image.jit)


def _record(manifest: Mapping[str, Any], sources: Iterable[str], unit: Unit, *, linked: bool = False) -> dict[str, Any]:
    sources = sorted(set(sources))
    return {
        "sources": sources,
        "device-linked": linked,
        "other-images": sorted(names_of(unit) - expected_images(manifest, sources, linked=linked)),
        "kernels": list(unit.kernels),
    }
