"""Tells the user of every target that did not get the image it spells."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import RETIRED_GPU_TARGETS, AmdImage, CudaImage, Image, in_order, pick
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
    """One or two diagnostics for each image of the list that the toolkit cannot emit."""
    jit_reported: set[Gpu] = set()
    for change in base.changes:
        able = [toolkit for toolkit in adviser.installed if toolkit.spelling(change.asked)]
        fix = _fix(change.asked, base.toolkit, adviser) + adviser.installed_fix(able)
        gpu = change.asked.gpu
        if change.outcome is Outcome.DROPPED or not gpu:
            yield _dropped(change, base, requester, fix)
        elif change.outcome is not Outcome.JIT:
            yield from _replaced(change, gpu, base.toolkit, requester, fix)
        elif gpu not in jit_reported:
            # 12.0 and 12.0a are one GPU, and get one warning.
            jit_reported.add(gpu)
            summary = f"{base.toolkit} cannot emit SASS for {gpu.described}, {requester.of_gpu}."
            yield Diagnostic("jit-fallback", "warning", summary, cost=jit_cost(gpu, images_by_file), fix=fix)


def _replaced(change: Change, gpu: Gpu, toolkit: Toolkit, requester: Requester, fix: str) -> Iterator[Diagnostic]:
    """Other code of the same kind stands in. That is a note, unless a suffix is lost, and guarded code with it."""
    asked, given = change.asked, change.given
    summary = f"{toolkit} cannot emit {asked}, {requester.of_image}."
    if change.outcome is Outcome.FAMILY_NARROWED:
        cost = f"{given} is built instead, which runs on {gpu} alone."
        yield Diagnostic("suffix-replaced", "note", summary, cost=cost, fix=fix)
        return
    if change.outcome is Outcome.OLDER_SASS:
        cost = f"{gpu.described} runs {given} instead, with no JIT but without the instructions that {gpu} added."
        # Whoever took a toolkit's version for a GPU has not listed the GPU that they meant.
        level: Level = "warning" if is_cuda_version(gpu) else "note"
        yield Diagnostic("older-sass", level, summary, cost=cost, fix=fix)
    if asked.suffixed:
        cost = f"{given} is built instead, so code that is guarded for {asked} is compiled out."
        yield Diagnostic("suffix-replaced", "warning", summary, cost=cost, fix=fix)
    elif change.outcome is Outcome.OTHER_PTX:
        yield Diagnostic("ptx-replaced", "note", summary, cost=f"{given} is built instead.", fix=fix)


def _dropped(change: Change, base: Base, requester: Requester, fix: str) -> Diagnostic:
    """Says what is left for each GPU that the target wanted."""
    lost = []
    clauses = []
    for gpu in sorted(wanted_by(change.target, base.wanted)):
        if picked := pick(base.images, gpu):
            clauses.append(f"{gpu} runs {picked}")
        else:
            lost.append(gpu)
    if lost:
        clauses.insert(0, f"Nothing in this build runs on {series(lost, word='or')}")
    cost = f"{'; '.join(clauses)}." if clauses else "It is left out."

    name = change.asked.gpu.described if change.asked.gpu else change.asked
    summary = f"{base.toolkit} cannot emit code for {name}, {requester.of_gpu}."
    return Diagnostic("target-dropped", "warning", summary, cost=cost, fix=fix)


def jit_cost(gpu: Gpu, images_by_file: ImagesByFile) -> str:
    """A sentence on what it means for the GPU that these files have no SASS for it."""
    files_by_ptx: Counter[Image] = Counter()
    for images in images_by_file.values():
        picked = pick(images, gpu)
        if picked and picked.jit:
            files_by_ptx[picked] += 1
    if not files_by_ptx:
        return f"No file keeps PTX that could stand in, so nothing in this build runs on {gpu}."

    generations = {image.gpu.architecture for image in files_by_ptx if image.gpu}
    if gpu.architecture and gpu.architecture not in generations:
        loss = f"{gpu.architecture}'s instructions"
    else:
        loss = f"the instructions that {gpu} added"
    count = files_by_ptx.total()
    return (
        f"{count} {agree(count, 'file gets', 'files get')} {series(in_order(files_by_ptx), word='or')} PTX instead, "
        f"which the driver must JIT-compile on first launch, without {loss}."
    )


def _fix(asked: Image, toolkit: Toolkit, adviser: Adviser) -> str:
    """A sentence that names the release that can emit the image."""
    if not toolkit.is_cuda_or_hip:
        return f"It needs a release of {toolkit.language.name} that offers it."
    match asked:
        case CudaImage():
            return _fix_on_nvidia(asked, toolkit, adviser)
        case AmdImage(gpu_target) if gpu_target in RETIRED_GPU_TARGETS:
            successor = RETIRED_GPU_TARGETS[gpu_target]
            return f"AMD has retired {gpu_target}, and the GPUs that it sells are {successor}. List that in its place."
        case AmdImage():
            release = asked.gpu.first_rocm if asked.gpu else None
            fix = f"ROCm {release} and later support it." if release else "It needs a newer ROCm."
            why_withheld = dict(toolkit.withheld).get(asked.gpu_target)
            if why_withheld and asked.jit:
                return why_withheld
            return f"{why_withheld} {fix}" if why_withheld else fix


def _fix_on_nvidia(asked: CudaImage, toolkit: Toolkit, adviser: Adviser) -> str:
    gpu = asked.gpu
    if is_cuda_version(gpu):
        return f"{gpu} is a CUDA version, and no GPU that archbuild knows. `archbuild gpus` lists the GPUs' numbers."
    if not gpu.known:
        return f"archbuild does not know {gpu} either: check the number, or use a newer CUDA."
    if gpu.last_cuda and toolkit.release > gpu.last_cuda:
        if catch := adviser.catch_of(gpu.last_cuda):
            return f"Take {gpu} off the list, or use CUDA {gpu.last_cuda}, the last release that emits it.{catch}"
        return f"CUDA {gpu.last_cuda} is the last release that emits it; otherwise take {gpu} off the list."
    what = str(asked) if asked.suffix or asked.ptx else f"SASS for {gpu}"
    first = gpu.first_cuda.get(asked.suffix)
    if first and first > toolkit.release:
        return f"{what} needs CUDA {first} or later.{adviser.catch_of(first)}"
    return f"{what} needs a toolkit that offers it."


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
