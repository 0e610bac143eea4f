"""Steps 1 and 2: the wanted GPUs, and the images of a file that declares nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import CudaImage, Image, pick
from archbuild.model.target import Target
from archbuild.model.toolkit import Toolkit
from archbuild.planning.expansion import universe


class Outcome(Enum):
    """What became of an image that the toolkit cannot emit."""

    FAMILY_NARROWED = auto()
    SUFFIX_LOST = auto()
    OLDER_SASS = auto()
    JIT = auto()
    DROPPED = auto()
    OTHER_PTX = auto()


@dataclass(frozen=True)
class Change:
    outcome: Outcome
    target: Target
    asked: Image
    given: Image | None


@dataclass(frozen=True)
class Base:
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


def wanted_by(target: Target, gpus: Sequence[Gpu]) -> set[Gpu]:
    reached = (gpu for gpu in gpus if target.reaches and target.sass and target.sass.runs_on(gpu))
    return {*target.listed, *reached}


def plain_ptx(toolkit: Toolkit) -> list[CudaImage]:
    """The PTX that can stand in for other code, oldest first."""
    return [replace(i, ptx=True) for i in toolkit.plain_images if isinstance(i, CudaImage) and not i.gpu.tegra]


def resolve_base(targets: tuple[Target, ...], toolkit: Toolkit) -> Base:
    gpus = universe(toolkit)
    images: set[Image] = set()
    sass_of: dict[Gpu, set[Image]] = {gpu: set() for target in targets for gpu in target.listed}
    changes: list[Change] = []
    for target in targets:
        for asked in target.images:
            given = toolkit.spelling(asked)
            if not given:
                outcome, given = _substitute(asked, toolkit)
                changes.append(Change(outcome, target, asked, given))
            if given:
                images.add(given)
            if given and not given.jit:
                for gpu in target.listed:
                    sass_of[gpu].add(given)

    lost = {gpu for c in changes if c.outcome is Outcome.DROPPED for gpu in wanted_by(c.target, gpus)}
    if toolkit.platform == "cuda":
        for plain in toolkit.plain_images:
            if plain.gpu and plain.gpu in lost and not sass_of.get(plain.gpu):
                sass = pick((image for image in images if not image.jit), plain.gpu) or plain
                images.add(sass)
                sass_of[plain.gpu] = {sass}

    return Base(
        toolkit,
        targets,
        listed=frozenset(sass_of),
        wanted=frozenset(gpu for target in targets for gpu in wanted_by(target, gpus)),
        dropped=frozenset(gpu for gpu in lost if not sass_of.get(gpu)),
        images=frozenset(images),
        sass_of={gpu: frozenset(sass) for gpu, sass in sass_of.items()},
        changes=tuple(changes),
    )


def _substitute(asked: Image, toolkit: Toolkit) -> tuple[Outcome, Image | None]:
    if not isinstance(asked, CudaImage):
        return Outcome.DROPPED, None
    gpu, all_ptx = asked.gpu, plain_ptx(toolkit)
    ptx_below = [ptx for ptx in all_ptx if ptx.gpu <= gpu]
    if asked.ptx:
        return Outcome.OTHER_PTX, ptx_below[-1] if ptx_below else all_ptx[0]
    if asked.suffix == "f" and (specific := toolkit.spelling(replace(asked, suffix="a"))):
        return Outcome.FAMILY_NARROWED, specific
    if plain := toolkit.spelling(replace(asked, suffix="")):
        return Outcome.SUFFIX_LOST, plain
    if not ptx_below or (gpu.last_cuda and toolkit.release > gpu.last_cuda):
        return Outcome.DROPPED, None
    if older := pick(toolkit.plain_images, gpu):
        return Outcome.OLDER_SASS, older
    return Outcome.JIT, ptx_below[-1]
