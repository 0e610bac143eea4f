"""`archbuild compile` runs one compile through the wrapper, for a build system that has no hook."""

import argparse
import json
import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from archbuild import pipeline
from archbuild.audit.link import audit_link
from archbuild.audit.results import Link, removing_on_error
from archbuild.cli import options as shared
from archbuild.cli import output
from archbuild.compilers import cxx, database
from archbuild.compilers.candidates import Candidate
from archbuild.compilers.commands import CompileCommand
from archbuild.compilers.interface import BuildCompiler
from archbuild.compilers.launcher import launcher_for, split_launcher
from archbuild.errors import ArchbuildError, CheckFailed
from archbuild.files import location, write_if_changed
from archbuild.hardware.facts import language_of
from archbuild.integrations.cmake.handover import note_call
from archbuild.integrations.compile_wrapper import install_wrapper
from archbuild.integrations.promises import promises_of
from archbuild.machine.resources import is_windows
from archbuild.model.build import GpuCompile, OptionList, Purpose
from archbuild.model.diagnostic import why_fatal
from archbuild.model.plan import SourcePlan
from archbuild.model.records import MACROS_HEADER
from archbuild.model.toolkit import ChosenBy, Origin
from archbuild.outputs.header import write_headers
from archbuild.pipeline import Resolved
from archbuild.wrapper import processes
from archbuild.wrapper.workspace import Workspace

_USAGE = "Write it like `archbuild compile nvcc -c kernel.cu -o kernel.o`."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_planning_options(parser, toolkit=False)
    text = "the compile command, with one source and one object and no architecture option"
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMPILER ARGUMENT", help=text)


def run(options: argparse.Namespace) -> None:
    note_call()
    launcher, arguments = split_launcher(options.command[options.command[:1] == ["--"] :])
    resolved = _plan(options, list(arguments))
    compiler = resolved.build_compiler
    command = CompileCommand.parse(compiler.family, arguments, Path.cwd())
    assert command.source
    assert command.output
    ((name, source),) = resolved.plan.sources_at([location(Path(command.source).absolute())]).items()

    directory = database.OF_COMPILE_COMMAND
    workspace = Workspace(directory / "wrapper")
    directory.mkdir(exist_ok=True)
    # make runs many of these at once.
    with FileLock(directory / "lock"):
        write_if_changed(directory / ".gitignore", "*\n")
        write_headers(resolved.plan, directory / "include")
        install_wrapper(resolved, workspace)
        command = _with_plan(command, source, resolved)
        if source.built:
            _add_to_database(directory / database.NAME, command)

    is_out_of_date = not workspace.has_compiled(command, os.environ)
    if is_out_of_date:
        of_file = resolved.plan.limited_to([source.path])
        output.show_diagnostics(of_file.diagnostics)
        launcher = launcher_for(language_of(compiler.toolkit.platform), os.environ) or launcher
        _compile([*workspace.prefix(launcher, command.family), *command.arguments], compiler)
    if source.built and (is_out_of_date or any(resolved.plan.strictness)):
        _audit(resolved, workspace, Path(command.output or ""), name)


def _plan(options: argparse.Namespace, arguments: list[str]) -> Resolved:
    if is_windows():
        raise ArchbuildError("`archbuild compile` needs a POSIX shell.\nOn Windows, use `archbuild flags`.")
    # The compilers agree on how a source and an object are named.
    command = CompileCommand.parse("nvcc", arguments or [""], Path.cwd())
    if not command.source or not command.output:
        raise ArchbuildError(f"The command names no source that exists, or no object.\n{_USAGE}")
    build = shared.build_of(options, [command.source], Purpose.COMPILE)
    given = OptionList("The command", tuple(arguments[1:]))
    build = replace(build, compiles=(GpuCompile(location(build.files[0].path), (given,)),))
    named = Candidate(Origin(ChosenBy.COMPILER_VARIABLE, "the command"), arguments[0])
    resolved = pipeline.plan(build, replace(shared.request_of(options), compiler=named))
    of_file = resolved.plan.limited_to(resolved.named_files)
    if not of_file.ok:
        output.show_diagnostics(of_file.diagnostics)
        replace(resolved, plan=of_file).enforce()
    return resolved


def _with_plan(command: CompileCommand, source: SourcePlan, resolved: Resolved) -> CompileCommand:
    """A source with no image becomes an empty object, so that a rule need not know which sources those are."""
    directory = database.OF_COMPILE_COMMAND
    if source.stub_message:
        raise ArchbuildError(
            f'{command.source} is left out, and if-empty = "stub" needs the link, '
            "which `archbuild compile` never sees.\n"
            "Build with CMake or setuptools, or put each call under the #ifdef of the group's macro."
        )
    if not source.built:
        write_if_changed(directory / "empty.cpp", "")
        return command.on_host_source(str(directory / "empty.cpp"))
    macros = cxx.options_for_macros(resolved.plan.macros_in_every_command)
    first = [cxx.include_option(directory / "include"), *resolved.compiler.pre_include_options(MACROS_HEADER)]
    first += macros
    arguments = [command.program, *first, *command.options.arguments, *source.flags]
    return CompileCommand.parse(command.family, arguments, command.directory)


def _add_to_database(path: Path, command: CompileCommand) -> None:
    """`check` and `tune` take the real options from there."""
    entries = []
    with suppress(OSError, ValueError):
        entries = [entry for entry in json.loads(path.read_bytes()) if entry["output"] != command.output]
    entry = {"directory": os.getcwd(), "file": command.source, "output": command.output, "arguments": command.arguments}
    write_if_changed(path, json.dumps(sorted([*entries, entry], key=lambda each: each["output"]), indent=1))


def _compile(arguments: list[str], compiler: BuildCompiler) -> None:
    # The command does not have the options of the compiler's own variables, so those stay.
    try:
        status, _ = processes.run(arguments, {**compiler.environment(os.environ), **os.environ})
    except processes.Killed as killed:
        processes.die_of(killed.number)
    if status:
        sys.exit(status)


def _audit(resolved: Resolved, workspace: Workspace, path: Path, name: str) -> None:
    """archbuild never sees the link, so it audits the object as the binary."""
    promises = replace(promises_of(resolved, workspace), left_out=())
    with removing_on_error([path]):
        findings = audit_link(promises, Link(path, {path: name})).findings
        output.show_diagnostics(findings)
        if reason := why_fatal(findings, promises.strictness):
            raise CheckFailed(reason)
