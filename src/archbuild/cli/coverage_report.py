"""Describes which GPUs binaries run on."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from archbuild.audit.queries import Question
from archbuild.binaries.units import Binary, Unit
from archbuild.hardware.gpus import known_gpus
from archbuild.hardware.images import Coverage, in_order
from archbuild.hardware.releases import driver_needed
from archbuild.reporting.document import Block, Grid, Heading
from archbuild.wording import agree, series

MOST_NAMED = 10
_OUTCOMES: dict[Coverage, str] = {
    "exact": "code of its own",
    "compatible": "compatible code",
    "jit": "only code that the driver must JIT-compile",
    "none": "nothing that runs",
}


def all_gpus(binary: Binary) -> list[Question]:
    own = {entry.image.gpu for unit in binary.units for entry in unit.entries if entry.image}
    known = {gpu for platform in binary.platforms for gpu in known_gpus(platform)}
    return list(map(Question, sorted(known | set(filter(None, own)))))


def counts(binary: Binary, question: Question) -> dict[Coverage, int]:
    found = dict.fromkeys(get_args(Coverage), 0)
    for units in binary.alike_units:
        found[question.coverage(units[0])] += len(units)
    return found


def odd_ones_out(units: Sequence[Unit], question: Question) -> dict[Coverage, list[Unit]]:
    """The units whose coverage is not the commonest."""
    groups = defaultdict(list)
    for unit in units:
        groups[question.coverage(unit)].append(unit)
    # Of equally common ones, the best is the norm.
    usual = max(get_args(Coverage), key=lambda value: len(groups[value]))
    return {value: group for value, group in groups.items() if group and value != usual}


def drivers(binary: Binary) -> dict[str, str | None]:
    """The oldest NVIDIA driver for its SASS and for its PTX, by branch or else by CUDA version."""
    ptx = max((entry.release for unit in binary.units for entry in unit.entries if entry.release), default=None)
    needed = {
        "sass": driver_needed(binary.sass_release, jit=False) if binary.sass_release else None,
        "jit": driver_needed(ptx, jit=True) if ptx else None,
    }
    return {kind: (found[1] or f"CUDA {found[0]}") if found else None for kind, found in needed.items()}


def describe(binaries: Sequence[Binary], questions: Sequence[Question]) -> list[Block]:
    blocks: list[Block] = []
    for binary in (binary for binary in binaries if binary.units):
        blocks.append(Heading(f"{binary.path}: {_units(len(binary.units))}"))
        for question in questions:
            blocks += _answer(binary, question)
        blocks += [] if questions else [coverage_grid(binary, all_gpus(binary)), _sizes(binary)]
        said = {"sass": "its SASS", "jit": "JIT"}
        if needed := [f"{driver} for {said[kind]}" for kind, driver in drivers(binary).items() if driver]:
            blocks.append(f"Oldest driver: {series(needed)}.")
    return blocks + [f"{binary.path}: passed over {binary.passed_over}." for binary in binaries if binary.passed_over]


def coverage_grid(binary: Binary, questions: Sequence[Question]) -> Grid:
    """The GPUs on which nothing runs share a row."""
    found = {question: counts(binary, question) for question in questions}
    dead = [question for question, count in found.items() if count["none"] == len(binary.units)]
    rows = [[q.gpu.described, *(str(n or "") for n in count.values())] for q, count in found.items() if q not in dead]
    others = [[series(q.key for q in dead) if len(dead) < 4 else "any other", "", "", "", str(len(binary.units))]]
    return Grid(["GPU", "Exact", "Compatible", "JIT", "None"], rows + (others if dead else []))


def _sizes(binary: Binary) -> Grid:
    entries = [entry for unit in binary.units for entry in unit.entries]
    units, sizes = Counter(entry.name for entry in entries), Counter[str]()
    for entry in entries:
        sizes[entry.name] += entry.size
    names = dict.fromkeys([*map(str, in_order({entry.image for entry in entries if entry.image})), *units])
    total = sum(sizes.values()) or 1
    return Grid(
        ["Image", "Units", "Bytes", "Share"],
        [[n, str(units[n]), f"{sizes[n]:,}", f"{sizes[n] / total:.0%}"] for n in names],
    )


def _answer(binary: Binary, question: Question) -> Iterator[str]:
    found = {value: count for value, count in counts(binary, question).items() if count}
    verdict = (
        "No" if set(found) == {"none"} else "In part" if "none" in found else "By JIT" if "jit" in found else "Yes"
    )
    yield f"{verdict}: {question} has {series(f'{_OUTCOMES[value]} in {_units(n)}' for value, n in found.items())}."
    for value, units in odd_ones_out(binary.units, question).items():
        for unit in units[:MOST_NAMED]:
            yield f"  {value}: {unit.label} ({' '.join(map(str, in_order(unit.images)))})"
        if len(units) > MOST_NAMED:
            yield f"  {value}: {len(units) - MOST_NAMED} more"


def _units(count: int) -> str:
    return f"{count} {agree(count, 'unit', 'units')}"
