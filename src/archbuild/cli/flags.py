"""`archbuild flags` prints one source's options, for a build system that has no hook."""

import argparse
from dataclasses import replace
from pathlib import Path

from archbuild import pipeline
from archbuild.cli import options as shared
from archbuild.cli import output
from archbuild.compilers import cxx
from archbuild.compilers.interface import Compiler
from archbuild.digests import fingerprint
from archbuild.errors import ArchbuildError
from archbuild.files import write_if_changed
from archbuild.integrations.cmake.handover import note_call
from archbuild.machine.cache import cache_dir
from archbuild.machine.process import command_line
from archbuild.model.plan import Plan
from archbuild.outputs.header import definitions, fit_a_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the source to compile")
    shared.add_planning_options(parser)
    text = "print one option a line, unquoted, for tools that do not split as a shell does"
    parser.add_argument("--lines", action="store_true", help=text)
    text = "for a file that gets no image: fail (the default), or print nothing and succeed"
    parser.add_argument("--if-empty", choices=("error", "skip"), default="error", help=text)


def run(options: argparse.Namespace) -> None:
    note_call()
    resolved = pipeline.plan(shared.build_of(options, [options.file]), shared.request_of(options))
    plan = resolved.plan.limited_to(resolved.named_files)
    output.show_diagnostics(plan.diagnostics)
    replace(resolved, plan=plan).enforce()
    ((name, source),) = plan.sources.items()
    if not source.built and options.if_empty == "skip":
        return
    if not source.built:
        # With no flags, the compiler would build it for its default GPU.
        raise ArchbuildError(
            f"{name} gets no image for these targets, so it must not be compiled.\n"
            "Leave it out. With --if-empty skip, a script can tell such a file by an empty answer."
        )
    compiler = resolved.compiler
    macro_options = _macro_options(plan, compiler)
    if compiler.takes_one_image:
        for image_option in compiler.image_options(source.device_images):
            print(command_line([image_option, *source.group_flags, *macro_options]))
        return
    flags = [*source.flags, *macro_options]
    print("\n".join(flags) if options.lines else command_line(flags))


def _macro_options(plan: Plan, compiler: Compiler) -> list[str]:
    """Macros that are too many for a command go into a header, whose name changes with its text."""
    if fit_a_command(plan.defines):
        return cxx.options_for_macros(plan.defines)
    header = cache_dir("macros", build_dir=Path.cwd() / "build") / f"{fingerprint(plan.defines)}.h"
    write_if_changed(header, definitions(plan.defines))
    return [compiler.pre_include_option(str(header))]
