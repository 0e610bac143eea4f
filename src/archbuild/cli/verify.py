"""`archbuild verify` holds wheels to their plans, and to the GPUs, the driver and the size that they must meet."""

import argparse
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from archbuild.audit import coverage, verify
from archbuild.audit.drivers import Driver
from archbuild.audit.findings import Group, Waiver, grouped, waivers_for
from archbuild.audit.packages import one_package_at, packages_at
from archbuild.audit.verify import Gate, Verdict
from archbuild.cli import output, reading
from archbuild.errors import ArchbuildError, CheckFailed
from archbuild.model.diagnostic import Diagnostic
from archbuild.outputs import reports
from archbuild.outputs.reports import Block, Heading, first_of
from archbuild.wording import lines, some_files

_MOST_OF_A_KIND = {"failure": 8, "note": 3}
_SIZE = re.compile(r"(?i)(?P<number>\d{1,12}(?:\.\d+)?) ?(?:(?P<prefix>[kmg])(?P<binary>i)?)?b?", re.ASCII)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help=reading.PATH_HELP)
    parser.add_argument("--require", action="append", metavar="LIST", help="GPUs that must run it without JIT")
    parser.add_argument("--driver", metavar="VERSION", help="the oldest NVIDIA driver on which it must load")
    parser.add_argument("--max-size", metavar="SIZE", help="the most that it may take, such as 100MB")
    text = "accept the failures with this code, in the files or kernels that match"
    parser.add_argument("--allow", action="append", default=[], metavar="CODE[:GLOB]", help=text)
    parser.add_argument("--baseline", type=Path, metavar="OLD", help="accept the failures that this release has too")
    reading.add_output_options(parser)


def run(options: argparse.Namespace) -> None:
    gate = Gate(
        required=reading.queries_in(options.require, "--require"),
        driver=None if options.driver is None else Driver.parse(options.driver, "--driver"),
        max_size=None if options.max_size is None else _parse_size(options.max_size),
        waivers=list(map(Waiver.parse, options.allow)),
    )
    paths = [each for path in options.paths for each in packages_at(path)]
    with reading.reader() as reader:
        reader = replace(reader, disassembler=reading.disassembler())
        if options.baseline:
            gate = replace(gate, baseline=verify.read(one_package_at(options.baseline), gate.required, reader))
        verdicts = [verify.judge(verify.read(path, gate.required, reader), gate) for path in paths]

    if options.json:
        output.show_json({"wheels": list(map(_as_json, verdicts))})
    reading.show([block for verdict in verdicts for block in _describe(verdict, in_full=options.all)], options)
    for verdict in verdicts:
        _annotate(verdict)
    if failed := [verdict.package.name for verdict in verdicts if verdict.fails]:
        findings = [finding for verdict in verdicts for finding in verdict.findings if finding.code != "no-manifest"]
        waivers = " ".join(map(str, waivers_for(findings)))
        advice = f"To accept these failures, add: {waivers}" if waivers else ""
        raise CheckFailed(lines(f"Verification failed for {some_files(failed)}.", advice))


def _parse_size(text: str) -> int:
    match = _SIZE.fullmatch(text.strip())
    power = " kmg".index((match["prefix"] or " ").lower()) if match else 0
    size = int(float(match["number"]) * (1024 if match["binary"] else 1000) ** power) if match else 0
    if not size:
        raise ArchbuildError(f"--max-size: '{text}' is no size.\nWrite it like 100MB, 1.5GB or 100MiB.")
    return size


def _line(group: Group, *, in_full: bool = False) -> str:
    return f"{group.message(in_full=in_full)} [{group.first.code}]"


def _as_json(verdict: Verdict) -> dict[str, object]:
    groups = grouped(verdict.findings)
    return {
        "path": str(verdict.package.path),
        "ok": not verdict.fails,
        "failures": [_line(group) for group in groups if group.first.fails],
        "notes": [_line(group) for group in groups if not group.first.fails],
        "findings": list(map(_group_as_json, groups)),
    }


def _group_as_json(group: Group) -> dict[str, object]:
    first = group.first
    return {
        "code": first.code,
        "level": first.level,
        "message": group.message(),
        "binary": first.binary or None,
        "gpus": group.gpus,
        "files": group.items,
        "accepted-by": first.accepted_by or None,
    }


def _describe(verdict: Verdict, *, in_full: bool) -> Iterator[Block]:
    package = verdict.package
    yield Heading(f"{package.name}: {'FAILED' if verdict.fails else 'ok'}")
    if package.manifest:
        yield from (f"Built with the override at {each}." for each in package.manifest.overrides)
    by_kind: dict[tuple[str, str], list[str]] = {}
    for group in grouped(verdict.findings):
        word = "failure" if group.first.fails else "note"
        by_kind.setdefault((word, group.first.code), []).append(f"{word}: {_line(group, in_full=in_full)}")
    for (word, _), texts in by_kind.items():
        yield from first_of(texts, None if in_full else _MOST_OF_A_KIND[word])

    binaries = [binary for binary in package.binaries if any(each.may_have_kernels for each in binary.fatbins)]
    if len(binaries) > coverage.MOST_BINARIES and not in_full:
        yield from coverage.overview(binaries, verdict.required)
        return
    for binary in binaries:
        yield Heading(binary.path)
        yield coverage.coverage_grid(binary, verdict.required or coverage.all_gpus(binary), with_kernels=True)


def _annotate(verdict: Verdict) -> None:
    for group in grouped(verdict.findings):
        if group.first.fails:
            reports.annotate(Diagnostic(group.first.code, "error", _line(group)), title=verdict.package.name)
    # The build itself ran where its output may have been hidden, as in cibuildwheel's container.
    if manifest := verdict.package.manifest:
        for diagnostic in manifest.diagnostics:
            reports.annotate(diagnostic)
