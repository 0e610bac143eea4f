"""Judges a wheel by its manifest, and by the GPUs that it is required to run on."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from archbuild.audit.matching import Expected, difference, match_units, names_of
from archbuild.audit.queries import Question
from archbuild.binaries.files import Reader, opened_wheel, start_of_member
from archbuild.binaries.units import Binary, Unit
from archbuild.generated import manifest as manifests
from archbuild.wording import agree, series, some_files

_MANIFEST = re.compile(rf"[^/]+\.dist-info/{re.escape(manifests.FILE_NAME)}")


@dataclass
class Verdict:
    manifest: Mapping[str, Any] | None
    binaries: list[Binary]
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def judge(wheel: Path, required: Sequence[Question], reader: Reader) -> Verdict:
    with opened_wheel(wheel) as archive:
        members = (member for member in archive.infolist() if _MANIFEST.fullmatch(member.filename))
        content = next((start_of_member(archive, member, manifests.MAX_BYTES + 1) for member in members), None)
    manifest = None if content is None else manifests.parse_manifest(content, wheel)
    verdict = Verdict(manifest, replace(reader, wants_names=lambda units: units).read(wheel))
    verdict.notes += [f"{each.path}: passed over {each.passed_over}." for each in verdict.binaries if each.passed_over]
    if not any(binary.units for binary in verdict.binaries):
        verdict.failures.append("It holds no CUDA or HIP code.")
    elif manifest:
        own = _compare(manifest, verdict)
        for question in required:
            verdict.failures += _require_of_plan(question, manifest, own)
    elif not required:
        verdict.failures.append(
            f"It has no {manifests.FILE_NAME} to be held to. Pass --require to check it without one."
        )
    else:
        for question in required:
            _require_of_binaries(question, verdict)
    return verdict


def _compare(manifest: Mapping[str, Any], verdict: Verdict) -> list[tuple[Expected, Unit]]:
    """Gives the units of the project's own sources."""
    unclaimed = {binary.path: binary.units for binary in verdict.binaries}
    own, foreign = [], {}
    for path, records in manifest["binaries"].items():
        # A tool that repairs wheels may move a binary, or put a hash into its name.
        moved = (name for name in unclaimed if name not in manifest["binaries"] and _stem(name) == _stem(path))
        found = path if path in unclaimed else next(moved, path)
        pairs, missing, others = match_units([_expected(manifest, each) for each in records], unclaimed.pop(found, ()))
        verdict.failures += [
            f"{found}: the code of {some_files(each.sources)} is missing; it should have {series(sorted(each.images))}."
            for each in missing
            if each.sources
        ]
        for each, unit in (pair for pair in pairs if pair[0].sources):
            own.append((each, unit))
            if names_of(unit) != each.images:
                verdict.failures.append(
                    f"{found}: {some_files(each.sources)} {difference(each.images, names_of(unit))}."
                )
            elif each.kernels and not unit.kernels:
                verdict.failures.append(f"{found}: {some_files(each.sources)} has lost its kernels.")
        foreign[found] = [*others, *(unit for each, unit in pairs if not each.sources)]
    for path, units in {**foreign, **unclaimed}.items():
        if units:
            images = series(sorted({name for unit in units for name in names_of(unit)}))
            count = f"{len(units)} {agree(len(units), 'unit comes', 'units come')}"
            verdict.notes.append(f"{path}: {count} from other libraries, with {images}.")
    if not own and not verdict.failures:
        verdict.failures.append("None of its binaries holds code of the sources that its manifest plans.")
    return own


def _stem(path: str) -> str:
    return re.sub(r"-[0-9a-f]{8}(?=\.)", "", posixpath.basename(path))


def _expected(manifest: Mapping[str, Any], record: Mapping[str, Any]) -> Expected:
    planned = manifests.expected_images(manifest, record["sources"], linked=record["device-linked"])
    return Expected(tuple(record["sources"]), planned | set(record["other-images"]), tuple(record["kernels"]))


def _require_of_plan(
    question: Question, manifest: Mapping[str, Any], own: list[tuple[Expected, Unit]]
) -> Iterator[str]:
    """A file is not held to a GPU that lacks what it needs, or that its group rules out."""
    gpu = str(question.gpu)
    sources = {name: source for name, source in manifest["sources"].items() if gpu in source["meant-for"]}
    # The manifest cannot speak for a GPU that came after it, so there the binaries alone decide.
    if not any(gpu in source["meant-for"] for source in manifest["sources"].values()):
        sources = {name: {**s, "serves": [gpu]} for name, s in manifest["sources"].items() if s["images"]}
    found = {name: question.coverage(unit) for each, unit in own for name in each.sources}
    # A file that was not built at all counts; one that was built for another wheel or program does not.
    missing = [
        name
        for name, source in sources.items()
        if (name in found or not source["images"]) and (gpu not in source["serves"] or found.get(name) == "none")
    ]
    if all(value == "none" for value in found.values()):
        yield f"Nothing in it runs on {question}."
    elif missing:
        yield f"{question} is missing from {some_files(missing)}."
    if jit := [name for name in sources if found.get(name) == "jit" and name not in missing]:
        yield f"{question} would JIT-compile {some_files(jit)}."


def _require_of_binaries(question: Question, verdict: Verdict) -> None:
    ours = [binary for binary in verdict.binaries if question.gpu.platform in binary.platforms]
    if not ours:
        verdict.failures.append(f"Nothing in it runs on {question}.")
    for binary in ours:
        jit, none = ([u for u in binary.units if question.coverage(u) == value] for value in ("jit", "none"))
        special = [unit for unit in none if _is_special(unit, question)] if len(none) < len(binary.units) else []
        if jit:
            verdict.failures.append(f"{binary.path}: {question} would JIT-compile {some_files(u.label for u in jit)}.")
        if missing := [unit.label for unit in none if not special or not _is_special(unit, question)]:
            verdict.failures.append(f"{binary.path}: {question} is missing from {some_files(missing)}.")
        if special:
            names = some_files(unit.label for unit in special)
            verdict.notes.append(f"{binary.path}: {question} cannot run {names}, which seems meant for other GPUs.")


def _is_special(unit: Unit, question: Question) -> bool:
    """With no plan to tell, a unit is taken as deliberate unless it has ordinary code for an older GPU."""
    ordinary = (image.gpu for image in unit.images if image.platform == "cuda" and not image.suffixed)
    return not any(gpu and gpu < question.gpu for gpu in ordinary)
