"""Pairs the units that should be in a binary with those that are. A unit has no name, so its kernels stand for one."""

from collections.abc import Sequence
from dataclasses import dataclass

from archbuild.binaries.units import Unit
from archbuild.wording import series


@dataclass(frozen=True, eq=False)
class Expected:
    sources: tuple[str, ...]
    """Empty for code from another library."""
    images: frozenset[str]
    kernels: tuple[str, ...]


def names_of(unit: Unit) -> frozenset[str]:
    return frozenset(map(str, unit.images))


def difference(planned: frozenset[str], found: frozenset[str]) -> str:
    lacks = [f"lacks {series(sorted(planned - found))}"] if planned - found else []
    holds = [f"holds {series(sorted(found - planned))}, against the plan"] if found - planned else []
    return ", and ".join(lacks + holds)


def match_units(
    expected: Sequence[Expected], units: Sequence[Unit], *, exact: bool = False
) -> tuple[list[tuple[Expected, Unit]], list[Expected], list[Unit]]:
    """The pairs, then what is left of either side."""
    free: dict[tuple[frozenset[str], tuple[str, ...]], list[Unit]] = {}
    for unit in units:
        free.setdefault((names_of(unit), unit.kernels), []).append(unit)
    pairs, missing = [], []
    for each in expected:
        if same := free.get((each.images, each.kernels)):
            pairs.append((each, same.pop(0)))
        else:
            missing.append(each)
    left = [unit for same in free.values() for unit in same]
    # A unit that shares a kernel is that source's, whatever its images. Failing that, one that has none may be hollow.
    for by_kernel in () if exact else (True, False):
        for each in list(missing):
            akin = [
                u
                for u in left
                if (set(u.kernels) & set(each.kernels) if by_kernel else not (u.kernels and each.kernels))
            ]
            if akin:
                unit = max(akin, key=lambda unit: len(names_of(unit) & each.images))
                pairs.append((each, unit))
                missing.remove(each)
                left = [other for other in left if other is not unit]
    return pairs, missing, left
