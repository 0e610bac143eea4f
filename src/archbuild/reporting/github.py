"""Reports to GitHub Actions, as annotations and in the step summary. Anywhere else, nothing here does anything."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress

from archbuild.model.diagnostic import Diagnostic
from archbuild.model.plan import Plan
from archbuild.reporting.document import Block, markdown
from archbuild.reporting.plan import plan_blocks


def annotate(diagnostic: Diagnostic, title: str = "") -> None:
    """Marks a warning or an error on the run's page. Its code is the title, unless another is given."""
    if _on_github() and diagnostic.level in ("warning", "error"):
        title = _escaped(f"archbuild: {title or diagnostic.code}", "%\r\n:,")
        message = _escaped(diagnostic.message, "%\r\n")
        print(f"::{diagnostic.level} title={title}::{message}", file=sys.stderr, flush=True)


def add_to_step_summary(blocks: Iterable[Block]) -> None:
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if _on_github() and path:
        # Within a container the variable may name a file that is not there.
        with suppress(OSError), open(path, "a", encoding="utf-8") as summary:
            summary.write(markdown(blocks) + "\n")


def report_plan(plan: Plan) -> None:
    if _on_github():
        for diagnostic in plan.diagnostics:
            annotate(diagnostic)
        add_to_step_summary(plan_blocks(plan, each_file=True))


def _on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _escaped(text: str, special: str) -> str:
    """The runner's commands take their special characters in percent encoding."""
    return re.sub(f"[{special}]", lambda match: f"%{ord(match[0]):02X}", text)
