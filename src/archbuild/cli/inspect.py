"""`archbuild inspect`."""

import argparse
import json
import os
from collections.abc import Sequence
from pathlib import Path

from archbuild.audit.queries import Question, parse_questions
from archbuild.binaries.files import Reader
from archbuild.binaries.units import Binary, Unit
from archbuild.cli import coverage_report, output
from archbuild.cli import options as shared
from archbuild.errors import ArchbuildError, suggestion
from archbuild.model.plan import SCHEMA
from archbuild.reporting.document import add_to_step_summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "a wheel, library, object, static archive, folder, or the name of an installed package"
    parser.add_argument("path", metavar="PATH", help=text)
    parser.add_argument("--gpu", action="append", metavar="GPU", help="answer for this GPU or product, or for 'native'")
    shared.add_format_options(parser)


def run(options: argparse.Namespace) -> None:
    questions = [question for text in options.gpu or () for question in parse_questions(text, "--gpu", os.environ)]

    def worth_naming(units: list[Unit]) -> list[Unit]:
        asked = () if options.json else questions
        groups = (group for question in asked for group in coverage_report.odd_ones_out(units, question).values())
        return [unit for group in groups for unit in group[: coverage_report.MOST_NAMED]]

    with output.progress() as progress:
        binaries = _read(options.path, Reader(worth_naming, progress))
    if options.json:
        print(json.dumps(_as_json(binaries, questions), indent=2))
        return
    blocks = coverage_report.describe(binaries, questions) or [f"{options.path} holds no CUDA or HIP code."]
    output.show(blocks, options.format)
    add_to_step_summary(blocks)


def _read(name: str, reader: Reader) -> list[Binary]:
    if os.path.lexists(name):
        return reader.read(Path(name))
    if files := _installed_files(name):
        return reader.read_all(files)
    folder = os.path.dirname(name)
    near = [os.path.join(folder, entry) for entry in os.listdir(folder or ".")] if os.path.isdir(folder or ".") else []
    hint = suggestion(name, near, "A package must be installed in the environment that archbuild runs in.")
    raise ArchbuildError(f"There is no file, folder or installed package '{name}'.\n{hint}")


def _installed_files(name: str) -> dict[str, Path]:
    """By the name that pip knows, and by the one that Python imports. Nothing is imported."""
    from importlib.metadata import distributions
    from importlib.util import find_spec

    files = {
        str(f): Path(str(f.locate())) for each in (distributions(name=name) if name else ()) for f in each.files or ()
    }
    module = name.replace("-", "_")
    # The files of an editable install are not in its record.
    if module.isidentifier() and module != "__main__" and (spec := find_spec(module)):
        for top in map(Path, spec.submodule_search_locations or filter(None, [spec.origin])):
            files |= {str(path.relative_to(top.parent)): path for path in (top, *top.rglob("*"))}
    return files


def _as_json(binaries: list[Binary], questions: Sequence[Question]) -> dict[str, object]:
    files = [
        {
            "path": binary.path,
            "units": [{"images": [{"image": e.name, "bytes": e.size} for e in unit.entries]} for unit in binary.units],
            "gpus": {q.key: coverage_report.counts(binary, q) for q in questions or coverage_report.all_gpus(binary)},
            "driver": coverage_report.drivers(binary),
        }
        for binary in binaries
        if binary.units
    ]
    skipped = [{"path": binary.path, "reason": binary.passed_over} for binary in binaries if binary.passed_over]
    return {"schema": SCHEMA, "files": files, "skipped": skipped}
