"""Works out the wanted GPUs, and the base images: those of a file that declares nothing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache

from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AmdImage, CudaImage, Image, pick, plain_image
from archbuild.model.project import Recipe
from archbuild.model.target import Target, gpus_of_ptx
from archbuild.model.toolkit import Toolkit
from archbuild.planning.expansion import all_gpus


class Outcome(Enum):
    """What became of an image that the toolkit cannot emit."""

    FAMILY_NARROWED = auto()
    """An `a` image replaces an `f` one."""
    SUFFIX_LOST = auto()
    """The GPU's plain SASS replaces a suffixed one."""
    OLDER_SASS = auto()
    """An earlier minor's SASS is used."""
    JIT = auto()
    """PTX replaces SASS."""
    OTHER_PTX = auto()
    """Other PTX replaces PTX."""
    DROPPED = auto()


@dataclass(frozen=True)
class Change:
    """An image that a target asked for, and what it got instead."""

    outcome: Outcome
    target: Target
    asked: Image
    given: Image | None = None


@dataclass(frozen=True)
class Base:
    """What a target list means with one toolkit, before any file has declared anything."""

    toolkit: Toolkit
    targets: tuple[Target, ...]
    listed: frozenset[Gpu]
    wanted: frozenset[Gpu]
    dropped: frozenset[Gpu]
    """Wanted GPUs that were lost with their target."""
    images: frozenset[Image]
    sass_of: Mapping[Gpu, frozenset[Image]]
    """The SASS that each listed GPU's own targets gave."""
    changes: tuple[Change, ...]
    of_project: frozenset[Gpu]
    """The GPUs that the project's list is meant for, even where this is a group's own. `only-if` asks about them."""

    def for_recipe(self, recipe: Recipe) -> "Base":
        """Itself, unless the recipe has `targets` of its own."""
        return _of_group(recipe.targets, self.toolkit, self.of_project) if recipe.targets else self

    def for_recipes(self, recipes: Iterable[Recipe]) -> "Base":
        """What all the lists of one file mean together."""
        targets = dict.fromkeys(target for recipe in recipes for target in self.for_recipe(recipe).targets)
        return self if tuple(targets) == self.targets else _of_group(tuple(targets), self.toolkit, self.of_project)


@cache
def _of_group(targets: tuple[Target, ...], toolkit: Toolkit, of_project: frozenset[Gpu]) -> Base:
    own = tuple(target for target in targets if target.platform == toolkit.platform)
    return replace(resolve_base(own, toolkit), of_project=of_project)


def wanted_by(target: Target, gpus: Iterable[Gpu]) -> set[Gpu]:
    """The GPUs that a target lists, and those among `gpus` that it reaches."""
    wanted = set(target.listed)
    if target.reaches and target.sass:
        wanted.update(filter(target.sass.runs_on, gpus))
    return wanted


def plain_ptx(toolkit: Toolkit) -> list[CudaImage]:
    """The PTX that can replace other code, oldest first."""
    sass = [image for image in toolkit.plain_images if isinstance(image, CudaImage)]
    return [replace(image, ptx=True) for image in sass if not image.gpu.tegra]


def resolve_base(targets: tuple[Target, ...], toolkit: Toolkit) -> Base:
    """Gives each target the image that it spells, or else the nearest one that the toolkit can emit."""
    gpus = all_gpus(toolkit)
    wanted: set[Gpu] = set()
    images: set[Image] = set()
    sass_of: dict[Gpu, set[Image]] = {}
    changes: list[Change] = []
    for target in targets:
        wanted |= wanted_by(target, gpus)
        given = set()
        for asked in target.images:
            image = toolkit.spelling(asked)
            if not image:
                changes.append(_substitute(target, asked, toolkit))
                image = changes[-1].given
            if image:
                given.add(image)
        images |= given
        for gpu in target.listed:
            sass_of.setdefault(gpu, set()).update(image for image in given if not image.jit)

    lost: set[Gpu] = set()
    for change in changes:
        if change.outcome is Outcome.DROPPED:
            lost |= wanted_by(change.target, gpus)
    _rescue_reached_gpus(lost, toolkit, images, sass_of)
    if toolkit.plain_means_specific:
        # There the image for 10.0 does not run on 10.3, which the target still reaches.
        unserved = [gpu for gpu in wanted if not pick(images, gpu)]
        images.update(filter(None, (toolkit.spelling(plain_image(gpu)) for gpu in unserved)))
    return Base(
        toolkit,
        targets,
        listed=frozenset(sass_of),
        wanted=frozenset(wanted),
        dropped=frozenset(gpu for gpu in lost if not sass_of.get(gpu)),
        images=frozenset(images),
        sass_of={gpu: frozenset(sass) for gpu, sass in sass_of.items()},
        changes=tuple(changes),
        of_project=frozenset(wanted | gpus_of_ptx(targets)),
    )


def _rescue_reached_gpus(lost: set[Gpu], toolkit: Toolkit, images: set[Image], sass_of: dict[Gpu, set[Image]]) -> None:
    """Lists the GPUs that a dropped target reached and that the toolkit still has, and adds SASS for them.

    CUDA 13 cannot build 7.0, but whoever listed 7.0 was also building for 7.5.
    """
    for plain in toolkit.plain_images:
        if isinstance(plain, CudaImage) and plain.gpu in lost and not sass_of.get(plain.gpu):
            already_running = pick((image for image in images if not image.jit), plain.gpu)
            sass = already_running or plain
            images.add(sass)
            sass_of[plain.gpu] = {sass}


def _substitute(target: Target, asked: Image, toolkit: Toolkit) -> Change:
    match asked:
        case CudaImage():
            return _substitute_on_nvidia(target, asked, toolkit)
        case AmdImage():
            # No AMD GPU runs another's code.
            return Change(Outcome.DROPPED, target, asked)


def _substitute_on_nvidia(target: Target, asked: CudaImage, toolkit: Toolkit) -> Change:
    """Tries the substitutes from the one that loses least to the one that loses most."""
    gpu = asked.gpu
    all_ptx = plain_ptx(toolkit)
    ptx_that_runs = [ptx for ptx in all_ptx if ptx.gpu <= gpu]
    if asked.ptx:
        nearest = ptx_that_runs[-1] if ptx_that_runs else all_ptx[0]
        return Change(Outcome.OTHER_PTX, target, asked, nearest)
    if asked.suffix == "f" and (specific := toolkit.spelling(replace(asked, suffix="a"))):
        return Change(Outcome.FAMILY_NARROWED, target, asked, specific)
    if plain := toolkit.spelling(replace(asked, suffix="")):
        return Change(Outcome.SUFFIX_LOST, target, asked, plain)
    toolkit_is_too_new = gpu.last_cuda and toolkit.release > gpu.last_cuda
    if toolkit_is_too_new or not ptx_that_runs:
        return Change(Outcome.DROPPED, target, asked)
    if older := pick(toolkit.plain_images, gpu):
        return Change(Outcome.OLDER_SASS, target, asked, older)
    return Change(Outcome.JIT, target, asked, ptx_that_runs[-1])
