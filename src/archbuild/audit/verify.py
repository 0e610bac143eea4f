"""Judges a wheel by its manifest, and by the GPUs that it is required to run on."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from archbuild.audit.matching import Expected, Matching, Pair, difference, match_loosely
from archbuild.audit.queries import GpuQuery
from archbuild.binaries.files import Reader, opened_wheel, start_of_member
from archbuild.binaries.units import Binary, Unit
from archbuild.generated.manifest import FILE_NAME, MAX_BYTES, parse_manifest
from archbuild.hardware.images import CudaImage
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.manifest import Manifest, SourceRecord, UnitRecord
from archbuild.wording import agree, series, some_files

_MANIFEST = re.compile(rf"[^/]+\.dist-info/{re.escape(FILE_NAME)}")


@dataclass(frozen=True)
class Verdict:
    """What was found in one wheel."""

    manifest: Manifest | None
    binaries: list[Binary]
    diagnostics: list[Diagnostic]

    @property
    def failures(self) -> list[Diagnostic]:
        return [found for found in self.diagnostics if found.level == "error"]

    @property
    def notes(self) -> list[Diagnostic]:
        return [found for found in self.diagnostics if found.level != "error"]


def judge(wheel: Path, required: Sequence[GpuQuery], reader: Reader) -> Verdict:
    """Holds a wheel to its manifest if it has one, and to the required GPUs in any case."""
    manifest = _manifest_in(wheel)
    binaries = replace(reader, wants_names=lambda units: units).read(wheel)
    diagnostics = []
    for binary in binaries:
        if binary.passed_over:
            diagnostics.append(Diagnostic("passed-over", "note", f"{binary.path}: passed over {binary.passed_over}."))

    if not any(binary.units for binary in binaries):
        diagnostics.append(Diagnostic("no-gpu-code", "error", "It holds no CUDA or HIP code."))
    elif manifest:
        diagnostics += _hold_to_manifest(manifest, binaries, required)
    elif required:
        for query in required:
            diagnostics += _require_without_manifest(query, binaries)
    else:
        summary = f"It has no {FILE_NAME} to be held to. Pass --require to check it without one."
        diagnostics.append(Diagnostic("no-manifest", "error", summary))
    return Verdict(manifest, binaries, diagnostics)


def _manifest_in(wheel: Path) -> Manifest | None:
    with opened_wheel(wheel) as archive:
        members = [member for member in archive.infolist() if _MANIFEST.fullmatch(member.filename)]
        if not members:
            return None
        content = start_of_member(archive, members[0], MAX_BYTES + 1)
    return parse_manifest(content, wheel)


def _hold_to_manifest(manifest: Manifest, binaries: list[Binary], required: Sequence[GpuQuery]) -> list[Diagnostic]:
    faults: list[str] = []
    notes: list[Diagnostic] = []
    own: list[Pair] = []
    for path, matching in _match_binaries(manifest, binaries).items():
        faults += [f"{path}: {fault}" for fault in _differences(matching)]
        own += [pair for pair in matching.pairs if pair.expected.sources]
        known_foreign = [pair.unit for pair in matching.pairs if not pair.expected.sources]
        if foreign := [*matching.unexpected, *known_foreign]:
            notes.append(_note_on_foreign_code(path, foreign))
    if not own and not faults:
        faults.append("None of its binaries holds code of the sources that its manifest plans.")

    diagnostics = [Diagnostic("not-as-planned", "error", fault) for fault in faults]
    for query in required:
        diagnostics += _require_of_plan(query, manifest, own)
    return diagnostics + notes


def _match_binaries(manifest: Manifest, binaries: list[Binary]) -> dict[str, Matching]:
    """For each binary that the manifest or the wheel has, by its path in the wheel."""
    unclaimed = {binary.path: binary.units for binary in binaries}
    matchings = {}
    for path, records in manifest.binaries.items():
        if path not in unclaimed:
            # A tool that repairs wheels may move a binary, or put a hash into its name.
            strangers = [name for name in unclaimed if name not in manifest.binaries]
            path = next((name for name in strangers if _without_hash(name) == _without_hash(path)), path)
        expected = [_expected(manifest, record) for record in records]
        matchings[path] = match_loosely(expected, unclaimed.pop(path, ()))
    for path, units in unclaimed.items():
        matchings[path] = Matching(unexpected=list(units))
    return matchings


def _without_hash(path: str) -> str:
    return re.sub(r"-[0-9a-f]{8}(?=\.)", "", posixpath.basename(path))


def _expected(manifest: Manifest, record: UnitRecord) -> Expected:
    planned = manifest.planned_images(record.sources, device_linked=record.device_linked)
    return Expected(record.sources, planned.union(record.other_images), record.kernels)


def _differences(matching: Matching) -> Iterator[str]:
    """Code from other libraries may come and go; only that of the project's own sources is held to the plan."""
    for expected in matching.missing:
        if expected.sources:
            images = series(sorted(expected.images))
            yield f"the code of {some_files(expected.sources)} is missing; it should have {images}."
    for expected, unit in matching.pairs:
        if not expected.sources:
            continue
        if unit.image_names != expected.images:
            yield f"{some_files(expected.sources)} {difference(expected.images, unit.image_names)}."
        elif expected.kernels and not unit.kernels:
            yield f"{some_files(expected.sources)} has lost its kernels."


def _note_on_foreign_code(path: str, units: list[Unit]) -> Diagnostic:
    images = series(sorted({name for unit in units for name in unit.image_names}))
    count = f"{len(units)} {agree(len(units), 'unit comes', 'units come')}"
    return Diagnostic("other-code", "note", f"{path}: {count} from other libraries, with {images}.")


def _not_served(summary: str) -> Diagnostic:
    return Diagnostic("gpu-not-served", "error", summary)


def _require_of_plan(query: GpuQuery, manifest: Manifest, own: list[Pair]) -> Iterator[Diagnostic]:
    """Each file that is meant for the GPU must serve it with machine code."""
    gpu = str(query.gpu)
    coverage_of = {name: query.coverage(pair.unit) for pair in own for name in pair.expected.sources}
    missing = []
    by_jit = []
    for name, source in _sources_meant_for(gpu, manifest).items():
        # A file that was not built at all counts; one that was built for another wheel or program does not.
        if source.images and name not in coverage_of:
            continue
        if gpu not in source.serves or coverage_of.get(name) == "none":
            missing.append(name)
        elif coverage_of.get(name) == "jit":
            by_jit.append(name)

    if all(found == "none" for found in coverage_of.values()):
        yield _not_served(f"Nothing in it runs on {query}.")
    elif missing:
        yield _not_served(f"{query} is missing from {some_files(missing)}.")
    if by_jit:
        yield _not_served(f"{query} would JIT-compile {some_files(by_jit)}.")


def _sources_meant_for(gpu: str, manifest: Manifest) -> Mapping[str, SourceRecord]:
    """A file is not held to a GPU that lacks what it needs, or that its group rules out."""
    meant = {name: source for name, source in manifest.sources.items() if gpu in source.meant_for}
    if meant:
        return meant
    # The manifest cannot speak for a GPU that came after it, so there the binaries alone decide.
    return {name: replace(source, serves=(gpu,)) for name, source in manifest.sources.items() if source.images}


def _require_without_manifest(query: GpuQuery, binaries: list[Binary]) -> Iterator[Diagnostic]:
    of_vendor = [binary for binary in binaries if query.gpu.platform in binary.platforms]
    if not of_vendor:
        yield _not_served(f"Nothing in it runs on {query}.")
    for binary in of_vendor:
        by_jit = [unit for unit in binary.units if query.coverage(unit) == "jit"]
        not_running = [unit for unit in binary.units if query.coverage(unit) == "none"]
        runs_in_part = len(not_running) < len(binary.units)
        missing = []
        for_others = []
        for unit in not_running:
            if runs_in_part and _seems_meant_for_others(unit, query):
                for_others.append(unit.label)
            else:
                missing.append(unit.label)
        if by_jit:
            yield _not_served(f"{binary.path}: {query} would JIT-compile {some_files(unit.label for unit in by_jit)}.")
        if missing:
            yield _not_served(f"{binary.path}: {query} is missing from {some_files(missing)}.")
        if for_others:
            summary = f"{binary.path}: {query} cannot run {some_files(for_others)}, which seems meant for other GPUs."
            yield Diagnostic("gpu-not-served", "note", summary)


def _seems_meant_for_others(unit: Unit, query: GpuQuery) -> bool:
    """With no plan to tell, a unit is taken as deliberate unless it has ordinary code for an older NVIDIA GPU."""
    ordinary = [image for image in unit.images if isinstance(image, CudaImage) and not image.suffixed]
    return not any(image.gpu < query.gpu for image in ordinary)
