"""Compares a plan with a project's old build, and finds the declarations that give each file its old images again."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal, NamedTuple

from archbuild.analysis.inference import Declaration, as_target
from archbuild.analysis.old_build import OldBuild
from archbuild.hardware.features import architecture_feature
from archbuild.hardware.gpus import UNKNOWN_GPU, Gpu
from archbuild.hardware.images import CudaImage, Image, in_order, pick
from archbuild.model.project import Recipe
from archbuild.model.target import Target
from archbuild.model.toolkit import Toolkit
from archbuild.planning.base import Base, resolve_base
from archbuild.planning.expansion import all_gpus, with_newest_ptx
from archbuild.planning.selection import select
from archbuild.sources.globs import Glob, pattern_for
from archbuild.wording import series

Images = frozenset[Image]
Effect = Literal["loses-file", "loses-sass", "loses-suffix", "loses-ptx", "other-image", "gains-file"]


class Change(NamedTuple):
    """What becomes of one file on one GPU."""

    gpu: Gpu
    effect: Effect
    old: Image | None
    new: Image | None

    @property
    def is_loss(self) -> bool:
        return self.effect.startswith("loses")


@dataclass(frozen=True)
class Difference:
    """Files that differ from the old build in the same way."""

    files: Sequence[str]
    old: tuple[Image, ...]
    new: tuple[Image, ...]
    changes: Sequence[Change]
    fix: str

    @property
    def is_loss(self) -> bool:
        return any(change.is_loss for change in self.changes)


def changes_between(old: Images, new: Images, toolkit: Toolkit) -> list[Change]:
    """For every GPU, wanted or not."""
    gpus = {*all_gpus(toolkit), *(image.gpu for image in old if image.gpu), UNKNOWN_GPU}
    changes = []
    for gpu in sorted(gpus):
        before, after = pick(old, gpu), pick(new, gpu)
        if effect := _effect(before, after):
            changes.append(Change(gpu, effect, before, after))
        ptx, ptx_after = (pick((image for image in side if image.jit), gpu) for side in (old, new))
        # The GPUs that have only PTX have been counted, and the others need to be only if there are none such.
        if ptx and not ptx_after and before != ptx and not any(pick(old, each) == ptx for each in gpus):
            changes.append(Change(gpu, "loses-ptx", ptx, None))
    return changes


def _effect(old: Image | None, new: Image | None) -> Effect | None:
    if not old or not new:
        return "loses-file" if old else "gains-file" if new else None
    if new.jit and not old.jit:
        return "loses-sass"
    if isinstance(old, CudaImage) and isinstance(new, CudaImage):
        if old.rank[-1] > new.rank[-1]:
            return "loses-suffix"
        # A renamed GPU has two numbers.
        return None if old.rank == new.rank else "other-image"
    return None if old == new else "other-image"


def compare(old: OldBuild) -> list[Difference]:
    """The losses come first."""
    plan = old.resolved.plan
    recipes = {source.name: source.recipes for source in old.resolved.project.sources}
    files: dict[tuple[Images, Images, tuple[Recipe, ...]], list[str]] = defaultdict(list)
    for name, images in sorted(old.images.items()):
        files[images, frozenset(plan.sources[name].device_images), recipes[name]].append(name)

    advice = _Advice([(images, own) for images, _, own in files], old)
    alike: dict[tuple[Images, Images, str], list[str]] = defaultdict(list)
    for (before, after, own), names in files.items():
        if changes_between(before, after, plan.toolkit):
            alike[before, after, advice.fix(before, own)] += names
    differences = [
        Difference(sorted(names), in_order(before), in_order(after), changes_between(before, after, plan.toolkit), fix)
        for (before, after, fix), names in alike.items()
    ]
    return sorted(differences, key=lambda difference: not difference.is_loss)


def _gives(old: Images, recipes: Iterable[Recipe], base: Base) -> bool:
    new = frozenset(image for recipe in recipes for image in select(recipe, base))
    return not changes_between(old, new, base.toolkit)


class _Advice:
    """Tries each fix on the planner before it is given."""

    def __init__(self, kinds: Sequence[tuple[Images, tuple[Recipe, ...]]], old: OldBuild) -> None:
        plan = old.resolved.plan
        self._common = plan.settings.recipe
        self._base = base = resolve_base(plan.targets, plan.toolkit)
        lists = {with_newest_ptx(plan.targets): 'Set ptx = "newest" in [tool.archbuild].'}
        for targets in _lists_for(set(old.images.values())):
            lists.setdefault(targets, f"Set the list, in {plan.targets_from}, to {';'.join(map(str, targets))}.")
        # Another list is no fix if it would change a file that is right.
        right = [kind for kind in kinds if _gives(*kind, base)]
        bases = [(resolve_base(targets, plan.toolkit), fix) for targets, fix in lists.items()]
        self._other_lists = [pair for pair in bases if all(_gives(*kind, pair[0]) for kind in right)]

    def fix(self, old: Images, recipes: tuple[Recipe, ...]) -> str:
        base, toolkit = self._base, self._base.toolkit
        if lacking := [image for image in in_order(old) if not toolkit.spelling(image)]:
            return f"{toolkit} cannot emit {series(lacking)}. Plan with the old build's toolkit, by --toolkit."
        if not any(recipe.enabled for recipe in recipes):
            return "Its group has enabled = false."
        wants = Declaration(wants=_wants_for(old, base))
        fixes = [fix for other, fix in self._other_lists if _gives(old, recipes, other)]
        if wants and _gives(old, [recipe.with_features((), wants.recipe.wants) for recipe in recipes], base):
            # A missing GPU belongs in the list. A suffix belongs to the file, where it survives a release's own list.
            is_a_suffix = all(want.name.endswith(("a", "f")) for want in wants.recipe.wants)
            fixes.insert(0 if is_a_suffix else len(fixes), f"To close it, {wants.advice(toolkit.language)}.")
        if fixes:
            return fixes[0]
        declaration = declaration_for(old, base, self._common)
        if declaration is None:
            return "No declaration closes it, given the `needs`, `wants`, `cover` and `exclude-gpus` of the project."
        if not declaration:
            return "To close it, take away what is declared for it."
        instead = "" if recipes == (self._common,) else ", in place of what is declared for it now"
        return f"To close it, {declaration.advice(toolkit.language)}{instead}."


def _wants_for(old: Images, base: Base) -> tuple[str, ...]:
    own = [str(image) for image in in_order(old) if not image.jit and image not in base.images]
    return tuple(filter(architecture_feature, own))


def declaration_for(old: Images, base: Base, common: Recipe) -> Declaration | None:
    """The simplest that gives every GPU the image that it had. Features come first, since they follow a new list."""
    wants = _wants_for(old, base)
    needs = tuple(filter(architecture_feature, [str(in_order(old)[0].machine_code)]))
    spelt = tuple(map(as_target, in_order(old)))
    for declaration in (
        Declaration(),
        Declaration(wants=wants),
        Declaration(needs=needs),
        Declaration(needs=needs, wants=tuple(want for want in wants if want not in needs)),
        Declaration(images=spelt),
        Declaration(targets=spelt),
    ):
        own = declaration.recipe
        recipe = replace(common.with_features(own.needs, own.wants), images=own.images, targets=own.targets)
        if _gives(old, [recipe], base):
            return declaration
    return None


def _lists_for(image_sets: Collection[Images]) -> Iterator[tuple[Target, ...]]:
    """The lists that an old build may have had: all of its GPUs without suffixes, and then each file's own."""
    every = frozenset(image for images in image_sets for image in images)
    plain = frozenset(replace(image, suffix="") if isinstance(image, CudaImage) else image for image in every)
    for images in (plain, *sorted(image_sets, key=lambda images: (-len(images), str(in_order(images))))):
        sass = [image for image in in_order(images) if not image.jit]
        ptx = {image.machine_code: image for image in in_order(images) if image.jit}
        targets = [Target(image, ptx.pop(image, None)) for image in sass]
        yield (*targets, *(Target(None, image) for image in ptx.values()))


def likeliest_list(old: OldBuild) -> tuple[Target, ...]:
    """The list under which the fewest kinds of file need their images spelt out."""
    toolkit = old.resolved.plan.toolkit
    image_sets = set(old.images.values())

    def awkwardness(targets: tuple[Target, ...]) -> tuple[int, int]:
        found = [declaration_for(images, resolve_base(targets, toolkit), Recipe()) for images in image_sets]
        with_own_list = [each for each in found if each is None or each.targets]
        return len(with_own_list), len([each for each in found if each and each.images])

    return min(_lists_for(image_sets), key=awkwardness)


def declarations_of(old: OldBuild, targets: tuple[Target, ...]) -> dict[Declaration, list[str]]:
    """The patterns of the files that each declaration is for."""
    base = resolve_base(targets, old.resolved.plan.toolkit)
    declare = cache(partial(declaration_for, base=base, common=Recipe()))
    names: dict[Declaration, list[str]] = defaultdict(list)
    for name, images in sorted(old.images.items()):
        found = declare(images)
        # A toolkit that lacks an image would match nothing, and the build will say so.
        names[Declaration(targets=tuple(map(as_target, in_order(images)))) if found is None else found].append(name)
    return {declaration: _patterns(own, old.images) for declaration, own in names.items() if declaration}


def _patterns(names: Sequence[str], compiled: Mapping[str, object]) -> list[str]:
    """A directory's files that end alike get one pattern, if that takes no other file of the old build."""
    others = set(compiled).difference(names)
    by_directory = defaultdict(list)
    for name in names:
        by_directory[posixpath.dirname(name)].append(name)
    patterns: list[str] = []
    for directory, own in by_directory.items():
        backwards = [posixpath.basename(name)[::-1] for name in own]
        common_end = os.path.commonprefix(backwards)[::-1]  # noqa: RUF071 - letters are meant, not directories
        ending = re.search(r"(?:_[^_]*)?\.[^.]*$", common_end)
        pattern = posixpath.join(pattern_for(directory), f"*{pattern_for(ending[0])}") if ending else ""
        is_exact = len(own) > 1 and pattern and not any(map(Glob(pattern).matches, others))
        patterns += [pattern] if is_exact else map(pattern_for, own)
    return patterns
