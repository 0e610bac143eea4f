"""Tells the user of every wanted GPU that a file could serve and does not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from archbuild.hardware.facts import Release
from archbuild.hardware.features import Feature, has, provides_on
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import Image, coverage, pick
from archbuild.model.diagnostic import Diagnostic, Level
from archbuild.model.project import Recipe
from archbuild.model.toolkit import Toolkit
from archbuild.planning.advice import Adviser
from archbuild.planning.base import Base, Outcome
from archbuild.planning.selection import allowed_images, excluded_gpus, is_asked_for, minimum_release, wants_of
from archbuild.planning.substitutions import jit_cost
from archbuild.wording import agree, series, some_files


@dataclass(frozen=True)
class Batch:
    """Files that have one recipe and end with the same images, which other groups may have added to."""

    recipe: Recipe
    images: frozenset[Image]
    files: tuple[str, ...]


class _Gap(NamedTuple):
    """What a GPU does not get from a file."""

    unusable: bool
    """Whether it picks no image that provides what the file needs."""
    missing: tuple[Feature, ...]
    """The declared features that it has and goes without."""

    def is_worse_than(self, other: "_Gap") -> bool:
        return (self.unusable and not other.unusable) or not set(self.missing) <= set(other.missing)


class _TooOld(NamedTuple):
    """A gap that a newer toolkit would close. GPUs with the same one share a diagnostic."""

    level: Level
    gap: _Gap


class _Reason(NamedTuple):
    """Why a GPU goes unserved, and what to do."""

    cause: str
    fix: str


def _level(gpu: Gpu, base: Base) -> Level:
    """The user named a listed GPU, and may never have thought of a reached one."""
    return "warning" if gpu in base.listed else "note"


def _gap(gpu: Gpu, recipe: Recipe, images: frozenset[Image], toolkit: Toolkit) -> _Gap:
    picked = pick(images, gpu)
    declared = (*recipe.needs, *wants_of(gpu, recipe))
    missing = tuple(feature for feature in declared if not provides_on(gpu, picked, [feature], toolkit.version))
    return _Gap(not provides_on(gpu, picked, recipe.needs, toolkit.version), missing)


def _gap_size(gpus: Sequence[Gpu], recipe: Recipe, adviser: Adviser, toolkit: Toolkit) -> tuple[int, int]:
    """A measure by which to compare toolkits: first the GPUs that are lost, then the features."""
    gaps = [_gap(gpu, recipe, adviser.images(recipe, toolkit), toolkit) for gpu in gpus]
    return sum(gap.unusable for gap in gaps), sum(len(gap.missing) for gap in gaps)


def explain_unserved(batch: Batch, base: Base, adviser: Adviser) -> Iterator[Diagnostic]:
    """Reports each wanted GPU that has what the files need, and yet goes without them or without a feature."""
    recipe = batch.recipe
    toolkit = base.toolkit
    if not is_asked_for(recipe, base):
        return
    base = base.for_recipe(recipe)
    # A group that gives no image gets no credit for those that another group gave the same files.
    images = batch.images if adviser.images(recipe, toolkit) else frozenset()
    too_old: dict[_TooOld, dict[Gpu, Toolkit]] = defaultdict(dict)
    unserved: dict[tuple[Level, _Reason], list[Gpu]] = defaultdict(list)
    for gpu in sorted(base.wanted - base.dropped - excluded_gpus(recipe)):
        gap = _gap(gpu, recipe, images, toolkit)
        if not (gap.unusable or gap.missing) or not has(gpu, recipe.needs):
            continue
        # min() keeps the first of equals, so this is the oldest toolkit that does best.
        best = min([toolkit, *adviser.newer_toolkits(recipe)], key=partial(_gap_size, [gpu], recipe, adviser))
        if best != toolkit:
            too_old[_TooOld(_level(gpu, base), gap)][gpu] = best
        elif reason := _other_reason(gpu, batch, base, adviser):
            unserved[_level(gpu, base), reason].append(gpu)
    for (level, reason), gpus in unserved.items():
        subject = f"{some_files(batch.files)} {agree(len(batch.files), 'does', 'do')}"
        summary = f"{subject} not serve {series(gpu.described for gpu in gpus)}."
        yield Diagnostic("target-dropped", level, summary, batch.files, cost=reason.cause, fix=reason.fix)
    for case, newer_by_gpu in too_old.items():
        yield _toolkit_too_old(case, newer_by_gpu, batch, toolkit, adviser)


def _toolkit_too_old(
    case: _TooOld, newer_by_gpu: dict[Gpu, Toolkit], batch: Batch, toolkit: Toolkit, adviser: Adviser
) -> Diagnostic:
    files = some_files(batch.files)
    gpus = list(newer_by_gpu)
    newer = max(newer_by_gpu.values(), key=lambda each: each.release)
    minimum = minimum_release(batch.recipe, toolkit)
    if toolkit.release < minimum:
        summary = f"{toolkit} is older than the min-toolkit of {files}, which is {minimum}."
    else:
        what = series(feature.name for feature in case.gap.missing) or "code"
        summary = f"{toolkit} cannot build {what} for {series(gpu.described for gpu in gpus)}, in {files}."

    if case.gap.unusable:
        cost = f"The kernels will be missing on {series(gpus)}."
    else:
        cost = f"On {series(gpus)}, they run without it."

    size = partial(_gap_size, gpus, batch.recipe, adviser)
    as_good = [other for other in adviser.installed if size(other) <= size(newer)]
    fix = f"That needs {newer} or later.{adviser.catch_of(newer.release)}{adviser.installed_fix(as_good)}"
    return Diagnostic("toolkit-too-old", case.level, summary, batch.files, cost=cost, fix=fix)


def _other_reason(gpu: Gpu, batch: Batch, base: Base, adviser: Adviser) -> _Reason | None:
    """Why a GPU is unserved when no newer toolkit would help; None if the project chose that."""
    recipe = batch.recipe
    toolkit = base.toolkit
    own_images = adviser.images(recipe, toolkit)
    with_other_groups = _gap(gpu, recipe, batch.images, toolkit)
    if with_other_groups.is_worse_than(_gap(gpu, recipe, own_images, toolkit)):
        return _Reason(
            f"It picks {pick(batch.images, gpu)}, from another group of the same file, before {pick(own_images, gpu)}.",
            "Take the file out of one group, or give both the same `wants`.",
        )
    if not with_other_groups.unusable:
        return None
    if not recipe.images:
        needs = series(feature.name for feature in recipe.needs)
        which = f" that provides {needs}" if needs else ""
        return _Reason(f"{toolkit} can emit no image for that{which}.", "Use another compiler, or `exclude-gpus`.")

    running = [image for image in allowed_images(recipe, toolkit) if image.runs_on(gpu)]
    entries = [image for image in running if provides_on(gpu, image, recipe.needs, None)]
    if not entries:
        return None
    able = [other for other in adviser.installed if any(map(other.spelling, entries))]
    return _Reason(
        f"{toolkit} cannot emit {series(entries, word='or')}, which `images` allows for it.",
        f"Add an entry to `images` that this toolkit has.{adviser.installed_fix(able)}",
    )


def explain_jit(batches: Sequence[Batch], base: Base, adviser: Adviser) -> Iterator[Diagnostic]:
    """Reports the GPUs that an `images` list leaves to PTX: a note if it means to, else a warning."""
    avoidable: dict[Gpu, dict[Batch, Toolkit]] = defaultdict(dict)
    for batch in batches:
        if not batch.recipe.images or not is_asked_for(batch.recipe, base):
            continue
        own = base.for_recipe(batch.recipe)
        already_reported = {change.asked.gpu for change in own.changes if change.outcome is Outcome.JIT}
        intended = []
        for gpu in sorted(own.wanted - excluded_gpus(batch.recipe)):
            if coverage(batch.images, gpu) != "jit":
                continue
            newer = _first_with_sass(gpu, batch.recipe, adviser) if gpu in own.listed else None
            if not newer:
                intended.append(gpu)
            elif gpu not in already_reported:
                avoidable[gpu][batch] = newer
        if intended:
            summary = f"The driver will JIT-compile {some_files(batch.files)} on {series(intended)}, as `images` asks."
            yield Diagnostic("intended-jit", "note", summary, batch.files)
    gpus_by_batches = defaultdict(list)
    for gpu, newer_by_batch in avoidable.items():
        gpus_by_batches[tuple(newer_by_batch)].append(gpu)
    for alike, gpus in gpus_by_batches.items():
        release = max(newer.release for gpu in gpus for newer in avoidable[gpu].values())
        yield _avoidable_jit(gpus, alike, release, base.toolkit, adviser)


def _avoidable_jit(
    gpus: list[Gpu], batches: Sequence[Batch], release: Release, toolkit: Toolkit, adviser: Adviser
) -> Diagnostic:
    images_by_file = {name: batch.images for batch in batches for name in batch.files}
    able = []
    for other in adviser.installed:
        if all(_has_sass(gpu, batch.recipe, other, adviser) for batch in batches for gpu in gpus):
            able.append(other)
    return Diagnostic(
        "jit-fallback",
        "warning",
        f"{toolkit} can emit none of the SASS that `images` allows for {series(gpu.described for gpu in gpus)}, "
        f"in {some_files(images_by_file)}.",
        tuple(images_by_file),
        cost=jit_cost(gpus, images_by_file),
        fix=f"That SASS needs CUDA {release} or later.{adviser.catch_of(release)}{adviser.installed_fix(able)}",
    )


def _first_with_sass(gpu: Gpu, recipe: Recipe, adviser: Adviser) -> Toolkit | None:
    """The oldest later release with which the recipe gives the GPU machine code."""
    for toolkit in adviser.newer_toolkits(recipe):
        if _has_sass(gpu, recipe, toolkit, adviser):
            return toolkit
    return None


def _has_sass(gpu: Gpu, recipe: Recipe, toolkit: Toolkit, adviser: Adviser) -> bool:
    return coverage(adviser.images(recipe, toolkit), gpu) in ("exact", "compatible")
