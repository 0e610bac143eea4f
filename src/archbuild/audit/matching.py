"""Pairs the units that should be in a binary with those that are. A unit has no name, so its kernels stand for one."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from archbuild.binaries.units import Unit
from archbuild.wording import series


@dataclass(frozen=True, eq=False)
class Expected:
    """A unit that a binary should have."""

    sources: tuple[str, ...]
    """Empty for code from another library."""
    images: frozenset[str]
    kernels: tuple[str, ...]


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


def match_exactly(expected: Sequence[Expected], units: Sequence[Unit]) -> Matching:
    """Pairs those that have the same images and the same kernels."""
    free: dict[tuple[frozenset[str], tuple[str, ...]], list[Unit]] = defaultdict(list)
    for unit in units:
        free[unit.image_names, unit.kernels].append(unit)
    matching = Matching()
    for each in expected:
        if same := free[each.images, each.kernels]:
            matching.pairs.append(Pair(each, same.pop(0)))
        else:
            matching.missing.append(each)
    matching.unexpected = [unit for same in free.values() for unit in same]
    return matching


def match_loosely(expected: Sequence[Expected], units: Sequence[Unit]) -> Matching:
    """Also pairs units that have changed, so that a report can say how."""
    matching = match_exactly(expected, units)
    # A unit that shares a kernel is that source's, whatever its images. Failing that, one with none may be hollow.
    _pair_the_rest(matching, lambda each, unit: not set(each.kernels).isdisjoint(unit.kernels))
    _pair_the_rest(matching, lambda each, unit: not each.kernels or not unit.kernels)
    return matching


def _pair_the_rest(matching: Matching, are_akin: Callable[[Expected, Unit], bool]) -> None:
    for each in list(matching.missing):
        akin = [unit for unit in matching.unexpected if are_akin(each, unit)]
        if not akin:
            continue
        nearest = max(akin, key=lambda unit: len(unit.image_names & each.images))
        matching.pairs.append(Pair(each, nearest))
        matching.missing.remove(each)
        matching.unexpected = [unit for unit in matching.unexpected if unit is not nearest]
