"""`archbuild flags`."""

import argparse
import shlex

from archbuild import pipeline as api
from archbuild.cli import options as shared
from archbuild.errors import ArchbuildError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the source to compile")
    shared.add_planning_options(parser)
    text = "print one option a line, unquoted, for tools that do not split as a shell does"
    parser.add_argument("--lines", action="store_true", help=text)


def run(options: argparse.Namespace) -> None:
    project = api.project_root(shared.project_of(options))
    plan = api.plan_files(project, [shared.find_file(options.file, project)], shared.request_of(options))
    shared.show_diagnostics(plan.diagnostics)
    api.enforce(plan)
    ((name, source),) = plan.sources.items()
    if not source.code:
        # With no flags, the compiler would build it for its default GPU.
        raise ArchbuildError(f"{name} gets no image for these targets, so it must not be compiled.\nLeave it out.")
    flags = [*source.flags, *(f"-D{macro}=1" for macro in plan.defines)]
    print("\n".join(flags) if options.lines else shlex.join(flags))
