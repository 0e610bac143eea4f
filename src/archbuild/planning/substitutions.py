"""Tells the user of every target that did not get the image it spells."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from archbuild.hardware.facts import Release
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AMD_MODES, AmdImage, CudaImage, Image, in_order, pick
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import Source
from archbuild.planning.advice import Adviser
from archbuild.planning.base import Base, Change, Outcome, wanted_by
from archbuild.wording import agree, series


def explain_changes(
    base: Base, origin: str, images_by_file: Mapping[str, frozenset[Image]], adviser: Adviser
) -> Iterator[Diagnostic]:
    jit_reported: set[Gpu] = set()
    for change in base.changes:
        asked, given = change.asked, change.given
        cure = _cure(asked, base) + adviser.installed_cure(t for t in adviser.installed if t.spelling(asked))
        cannot = f"{base.toolkit} cannot emit {asked}, which {origin} asks for."
        gpu = asked.gpu
        if change.outcome is Outcome.DROPPED:
            yield _dropped(change, base, origin, cure)
        elif change.outcome is Outcome.JIT and gpu and gpu not in jit_reported:
            jit_reported.add(gpu)
            headline = f"{base.toolkit} cannot emit SASS for {gpu.described}, listed in {origin}."
            yield Diagnostic.of("warning", "jit-fallback", headline, jit_cost(gpu, images_by_file), cure)
        elif change.outcome is Outcome.FAMILY_NARROWED:
            cost = f"{given} is built instead, which runs on {gpu} alone."
            yield Diagnostic.of("note", "suffix-replaced", cannot, cost, cure)
        elif change.outcome is Outcome.OLDER_SASS and gpu:
            cost = f"{gpu.described} runs {given} instead, with no JIT but without the instructions that {gpu} added."
            yield Diagnostic.of("note", "older-sass", cannot, cost, cure)
        elif change.outcome is Outcome.OTHER_PTX and not asked.suffixed:
            yield Diagnostic.of("note", "ptx-replaced", cannot, f"{given} is built instead.", cure)
        if asked.suffixed and change.outcome in (Outcome.SUFFIX_LOST, Outcome.OLDER_SASS, Outcome.OTHER_PTX):
            cost = f"{given} is built instead, so code that is guarded for {asked} is compiled out."
            yield Diagnostic.of("warning", "suffix-replaced", cannot, cost, cure)


def jit_cost(gpu: Gpu, images_by_file: Mapping[str, frozenset[Image]]) -> str:
    picks = Counter(picked for images in images_by_file.values() if (picked := pick(images, gpu)) and picked.jit)
    if not picks:
        return f"No file keeps PTX that could stand in, so nothing in this build runs on {gpu}."
    count = sum(picks.values())
    newer = gpu.architecture and all(image.gpu and image.gpu.architecture != gpu.architecture for image in picks)
    loss = f"{gpu.architecture}'s instructions" if newer else f"the instructions that {gpu} added"
    return (
        f"{count} {agree(count, 'file gets', 'files get')} {series(in_order(picks), word='or')} PTX instead, "
        f"which the driver must JIT-compile on first launch, without {loss}."
    )


def _cure(asked: Image, base: Base) -> str:
    gpu = asked.gpu
    if not isinstance(asked, CudaImage) or not gpu:
        release, clang = gpu.first_rocm if gpu else None, base.toolkit.clang
        cure = f"ROCm {release} and later support it." if release else "It needs a newer ROCm."
        if clang and isinstance(asked, AmdImage) and asked.processor in clang.without_library:
            return f"The compiler lists it, but {clang.device_libraries} has no device library for it. {cure}"
        return cure
    if gpu.last_cuda and base.toolkit.release > gpu.last_cuda:
        return f"CUDA {gpu.last_cuda} is the last release that emits it; otherwise take {gpu} off the list."
    first: Release | None = gpu.first_cuda.get(asked.suffix)
    what = str(asked) if asked.suffix or asked.ptx else f"SASS for {gpu}"
    if first and first > base.toolkit.release:
        return f"{what} needs CUDA {first} or later."
    if gpu.known:
        return f"{what} needs a toolkit that offers it."
    return f"archbuild does not know {gpu} either: check the number, or use a newer CUDA."


def _dropped(change: Change, base: Base, origin: str, cure: str) -> Diagnostic:
    asked = change.asked
    wanted = sorted(wanted_by(change.target, sorted(base.wanted)))
    lost = [gpu for gpu in wanted if not pick(base.images, gpu)]
    kept = [f"{gpu} runs {picked}" for gpu in wanted if (picked := pick(base.images, gpu))]
    cost = [f"Nothing in this build runs on {series(lost, word='or')}"] if lost else []
    name = asked.gpu.described if asked.gpu else asked
    return Diagnostic.of(
        "warning",
        "target-dropped",
        f"{base.toolkit} cannot emit code for {name}, listed in {origin}.",
        "; ".join(cost + kept) + "." if cost or kept else "It is left out.",
        cure,
    )


def note_unavoidable_images(
    sources: Iterable[Source], images_by_file: Mapping[str, frozenset[Image]], base: Base, adviser: Adviser
) -> Iterator[Diagnostic]:
    added: set[Image] = set()
    for source in sources if base.toolkit.clang else ():
        added |= images_by_file[source.name].difference(
            *(adviser.images(r, base.toolkit) for _, r in source.memberships)
        )
    if added:
        headline = f"{base.toolkit} cannot emit PTX without its SASS, so it also builds {series(in_order(added))}."
        yield Diagnostic.of("note", "ptx-replaced", headline)


def note_unknown_gpus(base: Base) -> Iterator[Diagnostic]:
    """Features come from the data, so for hardware that only the compiler knows they are a guess."""
    unknown = [
        image
        for image in in_order(base.images)
        if (image.processor not in AMD_MODES if isinstance(image, AmdImage) else image.gpu and not image.gpu.known)
    ]
    if unknown:
        yield Diagnostic.of(
            "note",
            "unknown-gpu",
            f"{base.toolkit} offers {series(unknown)}, which archbuild's data lacks.",
            "Features there follow the general rules, so a file with `needs` may pass it over.",
            "If one does, name the image in a feature of the project's own, or upgrade archbuild.",
        )
