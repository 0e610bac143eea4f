"""Finds the declaration under which the planner gives a file only images that work, and every GPU its best one."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from archbuild.hardware.features import BUILTIN_FEATURES, Feature, narrowest_first
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import CudaImage, Image, in_order, pick
from archbuild.model.project import Recipe
from archbuild.model.target import Target
from archbuild.planning.base import Base, resolve_base
from archbuild.planning.selection import select
from archbuild.probing.probe import Probe
from archbuild.probing.survey import Survey, variants


@dataclass(frozen=True)
class Declaration:
    needs: tuple[str, ...] = ()
    wants: tuple[str, ...] = ()
    images: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.needs or self.wants or self.images)

    def __str__(self) -> str:
        """As advice."""
        if self.images:
            return f"put it in a group with images = {json.dumps(self.images)}"
        lines = (
            f"`// {verb}: {', '.join(names)}`"
            for verb, names in (("needs", self.needs), ("wants", self.wants))
            if names
        )
        return f"declare {' and '.join(lines)}" if self else "declare nothing"


def survey_for(probe: Probe, base: Base) -> Survey:
    """Beyond the wanted GPUs it takes all others that are sold, since a file may be written for one of those."""
    sold = (image.gpu for image in probe.toolkit.plain_images if image.gpu and image.gpu.products)
    return Survey(probe, sorted({*base.wanted, *(gpu for gpu in sold if not gpu.tegra)}))


def infer(survey: Survey, base: Base) -> Declaration:
    working = {gpu: good for gpu in survey.gpus if (good := list(filter(survey.works, variants(gpu, survey.probe))))}
    everything = resolve_base(tuple(Target.for_gpu(gpu, "", "") for gpu in survey.gpus), base.toolkit)
    found = {f for images in working.values() for image in images for f in survey.features(image)}
    # Among equals, the data lists the more demanding feature later.
    used = narrowest_first((f for f in reversed(list(BUILTIN_FEATURES.values())) if f in found), survey.platform)
    used.sort(key=lambda feature: feature.is_format)
    # A declaration that holds for every GPU stays right when the list grows; failing that, one for this list will do.
    for bases in ([everything, base], [base]):
        for recipe in _candidates(used):
            if all(_fits(recipe, each, survey, working) for each in bases):
                recipe = _with_wants(recipe, used, bases[::-1], survey, working)
                return Declaration(_names(recipe.needs), _names(recipe.wants))
    best = (max(images, key=lambda image: (len(survey.features(image)), _reach(image))) for images in working.values())
    return Declaration(images=tuple(str(Target(image)) for image in in_order(best)))


def _reach(image: Image) -> int:
    return ("a", "f", "").index(image.suffix) if isinstance(image, CudaImage) else 0


def _names(features: Sequence[Feature]) -> tuple[str, ...]:
    return tuple(feature.name for feature in features)


def _candidates(used: Sequence[Feature]) -> Iterator[Recipe]:
    for count in range(3):
        yield from (Recipe(needs=needs) for needs in combinations(used, count))
    # A file may work everywhere and yet need a suffix on some GPUs.
    yield from (Recipe(wants=(feature,)) for feature in used)


def _fits(recipe: Recipe, base: Base, survey: Survey, working: dict[Gpu, list[Image]]) -> bool:
    """Every image works and has the declared instructions, and no GPU on which the file can work is lost."""
    images = [image for image in select(recipe, base) if isinstance(image, CudaImage) or not image.jit]
    for image in images:
        declared = {*recipe.needs, *(() if image in base.images else recipe.wants)}
        promised = {feature for feature in declared if feature.provided_by(image, base.toolkit.version)}
        if not survey.works(image) or not promised <= survey.features(image):
            return False
    able = [gpu for gpu in base.wanted - base.dropped if gpu in working]
    return all(pick(images, gpu) for gpu in able) and bool(able or recipe.needs)


def _with_wants(
    recipe: Recipe, used: Sequence[Feature], bases: Sequence[Base], survey: Survey, working: dict[Gpu, list[Image]]
) -> Recipe:
    def forgone(candidate: Recipe) -> int:
        """How many features the GPUs' best code uses, and the code that they would pick does not."""
        picks = ((gpu, pick(select(candidate, base), gpu)) for base in bases for gpu in base.wanted & working.keys())
        return sum(len(survey.features(working[gpu][-1]) - survey.features(image)) for gpu, image in picks if image)

    while forgone(recipe):
        wider = (replace(recipe, wants=(*recipe.wants, feature)) for feature in used if feature not in recipe.wants)
        fitting = (each for each in wider if all(_fits(each, base, survey, working) for base in bases))
        best = min([recipe, *fitting], key=forgone)
        if best is recipe:
            break
        recipe = best
    return recipe
