"""Notes what is legal in a target list, and probably not meant."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from archbuild.hardware.gpus import Gpu, known_gpus
from archbuild.hardware.images import CudaImage, Image, coverage, in_order, pick, plain_image
from archbuild.model.build import Machine
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import Recipe
from archbuild.model.target import gpus_of_ptx
from archbuild.planning.base import Base
from archbuild.wording import agree, series


def note_doubts(base: Base, recipes: Iterable[Recipe], machine: Machine) -> Iterator[Diagnostic]:
    """Notes each doubt about the list, unless every file has `images` or `targets` of its own instead."""
    if base.toolkit.platform != "cuda" or all(recipe.images or recipe.targets for recipe in recipes):
        return
    yield from _family_left_out(base)
    yield from _served_by_ptx_alone(base, machine)
    yield from _ptx_of_old_entry(base)


def _family_left_out(base: Base) -> Iterator[Diagnostic]:
    """People add the `a` for one kernel's sake, and every other kernel then runs on that one GPU."""
    for target in base.targets:
        sass = target.sass
        if not isinstance(sass, CudaImage) or sass.suffix != "a":
            continue
        family = filter(replace(sass, suffix="").runs_on, _on_sale())
        left_out = [gpu for gpu in family if gpu not in base.wanted and coverage(base.images, gpu) in ("jit", "none")]
        if left_out:
            yield Diagnostic(
                "doubtful-target",
                "note",
                f"{target} runs on {sass.gpu.described} alone, so no file has SASS for {_described(left_out)}.",
                fix=f"List {sass.gpu}, which reaches {agree(len(left_out), 'that GPU', 'those GPUs')} too. "
                "A file that declares what it needs still gets the instructions of the `a` image.",
            )


def _served_by_ptx_alone(base: Base, machine: Machine) -> Iterator[Diagnostic]:
    """PTX is meant for the GPUs that are newer than the list. For any other, it is likely an oversight."""
    of_ptx_targets = gpus_of_ptx(target for target in base.targets if not target.sass)
    newest = _newest_listed(base)
    between = [gpu for gpu in _on_sale() if newest and gpu < newest]
    local = machine.gpus if machine.runs_the_result else ()
    # A wanted GPU that gets PTX has a warning of its own.
    candidates = {gpu for gpu in (*of_ptx_targets, *between, *local) if gpu.known} - base.wanted
    gpus = [gpu for gpu in sorted(candidates) if coverage(base.images, gpu) == "jit"]
    if gpus:
        picks: set[Image] = {image for gpu in gpus if (image := pick(base.images, gpu))}
        yield Diagnostic(
            "doubtful-target",
            "note",
            f"{_described(gpus)} {agree(len(gpus), 'is', 'are')} served by PTX alone: {series(in_order(picks))}.",
            cost="The driver must JIT-compile that on first launch, which can take minutes and needs a recent driver.",
            fix=f"For machine code, add {series(gpus)} to the list.{_toolkit_for(gpus, base)}",
        )


def _ptx_of_old_entry(base: Base) -> Iterator[Diagnostic]:
    """Notes PTX that is older than the list. That happens when entries are added behind the one that has +PTX."""
    ptx = [target.ptx for target in base.targets if isinstance(target.ptx, CudaImage) and not target.ptx.suffix]
    newest_listed = _newest_listed(base)
    newest_ptx = max(ptx, key=lambda image: image.gpu, default=None)
    # `all` gives the PTX of the newest X.0, as nvcc does, so a later minor of it is no sign of a mistake.
    if newest_ptx and newest_listed and newest_ptx.gpu.major < newest_listed.major:
        yield Diagnostic(
            "doubtful-target",
            "note",
            f"The newest PTX of the list is {newest_ptx}, though the list goes up to {newest_listed}.",
            cost=f"Future GPUs will run that PTX, without the instructions that came after {newest_ptx.gpu}.",
            fix=f"Add {newest_listed}+PTX to the list.",
        )


def _newest_listed(base: Base) -> Gpu | None:
    """A Jetson does not count, since its number says nothing of how far the list is meant to go."""
    return max((gpu for gpu in base.listed if not gpu.tegra), default=None)


def _on_sale() -> list[Gpu]:
    """The GPUs that a user of the wheel may have. A Jetson takes a wheel of its own."""
    return [gpu for gpu in known_gpus("cuda") if gpu.products and not gpu.tegra]


def _described(gpus: list[Gpu]) -> str:
    return series(gpu.described for gpu in gpus)


def _toolkit_for(gpus: Iterable[Gpu], base: Base) -> str:
    """A sentence, after a space, if the build's toolkit could not emit their SASS; or nothing."""
    lacking = [gpu for gpu in gpus if not base.toolkit.spelling(plain_image(gpu))]
    first = max((gpu.first_cuda[""] for gpu in lacking if "" in gpu.first_cuda), default=None)
    return (
        f" That takes CUDA {first} or later, and this is {base.toolkit}."
        if first and first > base.toolkit.release
        else ""
    )
