"""Prints a plan as a table of files against GPUs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from archbuild.cli import tables
from archbuild.cli.tables import Cell, styled
from archbuild.hardware.images import Coverage
from archbuild.model.plan import Plan, SourcePlan
from archbuild.reporting.plan import sharing_in_words


class _Mark(NamedTuple):
    """How the table shows one kind of coverage."""

    symbol: str
    ascii_symbol: str
    style: str
    meaning: str

    @property
    def cell(self) -> Cell:
        return Cell(self.ascii_symbol if tables.ascii_only() else self.symbol, self.style, centred=True)


class _Column(NamedTuple):
    """A title, and a cell for each file."""

    title: Cell
    cells: list[Cell]

    @property
    def width(self) -> int:
        return max(len(cell.text) for cell in (self.title, *self.cells)) + tables.GAP


_MARKS: Mapping[Coverage, _Mark] = {
    "exact": _Mark("●", "#", "green", "its own code"),
    "compatible": _Mark("○", "o", "green", "compatible code"),
    "jit": _Mark("JIT", "JIT", "yellow", "compiled by the driver at first launch"),
    "none": _Mark("·", "-", "dim", "nothing runs"),
}


def print_plan(plan: Plan) -> None:
    toolkit = plan.toolkit
    where = f"{toolkit.program}, from {toolkit.origin}" if toolkit.program else "from archbuild's data"
    tables.say(f"Toolkit  {styled(str(toolkit), 'bold')}  {styled(where, 'dim')}")
    tables.say(f"Targets  {styled(' '.join(plan.target_names), 'bold')}  {styled(f'from {plan.targets_from}', 'dim')}")
    print()
    if not plan.sources:
        print("No .cu or .hip files found.")
        return

    names = _Column(Cell("File", "bold"), [Cell(name) for name in plan.sources])
    for columns in _pages(names, _gpu_columns(plan), _detail_columns(plan)):
        rows = zip(names.cells, *(column.cells for column in columns), strict=True)
        tables.print_table([names.title, *(column.title for column in columns)], rows)
        print()
    tables.say(_legend(plan))
    if plan.defines:
        tables.say(f"Defines  {' '.join(plan.defines)}")


def _gpu_columns(plan: Plan) -> list[_Column]:
    cells = {coverage: mark.cell for coverage, mark in _MARKS.items()}
    columns = []
    for gpu in plan.wanted:
        name = str(gpu)
        title = Cell(name, "bold", centred=True) if gpu in plan.listed else Cell(f"({name})", "dim", centred=True)
        columns.append(_Column(title, [cells[source.coverage[name]] for source in plan.sources.values()]))
    return columns


def _detail_columns(plan: Plan) -> list[_Column]:
    columns = [_Column(Cell("Images", "bold"), list(map(_images, plan.sources.values())))]
    if any(source.shared for source in plan.sources.values()):
        shared = [Cell(sharing_in_words(source.shared)) for source in plan.sources.values()]
        columns.append(_Column(Cell("Shared front ends", "bold"), shared))
    declared = list(map(_declared, plan.sources.values()))
    if any(cell.text for cell in declared):
        columns.append(_Column(Cell("Declares", "bold"), declared))
    return columns


def _pages(names: _Column, gpus: Sequence[_Column], details: Sequence[_Column]) -> list[list[_Column]]:
    """One table if all fits. On a narrow terminal the GPUs get as many as they need, and the images one more."""
    # Long names are wrapped rather than left to take the whole line.
    room = tables.width() - min(names.width - tables.GAP, tables.width() // 2)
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


def _legend(plan: Plan) -> str:
    used = {coverage for source in plan.sources.values() for coverage in source.coverage.values()}
    entries = []
    for coverage, mark in _MARKS.items():
        if coverage in used:
            entries.append(f"{styled(mark.cell.text, mark.style)} {mark.meaning}")
    if len(plan.listed) < len(plan.wanted):
        entries.append("( ) reached, not listed")
    return "   ".join(entries)


def _images(source: SourcePlan) -> Cell:
    return Cell(" ".join(source.images)) if source.built else Cell("not built", "yellow")


def _declared(source: SourcePlan) -> Cell:
    clauses = []
    if source.needs:
        clauses.append(f"needs {', '.join(source.needs)}")
    if source.wants:
        clauses.append(f"wants {', '.join(source.wants)}")
    if not clauses and source.groups:
        clauses.append(f"group {', '.join(source.groups)}")
    return Cell("; ".join(clauses), "cyan")
