"""`archbuild check` compiles the sources, and compares their code with their declarations."""

import argparse
from typing import NamedTuple

from archbuild.analysis.file_checks import FileCheck
from archbuild.analysis.probe import Probe
from archbuild.audit.arch_list import check_arch_list
from archbuild.audit.block_sizes import SmallerBlock, note_smaller_blocks
from archbuild.audit.suspicions import Mentions
from archbuild.cli import compiling, output
from archbuild.compilers.preprocessed import foreign_dirs
from archbuild.errors import CheckFailed
from archbuild.model.diagnostic import Diagnostic, graded
from archbuild.outputs import reports
from archbuild.planning.base import Base
from archbuild.wording import counted, lines, some_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    compiling.add_arguments(parser)
    output.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    found: list[Diagnostic] = []
    with compiling.probing(options) as (plan, base, pool, probes):
        results = compiling.examine(probes, pool, lambda probe: _check(probe, base), _outcome)
        found += [finding for result in results for finding in result.findings]
        found += note_smaller_blocks(block for result in results for block in result.smaller_blocks)
        # With no link to look at, all files count as one binary's.
        units = [probe.as_unit() for probe in probes if probe.planned.built]
        found += check_arch_list(units, Mentions(foreign_dirs(plan.toolkit)))
    findings = graded(found, plan.allow, plan.allow_by_source)
    errors = [finding for finding in findings if finding.level == "error"]
    checked = [probe.source.name for probe in probes if probe.planned.built]

    if options.json:
        output.show_json({"checked": checked, "findings": list(map(_as_json, findings))})
    else:
        for finding in findings:
            print(finding)
        faults = counted(len(errors), "fault") if errors else "no faults"
        print(f"Checked {counted(len(checked), 'file')} with {plan.toolkit}: {faults}.")
    output.show_diagnostics(plan.diagnostics)
    for finding in errors:
        reports.annotate(finding)
    if errors:
        files = dict.fromkeys(name for finding in errors for name in finding.sources)
        raise CheckFailed(f"The declarations do not fit the code of {some_files(files)}.")


class _Result(NamedTuple):
    """Of one file."""

    findings: list[Diagnostic]
    smaller_blocks: list[SmallerBlock]


def _check(probe: Probe, base: Base) -> _Result:
    check = FileCheck(probe, base.for_recipes(probe.source.recipes))
    is_allowed = "smaller-block" in probe.pool.plan.allow | probe.planned.allow
    return _Result(check.findings(), [] if is_allowed else check.smaller_blocks())


def _outcome(probe: Probe, result: _Result) -> str:
    if not probe.planned.built:
        return f"{probe.source.name}: not built for these targets"
    codes = dict.fromkeys(finding.code for finding in result.findings)
    return f"{probe.source.name}: {', '.join(codes) or 'nothing found'}"


def _as_json(finding: Diagnostic) -> dict[str, object]:
    """Here the fix has a field of its own."""
    return {
        "code": finding.code,
        "level": finding.level,
        "sources": finding.sources,
        "message": lines(finding.summary, finding.cost),
        "cure": finding.fix,
    }
