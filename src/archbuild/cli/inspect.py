"""`archbuild inspect` shows which GPUs a wheel or a binary runs on."""

import argparse
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from archbuild.audit import coverage, kernels
from archbuild.audit.queries import GpuQuery, parse_queries
from archbuild.binaries.contents import Binary, Fatbin
from archbuild.binaries.files import Reader
from archbuild.cli import output
from archbuild.errors import ArchbuildError
from archbuild.near_misses import name_suggestion
from archbuild.outputs import reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "a wheel, library, object, static archive, directory, or the name of an installed package"
    parser.add_argument("path", metavar="PATH", help=text)
    parser.add_argument("--gpu", action="append", metavar="GPU", help="answer for this GPU or product, or for 'native'")
    parser.add_argument("--kernels", action="store_true", help="read the kernels, and show where they are hollow")
    output.add_format_options(parser)


def run(options: argparse.Namespace) -> None:
    queries: list[GpuQuery] = []
    for text in options.gpu or ():
        queries += parse_queries(text, "--gpu", os.environ)
    with output.progress() as progress:
        if options.kernels:
            from archbuild.machine.disassembler import AmdDisassembler

            disassembler = AmdDisassembler(os.environ)
            reader = Reader(
                lambda fatbins: fatbins, progress.show, wants_code=lambda fatbin: True, disassembler=disassembler
            )
        else:
            # To find a fatbin's name takes unpacking it, and the JSON has no names.
            reader = Reader(partial(_fatbins_to_name, [] if options.json else queries), progress.show)
        binaries = _read(options.path, reader)

    if options.json:
        files = [_as_json(binary, queries, with_kernels=options.kernels) for binary in binaries if binary.fatbins]
        skipped = [{"path": binary.path, "reason": binary.skipped.reason} for binary in binaries if binary.skipped]
        output.show_json({"files": files, "skipped": skipped})
    else:
        blocks = coverage.describe(binaries, queries, with_kernels=options.kernels)
        blocks = blocks or [f"{options.path} holds no CUDA or HIP code in any form that archbuild knows."]
        output.show(blocks, options.format)
        reports.add_to_step_summary(blocks)
    _refuse_damage(binaries)


def _refuse_damage(binaries: list[Binary]) -> None:
    for binary in binaries:
        for fatbin in binary.fatbins:
            for image, fault in fatbin.code.damaged.items():
                summary = f"{binary.path} is damaged, in {image} of {fatbin.label}: {fault}."
                raise ArchbuildError(f"{summary}\nFetch or build it again.")


def _fatbins_to_name(queries: Sequence[GpuQuery], fatbins: list[Fatbin]) -> list[Fatbin]:
    named: list[Fatbin] = []
    for query in queries:
        for odd_ones in coverage.odd_ones_out(
            [fatbin for fatbin in fatbins if not fatbin.from_link_step], query
        ).values():
            named += odd_ones[: coverage.MOST_NAMED]
    return named


def _read(name: str, reader: Reader) -> list[Binary]:
    if os.path.lexists(name):
        return reader.read(Path(name))
    if files := _installed_files(name):
        return reader.read_all(files)
    directory = os.path.dirname(name)
    neighbours = []
    if os.path.isdir(directory or os.curdir):
        neighbours = [os.path.join(directory, entry) for entry in os.listdir(directory or os.curdir)]
    hint = name_suggestion(name, neighbours, "A package must be installed in the environment that archbuild runs in.")
    raise ArchbuildError(f"There is no file, directory or installed package '{name}'.\n{hint}")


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
        "driver": coverage.oldest_drivers(binary)._asdict(),
        "host": binary.host._asdict() if binary.host else None,
        "conditions": [*coverage.of_binary(binary), *of_answers],
    }


def _fatbin_as_json(fatbin: Fatbin, *, with_kernels: bool) -> dict[str, object]:
    images: list[dict[str, object]] = [{"image": entry.name, "bytes": entry.size} for entry in fatbin.entries]
    if not with_kernels:
        return {"images": images}
    for described, entry in zip(images, fatbin.entries, strict=True):
        described.update(kernels.image_as_json(fatbin.code, entry.image))
    return {"source": fatbin.source or None, "images": images, "kernels": kernels.kernels_as_json(fatbin.code)}
