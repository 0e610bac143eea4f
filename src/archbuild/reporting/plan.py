"""Describes a plan as a report."""

from archbuild.model.plan import Plan
from archbuild.reporting.document import Block, Grid, Heading


def plan_blocks(plan: Plan) -> list[Block]:
    """The toolkit and the targets, a table of files against GPUs, and the diagnostics."""
    gpus = [str(gpu) for gpu in plan.wanted]
    rows = []
    for name, source in plan.sources.items():
        rows.append([name, *(source.coverage[gpu] for gpu in gpus), " ".join(source.images) or "not built"])
    return [
        Heading(f"archbuild: {plan.toolkit}"),
        f"Targets {' '.join(plan.target_names)}, from {plan.targets_from}.",
        Grid(["File", *gpus, "Images"], rows),
        *map(str, plan.diagnostics),
    ]
