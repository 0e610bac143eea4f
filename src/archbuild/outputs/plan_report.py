"""A plan in words and as a table, for `archbuild plan` and for a build's log."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import coverage
from archbuild.model.plan import Plan, SourcePlan
from archbuild.model.tuning import Sharing
from archbuild.outputs.reports import Block, Grid, Heading, add_to_step_summary, annotate, is_on_github
from archbuild.wording import printable, series


def plan_blocks(plan: Plan, *, each_file: bool = False) -> list[Block]:
    """The toolkit and the targets, a table of files against GPUs, and the diagnostics."""
    gpus = shown_gpus(plan)
    rows = []
    for name, source in table_rows(plan, each_file=each_file).items():
        rows.append([name, *(coverage(source.device_images, gpu) for gpu in gpus), images_in_words(source)])
    return [
        Heading(f"archbuild: {plan.toolkit}"),
        f"Targets {' '.join(plan.target_names)}, from {plan.targets_from}.",
        *overrides_in_words(plan.settings.overrides),
        Grid(["File", *map(str, gpus), "Images"], rows),
        *map(str, plan.diagnostics),
    ]


def shown_gpus(plan: Plan) -> list[Gpu]:
    return sorted([*plan.wanted, *plan.of_groups, *plan.ptx_only_gpus])


def table_rows(plan: Plan, *, each_file: bool) -> dict[str, SourcePlan]:
    """Files that a table would show alike share a row, which is named after the first of them."""
    if each_file:
        return dict(plan.sources)
    names_by_kind = defaultdict(list)
    for name, source in plan.sources.items():
        names_by_kind[source.device_images, source.shared, declarations_in_words(source)].append(name)
    return {series(names, limit=1): plan.sources[names[0]] for names in names_by_kind.values()}


def declarations_in_words(source: SourcePlan) -> str:
    clauses = []
    if source.needs:
        clauses.append(f"needs {', '.join(source.needs)}")
    if source.wants:
        clauses.append(f"wants {', '.join(source.wants)}")
    if not clauses and source.groups:
        clauses.append(f"group {', '.join(source.groups)}")
    return "; ".join(clauses)


def overrides_in_words(overrides: Sequence[str]) -> list[str]:
    return [f"The override at {override} applies." for override in overrides]


def images_in_words(source: SourcePlan) -> str:
    if not source.built:
        return "not built"
    images = " ".join(source.images)
    return f"{images} (shared: {sharing_in_words(source.shared)})" if source.shared else images


def sharing_in_words(shared: Sharing) -> str:
    """Describes the sharing in words such as "sm_86 sm_89 from compute_80"."""
    images_by_front_end = defaultdict(list)
    for image, front_end in shared:
        images_by_front_end[front_end].append(str(image))
    return ", ".join(f"{' '.join(images)} from {front_end}" for front_end, images in images_by_front_end.items())


def report_plan(plan: Plan) -> None:
    if is_on_github():
        for diagnostic in plan.diagnostics:
            annotate(diagnostic)
        add_to_step_summary(plan_blocks(plan, each_file=True))


def summary_of(plan: Plan, compiled: Collection[Path]) -> Iterator[str]:
    """A line for the toolkit and the list, and one for each set of images."""
    targets = " ".join(plan.target_names)
    yield printable(f"{plan.toolkit} ({plan.toolkit.program}); targets {targets}, from {plan.targets_from}")
    yield from overrides_in_words(plan.settings.overrides)
    files_by_images = defaultdict(list)
    for name, source in plan.sources.items():
        if source.path in compiled:
            files_by_images[images_in_words(source)].append(name)
    for images, names in files_by_images.items():
        yield f"{series(names, limit=5)}: {images}"
