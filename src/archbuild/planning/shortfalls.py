"""Tells the user of every wanted GPU that a file could serve and does not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from archbuild.hardware.features import Feature, has, provides
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import Image, coverage, pick
from archbuild.model.diagnostic import Diagnostic, Level
from archbuild.model.project import Group, Recipe
from archbuild.model.toolkit import Toolkit
from archbuild.planning.advice import Adviser
from archbuild.planning.base import Base, Outcome
from archbuild.planning.selection import allowed_images, excluded_gpus, minimum_release, wants_of
from archbuild.planning.substitutions import jit_cost
from archbuild.wording import agree, series, some_files


@dataclass(frozen=True)
class Batch:
    """Files that have one recipe and end with the same images, which other groups may have added to."""

    recipe: Recipe
    images: frozenset[Image]
    files: tuple[str, ...]


def _level(gpu: Gpu, base: Base) -> Level:
    return "warning" if gpu in base.listed else "note"


def _gap(gpu: Gpu, recipe: Recipe, images: frozenset[Image], toolkit: Toolkit) -> tuple[bool, tuple[Feature, ...]]:
    """Whether the file is of no use on the GPU, and which of its features the GPU goes without."""
    picked = pick(images, gpu)
    declared = (*recipe.needs, *wants_of(gpu, recipe))
    missing = tuple(feature for feature in declared if not provides(picked, [feature], toolkit.version))
    return not provides(picked, recipe.needs, toolkit.version), missing


def _gap_size(gpus: Sequence[Gpu], recipe: Recipe, adviser: Adviser, toolkit: Toolkit) -> tuple[int, int]:
    gaps = [_gap(gpu, recipe, adviser.images(recipe, toolkit), toolkit) for gpu in gpus]
    return sum(unusable for unusable, _ in gaps), sum(len(missing) for _, missing in gaps)


def explain_unserved(batch: Batch, base: Base, adviser: Adviser) -> Iterator[Diagnostic]:
    recipe, toolkit = batch.recipe, base.toolkit
    images = batch.images if adviser.images(recipe, toolkit) else frozenset()
    too_old: dict[tuple[Level, Toolkit, bool, tuple[Feature, ...]], list[Gpu]] = defaultdict(list)
    for gpu in sorted(base.wanted - base.dropped - excluded_gpus(recipe)):
        unusable, missing = _gap(gpu, recipe, images, toolkit)
        if not (unusable or missing) or not has(gpu, recipe.needs):
            continue
        # min() keeps the first of equals, so this is the oldest toolkit that does best.
        best = min([toolkit, *adviser.newer_toolkits(recipe)], key=partial(_gap_size, [gpu], recipe, adviser))
        if best != toolkit:
            too_old[_level(gpu, base), best, unusable, missing].append(gpu)
        elif reason := _other_reason(gpu, batch, base, adviser):
            headline = f"{some_files(batch.files)} {agree(len(batch.files), 'does', 'do')} not serve {gpu.described}."
            yield Diagnostic.of(_level(gpu, base), "target-dropped", headline, *reason, sources=batch.files)

    for (level, best, unusable, missing), gpus in too_old.items():
        names = series(gpu.described for gpu in gpus)
        features = series(feature.name for feature in missing)
        if toolkit.release < (minimum := minimum_release(recipe, toolkit)):
            headline = f"{toolkit} is older than the min-toolkit of {some_files(batch.files)}, which is {minimum}."
        else:
            what = f"{features} for {names}, in" if features else f"code for {names}, in"
            headline = f"{toolkit} cannot build {what} {some_files(batch.files)}."
        there = series(gpus)
        cost = f"The kernels will be missing on {there}." if unusable else f"On {there}, they run without it."
        size = partial(_gap_size, gpus, recipe, adviser)
        installed = adviser.installed_cure(other for other in adviser.installed if size(other) <= size(best))
        cure = f"That needs {best} or later.{installed}"
        yield Diagnostic.of(level, "toolkit-too-old", headline, cost, cure, sources=batch.files)


def _other_reason(gpu: Gpu, batch: Batch, base: Base, adviser: Adviser) -> tuple[str, ...]:
    """Why a GPU is unserved when no newer toolkit would help; nothing if the project chose that."""
    recipe, toolkit = batch.recipe, base.toolkit
    own = adviser.images(recipe, toolkit)
    alone, together = (_gap(gpu, recipe, images, toolkit) for images in (own, batch.images))
    if together[0] > alone[0] or set(together[1]) - set(alone[1]):
        return (
            f"It picks {pick(batch.images, gpu)}, from another group of the same file, before {pick(own, gpu)}.",
            "Take the file out of one group, or give both the same `wants`.",
        )
    if not together[0]:
        return ()
    if not recipe.images:
        needs = series(feature.name for feature in recipe.needs)
        return (
            f"{toolkit} can emit no image for it that provides {needs}.",
            "Use another compiler, or exclude the GPU.",
        )
    entries = [i for i in allowed_images(recipe, toolkit) if i.runs_on(gpu) and provides(i, recipe.needs, None)]
    if not entries:
        return ()
    installed = adviser.installed_cure(other for other in adviser.installed if any(map(other.spelling, entries)))
    return (
        f"{toolkit} cannot emit {series(entries, word='or')}, which `images` allows for it.",
        f"Add an entry to `images` that this toolkit has.{installed}",
    )


def explain_jit(batches: Sequence[Batch], base: Base, adviser: Adviser) -> Iterator[Diagnostic]:
    """The GPUs that an `images` list leaves to PTX."""
    reported = {change.asked.gpu for change in base.changes if change.outcome is Outcome.JIT}
    avoidable: dict[Gpu, list[tuple[Batch, Toolkit]]] = defaultdict(list)
    for batch in (batch for batch in batches if batch.recipe.images):
        intended = []
        for gpu in sorted(base.wanted - excluded_gpus(batch.recipe)):
            if coverage(batch.images, gpu) != "jit":
                continue
            newer = adviser.newer_toolkits(batch.recipe) if gpu in base.listed else ()
            cure = next((toolkit for toolkit in newer if _has_sass(gpu, batch.recipe, toolkit, adviser)), None)
            if not cure:
                intended.append(gpu)
            elif gpu not in reported:
                avoidable[gpu].append((batch, cure))
        if intended:
            yield Diagnostic.of(
                "note",
                "intended-jit",
                f"The driver will JIT-compile {some_files(batch.files)} on {series(intended)}, as `images` asks.",
                sources=batch.files,
            )
    for gpu, found in avoidable.items():
        images_by_file = {name: batch.images for batch, _ in found for name in batch.files}
        installed = adviser.installed_cure(
            other for other in adviser.installed if all(_has_sass(gpu, b.recipe, other, adviser) for b, _ in found)
        )
        yield Diagnostic.of(
            "warning",
            "jit-fallback",
            f"{base.toolkit} can emit none of the SASS that `images` allows for {gpu.described}, "
            f"in {some_files(images_by_file)}.",
            jit_cost(gpu, images_by_file),
            f"That SASS needs CUDA {max(cure.release for _, cure in found)} or later.{installed}",
            sources=tuple(images_by_file),
        )


def _has_sass(gpu: Gpu, recipe: Recipe, toolkit: Toolkit, adviser: Adviser) -> bool:
    return coverage(adviser.images(recipe, toolkit), gpu) in ("exact", "compatible")


def explain_not_built(group: Group, recipe: Recipe, files: tuple[str, ...], base: Base) -> Diagnostic:
    """`files` get no image from `group`."""
    needs = series(feature.name for feature in recipe.needs)
    if base.toolkit.release < (minimum := minimum_release(recipe, base.toolkit)):
        reason = f"{base.toolkit} is older than its min-toolkit, {minimum}"
    elif not base.wanted - excluded_gpus(recipe) and recipe.excluded:
        reason = "it excludes every target"
    elif needs and not any(has(gpu, recipe.needs) for gpu in base.wanted - excluded_gpus(recipe)):
        reason = f"no target has {needs}"
    elif recipe.images:
        reason = f"{base.toolkit} can emit none of its `images` for these targets"
    else:
        reason = f"{base.toolkit} cannot build {needs or 'it'} for these targets"
    headline = f"Group '{group.name}' ({some_files(files) or 'no files'}) is not built: {reason}."
    if group.required:
        cure = f'{group.place} sets if-empty = "error". Add a target that it can serve, or set "skip".'
        return Diagnostic.of("error", "kernel-not-built", headline, cure, sources=files)
    cost = f"{series(group.macros)} {agree(len(group.macros), 'stays', 'stay')} undefined."
    return Diagnostic.of("note", "kernel-not-built", headline, cost, sources=files)
