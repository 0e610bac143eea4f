"""The wrapper's program: `archbuild-compile [LAUNCHER...] --archbuild=FAMILY COMPILER ARGUMENT...`."""

import os
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn, cast

from archbuild.compilers.commands import NVCC_APPEND, CompileCommand, Family
from archbuild.compilers.launcher import split_launcher
from archbuild.errors import ArchbuildError, report
from archbuild.files import write_if_changed
from archbuild.machine.proc import build_tool_id
from archbuild.model.records import ObjectRecord
from archbuild.wrapper.compiling import Compile, Outcome
from archbuild.wrapper.inputs import Depfile, InputReader, without_macros_header
from archbuild.wrapper.private_launchers import make_launchers_private
from archbuild.wrapper.processes import Killed, die_of, run
from archbuild.wrapper.workspace import BUILD_VARIABLE, COMPILER_MARK, FROM_CCACHE, POOLED, Workspace, find_programs


def main() -> NoReturn:
    """The script gives the wrapper's directory as the first argument."""
    workspace, arguments = Workspace(Path(sys.argv[1])), sys.argv[2:]
    try:
        if arguments[:1] == [FROM_CCACHE]:
            status = Compile.resumed(workspace, os.environ).run_for_ccache(arguments[1:])
        else:
            status = _wrap(workspace, arguments)
    except Killed as killed:
        die_of(killed.number)
    except KeyboardInterrupt:
        die_of(signal.SIGINT)
    except ArchbuildError as error:
        status = report(error)
    except OSError as error:
        status = report(ArchbuildError(f"The compile wrapper cannot use {error.filename}: {error.strerror}."))
    # Each compile waits for this process, and Python's clean-up would only free memory.
    os._exit(status)


def _wrap(workspace: Workspace, arguments: Sequence[str]) -> int:
    mark = next((each for each in arguments if each.startswith(COMPILER_MARK)), None)
    # CMake's RULE_LAUNCH_COMPILE brings the compiles of every language here.
    # https://cmake.org/cmake/help/latest/prop_gbl/RULE_LAUNCH_COMPILE.html
    if not mark:
        return run(arguments, os.environ)[0]
    position = arguments.index(mark)
    brought, compiler = split_launcher(arguments[position + 1 :])
    launcher = [*arguments[:position], *brought]
    family = cast(Family, mark.removeprefix(COMPILER_MARK).removesuffix(POOLED))
    command = CompileCommand.parse(family, compiler, Path.cwd())
    if not command.source or not command.output:
        return run([*launcher, *compiler], os.environ)[0]

    environ = dict(os.environ)
    if mark.endswith(POOLED) and (threads := workspace.settings().pool_options):
        environ[NVCC_APPEND] = f"{threads} {environ.get(NVCC_APPEND, '')}"
    return _compile_and_record(workspace, launcher, command, environ)


def _compile_and_record(
    workspace: Workspace, launcher: Sequence[str], command: CompileCommand, environ: dict[str, str]
) -> int:
    """The object depends on its record, which is written last. So no build tool trusts what a killed compile left."""
    assert command.source
    assert command.output
    output = Path(command.output)
    record_path = ObjectRecord.path_for(output)
    record_path.unlink(missing_ok=True)
    output.unlink(missing_ok=True)
    workspace.register(output)
    _write_depfile(command, [command.source, str(record_path)])

    toolchain = workspace.toolchain_digest(command, environ, InputReader())
    start = time.time()
    job = Compile.started(workspace, command, environ)
    outcome: Outcome | None = None
    try:
        status, outcome = job.run(launcher)
    finally:
        shutil.rmtree(job.scratch, ignore_errors=True)
        if not outcome:
            output.unlink(missing_ok=True)
    if not outcome or not output.exists():
        return status
    if command.family != "host":
        make_launchers_private(command, output)

    # The macros header is left out, since `discard_stale_objects` knows which of its macros each object has seen.
    tools = [*find_programs(command, environ), *(workspace.settings().parts if command.family != "host" else ())]
    unlisted = [*filter(os.path.isfile, tools), *job.command.files_in_options]
    _write_depfile(command, [*without_macros_header(outcome.files), *unlisted, str(record_path)])
    if not outcome.inputs:
        # An input was edited meanwhile. With no record, the next build compiles this again.
        return status
    record = ObjectRecord(
        source=os.path.abspath(command.source),
        directory=str(command.directory),
        family=command.family,
        arguments=command.arguments,
        files=outcome.files,
        inputs=outcome.inputs,
        toolchain=toolchain,
        object_stamp=ObjectRecord.stamp_of(output),
        seconds=round(time.time() - start, 3),
        started=start,
        build=environ.get(BUILD_VARIABLE) or build_tool_id(),
        step_times=outcome.step_times,
        cached=outcome.cached,
        shared=outcome.shared,
        untuned=outcome.untuned,
        uncached=outcome.uncached,
    )
    write_if_changed(record_path, record.to_json())
    # A dependency must not look newer than the start of the compile.
    os.utime(record_path, ns=(os.stat(command.source).st_mtime_ns,) * 2)
    return status


def _write_depfile(command: CompileCommand, files: list[str]) -> None:
    if command.depfile and command.depfile_target:
        empty_rules = files[1:] if command.wants_phony_targets else []
        Depfile(files, empty_rules).write(Path(command.depfile), command.depfile_target)
