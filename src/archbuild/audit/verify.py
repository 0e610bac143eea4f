"""Judges a wheel by its manifest, and all of its code, planned or not, by the GPUs that it is required to run on."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from archbuild.audit import hollow
from archbuild.audit.matching import Matching, Pair, difference, match_binaries, wanted_picks
from archbuild.audit.queries import GpuQuery
from archbuild.binaries.contents import Binary, Fatbin
from archbuild.binaries.files import Reader, opened_wheel, start_of_member
from archbuild.hardware.images import CudaImage, Image
from archbuild.model.diagnostic import Diagnostic, Level, graded
from archbuild.model.manifest import Manifest, SourceRecord
from archbuild.outputs.manifest import FILE_NAME, MAX_BYTES, parse_manifest
from archbuild.wording import agree, series, some_files

_MANIFEST = re.compile(rf"[^/]+\.dist-info/{re.escape(FILE_NAME)}")


@dataclass(frozen=True)
class Verdict:
    """What was found in one wheel."""

    manifest: Manifest | None
    binaries: list[Binary]
    diagnostics: Sequence[Diagnostic]

    @property
    def failures(self) -> list[Diagnostic]:
        return [found for found in self.diagnostics if found.level == "error"]

    @property
    def notes(self) -> list[Diagnostic]:
        return [found for found in self.diagnostics if found.level != "error"]


def judge(wheel: Path, required: Sequence[GpuQuery], reader: Reader) -> Verdict:
    """Holds a wheel to its manifest if it has one, and to the required GPUs in any case."""
    manifest = _manifest_in(wheel)
    reader = replace(reader, wants_names=lambda fatbins: fatbins, wants_digests=True, wants_code=lambda fatbin: True)
    # To disassemble is slow, and some wheels bring libraries for both vendors.
    platforms = {query.gpu.platform for query in required}
    if platforms == {"cuda"} and not (manifest and manifest.toolkit.get("platform") == "hip"):
        reader = replace(reader, disassembler=Reader().disassembler)
    binaries = reader.read(wheel)
    diagnostics: list[Diagnostic] = []
    if not any(binary.fatbins for binary in binaries):
        ending = " that archbuild can read" if binaries else ""
        diagnostics.append(Diagnostic("no-gpu-code", "error", f"It holds no CUDA or HIP code{ending}."))
    if manifest:
        diagnostics += _hold_to_manifest(manifest, binaries, required)
    elif not required:
        summary = f"It has no {FILE_NAME} to be held to. Pass --require to check it without one."
        diagnostics.append(Diagnostic("no-manifest", "error", summary))
    else:
        for query in required:
            diagnostics += _require_without_manifest(query, binaries)
    for binary in binaries:
        diagnostics += _check_soundness(binary, required)
    diagnostics += _note_not_judged(binaries, required)
    if not manifest:
        return Verdict(None, binaries, graded(diagnostics))
    return Verdict(manifest, binaries, graded(diagnostics, manifest.allow, manifest.allow_by_source))


def _manifest_in(wheel: Path) -> Manifest | None:
    with opened_wheel(wheel) as archive:
        members = [member for member in archive.infolist() if _MANIFEST.fullmatch(member.filename)]
        if not members:
            return None
        content = start_of_member(archive, members[0], MAX_BYTES + 1)
    return parse_manifest(content, wheel)


def _check_soundness(binary: Binary, required: Sequence[GpuQuery]) -> Iterator[Diagnostic]:
    for fatbin in binary.fatbins:
        for image, fault in fatbin.code.damaged.items():
            yield Diagnostic("damaged", "error", f"{binary.path}: {image} of {fatbin.label} is damaged: {fault}.")
    if not binary.skipped:
        return
    summary = f"{binary.path}: skipped {binary.skipped.reason}."
    if in_doubt := [query for query in required if query.gpu.platform == binary.skipped.platform]:
        yield Diagnostic("unchecked", "error", f"{summary} Whether it serves {series(in_doubt)} is not known.")
    else:
        yield Diagnostic("passed-over", "note", summary)


def _note_not_judged(binaries: list[Binary], required: Sequence[GpuQuery]) -> Iterator[Diagnostic]:
    """PTX beside machine code is for GPUs yet to come, and is worth a word only if a required GPU would run it."""
    unjudged = []
    for binary in binaries:
        for fatbin in binary.counted_fatbins:
            images = {image for image in fatbin.images if not image.jit} or fatbin.images
            picks = {image for query in required if (image := query.pick(fatbin))}
            unjudged += [(fatbin.code, image) for image in (picks if required else images)]
    return hollow.note_not_judged(unjudged)


def _require_without_manifest(query: GpuQuery, binaries: list[Binary]) -> Iterator[Diagnostic]:
    of_vendor = [binary for binary in binaries if query.gpu.platform in binary.platforms]
    found = [each for binary in of_vendor for each in require(query, binary, binary.fatbins)]
    if not found and not any(query.pick(fatbin) for binary in of_vendor for fatbin in binary.counted_fatbins):
        yield not_served(f"Nothing in it runs on {query}.")
    yield from found


def _hold_to_manifest(manifest: Manifest, binaries: list[Binary], required: Sequence[GpuQuery]) -> Iterator[Diagnostic]:
    by_path = {binary.path: binary for binary in binaries}
    own: list[Pair] = []
    faults: list[Diagnostic] = []
    of_others: list[Diagnostic] = []
    for path, matching in match_binaries(manifest, binaries).items():
        faults += _differences(path, matching)
        own += [pair for pair in matching.pairs if pair.expected.sources]
        known_foreign = [pair.fatbin for pair in matching.pairs if not pair.expected.sources]
        if fatbins := [fatbin for fatbin in (*matching.unexpected, *known_foreign) if not fatbin.from_link_step]:
            of_others.append(_note_on_foreign_code(path, fatbins))
            for query in required:
                of_others += require(query, by_path[path], fatbins)

    # A manifest from before the hooks accounted for every source may have lost track of them all.
    if not manifest.accounts_for_every_source and not own and not faults and binaries:
        summary = "None of its binaries holds code of the sources that its manifest plans."
        faults.append(Diagnostic("not-as-planned", "error", summary))
    yield from faults
    fatbins = [fatbin for binary in binaries for fatbin in binary.counted_fatbins]
    for query in required:
        yield from _require_of_plan(query, manifest, own, fatbins)
    for pair in own:
        yield from _judge_kernels(pair, manifest, required)
    yield from _explain_unchecked(manifest, required)
    yield from of_others


def _differences(path: str, matching: Matching) -> Iterator[Diagnostic]:
    """Code from other libraries may come and go; only that of the project's own sources is held to the plan."""
    for expected in matching.missing:
        if expected.sources:
            images = series(sorted(expected.images))
            summary = f"{path}: the code of {some_files(expected.sources)} is missing; it should have {images}."
            yield Diagnostic("not-shipped", "error", summary, tuple(expected.sources))
    for expected, fatbin in matching.pairs:
        if not expected.sources:
            continue
        if fatbin.image_names != expected.images:
            fault = difference(expected.images, fatbin.image_names)
        elif expected.kernels and not fatbin.kernels:
            fault = "has lost its kernels"
        elif expected.digest and fatbin.digest != expected.digest:
            fault = "is damaged or replaced: its code is not that which the build checked"
        else:
            continue
        yield Diagnostic("not-as-planned", "error", f"{path}: {some_files(expected.sources)} {fault}.")


def _note_on_foreign_code(path: str, fatbins: list[Fatbin]) -> Diagnostic:
    images = series(sorted({name for fatbin in fatbins for name in fatbin.image_names}))
    count = f"{len(fatbins)} {agree(len(fatbins), 'fatbin comes', 'fatbins come')}"
    return Diagnostic("other-code", "note", f"{path}: {count} from other libraries, with {images}.")


def _require_of_plan(
    query: GpuQuery, manifest: Manifest, own: list[Pair], fatbins: list[Fatbin]
) -> Iterator[Diagnostic]:
    """Each file that is meant for the GPU must serve it with machine code."""
    gpu = str(query.gpu)
    coverage_of = {name: query.coverage(pair.fatbin) for pair in own for name in pair.expected.sources}
    missing = []
    by_jit = []
    for name, source in _sources_meant_for(gpu, manifest).items():
        # A file that was not built at all counts. One that is built and absent is a program's, or is reported already.
        if source.images and name not in coverage_of:
            continue
        if gpu not in source.serves or coverage_of.get(name) == "none":
            missing.append(name)
        elif coverage_of.get(name) == "jit":
            by_jit.append(name)

    if not any(map(query.pick, [pair.fatbin for pair in own] or fatbins)):
        yield not_served(f"Nothing in it runs on {query}.")
    elif missing:
        yield not_served(f"{query} is missing from {some_files(missing)}.")
    if by_jit:
        yield not_served(f"{query} would JIT-compile {some_files(by_jit)}.")


def _sources_meant_for(gpu: str, manifest: Manifest) -> Mapping[str, SourceRecord]:
    """A file is not held to a GPU that lacks what it needs, or that its group rules out."""
    meant = {name: source for name, source in manifest.sources.items() if gpu in source.meant_for}
    if meant:
        return meant
    # The manifest cannot speak for a GPU that came after it, so there the binaries alone decide.
    return {name: replace(source, serves=(gpu,)) for name, source in manifest.sources.items() if source.images}


def _is_held_to(query: GpuQuery, source: SourceRecord) -> bool:
    return str(query.gpu) in source.meant_for or not query.gpu.known


def _judge_kernels(pair: Pair, manifest: Manifest, required: Sequence[GpuQuery]) -> Iterator[Diagnostic]:
    """The build's own findings count too. It may have had a disassembler, and knew each source's part of a link."""
    fatbin = pair.fatbin
    for name in pair.expected.sources:
        source = manifest.sources[name]
        is_alone = len(pair.expected.sources) == 1
        code = fatbin.code if is_alone or not manifest.accounts_for_every_source else replace(fatbin.code, judged={})
        images = hollow.hollow_images(code, needs_tensor_cores=source.needs_tensor_cores)
        images.update(image for image in fatbin.images if str(image) in source.hollow)

        of_required: dict[Image, list[str]] = defaultdict(list)
        for query in required:
            image = query.pick(fatbin)
            if image and _is_held_to(query, source):
                of_required[image].append(str(query))
        wanted = {image: gpus for image, gpus in wanted_picks(source, fatbin).items() if image not in of_required}
        by_level: dict[Level, hollow.Picks] = {"error": of_required, "note": wanted}
        for level, picks in by_level.items():
            if on_hollow := {image: gpus for image, gpus in picks.items() if image in images}:
                yield hollow.report_hollow_file(name, code, on_hollow, level)
        others = {image: gpus for image, gpus in (of_required or wanted).items() if image not in images}
        yield from hollow.note_hollow_kernels(name, code, others)


def _explain_unchecked(manifest: Manifest, required: Sequence[GpuQuery]) -> Iterator[Diagnostic]:
    for name, source in manifest.sources.items():
        if source.unchecked:
            is_required = any(_is_held_to(query, source) for query in required)
            summary = f"The build could not check the code of {name}, since {source.unchecked}."
            yield Diagnostic("unchecked", "error" if is_required else "note", summary, (name,))


def not_served(summary: str) -> Diagnostic:
    return Diagnostic("gpu-not-served", "error", summary)


def require(query: GpuQuery, binary: Binary, fatbins: Sequence[Fatbin]) -> Iterator[Diagnostic]:
    """Judges these fatbins of the binary by their images and kernels alone."""
    # A program that brings a file for each GPU picks among them by itself.
    if binary.bare:
        return
    fatbins = [fatbin for fatbin in fatbins if fatbin.platform == query.gpu.platform and not fatbin.from_link_step]
    # A fatbin with no kernel is never asked for one, so it does no harm by not loading.
    fatbins = list(filter(_may_have_kernels, fatbins))
    runs_in_part = any(query.coverage(fatbin) != "none" for fatbin in binary.counted_fatbins)
    by_jit = []
    missing = []
    for_others = []
    for fatbin in fatbins:
        image = query.pick(fatbin)
        if not image and runs_in_part and _seems_meant_for_others(fatbin, query):
            for_others.append(fatbin.label)
        elif not image:
            missing.append(fatbin.label)
        elif image.jit:
            by_jit.append(fatbin.label)
        elif fatbin.code.is_hollow(image):
            yield hollow.report_hollow_file(
                f"{binary.path}: {fatbin.label}", fatbin.code, {image: [str(query)]}, "error"
            )

    if by_jit:
        yield not_served(f"{binary.path}: {query} would JIT-compile {some_files(by_jit)}.")
    if missing:
        yield not_served(f"{binary.path}: {query} is missing from {some_files(missing)}.")
    if for_others:
        summary = f"{binary.path}: {query} cannot run {some_files(for_others)}, which seems meant for other GPUs."
        yield Diagnostic("gpu-not-served", "note", summary)


def _may_have_kernels(fatbin: Fatbin) -> bool:
    was_read = not fatbin.relocatable and all(entry.payload for entry in fatbin.entries)
    return bool(fatbin.code.symbols) or not was_read


def _seems_meant_for_others(fatbin: Fatbin, query: GpuQuery) -> bool:
    """With no plan to tell, a fatbin is taken as deliberate unless it has ordinary code for an older NVIDIA GPU."""
    ordinary = [image for image in fatbin.images if isinstance(image, CudaImage) and not image.suffixed]
    return not any(image.gpu < query.gpu for image in ordinary)
