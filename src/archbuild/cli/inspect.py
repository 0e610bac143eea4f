"""`archbuild inspect` shows which GPUs a wheel or a binary runs on."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from archbuild.audit import coverage, drivers, kernels
from archbuild.audit.packages import read_installed, read_package
from archbuild.audit.queries import GpuQuery
from archbuild.binaries.contents import Binary, Fatbin
from archbuild.binaries.files import Reader
from archbuild.cli import output, reading
from archbuild.errors import ArchbuildError
from archbuild.near_misses import name_suggestion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    text = "a wheel, library, object, static archive, directory, or the name of an installed package"
    what.add_argument("path", nargs="?", metavar="PATH", help=text)
    what.add_argument("--environment", action="store_true", help="give a verdict on each package of this Python")
    parser.add_argument("--gpu", action="append", metavar="GPU", help="answer for this GPU or product, or for 'native'")
    parser.add_argument("--kernels", action="store_true", help="read the kernels, and show where they are hollow")
    reading.add_output_options(parser)


def run(options: argparse.Namespace) -> None:
    queries = reading.queries_in(options.gpu, "--gpu")
    if options.environment:
        _inspect_environment(queries or _local_gpus(), options)
        return
    with reading.reader() as reader:
        # To find a fatbin's name takes unpacking it, and the JSON has no names.
        reader = replace(reader, wants_names=partial(_fatbins_to_name, [] if options.json else queries))
        binaries = _read(options.path, _with_kernels(reader) if options.kernels else reader)

    if options.json:
        files = [_as_json(binary, queries, with_kernels=options.kernels) for binary in binaries if binary.fatbins]
        skipped = [{"path": binary.path, "reason": binary.skipped.reason} for binary in binaries if binary.skipped]
        output.show_json({"files": files, "skipped": skipped})
    else:
        blocks = coverage.describe(binaries, queries, with_kernels=options.kernels, in_full=options.all)
        reading.show(blocks or [f"{options.path} holds no CUDA or HIP code in any form that archbuild knows."], options)
    reading.refuse_damage(binaries)


def _with_kernels(reader: Reader) -> Reader:
    return replace(reader, wants_names=list, wants_code=bool, disassembler=reading.disassembler())


def _local_gpus() -> list[GpuQuery]:
    try:
        return reading.queries_in(["native"], "--gpu")
    except ArchbuildError:
        fix = "Name one with --gpu, such as --gpu 'RTX 5090'. `archbuild doctor` tells why a GPU is hidden."
        raise ArchbuildError(f"No GPU is visible on this machine.\n{fix}") from None


def _inspect_environment(queries: Sequence[GpuQuery], options: argparse.Namespace) -> None:
    from archbuild.audit import environment

    with reading.reader() as reader:
        reader = _with_kernels(reader) if options.kernels else replace(reader, wants_names=list)
        verdicts = environment.judge_environment(queries, reader)
    if options.json:
        output.show_json({"packages": [each._asdict() | {"gpu": each.gpu.key} for each in verdicts]})
    reading.show(list(environment.describe(verdicts, queries, in_full=options.all)), options)


def _fatbins_to_name(queries: Sequence[GpuQuery], fatbins: list[Fatbin]) -> list[Fatbin]:
    named: list[Fatbin] = []
    for query in queries:
        for odd_ones in coverage.odd_ones_out(
            [fatbin for fatbin in fatbins if not fatbin.is_placeholder], query
        ).values():
            named += odd_ones[: coverage.MOST_NAMED]
    return named


def _read(name: str, reader: Reader) -> Sequence[Binary]:
    if os.path.lexists(name):
        return read_package(Path(name), reader).binaries
    from importlib.metadata import distributions

    # It may be the name that pip knows, or the one that Python imports.
    if name and (package := read_installed(list(distributions(name=name)), [name.replace("-", "_")], reader, bool)):
        return package.binaries
    directory = os.path.dirname(name)
    neighbours = []
    if os.path.isdir(directory or os.curdir):
        neighbours = [os.path.join(directory, entry) for entry in os.listdir(directory or os.curdir)]
    hint = name_suggestion(name, neighbours, "A package must be installed in the environment that archbuild runs in.")
    raise ArchbuildError(f"There is no file, directory or installed package '{name}'.\n{hint}")


def _as_json(binary: Binary, queries: Sequence[GpuQuery], *, with_kernels: bool) -> dict[str, object]:
    gpus = {}
    for query in queries or coverage.all_gpus(binary):
        gpus[query.key] = {str(value): count for value, count in coverage.counts(binary, query).items()}
        if with_kernels:
            gpus[query.key]["hollow"] = len(kernels.hollow_fatbins(binary, query))
    of_answers = [sentence for query in queries for sentence in coverage.of_answer(binary, query)]
    return {
        "path": binary.path,
        "units": [_fatbin_as_json(fatbin, with_kernels=with_kernels) for fatbin in binary.fatbins],
        "gpus": gpus,
        "driver": drivers.for_any_gpu(binary).to_json(),
        "drivers": {query.key: query.oldest_drivers(binary).to_json() for query in queries},
        "host": binary.host._asdict() if binary.host else None,
        "conditions": [*coverage.of_binary(binary), *of_answers],
    }


def _fatbin_as_json(fatbin: Fatbin, *, with_kernels: bool) -> dict[str, object]:
    images: list[dict[str, object]] = [{"image": entry.name, "bytes": entry.size} for entry in fatbin.entries]
    planned = {} if fatbin.meant_for is None else {"source": fatbin.source, "meant-for": sorted(fatbin.meant_for)}
    if not with_kernels:
        return {"images": images, **planned}
    for described, entry in zip(images, fatbin.entries, strict=True):
        described.update(kernels.image_as_json(fatbin.code, entry.image))
    described_kernels = kernels.kernels_as_json(fatbin.code)
    return {"source": fatbin.source or None, "images": images, "kernels": described_kernels, **planned}
