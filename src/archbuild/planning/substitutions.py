"""Tells the user of every target that did not get the image it spells."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import RETIRED_GPU_TARGETS, AmdImage, CudaImage, Image, coverage, in_order, pick
from archbuild.hardware.releases import is_cuda_version
from archbuild.model.diagnostic import Diagnostic, Level
from archbuild.model.toolkit import Toolkit
from archbuild.planning.advice import Adviser
from archbuild.planning.base import Base, Change, Outcome, wanted_by
from archbuild.wording import agree, series

ImagesByFile = Mapping[str, frozenset[Image]]


class Requester(NamedTuple):
    """The clauses with which a message says who asked for something."""

    of_gpu: str
    of_image: str

    @classmethod
    def setting(cls, origin: str) -> "Requester":
        return cls(f"listed in {origin}", f"which {origin} asks for")


THIS_MACHINE = Requester("which this machine has", "which this machine has")


def explain_changes(
    base: Base, requester: Requester, images_by_file: ImagesByFile, adviser: Adviser
) -> Iterator[Diagnostic]:
    """Reports the images of the list that the toolkit cannot emit. Those with one cause and outcome go together."""
    alike: dict[tuple[object, ...], list[Change]] = defaultdict(list)
    for change in base.changes:
        loses_suffix = change.asked.suffixed and change.outcome not in (Outcome.DROPPED, Outcome.JIT)
        alike[change.outcome, loses_suffix, _cause(change.asked, base.toolkit)].append(change)
    for changes in alike.values():
        asked = list(dict.fromkeys(change.asked for change in changes))
        able = [toolkit for toolkit in adviser.installed if all(map(toolkit.spelling, asked))]
        fix = _fix(asked, base.toolkit, adviser) + adviser.installed_fix(able)
        if changes[0].outcome is Outcome.DROPPED:
            yield _dropped(changes, base, requester, fix)
        elif changes[0].outcome is Outcome.JIT:
            gpus = _gpus_of(asked)
            summary = f"{base.toolkit} cannot emit SASS for {_described(asked)}, {requester.of_gpu}."
            files = [name for name, images in images_by_file.items() if "jit" in map(partial(coverage, images), gpus)]
            cost = jit_cost(gpus, images_by_file)
            yield Diagnostic("jit-fallback", "warning", summary, tuple(files), cost=cost, fix=fix)
        else:
            yield from _replaced(changes, base.toolkit, requester, fix)


def _gpus_of(images: Iterable[Image]) -> list[Gpu]:
    """12.0 and 12.0a are one GPU."""
    return list(dict.fromkeys(image.gpu for image in images if image.gpu))


def _described(images: Iterable[Image]) -> str:
    return series(dict.fromkeys(image.gpu.described if image.gpu else image for image in images))


def _replaced(changes: list[Change], toolkit: Toolkit, requester: Requester, fix: str) -> Iterator[Diagnostic]:
    """Other code of the same kind replaces it. That is a note, unless a suffix is lost, and guarded code with it."""
    outcome = changes[0].outcome
    asked = list(dict.fromkeys(change.asked for change in changes))
    given = list(dict.fromkeys(change.given for change in changes))
    gpus = _gpus_of(asked)
    summary = f"{toolkit} cannot emit {series(asked)}, {requester.of_image}."
    instead = f"{series(given)} {agree(len(given), 'is', 'are')} built instead"
    if outcome is Outcome.FAMILY_NARROWED:
        cost = f"{instead}, which {agree(len(given), 'runs', 'run')} on {series(gpus)} alone."
        yield Diagnostic("suffix-replaced", "note", summary, cost=cost, fix=fix)
        return
    if outcome is Outcome.OLDER_SASS:
        cost = (
            f"{_described(asked)} {agree(len(gpus), 'runs', 'run')} {series(given)} instead, "
            f"with no JIT but without the instructions that {series(gpus)} added."
        )
        # Whoever took a toolkit's version for a GPU has not listed the GPU that they meant.
        level: Level = "warning" if is_cuda_version(gpus[0]) else "note"
        yield Diagnostic("older-sass", level, summary, cost=cost, fix=fix)
    if asked[0].suffixed:
        cost = f"{instead}, so code that is guarded for {series(asked, word='or')} is compiled out."
        yield Diagnostic("suffix-replaced", "warning", summary, cost=cost, fix=fix)
    elif outcome is Outcome.OTHER_PTX:
        yield Diagnostic("ptx-replaced", "note", summary, cost=f"{instead}.", fix=fix)


def _dropped(changes: list[Change], base: Base, requester: Requester, fix: str) -> Diagnostic:
    """Says what is left for each GPU that the targets wanted."""
    lost = []
    clauses = []
    for gpu in sorted({gpu for change in changes for gpu in wanted_by(change.target, base.wanted)}):
        if picked := pick(base.images, gpu):
            clauses.append(f"{gpu} runs {picked}")
        else:
            lost.append(gpu)
    if lost:
        clauses.insert(0, f"Nothing in this build runs on {series(lost, word='or')}")
    cost = f"{'; '.join(clauses)}." if clauses else "It is left out."
    summary = f"{base.toolkit} cannot emit code for {_described(each.asked for each in changes)}, {requester.of_gpu}."
    return Diagnostic("target-dropped", "warning", summary, cost=cost, fix=fix)


def jit_cost(gpus: Sequence[Gpu], images_by_file: ImagesByFile) -> str:
    """A sentence on what it means for the GPUs that these files have no SASS for them."""
    ptx: set[Image] = set()
    count = 0
    for images, files in Counter(images_by_file.values()).items():
        if picks := {picked for gpu in gpus if (picked := pick(images, gpu)) and picked.jit}:
            ptx |= picks
            count += files
    if not count:
        return f"No file keeps PTX that would run there, so nothing in this build runs on {series(gpus, word='or')}."

    generations = dict.fromkeys(gpu.architecture for gpu in gpus)
    if all(generations) and not any(image.gpu and image.gpu.architecture in generations for image in ptx):
        loss = series(f"{generation}'s" for generation in generations) + " instructions"
    else:
        loss = f"the instructions that {series(gpus)} added"
    return (
        f"{count} {agree(count, 'file gets', 'files get')} {series(in_order(ptx), word='or')} PTX instead, "
        f"which the driver must JIT-compile on first launch, without {loss}."
    )


def _cause(asked: Image, toolkit: Toolkit) -> object:
    """The same value for two images that the toolkit lacks for the same reason."""
    if isinstance(asked, AmdImage):
        is_special = asked.jit or asked.gpu_target in RETIRED_GPU_TARGETS
        return asked.gpu_target if is_special else asked.gpu_target in dict(toolkit.withheld) and "withheld"
    gpu = asked.gpu
    if is_cuda_version(gpu) or not gpu.known:
        return gpu
    if gpu.last_cuda and toolkit.release > gpu.last_cuda:
        return gpu.last_cuda
    return gpu.first_cuda.get(asked.suffix, toolkit.release) > toolkit.release


def _fix(asked: Sequence[Image], toolkit: Toolkit, adviser: Adviser) -> str:
    """A sentence that names the release that can emit the images, which all have one `_cause`."""
    them = agree(len(asked), "it", "them")
    if not toolkit.is_cuda_or_hip:
        return f"That needs a release of {toolkit.language.name} that offers {them}."
    match asked[0]:
        case CudaImage():
            return _fix_on_nvidia([image for image in asked if isinstance(image, CudaImage)], toolkit, adviser)
        case AmdImage(gpu_target) if gpu_target in RETIRED_GPU_TARGETS:
            successor = RETIRED_GPU_TARGETS[gpu_target]
            return f"AMD has retired {gpu_target}, and the GPUs that it sells are {successor}. List that in its place."
        case AmdImage(gpu_target):
            firsts = [image.gpu.first_rocm or "" if image.gpu else "" for image in asked]
            newest = max(firsts, key=lambda release: list(map(int, filter(None, release.split(".")))))
            fix = f"ROCm {newest} and later support {them}." if all(firsts) else "That needs a newer ROCm."
            why_withheld = dict(toolkit.withheld).get(gpu_target)
            if why_withheld and asked[0].jit:
                return why_withheld
            return f"{why_withheld} {fix}" if why_withheld else fix


def _fix_on_nvidia(asked: Sequence[CudaImage], toolkit: Toolkit, adviser: Adviser) -> str:
    gpus = _gpus_of(asked)
    gpu, names, them = gpus[0], series(gpus), agree(len(gpus), "it", "them")
    if is_cuda_version(gpu):
        return f"{gpu} is a CUDA version, and no GPU that archbuild knows. `archbuild gpus` lists the GPUs' numbers."
    if not gpu.known:
        return f"archbuild does not know {gpu} either: check the number, or use a newer CUDA."
    if gpu.last_cuda and toolkit.release > gpu.last_cuda:
        if catch := adviser.catch_of(gpu.last_cuda):
            return f"Take {names} off the list, or use CUDA {gpu.last_cuda}, the last release that emits {them}.{catch}"
        return f"CUDA {gpu.last_cuda} is the last release that emits {them}; otherwise take {names} off the list."
    # A suffix is beside the point where the toolkit lacks the GPU altogether.
    is_spelt_out = any(image.suffix or image.ptx for image in asked) and not {
        CudaImage(each.number) for each in asked
    } <= set(asked)
    what = f"{series(asked)} {agree(len(asked), 'needs', 'need')}" if is_spelt_out else f"SASS for {names} needs"
    first = max(image.gpu.first_cuda.get(image.suffix, toolkit.release) for image in asked)
    if first > toolkit.release:
        return f"{what} CUDA {first} or later.{adviser.catch_of(first)}"
    return f"{what} a toolkit that offers {them}."


def note_unavoidable_images(added: Iterable[Image], toolkit: Toolkit) -> Iterator[Diagnostic]:
    """Notes `added`, the SASS that files got only because the compiler cannot emit PTX alone."""
    if images := in_order(added):
        summary = f"{toolkit} cannot emit PTX without its SASS, so it also builds {series(images)}."
        yield Diagnostic("ptx-replaced", "note", summary)


def note_unknown_gpus(base: Base) -> Iterator[Diagnostic]:
    """Features come from the data, so for hardware that only the compiler knows they are a guess."""
    if unknown := [image for image in in_order(base.images) if not image.known]:
        yield Diagnostic(
            "unknown-gpu",
            "note",
            f"{base.toolkit} offers {series(unknown)}, which archbuild's data lacks.",
            cost="Features there follow the general rules, so a file with `needs` may skip it.",
            fix="If one does, name the image in a feature of the project's own, or upgrade archbuild.",
        )
