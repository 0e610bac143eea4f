"""Reports for CI: Markdown, and the annotations and step summary of GitHub Actions."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from archbuild.model.plan import Plan


@dataclass(frozen=True)
class Grid:
    titles: Sequence[str]
    rows: Sequence[Sequence[str]]


class Heading(str):
    pass


Block = str | Grid


def printable(text: str) -> str:
    """Names from a binary may hold anything, and a line break could start a command to the CI runner."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def markdown(blocks: Iterable[Block]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&#~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text.replace("\n", " ")))

    def rendered(block: Block) -> str:
        if isinstance(block, str):
            return f"{'### ' if isinstance(block, Heading) else ''}{escaped(block)}\n"
        rows = (map(escaped, block.titles), ["---"] * len(block.titles), *(map(escaped, row) for row in block.rows))
        return "".join(f"| {' | '.join(row)} |\n" for row in rows)

    return "\n".join(map(rendered, blocks))


def plan_blocks(plan: Plan) -> list[Block]:
    gpus = list(map(str, plan.wanted))
    rows = [
        [name, *(source.coverage[gpu] for gpu in gpus), " ".join(source.images) or "not built"]
        for name, source in plan.sources.items()
    ]
    targets = " ".join(plan.target_names)
    return [
        Heading(f"archbuild: {plan.toolkit}"),
        f"Targets {targets}, from {plan.targets_from}.",
        Grid(["File", *gpus, "Images"], rows),
        *map(str, plan.diagnostics),
    ]


def _on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def annotate(level: str, title: str, message: str) -> None:
    def escaped(text: str, special: str) -> str:
        return re.sub(f"[{special}]", lambda match: f"%{ord(match[0]):02X}", text)

    if _on_github() and level in ("warning", "error"):
        title, message = escaped(f"archbuild: {title}", "%\r\n:,"), escaped(message, "%\r\n")
        print(f"::{level} title={title}::{message}", file=sys.stderr, flush=True)


def add_to_step_summary(blocks: Iterable[Block]) -> None:
    if _on_github() and (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        # Within a container the variable may name a file that is not there.
        with suppress(OSError), open(path, "a", encoding="utf-8") as summary:
            summary.write(markdown(blocks) + "\n")


def report_plan_to_ci(plan: Plan) -> None:
    if _on_github():
        for diagnostic in plan.diagnostics:
            annotate(diagnostic.level, diagnostic.code, diagnostic.message)
        add_to_step_summary(plan_blocks(plan))
