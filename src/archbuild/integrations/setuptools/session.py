"""One run of `build_ext`: one plan, and one pool of jobs for all of its extensions."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from setuptools.errors import CompileError

from archbuild import pipeline as api
from archbuild.config.settings import read_settings
from archbuild.config.sources import load_project
from archbuild.errors import ArchbuildError
from archbuild.files import write_if_changed
from archbuild.generated.header import HEADER_NAME, render_header
from archbuild.generated.manifest import start_manifest
from archbuild.generated.stable_paths import from_here
from archbuild.integrations.announce import announce
from archbuild.integrations.listening import explaining_failures
from archbuild.integrations.pep517.wrapping import refuse_ignored_settings
from archbuild.integrations.setuptools import ninja
from archbuild.integrations.setuptools.dialect import Dialect
from archbuild.integrations.setuptools.jobs import Job, Recorder, is_gpu_source, replaced
from archbuild.integrations.setuptools.linking import audited_units, with_runtime
from archbuild.integrations.setuptools.ninja import Step
from archbuild.integrations.setuptools.steps import FOLDED_VARIABLES, Compilation, StepMaker
from archbuild.integrations.setuptools.wheel import add_to_wheel
from archbuild.model.plan import Plan, SourcePlan
from archbuild.model.project import BuildFile
from archbuild.planning.linking import check_device_link, nothing_left

_LEAVE_JOBS_ALONE = ("archbuild", "setuptools", "distutils", "Cython", "torch")
"""Their `build_extension` does not change how C++ and GPU sources are compiled."""


class _LeftOut(Exception):
    """An optional extension has lost every GPU source."""


class Session:
    def __init__(self, command: Any, dialect: Dialect) -> None:
        self._command, self._dialect = command, dialect
        self._base = Path(from_here(command.get_finalized_command("build").build_base))
        # An editable build's own folder is temporary, and would make each one start afresh.
        editable = getattr(command, "editable_mode", False)
        scratch = self._base / f"editable-{sys.implementation.cache_tag}" if editable else command.build_temp
        self._folder = Path(from_here(scratch), "archbuild")
        self._recorder = Recorder(command.compiler, str(self._folder / "objects"))
        self._ninja = ninja.find_ninja() if dialect.use_ninja else None
        self._compilations: dict[str, Compilation] = {}
        self._done: set[Step] = set()
        self._maker: StepMaker | None = None
        self.plan: Plan | None = None
        self.manifest: dict[str, Any] = {}
        self.left_out: list[str] = []
        add_to_wheel(command.distribution, lambda: self.manifest)

    def build(self, ext: Any, proceed: Callable[[Any], None]) -> None:
        compiler = self._command.compiler
        link = compiler.link_shared_object

        def compile_sources(sources: Sequence[str], *arguments: Any, **named: Any) -> list[str]:
            job = Job(ext, list(map(os.fspath, sources)), *arguments, **named)
            if not self.plan and not any(each.gpu_sources for each in self._jobs(job)):
                return list(original(sources, *arguments, **named))
            return self._compile(job)

        def link_objects(objects: list[str], output: str, **named: Any) -> None:
            compilation = self._compilations.get(ext.name)
            if not (self.plan and compilation and compilation.gpu_objects):
                link(objects, output, **named)
                return
            link(objects, output, **with_runtime(named, compilation, self.plan.toolkit))
            in_wheel = Path(os.path.relpath(output, self._command.build_lib)).as_posix()
            self.manifest["binaries"][in_wheel] = audited_units(Path(output), compilation, self.manifest)

        original = compiler.compile
        # Dates cannot tell that a flag has changed, so the link always runs, and ninja decides about the compiles.
        forced = self._command.force or any(Job.of(each).gpu_sources for each in self._command.extensions)
        try:
            with (
                replaced(compiler, compile=compile_sources, link_shared_object=link_objects, force=forced),
                replaced(self._command, force=forced),
            ):
                proceed(ext)
        except _LeftOut:
            print(f"archbuild: leaving out the optional extension {ext.name}, which has no kernel for these targets")
            self.left_out.append(ext.name)
            Path(self._command.get_ext_fullpath(ext.name)).unlink(missing_ok=True)
        except CompileError:
            # If the extension is optional, an earlier build's binary would be shipped in its place.
            Path(self._command.get_ext_fullpath(ext.name)).unlink(missing_ok=True)
            raise

    def _jobs(self, current: Job) -> list[Job]:
        others = (ext for ext in self._command.extensions if ext is not current.extension)
        return [current, *(Job.of(ext, debug=bool(self._command.debug)) for ext in others)]

    def _compile(self, job: Job) -> list[str]:
        for source in job.sources:
            if not os.path.isfile(source):
                raise CompileError(f"{source}, a source of {job.extension.name}, does not exist")
        jobs = self._jobs(job)
        if not self._maker or not all(map(self._maker.planned, job.gpu_sources)):
            self._make_plan(jobs)
        assert self._maker
        if self._has_lost_its_kernels(job):
            raise _LeftOut
        ahead = [] if self._compilations or job.extension.optional else self._predictable(jobs[1:])
        made = {each.extension.name: self._maker.compilation(each) for each in (job, *ahead)}
        self._compilations |= made
        self._run([step for compilation in made.values() for step in compilation.steps if step not in self._done])
        return list(made[job.extension.name].objects)

    def _predictable(self, jobs: list[Job]) -> list[Job]:
        """The jobs that can join the pool before their turn. An optional one may fail, and must do so alone."""
        overriding = (cls for cls in type(self._command).__mro__ if "build_extension" in vars(cls))
        if any(cls.__module__.partition(".")[0] not in _LEAVE_JOBS_ALONE for cls in overriding):
            return []
        return [job for job in jobs if job.ready and not job.extension.optional]

    def _make_plan(self, jobs: list[Job]) -> None:
        if self._command.compiler.compiler_type != "unix":
            raise ArchbuildError(
                "Under setuptools, archbuild needs a compiler like GCC or Clang.\nWith MSVC, use CMake."
            )
        refuse_ignored_settings()
        root, earlier = Path.cwd(), self.plan
        settings = read_settings(root)
        files = [
            BuildFile(self._dialect.declaring_file(source), on_gpu=is_gpu_source(source))
            for job in jobs
            for source in job.sources
            if os.path.isfile(source)
        ]
        request = replace(self._dialect.request(), outside_flags=tuple(self._outside_flags(jobs)))
        project = load_project(root, settings, files, scan=False, build_dir=self._base)
        plan = api.plan_project(project, api.detect_for_build(settings, request), request)
        self._maker = maker = StepMaker(plan, self._dialect, self._recorder, self._folder)
        links = (check_device_link(job.extension.name, self._plans(maker.relocatable_sources(job))) for job in jobs)
        self.plan = plan = api.with_diagnostics(plan, (found for link in links for found in link), settings)
        news = tuple(d for d in plan.diagnostics if not earlier or d not in earlier.diagnostics)
        announce(replace(plan, diagnostics=news), {api.location(file.path) for file in files}, in_backend=True)
        api.enforce(plan)
        for job in jobs:
            if self._has_lost_its_kernels(job) and not job.extension.optional:
                cure = "Add a target GPU that they serve, or make the extension optional."
                raise nothing_left(f"The extension {job.extension.name}", self._plans(job.gpu_sources), plan, cure)
        if earlier and render_header(earlier) != render_header(plan):
            raise ArchbuildError(
                f"A source of {jobs[0].extension.name} appeared late, and changes the macros of those built before.\n"
                "Generate it before the first extension is built, as in `run` or `build_extensions`."
            )
        self.manifest = start_manifest(plan) | {"binaries": self.manifest.get("binaries", {})}
        write_if_changed(self._folder / "include" / HEADER_NAME, render_header(plan))
        if not earlier and not self._ninja and self._dialect.use_ninja:
            cure = 'Add "ninja" to build-system.requires, or `pip install ninja`.'
            print(f"archbuild: found no ninja, so every file is compiled, one at a time. {cure}", file=sys.stderr)

    def _outside_flags(self, jobs: list[Job]) -> Iterator[tuple[str, tuple[str, ...]]]:
        for job in (job for job in jobs if job.gpu_sources):
            options = (*job.arguments_for("nvcc"), *(self._dialect.device_link_options(job) or ()))
            yield f"extra_compile_args of {job.extension.name}", options

    def _plans(self, sources: Sequence[str]) -> dict[str, SourcePlan]:
        assert self._maker
        return {source: plan for source in sources if (plan := self._maker.planned(source))}

    def _has_lost_its_kernels(self, job: Job) -> bool:
        plans = self._plans(job.gpu_sources)
        return bool(plans) and len(plans) == len(set(job.gpu_sources)) and not any(p.code for p in plans.values())

    def _run(self, wanted: list[Step]) -> None:
        assert self.plan
        if not wanted:
            return
        steps = [step for compilation in self._compilations.values() for step in compilation.steps]
        database = self._base if self._folder.is_relative_to(self._base) else self._folder
        ninja.write_database(database / "compile_commands.json", steps)
        environ = {name: value for name, value in os.environ.items() if name not in FOLDED_VARIABLES}
        environ |= dict(self.plan.toolkit.environment)
        with explaining_failures(self.plan.sources):
            if self._ninja:
                succeeded = ninja.run_with_ninja(self._ninja, self._folder, steps, wanted, environ)
            else:
                succeeded = ninja.run_serially(wanted, environ)
            if not succeeded:
                raise CompileError("a compile failed, with the message above")
        self._done.update(wanted)
