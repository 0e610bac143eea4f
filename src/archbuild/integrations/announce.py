"""Shows a plan during a build, and gets each warning to the person who started it, once."""

import json
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from archbuild.integrations.frontend import RELAY_VARIABLE, what_is_shown
from archbuild.model.plan import Plan
from archbuild.pipeline import parse_switch
from archbuild.reporting.document import report_plan_to_ci
from archbuild.wording import series


def announce(plan: Plan, compiled: Collection[Path], *, prefix: str = "", in_backend: bool = False) -> None:
    """`in_backend` says that this is the PEP 517 backend's own process, whose UserWarnings pip may show."""
    for line in _summary(plan, compiled):
        print(f"{prefix}archbuild: {line}".encode(errors="backslashreplace").decode(), flush=True)
    for diagnostic in plan.diagnostics:
        print(diagnostic, file=sys.stderr, flush=True)
    report_plan_to_ci(plan)
    texts = [str(diagnostic) for diagnostic in plan.diagnostics if diagnostic.level == "warning"]
    # Front ends show all of a failed build's output.
    if not texts or not plan.ok:
        return
    shown, relay = what_is_shown(os.environ), os.environ.get(RELAY_VARIABLE)
    if shown == "output":
        return
    if in_backend and shown != "no front end":
        raise_warnings(texts)
    elif relay and not in_backend:
        with suppress(OSError):
            Path(relay).write_text(json.dumps(texts), encoding="utf-8")
    if shown == "nothing" or (shown == "warnings" and not (in_backend or relay)):
        _write_to_terminal(texts)


def raise_warnings(texts: list[str]) -> None:
    for text in texts:
        warnings.warn_explicit(text, UserWarning, "archbuild", 0)


def _summary(plan: Plan, compiled: Collection[Path]) -> Iterator[str]:
    targets = " ".join(plan.target_names)
    yield f"{plan.toolkit} ({plan.toolkit.compiler}); targets {targets}, from {plan.targets_from}"
    files = defaultdict(list)
    for name, source in plan.sources.items():
        if source.path in compiled:
            files[" ".join(source.images) or "not built"].append(name)
    for images, names in files.items():
        yield f"{series(names, limit=5)}: {images}"


def _write_to_terminal(texts: list[str]) -> None:
    if parse_switch(os.environ.get("ARCHBUILD_TTY", ""), "ARCHBUILD_TTY") is False:
        return
    name = "CONOUT$" if sys.platform == "win32" else "/dev/tty"
    with suppress(OSError), open(name, "w", errors="backslashreplace") as terminal:
        # The front end's spinner holds the current line, and redraws the lines above the cursor.
        terminal.write("\n" + "".join(f"archbuild: {text}\n" for text in texts) + "\n\n")
