"""What `check` and `init` share: their options, and a probe for each file."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from archbuild import pipeline as api
from archbuild.cli import options as shared
from archbuild.cli import output
from archbuild.compilers.commands import host_options
from archbuild.errors import ArchbuildError
from archbuild.model.plan import Plan
from archbuild.model.project import GPU_SUFFIXES
from archbuild.probing.database import find_database, read_database
from archbuild.probing.probe import Probe, probes_for, workshop


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="the sources to compile (default: all)")
    shared.add_planning_options(parser, strict=False)
    text = "a compile_commands.json, or its folder (default: the project's, or its build folder's)"
    parser.add_argument("--compile-commands", type=Path, metavar="PATH", help=text)
    parser.add_argument("-I", action="append", default=[], dest="includes", metavar="DIR", help="an include folder")
    parser.add_argument("-D", action="append", default=[], dest="macros", metavar="MACRO", help="a macro to define")


@contextmanager
def probing(options: argparse.Namespace) -> Iterator[tuple[Plan, list[Probe]]]:
    root, request = api.project_root(shared.project_of(options)), shared.request_of(options)
    files = [shared.find_file(name, root) for name in options.files]
    project = api.load_files(root, files)
    toolkit = api.detect_for_build(project.settings, request)
    if not toolkit.compiler:
        raise ArchbuildError(f"--toolkit {options.toolkit} is only data, and this command compiles.\nGive a compiler.")
    plan = api.plan_project(project, toolkit, request)
    asked = set(map(api.location, files))
    sources = [s for s in project.sources if (s.path in asked if asked else s.path.suffix in GPU_SUFFIXES)]
    if not sources:
        raise ArchbuildError(f"There is no .cu or .hip file in {root}.\nName the project with --project.")
    given = [*(f"-I{folder}" for folder in options.includes), *(f"-D{macro}" for macro in options.macros)]
    path = options.compile_commands or find_database(root)
    database = read_database(path) if path else {}
    with output.progress() as progress, workshop(plan, progress) as shop:
        yield plan, probes_for(sources, list(host_options(given, toolkit)), database, shop)
