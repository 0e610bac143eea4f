"""Pairs the fatbins that should be in a binary with those that are. They have no names, so bytes or kernels tell."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from archbuild.audit.queries import GpuQuery
from archbuild.binaries.contents import Binary, Fatbin
from archbuild.hardware.gpus import gpu_named
from archbuild.hardware.images import Image
from archbuild.model.manifest import FatbinRecord, Manifest, SourceRecord
from archbuild.wording import series


@dataclass(frozen=True, eq=False)
class Expected:
    """A fatbin that a binary should have."""

    sources: tuple[str, ...]
    """Empty for code from another library."""
    images: frozenset[str]
    kernels: tuple[str, ...]
    digest: str
    """Empty in the manifest of an earlier release."""
    shipped: bool
    """False if the build knew already that the fatbin would not be there."""


class Pair(NamedTuple):
    """An expected fatbin, and the one that was found for it."""

    expected: Expected
    fatbin: Fatbin


@dataclass
class Matching:
    """The pairs, and what is left of either side."""

    pairs: list[Pair] = field(default_factory=list)
    missing: list[Expected] = field(default_factory=list)
    unexpected: list[Fatbin] = field(default_factory=list)


def difference(planned: frozenset[str], found: frozenset[str]) -> str:
    """The predicate of a sentence about something whose images are not the planned ones."""
    clauses = []
    if lacking := planned - found:
        clauses.append(f"lacks {series(sorted(lacking))}")
    if extra := found - planned:
        clauses.append(f"holds {series(sorted(extra))}, against the plan")
    return ", and ".join(clauses)


def wanted_picks(source: SourceRecord, fatbin: Fatbin) -> dict[Image, list[str]]:
    """The images of a source's fatbin that its wanted GPUs pick, each with the names of those GPUs."""
    picks: dict[Image, list[str]] = {}
    for name in source.coverage:
        gpu = gpu_named(name)
        if gpu and name in source.meant_for and (image := GpuQuery(gpu).pick(fatbin)):
            picks.setdefault(image, []).append(name)
    return picks


def match_binaries(manifest: Manifest, binaries: Sequence[Binary]) -> dict[str, Matching]:
    """Pairs the fatbins of each binary that the manifest or the wheel has, by the binary's path in the wheel."""
    unclaimed = {binary.path: binary.fatbins for binary in binaries}
    matchings = {}
    for path, records in manifest.binaries.items():
        if path not in unclaimed:
            unrecorded = {name: fatbins for name, fatbins in unclaimed.items() if name not in manifest.binaries}
            path = _new_path(path, records, unrecorded)
        expected = [_expected(manifest, record) for record in records]
        matchings[path] = _match(expected, unclaimed.pop(path, ()))
    for path, fatbins in unclaimed.items():
        matchings[path] = Matching(unexpected=list(fatbins))
    return matchings


def _new_path(path: str, records: Sequence[FatbinRecord], unrecorded: dict[str, tuple[Fatbin, ...]]) -> str:
    """A binary may have been moved or renamed, as a tool that repairs wheels puts a hash into its name."""
    digests = {record.digest for record in records if record.sources}
    same_name = [name for name in unrecorded if _without_hash(name) == _without_hash(path)]
    same_code = [name for name, fatbins in unrecorded.items() if any(fatbin.digest in digests for fatbin in fatbins)]
    return next(iter(same_name or same_code), path)


def _without_hash(path: str) -> str:
    return re.sub(r"-[0-9a-f]{8}(?=\.)", "", posixpath.basename(path))


def _expected(manifest: Manifest, record: FatbinRecord) -> Expected:
    planned = manifest.planned_images(record.sources, device_linked=record.device_linked)
    return Expected(record.sources, planned.union(record.other_images), record.kernels, record.digest, record.shipped)


def _match(expected: Sequence[Expected], fatbins: Sequence[Fatbin]) -> Matching:
    """Pairs the fatbins that are as they were, and then those that have changed, so that a report can say how."""
    matching = Matching(missing=list(expected), unexpected=list(fatbins))
    _pair_equals(matching, lambda each: each.digest or None, lambda fatbin: fatbin.digest)
    _pair_equals(
        matching, lambda each: (each.images, each.kernels), lambda fatbin: (fatbin.image_names, fatbin.kernels)
    )
    # A fatbin that shares a kernel is that source's, whatever its images. Failing that, one with none may be hollow.
    _pair_the_rest(matching, lambda each, fatbin: not set(each.kernels).isdisjoint(fatbin.kernels))
    _pair_the_rest(matching, lambda each, fatbin: not each.kernels or not fatbin.kernels)
    return matching


def _pair_equals(
    matching: Matching, key_of_expected: Callable[[Expected], Hashable], key_of_fatbin: Callable[[Fatbin], Hashable]
) -> None:
    free = defaultdict(list)
    for fatbin in matching.unexpected:
        free[key_of_fatbin(fatbin)].append(fatbin)
    missing = []
    for each in matching.missing:
        if same := free[key_of_expected(each)]:
            matching.pairs.append(Pair(each, same.pop(0)))
        else:
            missing.append(each)
    matching.missing = missing
    matching.unexpected = [fatbin for same in free.values() for fatbin in same]


def _pair_the_rest(matching: Matching, are_akin: Callable[[Expected, Fatbin], bool]) -> None:
    for each in list(matching.missing):
        akin = [fatbin for fatbin in matching.unexpected if are_akin(each, fatbin)]
        if not akin or not each.shipped:
            continue
        nearest = max(akin, key=lambda fatbin: len(fatbin.image_names & each.images))
        matching.pairs.append(Pair(each, nearest))
        matching.missing.remove(each)
        matching.unexpected = [fatbin for fatbin in matching.unexpected if fatbin is not nearest]
