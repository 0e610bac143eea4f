"""`archbuild verify`."""

import argparse
import json
import os
from pathlib import Path

from archbuild.audit.queries import Question, parse_questions
from archbuild.audit.verify import Verdict, judge
from archbuild.binaries.files import Reader
from archbuild.cli import coverage_report, output
from archbuild.cli import options as shared
from archbuild.errors import CheckFailed
from archbuild.model.plan import SCHEMA
from archbuild.reporting.document import Block, Heading, add_to_step_summary, annotate
from archbuild.wording import some_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheels", nargs="+", type=Path, metavar="WHEEL")
    parser.add_argument("--require", action="append", metavar="LIST", help="GPUs that must run it without JIT")
    shared.add_format_options(parser)


def run(options: argparse.Namespace) -> None:
    required = [gpu for text in options.require or () for gpu in parse_questions(text, "--require", os.environ)]
    with output.progress() as progress:
        verdicts = {wheel: judge(wheel, required, Reader(progress=progress)) for wheel in options.wheels}
    blocks = [block for wheel, verdict in verdicts.items() for block in _describe(wheel, verdict, required)]
    if options.json:
        wheels = [
            {"path": str(wheel), "ok": not v.failures, "failures": v.failures, "notes": v.notes}
            for wheel, v in verdicts.items()
        ]
        print(json.dumps({"schema": SCHEMA, "wheels": wheels}, indent=2))
    else:
        output.show(blocks, options.format)
    add_to_step_summary(blocks)
    for wheel, verdict in verdicts.items():
        for failure in verdict.failures:
            annotate("error", wheel.name, failure)
        # The build itself ran where its output may have been hidden, as in cibuildwheel's container.
        for said in verdict.manifest["diagnostics"] if verdict.manifest else ():
            annotate(said["level"], said["code"], said["message"])
    if failed := [wheel.name for wheel, verdict in verdicts.items() if verdict.failures]:
        raise CheckFailed(f"Verification failed for {some_files(failed)}.")


def _describe(wheel: Path, verdict: Verdict, required: list[Question]) -> list[Block]:
    blocks: list[Block] = [Heading(f"{wheel.name}: {'FAILED' if verdict.failures else 'ok'}")]
    blocks += [*(f"failure: {text}" for text in verdict.failures), *(f"note: {text}" for text in verdict.notes)]
    for binary in (binary for binary in verdict.binaries if binary.units):
        gpus = required or coverage_report.all_gpus(binary)
        blocks += [Heading(binary.path), coverage_report.coverage_grid(binary, gpus)]
    return blocks
