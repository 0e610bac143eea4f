"""Finds the declaration under which the planner gives a file only images that work, and every GPU its best one."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from archbuild.hardware.features import BUILTIN_FEATURES, Feature, narrowest_first
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import Image, in_order, pick
from archbuild.model.project import Recipe
from archbuild.model.target import Target
from archbuild.planning.base import Base, resolve_base
from archbuild.planning.selection import select
from archbuild.probing.survey import Survey, readable

_MOST_NEEDS = 2


@dataclass(frozen=True)
class Declaration:
    """What a file should declare. It is false when that is nothing."""

    needs: tuple[str, ...] = ()
    wants: tuple[str, ...] = ()
    images: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.needs or self.wants or self.images)

    @property
    def advice(self) -> str:
        """A clause that tells the user to declare it."""
        if self.images:
            return f"put it in a group with images = {json.dumps(self.images)}"
        comments = []
        if self.needs:
            comments.append(f"`// needs: {', '.join(self.needs)}`")
        if self.wants:
            comments.append(f"`// wants: {', '.join(self.wants)}`")
        return f"declare {' and '.join(comments) or 'nothing'}"


def infer(survey: Survey, base: Base) -> Declaration:
    """Tries declarations on the planner, from the simplest on, and falls back on a list of the images that work."""
    inference = _Inference(survey)
    every_gpu = resolve_base(tuple(map(Target.for_gpu, survey.gpus)), base.toolkit)
    # A declaration that holds for every GPU stays right when the list grows; failing that, one for this list will do.
    for bases in ([every_gpu, base], [base]):
        for recipe in inference.candidates():
            if inference.fits(recipe, bases):
                recipe = inference.with_wants(recipe, bases)
                return Declaration(_names(recipe.needs), _names(recipe.wants))
    return Declaration(images=tuple(str(Target(image)) for image in inference.best_images()))


def _names(features: Sequence[Feature]) -> tuple[str, ...]:
    return tuple(feature.name for feature in features)


class _Inference:
    """Judges declarations by what a survey found."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._working: dict[Gpu, list[Image]] = {}
        found: set[Feature] = set()
        working = survey.working_images()
        for gpu in survey.gpus:
            for image in survey.telling_images(gpu):
                if image in working:
                    self._working.setdefault(gpu, []).append(image)
                    found |= survey.features(image)
        # Among equals, the data lists the more demanding feature later.
        used = [feature for feature in reversed(list(BUILTIN_FEATURES.values())) if feature in found]
        self._used = sorted(narrowest_first(used, survey.platform), key=lambda feature: feature.is_format)

    def candidates(self) -> Iterator[Recipe]:
        """No declaration first, then ever more needs, the narrowest features first."""
        for count in range(_MOST_NEEDS + 1):
            for needs in combinations(self._used, count):
                yield Recipe(needs=needs)
        # A file may work everywhere and yet need a suffix on some GPUs.
        for feature in self._used:
            yield Recipe(wants=(feature,))

    def fits(self, recipe: Recipe, bases: Sequence[Base]) -> bool:
        return all(self._fits(recipe, base) for base in bases)

    def _fits(self, recipe: Recipe, base: Base) -> bool:
        """Every image works and has the declared instructions, and no GPU on which the file can work is lost."""
        images = readable(select(recipe, base))
        for image in images:
            # `wants` allows a base image to fall back on other code.
            declared = recipe.needs if image in base.images else (*recipe.needs, *recipe.wants)
            promised = {feature for feature in declared if feature.provided_by(image, base.toolkit.version)}
            if not self._survey.works(image) or not promised <= self._survey.features(image):
                return False
        able = [gpu for gpu in base.wanted - base.dropped if gpu in self._working]
        if not able:
            return bool(recipe.needs)
        return all(pick(images, gpu) for gpu in able)

    def with_wants(self, recipe: Recipe, bases: Sequence[Base]) -> Recipe:
        """Adds the most useful want, for as long as one gives some GPU better code."""
        while self._forgone(recipe, bases):
            options = [recipe]
            for feature in self._used:
                wider = replace(recipe, wants=(*recipe.wants, feature))
                if feature not in recipe.wants and self.fits(wider, bases):
                    options.append(wider)
            best = min(options, key=lambda option: self._forgone(option, bases))
            if best is recipe:
                break
            recipe = best
        return recipe

    def _forgone(self, recipe: Recipe, bases: Sequence[Base]) -> int:
        """How many features the GPUs' best code uses, and the code that they would pick does not."""
        count = 0
        for base in bases:
            images = select(recipe, base)
            for gpu in base.wanted & self._working.keys():
                if picked := pick(images, gpu):
                    count += len(self._survey.features(self._working[gpu][-1]) - self._survey.features(picked))
        return count

    def best_images(self) -> tuple[Image, ...]:
        """For each GPU, the working image with most features. Of equals, that is the one that runs on most GPUs."""

        def feature_count(image: Image) -> int:
            return len(self._survey.features(image))

        # max() keeps the first of equals, and each GPU's images start with the plain one.
        best = []
        for gpu in self._working:
            best.append(max(filter(self._survey.works, self._survey.own_images(gpu)), key=feature_count))
        return in_order(best)
