"""Shows a build's plan, its warnings and the cause of its failure where the person who started it will see them."""

import json
import os
import re
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from archbuild.errors import CheckFailed
from archbuild.machine.environment import changed_environment, switch_in
from archbuild.machine.process import show
from archbuild.model.diagnostic import Diagnostic, Strictness, graded, why_fatal
from archbuild.outputs.reports import annotate
from archbuild.wording import printable, series

if TYPE_CHECKING:
    from archbuild.model.plan import Plan

_RELAY_VARIABLE = "_ARCHBUILD_RELAY"
"""Names a file that takes warnings back to the backend's process."""

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\r")


def announce(
    plan: "Plan", compiled: Collection[Path], *, prefix: str = "", in_backend: bool = False, has_installer: bool = True
) -> None:
    """Shows a plan and its diagnostics.

    `in_backend` says that this is the PEP 517 backend's own process, whose Python warnings pip may show.
    `has_installer` is False for plain CMake. Nothing hides its output, or that of any build which fails.
    """
    # Each link's audit under CMake imports this module, and has no plan.
    from archbuild.outputs.plan_report import report_plan, summary_of

    for line in summary_of(plan, compiled):
        show(f"{prefix}archbuild: {line}\n")
    _show(plan.diagnostics, may_be_hidden=has_installer and plan.ok, in_backend=in_backend)
    report_plan(plan)


def announce_findings(
    findings: Sequence[Diagnostic], strictness: Strictness, *, in_backend: bool = False, has_installer: bool = True
) -> None:
    """Shows what the audit has found in the binaries, and raises CheckFailed if the build must stop for it."""
    reason = why_fatal(findings, strictness)
    _show(findings, may_be_hidden=has_installer and not reason, in_backend=in_backend)
    for finding in findings:
        annotate(finding)
    if reason:
        raise CheckFailed(reason)


def announce_for_project(findings: Iterable[Diagnostic]) -> None:
    """The same in a backend that has made no plan. The table in the working directory says what is allowed or fatal."""
    from archbuild.config.settings import Configuration
    from archbuild.pipeline import Request, is_strict

    settings = Configuration(Path.cwd()).before_toolkit(os.environ)
    strictness = Strictness(is_strict(Request(), settings), sorted(settings.deny))
    announce_findings(graded(findings, settings.allow), strictness, in_backend=True)


def announce_sharing(shared: Mapping[str, str]) -> None:
    """Shows the runs of cicc that each source's compile has shared."""
    names_by_sharing = defaultdict(list)
    for name, sharing in shared.items():
        names_by_sharing[sharing].append(name)
    for sharing, names in names_by_sharing.items():
        show(f"archbuild: {series(names, limit=5)}: shared: {sharing}\n")


def announce_note(text: str) -> None:
    """Shows a note that belongs to no plan, if there is one."""
    if text:
        print(f"archbuild: note: {printable(text)}", file=sys.stderr, flush=True)


def _show(diagnostics: Sequence[Diagnostic], *, may_be_hidden: bool, in_backend: bool) -> None:
    for diagnostic in diagnostics:
        print(diagnostic, file=sys.stderr, flush=True)
    texts = [str(diagnostic) for diagnostic in diagnostics if diagnostic.level == "warning"]
    if texts and may_be_hidden:
        _get_past_installer(texts, in_backend=in_backend)


@contextmanager
def relaying_warnings() -> Iterator[None]:
    """Raises, when the block ends, the warnings that other processes have had within it."""
    with tempfile.TemporaryDirectory(prefix="archbuild-") as directory:
        relay = Path(directory, "warnings.json")
        with changed_environment({_RELAY_VARIABLE: str(relay)}):
            yield
        if relay.exists():
            # A CMake that configures again repeats its warnings.
            _raise_warnings(list(dict.fromkeys(map(json.loads, relay.read_text(encoding="utf-8").splitlines()))))


def _get_past_installer(texts: Sequence[str], *, in_backend: bool) -> None:
    """pip and uv hide the output of a build that succeeds, and do not tell the backend whether they will.

    So unless stderr is a terminal, a warning is repeated on the controlling terminal. If there is none, it becomes a
    Python warning in the backend's process, which pip shows from 26.3 on.
    """
    if sys.stderr.isatty() or write_to_terminal(texts) or "PIP_BUILD_TRACKER" not in os.environ:
        return
    if in_backend:
        _raise_warnings(texts)
    elif path := os.environ.get(_RELAY_VARIABLE):
        with suppress(OSError), open(path, "a", encoding="utf-8") as relay:
            relay.writelines(json.dumps(text) + "\n" for text in texts)


def _raise_warnings(texts: Sequence[str]) -> None:
    for text in texts:
        warnings.warn_explicit(text, UserWarning, "archbuild", 0)


def write_to_terminal(texts: Sequence[str]) -> bool:
    """Returns whether there is a controlling terminal that archbuild may write to."""
    if switch_in(os.environ, "ARCHBUILD_TTY") is False:
        return False
    name = "CONOUT$" if sys.platform == "win32" else "/dev/tty"
    with suppress(OSError), open(name, "w", errors="backslashreplace") as terminal:
        # The installer's spinner holds the current line, and redraws the lines above the cursor.
        terminal.write("\n" + "".join(f"archbuild: {text}\n" for text in texts) + "\n\n")
        return True
    return False


def explain_failure(output: str = "", plan: "Plan | None" = None, doubts: Iterable[Diagnostic] = ()) -> None:
    """Says what archbuild can add to the output of a compile or a link that failed."""
    # A build that succeeds should not pay for loading these.
    from archbuild.compilers.failures import (
        explain_refused_functions,
        explain_refused_instructions,
        machine_causes,
        point_to_check,
    )

    output = _TERMINAL_CODES.sub("", output)
    explanations = [
        *explain_refused_instructions(output, plan.sources if plan else (), plan.toolkit.version if plan else None),
        *explain_refused_functions(output, plan),
        *machine_causes(output),
        *(f"{doubt.summary} {doubt.fix}" for doubt in doubts),
    ]
    for line in dict.fromkeys(explanations or point_to_check(output, plan)):
        print(f"archbuild: {printable(line)}", file=sys.stderr, flush=True)
