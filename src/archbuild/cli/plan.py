"""`archbuild plan`."""

import argparse
import json
from pathlib import Path

from archbuild import pipeline as api
from archbuild.cli import options as shared
from archbuild.cli.plan_table import print_plan
from archbuild.files import write_if_changed
from archbuild.generated.header import HEADER_NAME, render_header
from archbuild.reporting.document import markdown, plan_blocks, report_plan_to_ci


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="the sources to show (default: all)")
    shared.add_planning_options(parser)
    shared.add_format_options(parser)
    parser.add_argument("--header", type=Path, metavar="PATH", help=f"also write {HEADER_NAME} to this path")


def run(options: argparse.Namespace) -> None:
    project = api.project_root(shared.project_of(options))
    files = [shared.find_file(name, project) for name in options.files]
    plan = api.plan_files(project, files, shared.request_of(options))
    if options.json:
        print(json.dumps(plan.to_json(), indent=2))
    elif options.format == "markdown":
        print(markdown(plan_blocks(plan)), end="")
    else:
        print_plan(plan)
    shared.show_diagnostics(plan.diagnostics)
    report_plan_to_ci(plan)
    api.enforce(plan)
    if options.header:
        write_if_changed(
            options.header / HEADER_NAME if options.header.is_dir() else options.header, render_header(plan)
        )
