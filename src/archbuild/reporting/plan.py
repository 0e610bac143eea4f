"""Describes a plan as a report."""

from collections import defaultdict

from archbuild.model.plan import Plan, SourcePlan
from archbuild.model.tuning import Sharing
from archbuild.reporting.document import Block, Grid, Heading


def plan_blocks(plan: Plan) -> list[Block]:
    """The toolkit and the targets, a table of files against GPUs, and the diagnostics."""
    gpus = [str(gpu) for gpu in plan.wanted]
    rows = []
    for name, source in plan.sources.items():
        rows.append([name, *(source.coverage[gpu] for gpu in gpus), images_in_words(source)])
    return [
        Heading(f"archbuild: {plan.toolkit}"),
        f"Targets {' '.join(plan.target_names)}, from {plan.targets_from}.",
        Grid(["File", *gpus, "Images"], rows),
        *map(str, plan.diagnostics),
    ]


def images_in_words(source: SourcePlan) -> str:
    if not source.built:
        return "not built"
    images = " ".join(source.images)
    return f"{images} (shared: {sharing_in_words(source.shared)})" if source.shared else images


def sharing_in_words(shared: Sharing) -> str:
    """Such as "sm_86 sm_89 from compute_80"."""
    images_by_front_end = defaultdict(list)
    for image, front_end in shared:
        images_by_front_end[front_end].append(str(image))
    return ", ".join(f"{' '.join(images)} from {front_end}" for front_end, images in images_by_front_end.items())
