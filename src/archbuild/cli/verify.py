"""`archbuild verify` holds wheels to their plans, and to the GPUs that they must serve."""

import argparse
import os
from pathlib import Path

from archbuild.audit import coverage
from archbuild.audit.queries import GpuQuery, parse_queries
from archbuild.audit.verify import Verdict, judge
from archbuild.binaries.files import Reader
from archbuild.cli import output
from archbuild.errors import CheckFailed
from archbuild.machine.disassembler import AmdDisassembler
from archbuild.model.diagnostic import PUBLIC_CODES, Diagnostic
from archbuild.outputs import reports
from archbuild.outputs.reports import Block, Heading
from archbuild.wording import some_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheels", nargs="+", type=Path, metavar="WHEEL")
    parser.add_argument("--require", action="append", metavar="LIST", help="GPUs that must run it without JIT")
    output.add_format_options(parser)


def run(options: argparse.Namespace) -> None:
    required: list[GpuQuery] = []
    for text in options.require or ():
        required += parse_queries(text, "--require", os.environ)
    with output.progress() as progress:
        reader = Reader(progress=progress.show, disassembler=AmdDisassembler(os.environ))
        verdicts = {wheel: judge(wheel, required, reader) for wheel in options.wheels}

    blocks: list[Block] = []
    for wheel, verdict in verdicts.items():
        blocks += _describe(wheel, verdict, required)
    if options.json:
        output.show_json({"wheels": [_as_json(wheel, verdict) for wheel, verdict in verdicts.items()]})
    else:
        output.show(blocks, options.format)
    reports.add_to_step_summary(blocks)
    for wheel, verdict in verdicts.items():
        _annotate(wheel, verdict)
    if failed := [wheel.name for wheel, verdict in verdicts.items() if verdict.failures]:
        raise CheckFailed(f"Verification failed for {some_files(failed)}.")


def _as_json(wheel: Path, verdict: Verdict) -> dict[str, object]:
    return {
        "path": str(wheel),
        "ok": not verdict.failures,
        "failures": list(map(_in_one_line, verdict.failures)),
        "notes": list(map(_in_one_line, verdict.notes)),
    }


def _in_one_line(found: Diagnostic) -> str:
    """With its code at the end, if that is one which `allow` takes."""
    text = " ".join(found.message.split("\n"))
    return f"{text} [{found.code}]" if found.code in PUBLIC_CODES else text


def _describe(wheel: Path, verdict: Verdict, required: list[GpuQuery]) -> list[Block]:
    blocks: list[Block] = [Heading(f"{wheel.name}: {'FAILED' if verdict.failures else 'ok'}")]
    if verdict.manifest:
        blocks += [f"Built with the override at {override}." for override in verdict.manifest.overrides]
    blocks += [f"failure: {_in_one_line(failure)}" for failure in verdict.failures]
    blocks += [f"note: {_in_one_line(note)}" for note in verdict.notes]
    for binary in verdict.binaries:
        if binary.fatbins:
            grid = coverage.coverage_grid(binary, required or coverage.all_gpus(binary), with_kernels=True)
            blocks += [Heading(binary.path), grid]
    return blocks


def _annotate(wheel: Path, verdict: Verdict) -> None:
    for failure in verdict.failures:
        reports.annotate(failure, title=wheel.name)
    # The build itself ran where its output may have been hidden, as in cibuildwheel's container.
    if verdict.manifest:
        for diagnostic in verdict.manifest.diagnostics:
            reports.annotate(diagnostic)
