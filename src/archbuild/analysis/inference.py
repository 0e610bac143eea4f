"""Finds the declaration under which the planner gives a file only usable images, and loses no working kernel."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from archbuild.analysis.probe import Probe
from archbuild.analysis.survey import Survey, readable
from archbuild.audit.dark_code import DarkCode, find_dark_code
from archbuild.binaries.mangling import kernel_label
from archbuild.config.features import look_up
from archbuild.config.targets import parse_targets
from archbuild.hardware.features import BUILTIN_FEATURES, Feature, architecture_feature, narrowest_first
from archbuild.hardware.gpus import Gpu, known_gpus
from archbuild.hardware.images import Image, in_order, pick
from archbuild.model.project import Recipe
from archbuild.model.target import Target
from archbuild.model.toolkit import Language
from archbuild.planning.base import Base, resolve_base
from archbuild.planning.selection import select, without_conflicts
from archbuild.wording import agree, series

_MOST_NEEDS = 2

_MOST_KERNELS_NAMED = 4


@dataclass(frozen=True)
class Declaration:
    """What a file should declare. It is false when that is nothing."""

    needs: tuple[str, ...] = ()
    wants: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.needs or self.wants or self.images or self.targets)

    @property
    def recipe(self) -> Recipe:
        """What the planner makes of it."""
        return Recipe(
            needs=look_up(self.needs, BUILTIN_FEATURES, ""),
            wants=look_up(self.wants, BUILTIN_FEATURES, ""),
            images=parse_targets(";".join(self.images), ""),
            targets=parse_targets(";".join(self.targets), ""),
        )

    def advice(self, language: Language) -> str:
        """A clause that tells the user to declare it, in a file of this language."""
        if self.targets:
            return f"put it in a group with targets = {json.dumps(self.targets)}"
        if self.images:
            return f"put it in a group with images = {json.dumps(self.images)}"
        comments = []
        if self.needs:
            comments.append(f"`{language.comment} needs: {', '.join(self.needs)}`")
        if self.wants:
            comments.append(f"`{language.comment} wants: {', '.join(self.wants)}`")
        return f"declare {' and '.join(comments) or 'nothing'}"

    def fix_for(self, probe: Probe) -> str:
        """A sentence that tells the user to give a faulty file this declaration."""
        instead = ", in place of what it declares now" if probe.planned.needs or probe.planned.wants else ""
        return f"To fix it, {self.advice(probe.toolkit.language)}{instead}."


def infer(survey: Survey, base: Base) -> Declaration:
    """Tries declarations on the planner, from the simplest on, and falls back on a list of the images that work."""
    inference = _Inference(survey)
    every_gpu = resolve_base(tuple(map(Target.for_gpu, survey.gpus)), base.toolkit)
    # A declaration that holds for every GPU stays right when the list grows; failing that, one for this list will do.
    attempts = [
        (inference.by_features(), [every_gpu, base]),
        (inference.by_oldest_architecture(), [every_gpu, base]),
        (inference.by_features(), [base]),
    ]
    for candidates, bases in attempts:
        for recipe in candidates:
            if inference.fits(recipe, bases):
                recipe = inference.without_dark_code(inference.with_wants(recipe, bases), base)
                return Declaration(_names(recipe.needs), _names(recipe.wants))
    images = inference.best_images(base)
    lacking = [image for dark in dark_code_of(survey, images, base.wanted) for image in dark.having]
    images = in_order(without_conflicts({*images, *filter(survey.is_usable, lacking)}))
    return Declaration(images=tuple(map(as_target, images)))


def dark_code_of(survey: Survey, images: Iterable[Image], gpus: Iterable[Gpu]) -> list[DarkCode]:
    """What the file would lose on these GPUs, if it had these images."""
    own_images = {gpu: survey.own_images(gpu) for gpu in sorted(gpus)}
    return find_dark_code(survey.probe, str(survey.probe.source.path), in_order(readable(images)), own_images)


def _names(features: Sequence[Feature]) -> tuple[str, ...]:
    return tuple(feature.name for feature in features)


def as_target(image: Image) -> str:
    return str(image) if image.jit else str(Target(image))


def _architectures_of(images: Iterable[Image]) -> list[Feature]:
    """Each NVIDIA image as a feature, such as `sm_80`. AMD's give none."""
    return [feature for image in images if (feature := architecture_feature(str(image)))]


class _Inference:
    """Judges declarations by what a survey found."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._usable = survey.usable_images()
        self._best: dict[Gpu, Image] = {}
        """The most capable usable image of each GPU that has one."""
        found: set[Feature] = set()
        for gpu in survey.gpus:
            for image in survey.telling_images(gpu):
                if image in self._usable:
                    self._best[gpu] = image
                    found |= survey.features(image)
        # Among equals, the data lists the more demanding feature later.
        used = [feature for feature in reversed(list(BUILTIN_FEATURES.values())) if feature in found]
        self._used = sorted(narrowest_first(used, survey.platform), key=lambda feature: feature.is_format)

    def by_features(self) -> Iterator[Recipe]:
        """No declaration first, then ever more needs, the narrowest features first."""
        for count in range(_MOST_NEEDS + 1):
            for needs in combinations(self._used, count):
                yield Recipe(needs=needs)
        # A file may work everywhere and yet need a suffix on some GPUs.
        for feature in self._used:
            yield Recipe(wants=(feature,))

    def by_oldest_architecture(self) -> Iterator[Recipe]:
        """Recipes such as `needs: sm_80`, for a file that works from some GPU on, though it uses no known feature."""
        plain = [image for image in self._usable if not image.suffixed]
        for oldest in _architectures_of(plain[:1]):
            yield Recipe(needs=(oldest,))
            for feature in self._used:
                yield Recipe(needs=(oldest,), wants=(feature,))

    def fits(self, recipe: Recipe, bases: Sequence[Base]) -> bool:
        return all(self._fits(recipe, base) for base in bases)

    def _fits(self, recipe: Recipe, base: Base) -> bool:
        """Every image is usable and has the declared instructions, and nothing that can work is left out."""
        images = readable(select(recipe, base))
        if not all(self._keeps_its_promise(image, recipe, base) for image in images):
            return False
        able = [gpu for gpu in base.wanted - base.dropped if gpu in self._best]
        if not all(pick(images, gpu) for gpu in able):
            return False
        return not self._loses_what_works(images, base)

    def _keeps_its_promise(self, image: Image, recipe: Recipe, base: Base) -> bool:
        # `wants` allows a base image to fall back on other code.
        declared = recipe.needs if image in base.images else (*recipe.needs, *recipe.wants)
        # An architecture has no instructions by which it could be known.
        promised = {each for each in declared if each in self._used and each.provided_by(image, base.toolkit.version)}
        return self._survey.is_usable(image) and promised <= self._survey.features(image)

    def _loses_what_works(self, images: Sequence[Image], base: Base) -> bool:
        """Whether a file that declares nothing has usable PTX, or a working kernel on any GPU, that these lack."""
        if any(ptx not in images for ptx in self._usable_ptx(base)):
            return True
        for gpu in known_gpus(base.toolkit.platform):
            if self._is_a_step_back(pick(images, gpu), pick(readable(base.images), gpu)):
                return True
        return False

    def _usable_ptx(self, base: Base) -> list[Image]:
        return [image for image in readable(base.images) if image.jit and self._survey.is_usable(image)]

    def _is_a_step_back(self, image: Image | None, before: Image | None) -> bool:
        """For one GPU, which picks `image` in place of `before`."""
        if image == before or not before or not self._survey.is_usable(before):
            return False
        return not image or bool(self._kernels_forgone(image, before))

    def _kernels_forgone(self, image: Image, better: Image) -> frozenset[str]:
        return self._survey.working_kernels(better).intersection(self._survey.hollow_kernels(image))

    def with_wants(self, recipe: Recipe, bases: Sequence[Base]) -> Recipe:
        """Adds the most useful want, for as long as one gives some GPU better code."""
        while self._forgone(recipe, bases):
            # A feature says why an image is wanted, and an architecture does not.
            wider = self._with_best_of(self._used, recipe, bases)
            wider = wider or self._with_best_of(_architectures_of(self._usable), recipe, bases)
            if not wider:
                break
            recipe = wider
        return recipe

    def without_dark_code(self, recipe: Recipe, base: Base) -> Recipe:
        """Adds a want for each image that has lines of its own, though it has no feature to tell it by."""
        for dark in dark_code_of(self._survey, select(recipe, base), base.wanted):
            wider = replace(recipe, wants=tuple(dict.fromkeys((*recipe.wants, *_architectures_of(dark.having)))))
            if self.fits(wider, [base]):
                recipe = wider
        return recipe

    def _with_best_of(self, wants: Sequence[Feature], recipe: Recipe, bases: Sequence[Base]) -> Recipe | None:
        """None if no want among these helps."""
        options = [recipe]
        for feature in wants:
            wider = replace(recipe, wants=(*recipe.wants, feature))
            if feature not in recipe.wants and self.fits(wider, bases):
                options.append(wider)
        best = min(options, key=lambda option: self._forgone(option, bases))
        return None if best is recipe else best

    def _forgone(self, recipe: Recipe, bases: Sequence[Base]) -> int:
        """How many features and working kernels the GPUs' best code has, and the code that they would pick has not."""
        count = 0
        for base in bases:
            images = readable(select(recipe, base))
            for gpu in base.wanted & self._best.keys():
                if picked := pick(images, gpu):
                    count += len(self._survey.features(self._best[gpu]) - self._survey.features(picked))
                    count += len(self._kernels_forgone(picked, self._best[gpu]))
        return count

    def best_images(self, base: Base) -> tuple[Image, ...]:
        """For each GPU, the usable image that does most, and of equals the one that runs on most GPUs. Then any PTX."""

        def merit(image: Image) -> tuple[int, int]:
            return len(self._survey.working_kernels(image)), len(self._survey.features(image))

        best = self._usable_ptx(base)
        for gpu in self._best:
            before = pick(readable(base.images), gpu)
            usable = filter(self._survey.is_usable, self._survey.own_images(gpu))
            # max() keeps the first of equals, and each GPU's images start with the plain one.
            if options := [image for image in usable if not self._is_a_step_back(image, before)]:
                best.append(max(options, key=merit))
        return in_order(best)


def caveats(declaration: Declaration, survey: Survey, base: Base) -> list[str]:
    """A sentence or two for each. A declaration is for a whole file, and so cannot be right for every mixed one."""
    images = select(declaration.recipe, base)
    found = [*_hollow_in_part(images, survey, base), *_left_out(images, survey, base)]
    if declaration.images:
        found.append(
            f"{survey.probe.source.name} fits no feature, so it gets a list of images. "
            "A GPU that you add to the targets later gets the file only if one of those runs on it."
        )
    return found


def _hollow_in_part(images: Collection[Image], survey: Survey, base: Base) -> Iterator[str]:
    """Names the hollow kernels of a file that keeps its GPUs for the sake of its other kernels."""
    gpus_by_kernels: dict[frozenset[str], list[Gpu]] = defaultdict(list)
    for gpu in sorted(base.wanted):
        picked = pick(readable(images), gpu)
        if picked and (hollow := survey.hollow_kernels(picked)):
            gpus_by_kernels[frozenset(hollow.values())].append(gpu)
    for kernels, gpus in gpus_by_kernels.items():
        names = series(sorted(kernels), limit=_MOST_KERNELS_NAMED)
        yield (
            f"{survey.probe.source.name} is still built for {series(gpus)}, since some of its kernels work there. "
            f"But {names} {agree(len(kernels), 'is', 'are')} hollow there, and must not be launched. "
            "A kernel in a file of its own could declare what it needs."
        )


def _left_out(images: Collection[Image], survey: Survey, base: Base) -> Iterator[str]:
    """One kernel that does not compile for a GPU takes the whole file away from it."""
    name = survey.probe.source.name
    refused = []
    for gpu in sorted(base.wanted):
        before = pick(readable(base.images), gpu)
        if before and not pick(images, gpu) and not survey.is_hollow(before):
            refused.append(gpu)
    kernels: set[str] = set()
    for image in readable(images):
        if listing := survey.listing(image):
            kernels.update(map(kernel_label, listing.kernels))
    if refused and len(kernels) > 1:
        yield (
            f"{name} does not compile for {series(refused)}, so all of its kernels are left out there: "
            f"{series(sorted(kernels), limit=_MOST_KERNELS_NAMED)}. Move any that would work there to another file."
        )

    # SPIR-V cannot be judged, and a list of images keeps only the newest PTX.
    dropped = [image for image in in_order(base.images) if image.jit and image not in images]
    if lost := [image for image in dropped if not readable([image]) or survey.is_usable(image)]:
        yield f"{name} loses {series(lost)}, the code that a driver compiles for GPUs that have none of their own."
