"""`archbuild plan` shows which images each source gets, as a table of files against GPUs."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from archbuild import pipeline
from archbuild.api import plan_to_show
from archbuild.cli import options as shared
from archbuild.cli import output
from archbuild.cli.output import Cell, styled
from archbuild.files import write_if_changed
from archbuild.hardware.images import Coverage, coverage
from archbuild.model.build import Build
from archbuild.model.plan import Plan, SourcePlan
from archbuild.model.records import HEADER_NAME
from archbuild.outputs.header import render_header
from archbuild.outputs.plan_report import (
    declarations_in_words,
    overrides_in_words,
    plan_blocks,
    report_plan,
    sharing_in_words,
    shown_gpus,
    table_rows,
)
from archbuild.pipeline import Request, Resolved
from archbuild.wording import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="the sources to show (default: all)")
    shared.add_planning_options(parser)
    output.add_format_options(parser)
    parser.add_argument("--all", action="store_true", help="give each file a row, even where files are alike")
    shared.add_against_option(parser, "compare with the old build, and fail if a GPU loses anything")
    parser.add_argument("--header", type=Path, metavar="PATH", help=f"also write {HEADER_NAME} to this path")


def run(options: argparse.Namespace) -> None:
    build, request = shared.build_of(options, options.files), shared.request_of(options)
    if options.against:
        _compare(options, build, request)
        return
    resolved = pipeline.plan(build, request)
    plan = plan_to_show(resolved)
    each_file = options.all or bool(options.files)
    if options.json:
        output.show_json(plan.to_json())
    elif options.format == "markdown":
        output.show(plan_blocks(plan, each_file=each_file), options.format)
    else:
        print_plan(plan, each_file=each_file)
    output.show_diagnostics(plan.diagnostics)
    report_plan(plan)
    _conclude(replace(resolved, plan=plan), options.header)


def _compare(options: argparse.Namespace, build: Build, request: Request) -> None:
    from archbuild.analysis.old_build import read_old_build
    from archbuild.analysis.porting import compare
    from archbuild.cli import against

    old = read_old_build(options.against, build, request)
    differences = compare(old)
    plan = old.resolved.plan.limited_to({old.resolved.plan.sources[name].path for name in old.images})
    if options.json:
        output.show_json({**plan.to_json(), "against": against.as_json(old, differences)})
    else:
        heading = f"{plan.toolkit}; targets {' '.join(plan.target_names)}, from {plan.targets_from}."
        output.show([heading, *against.describe(old, differences)], options.format)
    output.show_diagnostics(plan.diagnostics)
    against.refuse_losses(differences)
    _conclude(replace(old.resolved, plan=plan), options.header)


def _conclude(resolved: Resolved, header: Path | None) -> None:
    resolved.enforce()
    if header:
        write_if_changed(header / HEADER_NAME if header.is_dir() else header, render_header(resolved.plan))


class _Mark(NamedTuple):
    """How the table shows one kind of coverage."""

    symbol: str
    ascii_symbol: str
    style: str
    meaning: str

    @property
    def cell(self) -> Cell:
        return Cell(self.ascii_symbol if output.ascii_only() else self.symbol, self.style, centred=True)


class _Column(NamedTuple):
    """A title, and a cell for each file."""

    title: Cell
    cells: list[Cell]

    @property
    def width(self) -> int:
        return max(len(cell.text) for cell in (self.title, *self.cells)) + output.GAP


_MARKS: Mapping[Coverage, _Mark] = {
    "exact": _Mark("●", "#", "green", "its own code"),
    "compatible": _Mark("○", "o", "green", "compatible code"),
    "jit": _Mark("JIT", "JIT", "yellow", "compiled by the driver at first launch"),
    "none": _Mark("·", "-", "dim", "nothing runs"),
}


def print_plan(plan: Plan, *, each_file: bool) -> None:
    toolkit = plan.toolkit
    where = f"{toolkit.program}, from {toolkit.origin}" if toolkit.program else "from archbuild's data"
    output.say(f"Toolkit  {styled(str(toolkit), 'bold')}  {styled(where, 'dim')}")
    output.say(f"Targets  {styled(' '.join(plan.target_names), 'bold')}  {styled(f'from {plan.targets_from}', 'dim')}")
    for sentence in overrides_in_words(plan.settings.overrides):
        print(printable(sentence))
    print()
    if not plan.sources:
        print(f"No {' or '.join(toolkit.language.suffixes)} files found.")
        return

    rows = table_rows(plan, each_file=each_file)
    sources = list(rows.values())
    names = _Column(Cell("File", "bold"), [Cell(name) for name in rows])
    gpu_columns = _gpu_columns(plan, sources)
    for columns in _pages(names, gpu_columns, _detail_columns(sources)):
        cells = zip(names.cells, *(column.cells for column in columns), strict=True)
        output.print_table([names.title, *(column.title for column in columns)], cells)
        print()
    output.say(_legend(plan, gpu_columns))
    if len(rows) < len(plan.sources):
        output.say("Files that are alike share a row. --all lists each.")
    if plan.defines:
        output.say(f"Defines  {' '.join(plan.defines)}")


def _gpu_columns(plan: Plan, sources: Sequence[SourcePlan]) -> list[_Column]:
    cells = {kind: mark.cell for kind, mark in _MARKS.items()}
    # Thousands of files have a few sets of images between them.
    coverage_of = cache(coverage)
    columns = []
    for gpu in shown_gpus(plan):
        if gpu in plan.listed or gpu in plan.of_groups:
            title = Cell(str(gpu), "bold", centred=True)
        else:
            title = Cell(f"({gpu})" if gpu in plan.wanted else f"[{gpu}]", "dim", centred=True)
        columns.append(_Column(title, [cells[coverage_of(source.device_images, gpu)] for source in sources]))
    return columns


def _detail_columns(sources: Sequence[SourcePlan]) -> list[_Column]:
    columns = [_Column(Cell("Images", "bold"), list(map(_images, sources)))]
    if any(source.shared for source in sources):
        shared = [Cell(sharing_in_words(source.shared)) for source in sources]
        columns.append(_Column(Cell("Shared runs of cicc", "bold"), shared))
    declared = [Cell(declarations_in_words(source), "cyan") for source in sources]
    if any(cell.text for cell in declared):
        columns.append(_Column(Cell("Declares", "bold"), declared))
    return columns


def _pages(names: _Column, gpus: Sequence[_Column], details: Sequence[_Column]) -> list[list[_Column]]:
    """One table if all fits. On a narrow terminal the GPUs get as many as they need, and the images one more."""
    # Long names are wrapped rather than left to take the whole line.
    room = output.width() - min(names.width - output.GAP, output.width() // 2)
    if sum(column.width for column in (*gpus, *details)) <= room:
        return [[*gpus, *details]]
    pages: list[list[_Column]] = [[]]
    used = 0
    for column in gpus:
        if pages[-1] and used + column.width > room:
            pages.append([])
            used = 0
        pages[-1].append(column)
        used += column.width
    return [*pages, list(details)]


def _legend(plan: Plan, gpu_columns: Sequence[_Column]) -> str:
    used = {cell.text for column in gpu_columns for cell in column.cells}
    entries = []
    for mark in _MARKS.values():
        if mark.cell.text in used:
            entries.append(f"{styled(mark.cell.text, mark.style)} {mark.meaning}")
    if len(plan.listed) < len(plan.wanted):
        entries.append("( ) reached, not listed")
    if plan.ptx_only_gpus:
        entries.append("[ ] listed as PTX alone")
    return "   ".join(entries)


def _images(source: SourcePlan) -> Cell:
    return Cell(" ".join(source.images)) if source.built else Cell("not built", "yellow")
