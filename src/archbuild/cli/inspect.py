"""`archbuild inspect` shows which GPUs a wheel or a binary runs on."""

import argparse
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from archbuild.audit.queries import GpuQuery, parse_queries
from archbuild.binaries.files import Reader
from archbuild.binaries.units import Binary, Unit
from archbuild.cli import options as shared
from archbuild.cli import output
from archbuild.errors import ArchbuildError, suggestion
from archbuild.reporting import coverage, github


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "a wheel, library, object, static archive, folder, or the name of an installed package"
    parser.add_argument("path", metavar="PATH", help=text)
    parser.add_argument("--gpu", action="append", metavar="GPU", help="answer for this GPU or product, or for 'native'")
    shared.add_format_options(parser)


def run(options: argparse.Namespace) -> None:
    queries: list[GpuQuery] = []
    for text in options.gpu or ():
        queries += parse_queries(text, "--gpu", os.environ)
    # To find a unit's name takes unpacking it, and the JSON has no names.
    wants_names = partial(_units_to_name, [] if options.json else queries)
    with output.progress() as progress:
        binaries = _read(options.path, Reader(wants_names, progress))

    if options.json:
        files = [_as_json(binary, queries) for binary in binaries if binary.units]
        skipped = [{"path": binary.path, "reason": binary.passed_over} for binary in binaries if binary.passed_over]
        output.show_json({"files": files, "skipped": skipped})
        return
    blocks = coverage.describe(binaries, queries) or [f"{options.path} holds no CUDA or HIP code."]
    output.show(blocks, options.format)
    github.add_to_step_summary(blocks)


def _units_to_name(queries: Sequence[GpuQuery], units: list[Unit]) -> list[Unit]:
    named: list[Unit] = []
    for query in queries:
        for odd_ones in coverage.odd_ones_out(units, query).values():
            named += odd_ones[: coverage.MOST_NAMED]
    return named


def _read(name: str, reader: Reader) -> list[Binary]:
    if os.path.lexists(name):
        return reader.read(Path(name))
    if files := _installed_files(name):
        return reader.read_all(files)
    folder = os.path.dirname(name)
    neighbours = []
    if os.path.isdir(folder or os.curdir):
        neighbours = [os.path.join(folder, entry) for entry in os.listdir(folder or os.curdir)]
    hint = suggestion(name, neighbours, "A package must be installed in the environment that archbuild runs in.")
    raise ArchbuildError(f"There is no file, folder or installed package '{name}'.\n{hint}")


def _installed_files(name: str) -> dict[str, Path]:
    """By the name that pip knows, and by the one that Python imports. Nothing is imported."""
    from importlib.metadata import distributions
    from importlib.util import find_spec

    if not name:
        return {}
    files = {}
    for distribution in distributions(name=name):
        for file in distribution.files or ():
            files[str(file)] = Path(str(file.locate()))

    # The files of an editable install are not in its record.
    module = name.replace("-", "_")
    if module.isidentifier() and module != "__main__" and (spec := find_spec(module)):
        tops = spec.submodule_search_locations or filter(None, [spec.origin])
        for top in map(Path, tops):
            for path in (top, *top.rglob("*")):
                files[str(path.relative_to(top.parent))] = path
    return files


def _as_json(binary: Binary, queries: Sequence[GpuQuery]) -> dict[str, object]:
    units = []
    for unit in binary.units:
        units.append({"images": [{"image": entry.name, "bytes": entry.size} for entry in unit.entries]})
    return {
        "path": binary.path,
        "units": units,
        "gpus": {query.key: coverage.counts(binary, query) for query in queries or coverage.all_gpus(binary)},
        "driver": coverage.oldest_drivers(binary)._asdict(),
    }
