"""Renders a plan as a table of files against GPUs."""

from archbuild.cli import tables
from archbuild.cli.tables import Cell, styled
from archbuild.hardware.images import Coverage
from archbuild.model.plan import Plan, SourcePlan

_MARKS: dict[Coverage, tuple[str, str, str, str]] = {
    "exact": ("●", "#", "green", "its own code"),
    "compatible": ("○", "o", "green", "compatible code"),
    "jit": ("JIT", "JIT", "yellow", "compiled by the driver at first launch"),
    "none": ("·", "-", "dim", "nothing runs"),
}


def print_plan(plan: Plan) -> None:
    toolkit = plan.toolkit
    where = f"{toolkit.compiler}, from {toolkit.origin}" if toolkit.compiler else "from archbuild's data"
    tables.say(f"Toolkit  {styled(str(toolkit), 'bold')}  {styled(where, 'dim')}")
    tables.say(f"Targets  {styled(' '.join(plan.target_names), 'bold')}  {styled(f'from {plan.targets_from}', 'dim')}")
    print()
    if not plan.sources:
        print("No .cu or .hip files found.")
        return
    marks = {value: Cell(mark[tables.ascii_only()], mark[2], centred=True) for value, mark in _MARKS.items()}
    _print_matrix(plan, marks)
    used = {value for source in plan.sources.values() for value in source.coverage.values()}
    legend = [f"{styled(mark.text, mark.style)} {_MARKS[value][3]}" for value, mark in marks.items() if value in used]
    if len(plan.listed) < len(plan.wanted):
        legend.append("( ) reached, not listed")
    print()
    tables.say("   ".join(legend))
    if plan.defines:
        tables.say(f"Defines  {' '.join(plan.defines)}")


def _print_matrix(plan: Plan, marks: dict[Coverage, Cell]) -> None:
    """On a narrow terminal the images get a table of their own, and the GPUs as many as they need."""
    headings = {
        str(gpu): Cell(str(gpu), "bold", True) if gpu in plan.listed else Cell(f"({gpu})", "dim", True)
        for gpu in plan.wanted
    }
    room = tables.width()
    name_width = min(max(map(len, ["File", *plan.sources])), room // 2)
    details = {name: (_images(source), _declared(source)) for name, source in plan.sources.items()}
    titles = ["Images", "Declares"][: 1 + any(declared.text for _, declared in details.values())]
    widths = {gpu: max(len(heading.text), 3) + 2 for gpu, heading in headings.items()}
    detail_width = sum(max(len(cells[n].text) for cells in details.values()) + 2 for n in range(len(titles)))
    together = name_width + sum(widths.values()) + detail_width <= room

    pages: list[list[str]] = [[]]
    for gpu, width in widths.items():
        if pages[-1] and name_width + sum(widths[shown] for shown in pages[-1]) + width > room:
            pages.append([])
        pages[-1].append(gpu)
    parts = [(pages[0], titles)] if together else [*((page, []) for page in pages), ([], titles)]
    for index, (gpus, extra) in enumerate(parts):
        if index:
            print()
        rows = (
            [Cell(name), *(marks[source.coverage[gpu]] for gpu in gpus), *details[name][: len(extra)]]
            for name, source in plan.sources.items()
        )
        tables.print_table(["File", *(headings[gpu] for gpu in gpus), *extra], rows)


def _images(source: SourcePlan) -> Cell:
    return Cell(" ".join(source.images)) if source.code else Cell("not built", "yellow")


def _declared(source: SourcePlan) -> Cell:
    lists = (("needs", source.needs), ("wants", source.wants))
    said = "; ".join(f"{verb} {', '.join(names)}" for verb, names in lists if names)
    return Cell(said or (f"group {', '.join(source.groups)}" if source.groups else ""), "cyan")
