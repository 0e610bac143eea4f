"""What `check`, `init` and `tune` share: their options, and a probe for each file."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from archbuild import pipeline
from archbuild.analysis.pool import CompilePool, compile_pool
from archbuild.analysis.probe import Probe, WholeProbe
from archbuild.cli import options as shared
from archbuild.cli import output
from archbuild.compilers import cxx
from archbuild.compilers.database import Database
from archbuild.errors import ArchbuildError
from archbuild.files import read_text
from archbuild.model.build import Purpose
from archbuild.model.plan import Plan
from archbuild.model.project import Source
from archbuild.model.toolkit import CXX
from archbuild.pipeline import Resolved
from archbuild.planning.base import Base, resolve_base

_Result = TypeVar("_Result")


class Probing(NamedTuple):
    """A planned project whose files are ready to be compiled."""

    plan: Plan
    base: Base
    pool: CompilePool
    probes: list[Probe]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="the sources to compile (default: all)")
    shared.add_planning_options(parser, strict=False)
    text = "a compile_commands.json, or its directory (default: the project's, or its build directory's)"
    parser.add_argument("--compile-commands", type=Path, metavar="PATH", help=text)
    parser.add_argument("-I", action="append", default=[], dest="includes", metavar="DIR", help="an include directory")
    parser.add_argument("-D", action="append", default=[], dest="macros", metavar="MACRO", help="a macro to define")


@contextmanager
def probing(options: argparse.Namespace) -> Iterator[Probing]:
    """Plans the project with the compiler that a build would take, and shows progress while the block compiles."""
    build = shared.build_of(options, options.files, Purpose.COMPILE)
    database = Database.read(options.compile_commands) if options.compile_commands else Database.find(build.root)
    request = replace(shared.request_of(options), earlier_host=database.host_compiler)
    resolved = pipeline.plan(build, request)
    plan = resolved.plan
    sources = sources_to_compile(resolved)
    given = [*map(cxx.include_option, options.includes), *map(cxx.define_option, options.macros)]
    compiler = resolved.compiler
    with output.progress() as progress, compile_pool(plan, compiler, progress) as pool:
        if plan.toolkit.language != CXX:
            probes: list[Probe] = [WholeProbe(source, pool, given, ()) for source in sources]
        else:
            given += [] if database.entries else _torch_options(resolved)
            probes = [Probe(source, pool, given, database.options_for(source.path, compiler)) for source in sources]
        yield Probing(plan, resolve_base(plan.targets, plan.toolkit), pool, probes)


def examine(
    probes: list[Probe], pool: CompilePool, work: Callable[[Probe], _Result], outcome: Callable[[Probe, _Result], str]
) -> list[_Result]:
    """Does a command's work on each file, and reports the outcome as soon as that file is done."""

    def work_and_tidy_up(probe: Probe) -> _Result:
        result = work(probe)
        probe.tidy_up()
        return result

    return pool.for_each_file(work_and_tidy_up, probes, outcome)


def _torch_options(resolved: Resolved) -> list[str]:
    """What torch would give each source, for a torch project that has not been built yet."""
    torch = resolved.setup.torch
    if not torch:
        return []
    return torch.cxx_options(resolved.compiler.toolkit.platform, read_text(resolved.build.root / "setup.py"))


def sources_to_compile(resolved: Resolved) -> list[Source]:
    if asked := resolved.named_files:
        return [source for source in resolved.project.sources if source.path in asked]
    # A group may hold host sources too.
    suffixes = resolved.compiler.toolkit.language.suffixes
    sources = [source for source in resolved.project.sources if source.path.suffix in suffixes]
    if not sources:
        raise ArchbuildError(
            f"There is no {' or '.join(suffixes)} file in {resolved.build.root}.\nName the project with --project."
        )
    return sources
