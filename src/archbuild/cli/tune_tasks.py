"""Finds, for `tune`, the command that the project's build has for each source."""

import argparse
import os
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from archbuild import pipeline
from archbuild.analysis.pool import CompilePool
from archbuild.analysis.probe import Probe
from archbuild.cli import compiling
from archbuild.compilers import cxx
from archbuild.compilers.candidates import Candidate
from archbuild.compilers.commands import CompileCommand
from archbuild.compilers.database import DESCRIBED, Database, Entry
from archbuild.compilers.interface import BuildCompiler, CompileJob
from archbuild.compilers.launcher import split_launcher
from archbuild.errors import ArchbuildError
from archbuild.files import from_here, location, relative, text_or_nothing
from archbuild.integrations.loads import Loads
from archbuild.model.build import Purpose
from archbuild.model.project import GPU_SUFFIXES, Source
from archbuild.model.records import MACROS_HEADER
from archbuild.model.toolkit import ChosenBy, Origin
from archbuild.model.tuning import might_share
from archbuild.outputs.header import render_macros_header
from archbuild.pipeline import Resolved
from archbuild.tune import describing
from archbuild.tune.trials import TrialSource
from archbuild.wording import lines, some_files

_QUOTED_LINES = 12


@dataclass(frozen=True)
class DescribedProject:
    """A planned project, and the commands of its build."""

    resolved: Resolved
    database: Database
    given: list[str]
    """The options from the command line."""
    sources: list[Source]
    """The GPU sources to tune."""

    def tasks(self, pool: CompilePool) -> list[TrialSource]:
        """The sources that have images to share."""
        tasks = (self._task(source, pool, self.database.entries.get(source.path)) for source in self.sources)
        return [task for task in tasks if might_share(task.images)]

    def longest_first(self, tasks: Sequence[TrialSource]) -> list[TrialSource]:
        """The order in which to start them, so that the other cores do not wait for one long compile at the end."""
        loads = Loads(self.resolved.includes, self.resolved.build_compiler)

        def cost(task: TrialSource) -> float:
            planned = self.resolved.plan.sources[task.name]
            directories = [str(task.command.directory / each) for each in task.command.include_directories({})]
            return loads.on_gpu(str(planned.path), directories, planned).cost

        return sorted(tasks, key=cost, reverse=True)

    def every_compile(self, pool: CompilePool) -> list[TrialSource]:
        """All that the build compiles, the C++ files too. One source may have several commands."""
        planned = {each.path: each for each in self.resolved.project.sources if each.path.suffix in GPU_SUFFIXES}
        planned = {path: each for path, each in planned.items() if self.resolved.plan.sources[each.name].built}
        if not self.database.entries:
            return [self._task(source, pool, None) for source in planned.values()]
        compiles = []
        for entry in self.database.all_entries:
            path = location(entry.directory / entry.file)
            name = relative(path, self.resolved.build.root)
            if path in planned:
                compiles.append(self._task(planned[path], pool, entry))
            elif "nvcc" in os.path.basename(_program_of(entry)):
                compiles.append(TrialSource(name, _command_of(entry, _program_of(entry), ()).as_text()))
            else:
                arguments = split_launcher(entry.command).arguments
                compiles.append(TrialSource(name, CompileCommand.parse("host", arguments, entry.directory)))
        return compiles

    def _task(self, source: Source, pool: CompilePool, entry: Entry | None) -> TrialSource:
        compiler = self.resolved.build_compiler
        planned = self.resolved.plan.sources[source.name]
        if entry:
            given = [] if _macros_header_of(entry) else self.given
            command = _command_of(entry, str(compiler.program), given)
        else:
            options = [*planned.group_flags, cxx.include_option(sysconfig.get_path("include"))]
            path = cxx.source_argument(from_here(source.path))
            job = CompileJob(path, "object.o", options, [*pool.options_for_macros, *self.given])
            command = CompileCommand.parse("nvcc", compiler.compile_command(job), Path.cwd())
        command = command.with_architectures(compiler.image_options(planned.device_images)).as_text()
        probe = Probe(source, pool, self.given, self.database.options_for(source.path, compiler))
        return TrialSource(source.name, command, planned.device_images, probe)


def _command_of(entry: Entry, program: str, given: Sequence[str]) -> CompileCommand:
    """The command as the wrapper would see it. setuptools has nvcc's variables in it already, and CMake does not."""
    command = CompileCommand.parse(
        "nvcc", [program, *split_launcher(entry.command).arguments[1:], *given], entry.directory
    )
    folded, _ = command.with_nvcc_variables(os.environ)
    return command if set(command.arguments).issuperset(folded.arguments) else folded


def gather(options: argparse.Namespace, resolved: Resolved, *, for_headers: bool) -> DescribedProject:
    database = _database(options, resolved, _sources_to_tune(resolved, for_headers))
    request = replace(resolved.request, earlier_host=database.host_compiler)
    hooked = [entry for entry in database.gpu_entries if _macros_header_of(entry)]
    # A record is for one toolkit, which should be the one that the build takes. torch has a choice of its own.
    if hooked and not options.toolkit and os.path.isfile(program := _program_of(hooked[0])):
        request = replace(request, compiler=Candidate(Origin(ChosenBy.TOOLKIT_OPTION, "the build"), program))
    if request != resolved.request:
        resolved = pipeline.plan(resolved.build, request)

    given = [*(cxx.include_option(os.path.abspath(each)) for each in options.includes)]
    given += map(cxx.define_option, options.macros)
    if given and hooked:
        print("note: -I and -D are not used, since the build has given its own options.", file=sys.stderr)
    sources = _sources_to_tune(resolved, for_headers)
    entries = database.entries
    if entries and (others := [each.name for each in sources if each.path not in entries]):
        print(f"note: The build does not compile {some_files(others)} with archbuild's plan.", file=sys.stderr)
    return DescribedProject(
        resolved, database, given, [each for each in sources if each.path in entries or not entries]
    )


def _program_of(entry: Entry) -> str:
    return split_launcher(entry.command).arguments[0]


def _macros_header_of(entry: Entry) -> Path | None:
    """archbuild's generated header, if one of its hooks has written the command."""
    directories = CompileCommand.parse("nvcc", entry.command, entry.directory).include_directories({})
    return next(filter(Path.is_file, (entry.directory / each / MACROS_HEADER for each in directories)), None)


def _sources_to_tune(resolved: Resolved, for_headers: bool) -> list[Source]:
    """Lighter headers help a source with one image too."""
    is_worth_it = bool if for_headers else might_share
    sources = compiling.sources_to_compile(resolved)
    return [source for source in sources if is_worth_it(resolved.plan.sources[source.name].device_images)]


def _database(options: argparse.Namespace, resolved: Resolved, sources: list[Source]) -> Database:
    """setuptools is quick to ask. CMake is asked only if there is no build directory with the user's own settings."""
    root = resolved.build.root
    if options.compile_commands:
        return Database.read(options.compile_commands)
    if not describing.has_a_build(root) or not sources:
        return Database.find(root)
    under_cmake = not describing.uses_setuptools(root)
    if under_cmake and _is_current(found := Database.find(root), resolved, sources):
        return found

    print("Asking the build for its commands.", file=sys.stderr, flush=True)
    variables: dict[str, str] = {"ARCHBUILD_PLATFORM": resolved.plan.toolkit.platform}
    if options.targets:
        variables["ARCHBUILD_TARGETS"] = options.targets
    if options.toolkit or under_cmake:
        compiler = resolved.found_compiler.ready_for(Purpose.LINK)
        # Only nvcc is tuned.
        assert isinstance(compiler, BuildCompiler)
        variables["CUDACXX"] = str(compiler.for_cmake().program if under_cmake else compiler.program)
    if directory := describing.describe_build(root, variables):
        return Database.read(directory)
    print("note: The build has no hook of archbuild's, so these records are for `compile`.", file=sys.stderr)
    return Database.find(root)


def _is_current(database: Database, resolved: Resolved, sources: list[Source]) -> bool:
    """Whether a build directory has the declarations of today, for every source that is to be tuned."""
    # No build keeps the directory up to date that an earlier run has had described.
    if database.directory == resolved.build.root / DESCRIBED:
        return False
    plan = resolved.plan
    macros = render_macros_header(plan)
    for source in sources:
        entry = database.entries.get(source.path)
        header = _macros_header_of(entry) if entry else None
        if not entry or not header or not os.path.isfile(_program_of(entry)):
            return False
        declared = [*plan.sources[source.name].flags, *cxx.options_for_macros(plan.macros_in_every_command)]
        if not set(entry.command).issuperset(declared) or text_or_nothing(str(header)) != macros:
            return False
    return True


def does_not_compile(failures: Mapping[str, str]) -> ArchbuildError:
    first = min(failures)
    said = failures[first].splitlines()[:_QUOTED_LINES]
    fix = "Fix that. If the build generates a header or has other options, build first and give --compile-commands."
    return ArchbuildError(lines(f"{some_files(sorted(failures))} did not compile. For {first}, nvcc said:", *said, fix))
