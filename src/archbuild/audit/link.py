"""The audit of one link, which is the same under CMake, setuptools and torch: is this binary what the plan promised?

Whether the binary then reaches the wheel is a question for shipping.py.
"""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from archbuild import log
from archbuild.audit import hollow, sharing
from archbuild.audit.arch_list import TranslationUnit, check_arch_list
from archbuild.audit.block_sizes import note_smaller_blocks
from archbuild.audit.promises import Promises
from archbuild.audit.queries import GpuQuery
from archbuild.audit.results import Link, LinkResult, Loss, by_reason, explain_unchecked
from archbuild.audit.source_code import SourceAudit
from archbuild.audit.suspicions import Mentions
from archbuild.audit.tracing import Found, GpuObject, Trace, trace
from archbuild.binaries.contents import Fatbin
from archbuild.binaries.files import Reader
from archbuild.digests import fingerprint
from archbuild.errors import CheckFailed
from archbuild.files import location, write_if_changed
from archbuild.hardware.gpus import gpu_named
from archbuild.hardware.images import in_order
from archbuild.machine.disassembler import AmdDisassembler
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.manifest import FatbinRecord, Manifest
from archbuild.model.records import HEADER_NAME, LinkRecord, ObjectRecord
from archbuild.wording import lines, series
from archbuild.wrapper.notes import note_uncached, note_untuned
from archbuild.wrapper.workspace import command_of


def audit_link(promises: Promises, link: Link) -> LinkResult:
    """Raises CheckFailed unless the images are as planned. All else is among the findings."""
    started = time.time()
    manifest = promises.manifest
    records = {path: record for path in link.gpu_objects if (record := ObjectRecord.of(path))}
    objects = [GpuObject(path, source) for path, source in link.gpu_objects.items()]
    traced = Trace()
    if objects:
        traced = trace(link.binary, objects, manifest, AmdDisassembler(os.environ, promises.tool_dirs))
    if traced.faults:
        advice = _stray_options(manifest, {link.gpu_objects[path]: record for path, record in records.items()})
        raise CheckFailed(lines(f"{link.binary.name} is not built as planned.", *traced.faults, advice))

    losses = _losses(manifest, link, traced)
    unidentified = f"no object of {link.binary.name} is known to come from it"
    unchecked = dict.fromkeys(link.not_identified, unidentified) | traced.unchecked
    mentions = Mentions(promises.foreign_dirs)
    hollow_images, findings = _judge_sources(promises, traced.found, records, mentions)
    findings += sharing.check_shared_launchers(manifest, traced.found, link.other_objects)
    findings += sharing.check_versioned_symbols([each for each in objects if each not in traced.dropped])
    findings += check_arch_list([_as_unit(each, records, mentions) for each in traced.found], mentions)
    findings += explain_unchecked(unchecked)
    for loss in losses:
        findings += loss._replace(fatbins=[each for each in loss.fatbins if each.sources[0] in link.must_hold]).report()
    for name, paths in link.unmanaged.items():
        findings += _check_unmanaged(name, paths, link.binary, promises.listed)
    findings += _check_calls(promises, link, list(records.values()))
    by_source = {link.gpu_objects[path]: record for path, record in records.items()}
    findings += _notes_of_compiles(by_source)

    fatbins = _fatbin_records(manifest, traced)
    log.debug("%s is as planned, with %d fatbins.", link.binary, len(fatbins))
    shared = {name: record.shared for name, record in by_source.items() if record.shared}
    if promises.workspace:
        _record_link(link, started, promises.workspace.link_records)
    return LinkResult(fatbins, losses, hollow_images, unchecked, shared, promises.graded(findings))


def _record_link(link: Link, audit_started: float, directory: Path) -> None:
    """For `archbuild timings`."""
    if link.binary not in link.gpu_objects and link.binary.exists():
        objects = [str(location(path.absolute())) for path in (*link.gpu_objects, *link.other_objects)]
        record = LinkRecord(link.binary.name, objects, link.binary.stat().st_mtime, audit_started, time.time())
        write_if_changed(directory / f"{fingerprint([str(link.binary.absolute())])}.json", json.dumps(record))


def _stray_options(manifest: Manifest, records: Mapping[str, ObjectRecord]) -> str:
    """The fix for images that are not as planned. Only the real command shows an option under some conditions."""
    for name, record in records.items():
        planned = manifest.sources[name].flags
        if stray := [option for option in command_of(record).architecture_options if option not in planned]:
            return f"The command of {name} has {series(stray, limit=3)}. Remove that, and name the GPU in the targets."
    for name, record in records.items():
        if command_of(record).enables_tile and manifest.planned_images([name]) & {"sm_75", "compute_75"}:
            return "nvcc makes no Tile code for 7.5. Give each file that has a Tile kernel `needs: sm_80`."
    return "Look for an option or a step that does not come from archbuild, as in a compiler wrapper."


def _fatbin_records(manifest: Manifest, traced: Trace) -> list[FatbinRecord]:
    by_fatbin = defaultdict(list)
    for found in traced.found:
        by_fatbin[id(found.fatbin)].append(found)
    records = []
    for within in by_fatbin.values():
        sources = [found.source for found in within]
        records.append(_fatbin_record(manifest, sources, within[0].fatbin, device_linked=within[0].device_linked))
    return records + [_fatbin_record(manifest, (), fatbin) for fatbin in traced.other_fatbins]


def _fatbin_record(
    manifest: Manifest, sources: Iterable[str], fatbin: Fatbin, *, device_linked: bool = False
) -> FatbinRecord:
    names = tuple(sorted(set(sources)))
    other_images = fatbin.image_names - manifest.planned_images(names, device_linked=device_linked)
    return FatbinRecord(names, device_linked, tuple(sorted(other_images)), fatbin.kernels, fatbin.digest)


def _losses(manifest: Manifest, link: Link, traced: Trace) -> list[Loss]:
    by_linker = Loss(
        [_fatbin_record(manifest, [each.source], each.named_fatbins[0]) for each in traced.dropped],
        f"the linker left it out of {link.binary.name}",
        "A linker takes from a static library only what is referred to, so use an OBJECT library. Otherwise look for "
        "a linker option or script that discards sections.",
    )
    by_condition = Loss.of_sources(
        link.not_compiled,
        "a generator expression that CMake could not yet evaluate for the plan has left it out",
        "Add the source within an if(), so that the plan knows.",
    )
    return [loss for loss in (by_linker, by_condition) if loss.fatbins]


def _as_unit(found: Found, records: Mapping[Path, ObjectRecord], mentions: Mentions) -> TranslationUnit:
    record = records.get(found.object.path)
    return TranslationUnit(
        found.source,
        found.fatbin.images,
        lambda: mentions.own_files(record) if record else (),
        lambda: found.object.launchers,
    )


def _judge_sources(
    promises: Promises, found: Sequence[Found], records: Mapping[Path, ObjectRecord], mentions: Mentions
) -> tuple[dict[str, list[str]], list[Diagnostic]]:
    """Returns the images in which each source is hollow, and what there is to say about its kernels."""
    audits = [SourceAudit(promises, each, records.get(each.object.path), mentions) for each in found]
    by_source: dict[str, list[str]] = {}
    findings = []
    picked = []
    blocks = []
    for audit in audits:
        verdict, name = audit.verdict(), audit.found.source
        by_source[name] = sorted({*by_source.get(name, ()), *map(str, verdict.hollow)})
        findings += verdict.findings
        picked += verdict.picked
        blocks += verdict.smaller_blocks
    notes = [*hollow.note_not_judged(picked), *note_smaller_blocks(blocks)]
    return by_source, [*_with_header_in_mind(promises, findings), *notes]


def _with_header_in_mind(promises: Promises, findings: Sequence[Diagnostic]) -> Iterator[Diagnostic]:
    """The header was written before the audit, so it promises the GPUs on which a group's file does no work."""

    @cache
    def includer() -> str:
        records = promises.workspace.records() if promises.workspace else iter(())
        return next((each.source for each in records if HEADER_NAME in map(os.path.basename, each.files)), "")

    for found in findings:
        is_about_a_whole_file = found.level == "warning" and found.code in ("hollow-kernel", "missing-kernel")
        if is_about_a_whole_file and found.sources[0] in promises.in_groups and includer():
            cost = f"{Path(includer()).name} includes {HEADER_NAME}, which says that the file's group runs there."
            found = replace(found, level="error", cost=lines(found.cost, cost))
        yield found


def _check_calls(promises: Promises, link: Link, gpu_records: list[ObjectRecord]) -> Iterator[Diagnostic]:
    if not promises.left_out or "dropped-but-called" in promises.manifest.allow:
        return
    # This is slow to import, and most builds leave nothing out.
    from archbuild.audit.left_out import LeftOutSymbols

    records = [*gpu_records, *filter(None, map(ObjectRecord.of, link.other_objects))]
    workspace = promises.workspace
    records = workspace.lenders(records) if workspace else records
    symbols = LeftOutSymbols(
        promises.left_out, records, promises.recompiler if workspace else None, Path(promises.root)
    )
    yield from symbols.check(link.binary, link.library_dirs, link.left_out)


def _notes_of_compiles(records: Mapping[str, ObjectRecord]) -> Iterator[Diagnostic]:
    """What the wrapper had to do without. It is said here, so that it is said once."""
    for reason, names in by_reason({name: record.untuned for name, record in records.items()}):
        yield note_untuned(reason, names)
    for reason, names in by_reason({name: record.uncached for name, record in records.items()}):
        yield note_uncached(reason, names)


def _check_unmanaged(name: str, paths: Sequence[Path], binary: Path, listed: Sequence[str]) -> Iterator[Diagnostic]:
    """Warns if a CMake target that is built without archbuild lacks machine code for a listed GPU."""
    objects = [GpuObject(path, name) for path in paths if path.is_file()]
    with_code = [each for each in objects if (each.fatbins or each.hides_its_code) and each.has_kernels]
    fatbins = [fatbin for each in with_code for fatbin in each.fatbins]
    fix = f"Call archbuild_apply({name})."
    if hiding := [each for each in with_code if each.hides_its_code]:
        binaries = Reader(wants_code=lambda fatbin: True).read_all({binary.name: binary})
        linked = [fatbin for each in binaries for fatbin in each.fatbins]
        found = [fatbin for fatbin in linked if any(each.kernels_among(fatbin.code.symbols) for each in hiding)]
        if not found:
            summary = f"The target '{name}' is built without archbuild, and its code could not be read."
            yield Diagnostic("unchecked", "warning", summary, fix=fix)
        fatbins += found

    lacking = []
    for gpu in filter(None, map(gpu_named, listed)):
        coverages = {GpuQuery(gpu).coverage(fatbin) for fatbin in fatbins if fatbin.platform == gpu.platform}
        if coverages & {"none", "jit"}:
            lacking.append(gpu)
    if lacking:
        images = series(in_order({image for fatbin in fatbins for image in fatbin.images}))
        yield Diagnostic(
            "unmanaged-target",
            "warning",
            f"The target '{name}' is built without archbuild, and has no machine code for {series(lacking)}.",
            cost=f"It has {images}, so its kernels would fail there, or be JIT-compiled.",
            fix=fix,
        )
