"""`archbuild check`."""

import argparse
import json

from archbuild.cli import compiling
from archbuild.cli import options as shared
from archbuild.errors import CheckFailed
from archbuild.model.plan import SCHEMA
from archbuild.planning.base import resolve_base
from archbuild.probing.file_checks import FileCheck
from archbuild.probing.link_checks import check_links
from archbuild.reporting.document import annotate
from archbuild.wording import agree, some_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    compiling.add_arguments(parser)
    shared.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    with compiling.probing(options) as (plan, probes):
        base = resolve_base(plan.targets, plan.toolkit)
        each = probes[0].shop.each(lambda probe: FileCheck(probe, base).findings(), probes, counted=True)
        findings = [*(finding for found in each for finding in found), *check_links(probes)]
    findings.sort(key=lambda finding: finding.level)
    checked = [probe.source.name for probe in probes if plan.sources[probe.source.name].code]
    errors = [finding for finding in findings if finding.level == "error"]
    if options.json:
        described = [
            {"code": f.code, "level": f.level, "sources": f.sources, "message": f.message, "cure": f.cure}
            for f in findings
        ]
        print(json.dumps({"schema": SCHEMA, "checked": checked, "findings": described}, indent=2))
    else:
        for finding in findings:
            print(finding)
        faults = f"{len(errors) or 'no'} {agree(len(errors), 'fault', 'faults')}"
        print(f"Checked {len(checked)} {agree(len(checked), 'file', 'files')} with {plan.toolkit}: {faults}.")
    shared.show_diagnostics(plan.diagnostics)
    for finding in errors:
        annotate("error", finding.code, f"{finding.message}\n{finding.cure}")
    if errors:
        files = dict.fromkeys(name for finding in errors for name in finding.sources)
        raise CheckFailed(f"The declarations do not fit the code of {some_files(files)}.")
