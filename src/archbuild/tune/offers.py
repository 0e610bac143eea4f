"""Hands the tuning records to the compile wrapper, which checks them, and shows `plan` what they would share."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from archbuild.compilers.commands import CompileCommand
from archbuild.compilers.interface import Compiler
from archbuild.errors import ArchbuildError
from archbuild.files import text_or_nothing, write_if_changed
from archbuild.model.plan import Plan, SourcePlan
from archbuild.model.project import GPU_SUFFIXES, HOST_SUFFIXES
from archbuild.model.tuning import FILE_NAME, READS_PTX_VERSION, Record, might_share, sharing_for
from archbuild.outputs.plan_report import sharing_in_words
from archbuild.pipeline import Resolved
from archbuild.tune.records import read_records
from archbuild.wording import series
from archbuild.wrapper.inputs import InputReader
from archbuild.wrapper.notes import note_untuned
from archbuild.wrapper.tuning import Offer, changed_file, described_options
from archbuild.wrapper.workspace import Workspace

_CODE_SUFFIXES = (*GPU_SUFFIXES, *HOST_SUFFIXES, ".cuh", ".h", ".hh", ".hpp", ".inl")


class Candidates:
    """Rules out the records that cannot hold, as far as that shows without a source's command."""

    def __init__(self, resolved: Resolved) -> None:
        self._resolved = resolved
        self._root = resolved.build.root

    @cached_property
    def code_files(self) -> list[Path]:
        """The project's sources and headers, any of which may begin to ask for a kernel's `ptxVersion`."""
        return [self._root / name for name in self._resolved.tree.under().all if name.endswith(_CODE_SUFFIXES)]

    def of_each_source(self) -> Iterator[tuple[str, list[Record], str]]:
        """Each source that might share, with its candidates, or else with why it has none."""
        plan = self._resolved.plan
        names = [name for name, source in plan.sources.items() if might_share(source.device_images)]
        try:
            records = read_records(self._root) if plan.toolkit.platform == "cuda" else {}
        except ArchbuildError as error:
            yield from ((name, [], str(error).partition("\n")[0].rstrip(".")) for name in names)
            return
        for name in filter(records.get, names):
            yield name, *self.among(records[name])

    def among(self, records: Sequence[Record]) -> tuple[list[Record], str]:
        """The records that may hold. If there is none, the text is a clause that says why."""
        compiler = self._resolved.compiler
        if not compiler.shares_front_ends:
            return [], f"{compiler.toolkit} cannot share runs of cicc"
        checkable = [record for record in records if record.basis]
        if not checkable:
            return [], "an earlier release of archbuild made it, and did not record what a build must check"
        for_toolkit = [record for record in checkable if record.toolkit == str(compiler.toolkit.version)]
        if not for_toolkit:
            releases = series(dict.fromkeys(record.toolkit for record in checkable))
            return [], f"it was made with CUDA {releases}, and this is {compiler.toolkit}"
        vetoes = [self.veto(record.basis.kernels) if record.basis and record.classes else "" for record in for_toolkit]
        candidates = [record for record, veto in zip(for_toolkit, vetoes, strict=True) if not veto]
        return candidates, "" if candidates else vetoes[-1]

    def veto(self, kernels: Sequence[str]) -> str:
        """Why a source with these kernels must not share, if another file may ask for the `ptxVersion` of one."""
        for path, text in self._readers_of_ptx_version.items():
            if named := [kernel for kernel in kernels if kernel in text]:
                return f"{path.relative_to(self._root).as_posix()} may ask for the ptxVersion of {named[0]}"
        return ""

    @cached_property
    def _readers_of_ptx_version(self) -> dict[Path, set[str]]:
        """Each with the identifiers in it."""
        readers = {}
        for path in self.code_files:
            text = text_or_nothing(str(path))
            if "ATTRIBUTE_PTX_VERSION" in text or ("ptxVersion" in text and READS_PTX_VERSION.search(text)):
                readers[path] = set(re.findall(r"\w+", text))
        return readers


def offer_of(record: Record, source: SourcePlan, compiler: Compiler) -> Offer:
    """A record that has a basis, as it applies to the source's images."""
    basis = record.basis
    assert basis
    images = source.device_images
    shared = sharing_for(images, record.classes)
    # An architecture that the record has not seen must read no file that it has not seen.
    others = [image.machine_code for image in images if image.machine_code not in basis.compiled_for]
    return Offer(
        ordinary_options=compiler.image_options(images),
        shared_options=compiler.sharing_options(images, shared),
        in_words=sharing_in_words(shared),
        listing_options=compiler.image_options(list(dict.fromkeys([*basis.listed_with, *others]))),
        project_files=basis.project_files,
        options=basis.options,
        unread_macros=basis.unread_macros,
        steps=basis.steps,
        inputs=basis.inputs,
    )


def write_offers(resolved: Resolved, workspace: Workspace) -> tuple[list[Path], list[Path]]:
    """Returns the files that it has written, and those on whose change it must be called again."""
    candidates = Candidates(resolved)
    written = []
    watched = [resolved.build.root / FILE_NAME]
    for name, records, reason in candidates.of_each_source():
        source = resolved.plan.sources[name]
        offers = [offer_of(record, source, resolved.compiler) for record in records]
        if useful := [offer._asdict() for offer in offers if offer.in_words]:
            watched = [resolved.build.root / FILE_NAME, *candidates.code_files]
        if useful or reason:
            written.append(workspace.tuning_file(source.path))
            write_if_changed(written[-1], json.dumps({"offers": useful, "reason": reason}))
    return written, watched


def with_sharing(resolved: Resolved) -> Plan:
    """The plan, with what each record would share. Only the compile can tell whether the record really holds."""
    plan = resolved.plan
    reader = InputReader()
    sources = dict(plan.sources)
    stale: dict[str, list[str]] = defaultdict(list)
    for name, records, reason in Candidates(resolved).of_each_source():
        source = plan.sources[name]
        reasons = [_plainly_stale(record, source, resolved, reader) for record in records]
        if holding := [record for record, why in zip(records, reasons, strict=True) if not why]:
            sources[name] = source._replace(shared=sharing_for(source.device_images, holding[-1].classes))
        else:
            stale[reason or reasons[-1]].append(name)
    notes = [note_untuned(reason, tuple(names)) for reason, names in stale.items()]
    return replace(plan, sources=sources).with_diagnostics(notes)


def _plainly_stale(record: Record, source: SourcePlan, resolved: Resolved, reader: InputReader) -> str:
    """What the project's files and declarations show, if anything."""
    basis = record.basis
    assert basis
    declared = resolved.compiler.in_effect(source.group_flags).arguments
    command = CompileCommand.parse("nvcc", ["nvcc", *declared], resolved.build.root).as_text()
    if new := [option for option in described_options(command, basis.unread_macros) if option not in basis.options]:
        return f"the options have changed ({series([f'{option} is new' for option in new], limit=3)})"
    return changed_file(basis.project_files, resolved.build.root, reader)
