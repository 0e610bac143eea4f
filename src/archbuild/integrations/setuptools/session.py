"""One run of `build_ext`: one plan, and one pool of jobs for all of its extensions."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from setuptools.command.build import build
from setuptools.errors import CompileError, LinkError

from archbuild.audit.link import audit_link
from archbuild.audit.promises import Promises
from archbuild.audit.results import Link, LinkResult, removing_on_error
from archbuild.audit.shipping import Product, account_for_sources
from archbuild.compilers import database
from archbuild.errors import ArchbuildError, exiting_on_error
from archbuild.files import from_here, relative
from archbuild.integrations.announce import announce, announce_findings, announce_sharing, explain_failure
from archbuild.integrations.compile_wrapper import install_wrapper
from archbuild.integrations.config_settings import refuse_under_stock_backend
from archbuild.integrations.progress import showing_progress
from archbuild.integrations.promises import promises_of
from archbuild.integrations.setuptools import build_lib, ninja, patches
from archbuild.integrations.setuptools.dialect import Dialect
from archbuild.integrations.setuptools.jobs import CompileFailed, Job, Recorder, has_gpu_sources
from archbuild.integrations.setuptools.ninja import Step
from archbuild.integrations.setuptools.portable import compile_in_sets, takes_portable_route
from archbuild.integrations.setuptools.steps import Compilation, StepMaker, describe_extension, plan_build
from archbuild.integrations.stubs import StubbedLink
from archbuild.machine.environment import changed_environment
from archbuild.machine.process import NoAnswer, Tail, command_line, run_aloud, show
from archbuild.model.manifest import Manifest
from archbuild.model.plan import Plan
from archbuild.outputs.header import render_header, write_headers
from archbuild.outputs.manifest import add_to_manifest
from archbuild.outputs.python_module import python_module_of
from archbuild.planning.related_sources import has_lost_its_kernels
from archbuild.wording import printable, printable_lines
from archbuild.wrapper.workspace import BUILD_VARIABLE

_LEAVE_JOBS_ALONE = ("archbuild", "setuptools", "distutils", "Cython", "torch")
"""Their `build_extension` does not change how C++ and GPU sources are compiled."""


class _LeftOut(Exception):
    """An extension is not to be built. The text says why, as the rest of a sentence."""


class Session:
    """Plans when the first GPU source is to be compiled, and then builds each extension as setuptools asks for it."""

    def __init__(self, command: Any, dialect: Dialect, job_limit: int | None) -> None:
        self.not_built: list[str] = []
        """The names of the extensions that were left out, or that failed."""
        self.dropped: list[Any] = []
        """The extensions that `drop-extension` has taken off the command's list."""
        self._to_drop: dict[str, str] = {}
        self._command = command
        self._dialect = dialect
        self._job_limit = job_limit
        self._base = Path(from_here(command.get_finalized_command("build").build_base))
        # An editable build's own directory is temporary, and would make each one start afresh.
        editable = getattr(command, "editable_mode", False)
        scratch = _usual_build_temp(command.distribution, self._base) if editable else command.build_temp
        self._directory = Path(from_here(scratch), "archbuild")
        # The builds for several Pythons share this, one at a time, under the lock on the source tree.
        self._common = self._base / "archbuild" if self._directory.is_relative_to(self._base) else self._directory
        self._identity = uuid4().hex
        self._recorder = Recorder(command.compiler, str(self._directory / "objects"))
        self._is_portable = takes_portable_route()
        self._wants_ninja = dialect.use_ninja and not self._is_portable
        self._ninja = ninja.find_ninja() if self._wants_ninja else None
        self._compilations: dict[str, Compilation] = {}
        self._done: set[Step] = set()
        self._maker: StepMaker | None = None
        self._promises: Promises | None = None
        self._planned_jobs: list[Job] = []
        self._linked: dict[str, tuple[Path, LinkResult]] = {}
        self._manifest: Manifest | None = None
        self._finished: dict[str, bool] = {}
        # `archbuild tune` runs the build only to learn its commands.
        self._describe_into = os.environ.get(database.DESCRIBE_VARIABLE)
        patches.when_metadata_is_written(command.distribution, self.write_manifest)

    @property
    def has_planned(self) -> bool:
        return self._maker is not None

    def write_manifest(self, directory: Path) -> None:
        """A build with no GPU source has none."""
        self.conclude()
        if self._manifest:
            with exiting_on_error():
                add_to_manifest(self._manifest, directory)

    def conclude(self) -> None:
        """Says what the audit has found, once every extension has been built. That may end the build."""
        if not self._promises or self._manifest or self._describe_into:
            return
        promises = self._promises
        products = [self._product_of(job, promises) for job in self._planned_jobs]
        modules = [module for module, _ in self._linked.values()]
        paths = {str(module.absolute()): [relative(module, self._command.build_lib)] for module in modules}
        leftovers = build_lib.check_leftover_modules(self._command)
        self._manifest, findings = account_for_sources(promises.manifest, products, paths, leftovers)
        announce_sharing({name: text for _, result in self._linked.values() for name, text in result.shared.items()})
        with exiting_on_error(), removing_on_error(modules):
            announce_findings(findings, promises.strictness, in_backend=True)

    def _product_of(self, job: Job, promises: Promises) -> Product:
        assert self._maker
        planned = self._maker.plan.sources_at(map(self._dialect.location_of, job.gpu_sources))
        sources = [name for name, source in planned.items() if source.built]
        if job.name in self._linked:
            module, result = self._linked[job.name]
            return Product(str(module.absolute()), result, sources, why_absent="")
        path = Path(self._command.get_ext_filename(self._command.get_ext_fullname(job.name))).as_posix()
        if job.name not in self._finished:
            reason = f"the project's build_ext skipped the extension {job.name}"
            return Product(path, None, sources, reason, "Leave an extension that is not built out of `ext_modules`.")
        if not self._finished[job.name]:
            reason = f"the optional extension {job.name} failed to build"
            return Product(path, None, sources, reason, "Fix the error above.")
        result = LinkResult.of_unchecked(promises, sources, f"the project links {job.name} in a way of its own")
        return Product(path, result, sources, why_absent="")

    def place_python_module(self) -> None:
        module = python_module_of(self._maker.plan) if self._maker else None
        if module and self._manifest:
            with exiting_on_error():
                build_lib.add_python_module(module.after_audit(self._manifest), self._command.distribution)

    def build(self, ext: Any, build_extension: Callable[[Any], None]) -> None:
        """Runs the project's own `build_extension`, with archbuild's compile and link within it."""
        host = self._command.compiler
        their_compile, their_link = host.compile, host.link_shared_object

        def compile_sources(sources: Sequence[str], *arguments: Any, **named: Any) -> list[str]:
            job = Job(ext, list(map(os.fspath, sources)), *arguments, **named)
            if self._maker or any(each.gpu_sources for each in self._jobs(job)):
                return self._compile(job)
            return list(their_compile(sources, *arguments, **named))

        def link_objects(objects: list[str], output: str, **named: Any) -> None:
            if self._describe_into:
                return
            made = self._compilations.get(ext.name) or Compilation([], [], {})
            self._link(ext, lambda arguments: their_link(objects, output, **arguments), named, Path(output))
            self._audit(ext, Path(output), made)

        try:
            with ExitStack() as stack:
                stack.enter_context(patches.taking_over(host, compile_sources, link_objects))
                if has_gpu_sources([*self._command.extensions, *self.dropped]):
                    stack.enter_context(patches.always_out_of_date(self._command))
                build_extension(ext)
            if ext.name in self._finished:
                self._finished[ext.name] = True
        except _LeftOut as reason:
            print(printable_lines(f"archbuild: leaving out {reason}"))
            if ext.name in self._to_drop:
                # setuptools would go on to copy and to list the module of any extension that is not optional.
                self._command.extensions = [other for other in self._command.extensions if other is not ext]
                self.dropped.append(ext)
            self.not_built.append(ext.name)
            Path(self._command.get_ext_fullpath(ext.name)).unlink(missing_ok=True)
        except (CompileError, LinkError):
            self.not_built.append(ext.name)
            # If the extension is optional, an earlier build's binary would be shipped in its place.
            Path(self._command.get_ext_fullpath(ext.name)).unlink(missing_ok=True)
            raise

    def _jobs(self, current: Job) -> list[Job]:
        """The job at hand, and those that the other extensions are expected to have."""
        others = [ext for ext in (*self._command.extensions, *self.dropped) if ext is not current.extension]
        return [current, *(Job.of(ext, debug=bool(self._command.debug)) for ext in others)]

    def _compile(self, job: Job) -> list[str]:
        self._finished[job.name] = False
        for source in job.sources:
            if not os.path.isfile(source):
                raise CompileError(f"{source}, a source of {job.name}, does not exist")
        jobs = self._jobs(job)
        maker = self._maker
        # A project may generate an extension's sources when that extension's turn comes.
        if not maker or (job.name not in self._to_drop and not all(map(maker.planned, job.gpu_sources))):
            maker = self._plan(jobs)
        if job.name in self._to_drop:
            raise _LeftOut(f"the extension {job.name}, since the group '{self._to_drop[job.name]}' is not built")
        if has_lost_its_kernels(describe_extension(job, self._dialect), maker.plan):
            raise _LeftOut(f"the optional extension {job.name}, which has no kernel for these targets")

        if self._is_portable:
            return self._compile_portably(job, maker)

        # The first extension brings the others along, so that their compiles fill the cores together.
        ahead = [] if self._compilations or job.extension.optional else self._predictable(jobs[1:])
        wanted = []
        for each in (job, *ahead):
            compilation = self._compilations[each.name] = maker.compilation(each)
            wanted += [step for step in compilation.steps if step not in self._done]
        if wanted:
            self._run(wanted, maker)
        return list(self._compilations[job.name].objects)

    def _compile_portably(self, job: Job, maker: StepMaker) -> list[str]:
        if self._describe_into:
            raise ArchbuildError("`archbuild tune` cannot learn the commands of a build on Windows.\nRun it on Linux.")
        try:
            self._compilations[job.name] = compile_in_sets(job, maker, self._dialect, self._recorder, self._directory)
        except CompileFailed as failure:
            explain_failure(str(failure), maker.plan, maker.compiler.doubts())
            raise CompileError("a compile failed, with the message above") from None
        return list(self._compilations[job.name].objects)

    def _predictable(self, jobs: list[Job]) -> list[Job]:
        """The jobs that can join the pool before setuptools asks for them. An optional one must fail alone."""
        for cls in type(self._command).__mro__:
            package = cls.__module__.partition(".")[0]
            if "build_extension" in vars(cls) and package not in _LEAVE_JOBS_ALONE:
                return []
        return [job for job in jobs if job.ready and not job.extension.optional and job.name not in self._to_drop]

    def _plan(self, jobs: list[Job]) -> StepMaker:
        """Plans all extensions. That happens again where a project changes things between two of them."""
        refuse_under_stock_backend(patches.settings_given_to_stock_backend(), patches.STOCK_BACKEND)
        self._dialect.msvc = patches.msvc_program(self._command.compiler)
        earlier = self._maker.plan if self._maker else None
        resolved, self._to_drop = plan_build(jobs, self._dialect, self._base, self._command)
        plan = resolved.plan
        announce(_news_in(plan, earlier), resolved.named_files, in_backend=True)
        resolved.enforce()
        if earlier and render_header(earlier) != render_header(plan):
            raise ArchbuildError(
                f"A source of {jobs[0].name} appeared late, and changes the macros of those built before.\n"
                "Generate it before the first extension is built, as in `run` or `build_extensions`."
            )
        if module := python_module_of(plan):
            build_lib.check_name_is_free(module, self._command.distribution)

        self._planned_jobs = [job for job in jobs if job.name not in self._to_drop]
        self._maker = StepMaker(resolved, self._dialect, self._recorder, self._directory, self._common)
        write_headers(plan, self._maker.header_dir)
        workspace = None if self._is_portable else self._maker.workspace
        if workspace:
            install_wrapper(resolved, workspace)
        self._promises = promises_of(resolved, workspace)
        if not earlier and not self._ninja and self._wants_ninja:
            fix = 'Add "ninja" to build-system.requires, or `pip install ninja`.'
            print(f"archbuild: found no ninja, so every file is compiled, one at a time. {fix}", file=sys.stderr)
        return self._maker

    def _run(self, wanted: list[Step], maker: StepMaker) -> None:
        steps = [step for compilation in self._compilations.values() for step in compilation.steps]
        database_dir = self._base if self._directory.is_relative_to(self._base) else self._directory
        database_dir = Path(self._describe_into or database_dir)
        ninja.write_database(database_dir / database.NAME, steps)
        if self._describe_into:
            return
        maker.workspace.discard_stale_objects(maker.compiler.environment(os.environ))
        runner = ninja.Runner(maker.compiler, self._job_limit)
        with changed_environment({BUILD_VARIABLE: self._identity}), showing_progress(lambda: [maker.workspace]):
            if self._ninja:
                succeeded = runner.with_ninja(self._ninja, self._directory, steps, wanted)
            else:
                succeeded = runner.serially(wanted)
        if not succeeded:
            explain_failure(str(runner.tail), maker.plan, maker.compiler.doubts())
            raise CompileError("a compile failed, with the message above")
        self._done.update(wanted)

    def _audit(self, ext: Any, module: Path, made: Compilation) -> None:
        if not self._promises or not self._maker:
            return
        link = Link(
            module,
            made.gpu_objects,
            other_objects=[Path(step.output) for step in made.steps if Path(step.output) not in made.gpu_objects],
            must_hold=set(made.gpu_objects.values()),
            left_out=self._left_out_of(ext),
            library_dirs=list(map(os.fspath, [*ext.library_dirs, *self._command.compiler.library_dirs])),
        )
        with removing_on_error([module]):
            self._linked[ext.name] = module, audit_link(self._promises, link)

    def _link(self, ext: Any, link: Callable[[dict[str, Any]], None], arguments: dict[str, Any], module: Path) -> None:
        """Has setuptools link, with the GPU's runtime added to its `arguments`, and with any stubs."""
        if not self._maker or not self._promises:
            link(arguments)
            return
        compiler = self._maker.compiler
        made = self._compilations.get(ext.name)
        stubbed = StubbedLink.of(ext.name, self._promises, self._left_out_of(ext))
        if not stubbed and not (made and made.gpu_objects):
            link(arguments)
            return
        libraries = list(arguments.get("libraries") or ())
        libraries += compiler.runtime_libraries(libraries, relocatable=bool(made and made.device_linked))
        directories = [*(arguments.get("library_dirs") or ()), *map(str, compiler.runtime.directories)]
        output = Tail()

        def run(command: list[str]) -> None:
            def with_arguments(more: Sequence[str]) -> None:
                _run_linker([*command, *more], output)

            if stubbed and module in map(Path, command):
                stubbed.link(with_arguments, module, command)
            else:
                with_arguments([])

        try:
            # Microsoft's linker needs the environment that only setuptools has for it.
            with nullcontext() if self._is_portable else patches.running_commands(self._command.compiler, run):
                link({**arguments, "libraries": libraries, "library_dirs": directories, "target_lang": "c++"})
        except LinkError:
            explain_failure(str(output), doubts=compiler.doubts())
            raise

    def _left_out_of(self, ext: Any) -> list[str]:
        assert self._maker
        sources = self._maker.plan.sources_at(self._dialect.location_of(os.fspath(path)) for path in ext.sources)
        return [name for name, source in sources.items() if not source.built]


def _usual_build_temp(distribution: Any, base: Path) -> str:
    """The directory that `build_ext --inplace` would take."""
    usual = build(distribution)
    usual.build_base = str(base)
    usual.ensure_finalized()
    return str(usual.build_temp)


def _run_linker(command: Sequence[str], output: Tail) -> None:
    show(f"{printable(command_line(command))}\n")
    try:
        if not run_aloud(command, os.environ, output):
            raise LinkError("the link failed, with the message above")
    except NoAnswer as problem:
        raise LinkError(problem.describe(command[0])) from None


def _news_in(plan: Plan, earlier: Plan | None) -> Plan:
    """The plan without the diagnostics that have been shown already."""
    if not earlier:
        return plan
    return replace(plan, diagnostics=tuple(found for found in plan.diagnostics if found not in earlier.diagnostics))
