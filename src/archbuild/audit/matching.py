"""Pairs the units that should be in a binary with those that are. A unit has no name, so its bytes or kernels tell."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from archbuild.audit.queries import GpuQuery
from archbuild.binaries.contents import Binary, Unit
from archbuild.hardware.gpus import gpu_named
from archbuild.hardware.images import Image
from archbuild.model.manifest import Manifest, SourceRecord, UnitRecord
from archbuild.wording import series


@dataclass(frozen=True, eq=False)
class Expected:
    """A unit that a binary should have."""

    sources: tuple[str, ...]
    """Empty for code from another library."""
    images: frozenset[str]
    kernels: tuple[str, ...]
    digest: str
    """Empty in the manifest of an earlier release."""
    shipped: bool
    """False if the build knew already that the unit would not be there."""


class Pair(NamedTuple):
    """An expected unit, and the one that was found for it."""

    expected: Expected
    unit: Unit


@dataclass
class Matching:
    """The pairs, and what is left of either side."""

    pairs: list[Pair] = field(default_factory=list)
    missing: list[Expected] = field(default_factory=list)
    unexpected: list[Unit] = field(default_factory=list)


def difference(planned: frozenset[str], found: frozenset[str]) -> str:
    """The predicate of a sentence about something whose images are not the planned ones."""
    clauses = []
    if lacking := planned - found:
        clauses.append(f"lacks {series(sorted(lacking))}")
    if extra := found - planned:
        clauses.append(f"holds {series(sorted(extra))}, against the plan")
    return ", and ".join(clauses)


def wanted_picks(source: SourceRecord, unit: Unit) -> dict[Image, list[str]]:
    """The images of a source's unit that its wanted GPUs pick, each with the names of those GPUs."""
    picks: dict[Image, list[str]] = {}
    for name in source.coverage:
        gpu = gpu_named(name)
        if gpu and name in source.meant_for and (image := GpuQuery(gpu).pick(unit)):
            picks.setdefault(image, []).append(name)
    return picks


def match_binaries(manifest: Manifest, binaries: Sequence[Binary]) -> dict[str, Matching]:
    """Pairs the units of each binary that the manifest or the wheel has, by the binary's path in the wheel."""
    unclaimed = {binary.path: binary.units for binary in binaries}
    matchings = {}
    for path, records in manifest.binaries.items():
        if path not in unclaimed:
            unrecorded = {name: units for name, units in unclaimed.items() if name not in manifest.binaries}
            path = _new_path(path, records, unrecorded)
        expected = [_expected(manifest, record) for record in records]
        matchings[path] = _match(expected, unclaimed.pop(path, ()))
    for path, units in unclaimed.items():
        matchings[path] = Matching(unexpected=list(units))
    return matchings


def _new_path(path: str, records: Sequence[UnitRecord], unrecorded: dict[str, tuple[Unit, ...]]) -> str:
    """A binary may have been moved or renamed, as a tool that repairs wheels puts a hash into its name."""
    digests = {record.digest for record in records if record.sources}
    same_name = [name for name in unrecorded if _without_hash(name) == _without_hash(path)]
    same_code = [name for name, units in unrecorded.items() if any(unit.digest in digests for unit in units)]
    return next(iter(same_name or same_code), path)


def _without_hash(path: str) -> str:
    return re.sub(r"-[0-9a-f]{8}(?=\.)", "", posixpath.basename(path))


def _expected(manifest: Manifest, record: UnitRecord) -> Expected:
    planned = manifest.planned_images(record.sources, device_linked=record.device_linked)
    return Expected(record.sources, planned.union(record.other_images), record.kernels, record.digest, record.shipped)


def _match(expected: Sequence[Expected], units: Sequence[Unit]) -> Matching:
    """Pairs the units that are as they were, and then those that have changed, so that a report can say how."""
    matching = Matching(missing=list(expected), unexpected=list(units))
    _pair_equals(matching, lambda each: each.digest or None, lambda unit: unit.digest)
    _pair_equals(matching, lambda each: (each.images, each.kernels), lambda unit: (unit.image_names, unit.kernels))
    # A unit that shares a kernel is that source's, whatever its images. Failing that, one with none may be hollow.
    _pair_the_rest(matching, lambda each, unit: not set(each.kernels).isdisjoint(unit.kernels))
    _pair_the_rest(matching, lambda each, unit: not each.kernels or not unit.kernels)
    return matching


def _pair_equals(
    matching: Matching, key_of_expected: Callable[[Expected], Hashable], key_of_unit: Callable[[Unit], Hashable]
) -> None:
    free = defaultdict(list)
    for unit in matching.unexpected:
        free[key_of_unit(unit)].append(unit)
    missing = []
    for each in matching.missing:
        if same := free[key_of_expected(each)]:
            matching.pairs.append(Pair(each, same.pop(0)))
        else:
            missing.append(each)
    matching.missing = missing
    matching.unexpected = [unit for same in free.values() for unit in same]


def _pair_the_rest(matching: Matching, are_akin: Callable[[Expected, Unit], bool]) -> None:
    for each in list(matching.missing):
        akin = [unit for unit in matching.unexpected if are_akin(each, unit)]
        if not akin or not each.shipped:
            continue
        nearest = max(akin, key=lambda unit: len(unit.image_names & each.images))
        matching.pairs.append(Pair(each, nearest))
        matching.missing.remove(each)
        matching.unexpected = [unit for unit in matching.unexpected if unit is not nearest]
