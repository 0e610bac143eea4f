"""Renders a plan as a table of files against GPUs."""

from collections.abc import Iterator

from rich.console import Console
from rich.table import Column
from rich.text import Text

from archbuild.cli import tables
from archbuild.hardware.images import Coverage
from archbuild.model.plan import Plan, SourcePlan

_LEGEND: dict[Coverage, str] = {
    "exact": "its own code",
    "compatible": "compatible code",
    "jit": "compiled by the driver at first launch",
    "none": "nothing runs",
}


def print_plan(plan: Plan) -> None:
    out, toolkit = tables.console(), plan.toolkit
    where = f"{toolkit.compiler}, from {toolkit.origin}" if toolkit.compiler else "from archbuild's data"
    out.print(Text.assemble("Toolkit  ", (str(toolkit), "bold"), (f"  {where}", "dim")))
    targets = " ".join(dict.fromkeys(map(str, plan.targets)))
    out.print(Text.assemble("Targets  ", (targets, "bold"), (f"  from {plan.targets_from}", "dim")))
    print()
    if not plan.sources:
        print("No .cu or .hip files found.")
        return
    headings = {str(gpu): Text(str(gpu)) if gpu in plan.listed else Text(f"({gpu})", "dim") for gpu in plan.wanted}
    _print_matrix(out, plan, headings)
    used = {value for source in plan.sources.values() for value in source.coverage.values()}
    legend = [
        Text.assemble(tables.mark(value, out), f" {meaning}") for value, meaning in _LEGEND.items() if value in used
    ]
    if len(plan.listed) < len(plan.wanted):
        legend.append(Text("( ) reached, not listed"))
    print()
    out.print(Text("   ").join(legend))
    if plan.defines:
        out.print(Text.assemble("Defines  ", " ".join(plan.defines)))


def _print_matrix(out: Console, plan: Plan, headings: dict[str, Text]) -> None:
    """On a narrow terminal the images get a table of their own, and the GPUs as many as they need."""
    name_width = min(max(map(len, ["File", *plan.sources])), out.width // 2)
    details = {name: (_images(source), _declared(source)) for name, source in plan.sources.items()}
    detail_columns = [tables.left("Images"), tables.left("Declares")][: 1 + any(d for _, d in details.values())]
    widths = {gpu: max(len(heading), 3) + 2 for gpu, heading in headings.items()}
    detail_width = sum(max(len(texts[n]) for texts in details.values()) + 2 for n in range(len(detail_columns)))
    together = name_width + sum(widths.values()) + detail_width <= out.width

    pages: list[list[str]] = [[]]
    for gpu, width in widths.items():
        if pages[-1] and name_width + sum(widths[shown] for shown in pages[-1]) + width > out.width:
            pages.append([])
        pages[-1].append(gpu)
    parts = [(pages[0], True)] if together else [*((page, False) for page in pages), ([], True)]
    for index, (gpus, with_details) in enumerate(parts):
        if index:
            print()
        extra = detail_columns if with_details else []
        columns = [
            tables.left("File"),
            *(Column(headings[gpu], justify="center", no_wrap=True) for gpu in gpus),
            *extra,
        ]
        rows: Iterator[list[Text | str]] = (
            [name, *(tables.mark(source.coverage[gpu], out) for gpu in gpus), *details[name][: len(extra)]]
            for name, source in plan.sources.items()
        )
        tables.print_table(out, columns, rows)


def _images(source: SourcePlan) -> Text:
    return Text(" ".join(source.images)) if source.code else Text("not built", "yellow")


def _declared(source: SourcePlan) -> Text:
    lists = (("needs", source.needs), ("wants", source.wants))
    said = "; ".join(f"{verb} {', '.join(names)}" for verb, names in lists if names)
    return Text(said or (f"group {', '.join(source.groups)}" if source.groups else ""), "cyan")
