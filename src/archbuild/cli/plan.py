"""`archbuild plan` shows which images each source gets."""

import argparse
from dataclasses import replace
from pathlib import Path

from archbuild import pipeline
from archbuild.api import plan_to_show
from archbuild.cli import options as shared
from archbuild.cli import output
from archbuild.cli.plan_table import print_plan
from archbuild.files import write_if_changed
from archbuild.generated.header import HEADER_NAME, render_header
from archbuild.reporting import github
from archbuild.reporting.plan import plan_blocks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="the sources to show (default: all)")
    shared.add_planning_options(parser)
    output.add_format_options(parser)
    parser.add_argument("--all", action="store_true", help="give each file a row, even where files are alike")
    parser.add_argument("--header", type=Path, metavar="PATH", help=f"also write {HEADER_NAME} to this path")


def run(options: argparse.Namespace) -> None:
    resolved = pipeline.plan(shared.build_of(options, options.files), shared.request_of(options))
    plan = plan_to_show(resolved)
    each_file = options.all or bool(options.files)
    if options.json:
        output.show_json(plan.to_json())
    elif options.format == "markdown":
        output.show(plan_blocks(plan, each_file=each_file), options.format)
    else:
        print_plan(plan, each_file=each_file)
    output.show_diagnostics(plan.diagnostics)
    github.report_plan(plan)
    replace(resolved, plan=plan).enforce()
    if path := options.header:
        write_if_changed(path / HEADER_NAME if path.is_dir() else path, render_header(plan))
