"""Judges a package by its manifest, and all of its code, planned or not, by what it is required to run on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from archbuild.audit import coverage, hollow, requirements
from archbuild.audit.drivers import Driver
from archbuild.audit.findings import Finding, Waiver, accepting
from archbuild.audit.matching import Matching, Pair, difference, match_binaries, wanted_picks
from archbuild.audit.packages import Package, manifest_of, size_of
from archbuild.audit.queries import GpuQuery
from archbuild.audit.variants import promise_of
from archbuild.binaries.code_object import no_disassembler
from archbuild.binaries.contents import Binary, Fatbin
from archbuild.binaries.files import Reader
from archbuild.hardware.images import Image
from archbuild.model.diagnostic import Diagnostic, Level, waived
from archbuild.model.manifest import FILE_NAME, Manifest, SourceRecord
from archbuild.wording import agree, in_bytes, series, some_files

_OF_LISTED_GPUS = ("jit-fallback", "target-dropped", "targets-guessed", "targets-overridden", "toolkit-too-old")
"""What the build said of GPUs that it was asked for and did not serve. pip may well have hidden that."""


@dataclass(frozen=True)
class Gate:
    """What a release must meet."""

    required: Sequence[GpuQuery] = ()
    driver: Driver | None = None
    max_size: int | None = None
    waivers: Sequence[Waiver] = ()
    baseline: Package | None = None


@dataclass(frozen=True)
class Verdict:
    """What was found in one package."""

    package: Package
    required: Sequence[GpuQuery]
    """With those that a variant or a baseline adds."""
    findings: Sequence[Finding]

    @property
    def fails(self) -> bool:
        return any(finding.fails for finding in self.findings)


def read(path: Path, required: Sequence[GpuQuery], reader: Reader) -> Package:
    manifest = manifest_of(path)
    reader = replace(reader, wants_names=list, wants_digests=True, wants_code=lambda fatbin: True)
    # To disassemble is slow, and some wheels bring libraries for both vendors.
    platforms = {query.gpu.platform for query in (*required, *promise_of(path).gpus) if required}
    if platforms == {"cuda"} and not (manifest and manifest.toolkit.get("platform") == "hip"):
        reader = replace(reader, disassembler=no_disassembler)
    return Package(path, reader.read(path), manifest)


def judge(package: Package, gate: Gate) -> Verdict:
    promise = promise_of(package.path)
    required = list(gate.required or (_served_by(gate.baseline) if gate.baseline else ()))
    required = [replace(query, driver=gate.driver or query.driver) for query in required]
    drivers = [gate.driver if not required else None, promise.driver if not promise.gpus else None]
    required += [replace(query, driver=promise.driver) for query in promise.gpus]
    findings_in = partial(_findings, required=required, drivers=list(filter(None, drivers)), max_size=gate.max_size)

    known = list(findings_in(gate.baseline)) if gate.baseline else []
    if gate.baseline and size_of(package.path) > size_of(gate.baseline.path):
        known = [finding for finding in known if finding.code != "too-large"]
    found = list(findings_in(package))
    unused = [each for each in gate.waivers if not any(finding.fails and each.accepts(finding) for finding in found)]
    found += [Finding.saying("unused-waiver", "note", f"{waiver} accepts nothing here.") for waiver in unused]
    return Verdict(package, required, list(accepting(found, gate.waivers, known)))


def _served_by(baseline: Package) -> list[GpuQuery]:
    """The GPUs that the last release has machine code of their own for."""
    images = {image for binary in baseline.binaries for each in binary.counted_fatbins for image in each.images}
    gpus = {image.gpu for image in images if image.gpu and not image.jit}
    return [GpuQuery(gpu) for gpu in sorted(gpus)]


def _findings(
    package: Package, required: Sequence[GpuQuery], drivers: Sequence[Driver], max_size: int | None
) -> Iterator[Finding]:
    binaries, manifest = package.binaries, package.manifest
    found = []
    if not any(binary.fatbins for binary in binaries):
        ending = " that archbuild can read" if binaries else ""
        found.append(Finding("no-gpu-code", "error", f"It holds no CUDA or HIP code{ending}."))
    if manifest:
        found += _hold_to_manifest(manifest, binaries, required)
    elif required:
        found += _require_without_manifest(binaries, required)
    elif not drivers and not max_size:
        summary = f"It has no {FILE_NAME} to be held to. Pass --require to check it without one."
        found.append(Finding("no-manifest", "error", summary))
    for binary in binaries:
        found += _check_soundness(binary, required)
        for driver in drivers:
            found += requirements.require_driver(driver, binary, binaries)
    found += _note_not_judged(binaries, required)
    if max_size and (size := size_of(package.path)) > max_size:
        detail = f"It takes {in_bytes(size)}, which is {in_bytes(size - max_size)} too much."
        fix = "`archbuild size` shows what would save the most."
        template = f"It is larger than {in_bytes(max_size)}."
        found.append(Finding("too-large", "error", template, detail=detail, fix=fix))
    return (_as_the_project_allows(finding, manifest) if manifest else finding for finding in found)


def _as_the_project_allows(finding: Finding, manifest: Manifest) -> Finding:
    diagnostic = Diagnostic(finding.code, finding.level, "", finding.sources)
    return replace(finding, level=next(waived([diagnostic], manifest.allow, manifest.allow_by_source)).level)


def _check_soundness(binary: Binary, required: Sequence[GpuQuery]) -> Iterator[Finding]:
    for fatbin in binary.fatbins:
        for image, fault in fatbin.code.damaged.items():
            yield Finding.saying("damaged", "error", f"{image} of {fatbin.label} is damaged: {fault}.", binary.path)
    if not required or any(query.gpu.platform == "hip" for query in required):
        yield from (Finding.saying("condition", "note", each) for each in coverage.of_compressed_bundles(binary))
    if not binary.skipped:
        return
    if in_doubt := [query for query in required if query.gpu.platform == binary.skipped.platform]:
        summary = f"skipped {binary.skipped.reason}. Whether it serves {series(in_doubt)} is not known."
        yield Finding.saying("unchecked", "error", summary, binary.path)
    else:
        finding = Finding.saying("skipped", "note", binary.skipped.reason)
        yield replace(finding, template=f"Skipped {{items}}: {finding.template}.", item=binary.path)


def _note_not_judged(binaries: Sequence[Binary], required: Sequence[GpuQuery]) -> Iterator[Finding]:
    """PTX beside machine code is for GPUs yet to come, and is worth a word only if a required GPU would run it."""
    unjudged = []
    for binary in binaries:
        for fatbin in binary.counted_fatbins:
            images = {image for image in fatbin.images if not image.jit} or fatbin.images
            picks = {image for query in required if (image := query.pick(fatbin))}
            unjudged += [(fatbin.code, image) for image in (picks if required else images)]
    return map(Finding.of, hollow.note_not_judged(unjudged))


def _require_without_manifest(binaries: Sequence[Binary], required: Sequence[GpuQuery]) -> Iterator[Finding]:
    fatbins = [fatbin for binary in binaries for fatbin in binary.counted_fatbins]
    with_kernels = [fatbin for fatbin in fatbins if fatbin.may_have_kernels]
    for query in required:
        yield from requirements.require_something(query, binaries, with_kernels or fatbins)
        for binary in binaries:
            yield from requirements.require(query, binary, binaries)


def _hold_to_manifest(
    manifest: Manifest, binaries: Sequence[Binary], required: Sequence[GpuQuery]
) -> Iterator[Finding]:
    by_path = {binary.path: binary for binary in binaries}
    own: list[tuple[str, Pair]] = []
    faults: list[Finding] = []
    of_others: list[Finding] = []
    for path, matching in match_binaries(manifest, binaries).items():
        faults += _differences(path, matching)
        own += [(path, pair) for pair in matching.pairs if pair.expected.sources]
        known_foreign = [pair.fatbin for pair in matching.pairs if not pair.expected.sources]
        if fatbins := [fatbin for fatbin in (*matching.unexpected, *known_foreign) if not fatbin.is_placeholder]:
            of_others.append(_note_on_foreign_code(path, fatbins))
            for query in required:
                of_others += requirements.require(query, by_path[path], binaries, fatbins)

    # A manifest from before the hooks accounted for every source may have lost track of them all.
    if not manifest.accounts_for_every_source and not own and not faults and binaries:
        summary = "None of its binaries holds code of the sources that its manifest plans."
        faults.append(Finding("not-as-planned", "error", summary))
    yield from faults
    fatbins = [pair.fatbin for _, pair in own] or [each for binary in binaries for each in binary.counted_fatbins]
    for query in required:
        yield from requirements.require_something(query, binaries, fatbins)
        if any(map(query.pick, fatbins)):
            yield from _require_of_plan(query, manifest, own)
    for path, pair in own:
        yield from _judge_kernels(path, pair, manifest, required)
    yield from _explain_unchecked(manifest, required)
    yield from of_others
    yield from _repeat_the_build(manifest)


def _repeat_the_build(manifest: Manifest) -> Iterator[Finding]:
    for said in manifest.diagnostics:
        if said.code in _OF_LISTED_GPUS and (said.level == "warning" or said.code.startswith("target")):
            yield Finding.saying(said.code, "note", f"Its build said: {' '.join(said.summary.splitlines())}")


def _differences(path: str, matching: Matching) -> Iterator[Finding]:
    """Code from other libraries may come and go; only that of the project's own sources is held to the plan."""
    for expected in matching.missing:
        if expected.sources:
            images = series(sorted(expected.images))
            summary = f"{path}: the code of {some_files(expected.sources)} is missing; it should have {images}."
            yield Finding.saying("not-shipped", "error", summary, path, expected.sources)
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
        summary = f"{path}: {some_files(expected.sources)} {fault}."
        yield Finding.saying("not-as-planned", "error", summary, path, expected.sources)


def _note_on_foreign_code(path: str, fatbins: list[Fatbin]) -> Finding:
    images = series(sorted({name for fatbin in fatbins for name in fatbin.image_names}))
    count = f"{len(fatbins)} {agree(len(fatbins), 'fatbin comes', 'fatbins come')}"
    return Finding.saying("other-code", "note", f"{count} from other libraries, with {images}.", path)


def _require_of_plan(query: GpuQuery, manifest: Manifest, own: list[tuple[str, Pair]]) -> Iterator[Finding]:
    """Each file that is meant for the GPU must serve it with machine code, and have the images that were named."""
    gpu = str(query.gpu)
    copies: dict[str, list[tuple[str, Fatbin | None]]] = {}
    for path, pair in own:
        for name in pair.expected.sources:
            copies.setdefault(name, []).append((path, pair.fatbin))
    for name, source in _sources_meant_for(gpu, manifest).items():
        # A file that was not built at all counts. One that is built and absent is a program's, or is reported already.
        for path, fatbin in copies.get(name, [] if source.images else [("", None)]):
            finding = partial(Finding, binary=path, gpu=str(query), item=name, fatbin=fatbin, sources=(name,))
            image = query.pick(fatbin) if fatbin and gpu in source.serves else None
            if not fatbin or not image:
                yield finding("missing-image", "error", requirements.MISSING)
            elif image.jit and query.needs_machine_code:
                yield finding("jit-only", "error", requirements.BY_JIT)
            else:
                yield from (finding(code, "error", text) for code, text in requirements.lacking_images(query, fatbin))


def _sources_meant_for(gpu: str, manifest: Manifest) -> Mapping[str, SourceRecord]:
    """A file is not held to a GPU that lacks what it needs, or that its group rules out."""
    meant = {name: source for name, source in manifest.sources.items() if gpu in source.meant_for}
    if meant:
        return meant
    # The manifest cannot speak for a GPU that came after it, so there the binaries alone decide.
    return {name: replace(source, serves=(gpu,)) for name, source in manifest.sources.items() if source.images}


def _is_held_to(query: GpuQuery, source: SourceRecord) -> bool:
    return str(query.gpu) in source.meant_for or not query.gpu.known


def _judge_kernels(path: str, pair: Pair, manifest: Manifest, required: Sequence[GpuQuery]) -> Iterator[Finding]:
    """The build's own findings count too. It may have had a disassembler, and knew each source's part of a link."""
    fatbin = pair.fatbin
    if len(pair.expected.sources) > 1 and manifest.accounts_for_every_source:
        fatbin = replace(fatbin, code=replace(fatbin.code, judged={}, symbols=frozenset()))
    for name in pair.expected.sources:
        source = manifest.sources[name]
        images = hollow.hollow_images(fatbin.code, needs_tensor_cores=source.needs_tensor_cores)
        images.update(image for image in fatbin.images if str(image) in source.hollow)

        of_required: dict[Image, list[str]] = {}
        for query in required:
            image = query.pick(fatbin)
            if image and _is_held_to(query, source):
                of_required.setdefault(image, []).append(str(query))
        wanted = {image: gpus for image, gpus in wanted_picks(source, fatbin).items() if image not in of_required}
        where = partial(Finding, binary=path, item=name, fatbin=fatbin, sources=(name,), fix=hollow.FIX_FOR_HOLLOW_FILE)
        by_level: dict[Level, hollow.Picks] = {"error": of_required, "note": wanted}
        for level, picks in by_level.items():
            for image in filter(images.__contains__, picks):
                for gpu in picks[image]:
                    yield requirements.hollow_file(where("hollow-kernel", level, "", gpu=gpu), image)
        others = {image: gpus for image, gpus in (of_required or wanted).items() if image not in images}
        yield from map(Finding.of, hollow.note_hollow_kernels(name, fatbin.code, others))


def _explain_unchecked(manifest: Manifest, required: Sequence[GpuQuery]) -> Iterator[Finding]:
    for name, source in manifest.sources.items():
        if source.unchecked:
            is_required = any(_is_held_to(query, source) for query in required)
            summary = f"The build could not check the code of {name}, since {source.unchecked}."
            yield Finding.saying("unchecked", "error" if is_required else "note", summary, sources=[name])
