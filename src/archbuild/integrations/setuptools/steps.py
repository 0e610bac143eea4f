"""Describes a run of `build_ext` to the pipeline, and turns each extension and the plan into compile steps."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from archbuild import pipeline
from archbuild.compilers import cxx
from archbuild.compilers.interface import CompileJob, DeviceLinkJob
from archbuild.compilers.launcher import Launched, launcher_for
from archbuild.digests import fingerprint
from archbuild.files import from_here, location
from archbuild.hardware.facts import language_of
from archbuild.integrations.compile_wrapper import python_include_dirs
from archbuild.integrations.loads import Loads
from archbuild.integrations.setuptools.dialect import Dialect
from archbuild.integrations.setuptools.jobs import Job, Recorder, is_gpu_source
from archbuild.integrations.setuptools.ninja import Step
from archbuild.model.build import Build, GpuCompile, Link, OptionList, Purpose
from archbuild.model.plan import Plan, SourcePlan
from archbuild.model.project import BuildFile
from archbuild.model.records import MACROS_HEADER
from archbuild.pipeline import Resolved
from archbuild.planning.related_sources import device_link_images
from archbuild.wrapper.stable_paths import StablePaths
from archbuild.wrapper.workspace import Workspace


@dataclass(frozen=True)
class Compilation:
    """The steps of one extension, and what they make."""

    steps: list[Step]
    objects: list[str]
    """What the host's linker takes."""
    gpu_objects: dict[Path, str]
    """Each with its source's name in the plan."""
    device_linked: bool = False


class StepMaker:
    """Makes the steps for the extensions of one plan. All that they write goes under `directory`.

    Their include directories are under `common`, whose path names no Python, since a compile cache hashes it.
    """

    def __init__(self, resolved: Resolved, dialect: Dialect, recorder: Recorder, directory: Path, common: Path) -> None:
        self.resolved = resolved
        self.plan = resolved.plan
        self.compiler = resolved.build_compiler
        self.header_dir = common / "include"
        self.workspace = Workspace(directory / "wrapper")
        self._dialect = dialect
        self._recorder = recorder
        self._directory = directory
        self._paths = StablePaths(common / "packages", Path.cwd(), python_include_dirs())
        self._loads = Loads(resolved.includes, self.compiler)
        own_macros = cxx.options_for_macros(self.plan.macros_in_every_command)
        self._for_every_source = [cxx.include_option(self.header_dir), *own_macros]

    def planned(self, source: str) -> SourcePlan | None:
        return self.plan.source_at(self._dialect.location_of(source))

    def to_compile(self, job: Job) -> dict[str, SourcePlan | None]:
        """The job's sources that are not left out. Each GPU source has its plan, and each host source None."""
        sources = {}
        for source in job.sources:
            planned = self.planned(source)
            # A host file in a group that is not built is left out with the group's kernels.
            if not planned or planned.built:
                sources[source] = planned if is_gpu_source(source) else None
        return sources

    def compilation(self, job: Job) -> Compilation:
        steps: dict[str, Step] = {}
        on_gpu: dict[str, SourcePlan] = {}
        for source, planned in self.to_compile(job).items():
            if planned:
                on_gpu[source] = planned
                steps[source] = self._gpu_step(job, source, planned)
            else:
                steps[source] = self._host_step(job, source)

        objects = [step.output for step in steps.values()]
        gpu_objects = {Path(steps[source].output): self.plan.names[on_gpu[source].path] for source in on_gpu}
        compilation = Compilation(list(steps.values()), objects, gpu_objects)
        if linked := self.device_linked_among(job, list(on_gpu)):
            return self._with_device_link(compilation, job, {steps[source].output: on_gpu[source] for source in linked})
        return compilation

    def _gpu_step(self, job: Job, source: str, planned: SourcePlan) -> Step:
        compiler = self.compiler
        source = cxx.source_argument(from_here(source))
        output = self._output(job, source)
        from_plan = CompileJob(source, output, [*self._for_every_source, *planned.flags])
        brought, command = self._dialect.gpu_command(self._recorder, job, from_plan, compiler)
        options = compiler.parse(command)
        options = options.with_first(compiler.parse(compiler.pre_include_options(MACROS_HEADER)))
        options = options.renaming_include_dirs(self._paths.name_for)
        compiler.check_paths(source, options.include_dirs)
        compiler.check_paths(output)

        language = language_of(compiler.toolkit.platform)
        launcher = launcher_for(language, os.environ) or brought
        return Step(
            f"{language} {source} for {' '.join(planned.images)}",
            output,
            inputs=(source, *filter(os.path.isfile, job.depends or ())),
            command=Launched(tuple(self.workspace.prefix(launcher, compiler.family)), tuple(options.arguments)),
            load=self._loads.on_gpu(source, options.include_dirs, planned),
            own_threads=options.threads,
        )

    def _host_step(self, job: Job, source: str) -> Step:
        source = cxx.source_argument(from_here(source))
        output = self._output(job, source)
        added = [*self._for_every_source, *self.compiler.runtime.cxx_options]
        brought, command = self._dialect.host_command(self._recorder, job, source, added)
        options = cxx.parse(cxx.with_output(command, output))
        options = options.with_first(cxx.parse(cxx.pre_include_options(MACROS_HEADER)))
        options = options.renaming_include_dirs(self._paths.name_for)
        language = "C" if source.endswith(".c") else "CXX"
        launcher = launcher_for(language, os.environ) or brought
        return Step(
            f"{language} {source}",
            output,
            inputs=(source, *filter(os.path.isfile, job.depends or ())),
            command=Launched(tuple(self.workspace.prefix(launcher, "host")), tuple(options.arguments)),
            load=self._loads.on_host(source, options.include_dirs),
        )

    def _output(self, job: Job, source: str) -> str:
        """An object is named after its source, unless that would lead out of the directory or trouble a compiler."""
        name = os.path.normpath(source)
        if os.path.isabs(name) or name.startswith(os.pardir) or re.search(r"[^\w./-]", name, re.ASCII):
            plain_name = re.sub(r"[^A-Za-z0-9.]", "_", os.path.basename(name))
            name = f"{fingerprint([name])}/{plain_name}"
        return str(self._directory / "objects" / job.name / f"{name}.o")

    def device_linked_among(self, job: Job, sources: list[str]) -> list[str]:
        """The relocatable ones; or all, if none is and the project asks for a device link anyway."""
        relocatable = []
        for source in sources:
            if self.resolved.is_relocatable(describe_source(job, source, self._dialect)):
                relocatable.append(source)
        if not relocatable and self._dialect.device_link_options(job) is not None:
            return sources
        return relocatable

    def _with_device_link(self, compilation: Compilation, job: Job, linked: dict[str, SourcePlan]) -> Compilation:
        """`linked` has each object that goes into the device link, with its source's plan."""
        first = next(iter(linked.values()))
        link_job = DeviceLinkJob(
            job.name,
            objects=list(linked),
            archives=self._archives(job),
            output=str(self._directory / "objects" / job.name / "device-link.o"),
            images=device_link_images(linked.values()),
            compression=self.plan.compression_flags,
            source_options=[*job.arguments_for("nvcc"), *first.group_flags],
            options=self._dialect.device_link_options(job) or (),
        )
        link = self.compiler.device_link_command(link_job)
        step = Step(
            f"Device link of {job.name}",
            link_job.output,
            inputs=tuple(path for path in link.inputs if path in linked or os.path.isfile(path)),
            command=Launched((), tuple(link.command)),
            compiles=False,
        )
        kept = [path for path in compilation.objects if not (link.replaces_objects and path in linked)]
        return replace(compilation, steps=[*compilation.steps, step], objects=[*kept, step.output], device_linked=True)

    def _archives(self, job: Job) -> list[str]:
        """The extension's other objects and static libraries. A shared one cannot hold relocatable GPU code."""
        ext = job.extension
        archives = list(map(os.fspath, ext.extra_objects))
        for name in ext.libraries:
            for directory in [*ext.library_dirs, *self._recorder.host.library_dirs]:
                path = Path(directory, f"lib{name}.a")
                # The compiler adds its own runtime by itself.
                if path.is_file() and not name.startswith("cuda"):
                    archives.append(str(path))
        return archives


def plan_build(jobs: Sequence[Job], dialect: Dialect, build_dir: Path, command: Any) -> tuple[Resolved, dict[str, str]]:
    """Plans all extensions. For each that `drop-extension` leaves out, it also returns the group that is not built."""
    resolved = pipeline.plan(_describe_build(jobs, dialect, build_dir, command), dialect.request())
    to_drop = _extensions_to_drop(jobs, dialect, resolved.plan)
    if not to_drop:
        return resolved, {}

    # The other files of those extensions are not compiled either, so no macro may say that they are. The files that
    # have no image stay in the plan, which must tell why.
    build = _describe_build([job for job in jobs if job.name not in to_drop], dialect, build_dir, command)
    causes = []
    for file in resolved.build.files:
        source = resolved.plan.source_at(location(file.path))
        if source and not source.built:
            causes.append(file)
    return pipeline.plan(replace(build, files=(*causes, *build.files)), dialect.request()), to_drop


def _extensions_to_drop(jobs: Sequence[Job], dialect: Dialect, plan: Plan) -> dict[str, str]:
    built = {group.name for group in plan.groups if group.built}
    dropping = {group.name for group in plan.settings.groups if group.if_empty == "drop-extension"}
    to_drop = {}
    for job in jobs:
        for source in plan.sources_at(dialect.location_of(path) for path in job.sources).values():
            # A file that a built group has too is no reason to do without anything.
            if built.isdisjoint(source.groups) and (causes := dropping.intersection(source.groups)):
                to_drop[job.name] = min(causes)
    return to_drop


def _describe_build(jobs: Sequence[Job], dialect: Dialect, build_dir: Path, command: Any) -> Build:
    files: list[BuildFile] = []
    links: list[Link] = []
    required: list[Link] = []
    link_options: list[OptionList] = []
    for job in jobs:
        # A source that is yet to be generated is planned when its extension's turn comes.
        for source in filter(os.path.isfile, job.sources):
            files.append(BuildFile(dialect.declaring_file(source), on_gpu=is_gpu_source(source)))
        if not job.gpu_sources:
            continue
        link = describe_extension(job, dialect)
        links.append(link)
        if not job.extension.optional:
            required.append(link)
        link_options.append(OptionList(_location(job), tuple(dialect.device_link_options(job) or ())))

    directories = [*(directory for job in jobs for directory in job.all_include_dirs), *(command.include_dirs or ())]
    return Build(
        Path.cwd(),
        Purpose.LINK,
        tuple(files),
        build_dir=build_dir,
        include_dirs=tuple(map(os.fspath, directories)),
        compiles=tuple(each for link in links for each in link.compiles),
        binaries=tuple(required),
        device_links=tuple(links),
        link_options=tuple(link_options),
    )


def describe_extension(job: Job, dialect: Dialect) -> Link:
    compiles = tuple(describe_source(job, source, dialect) for source in job.gpu_sources)
    fix = 'set if-empty = "drop-extension" for their group.'
    return Link(f"the extension {job.name}", compiles, fix)


def describe_source(job: Job, source: str, dialect: Dialect) -> GpuCompile:
    options = OptionList(_location(job), tuple(job.arguments_for("nvcc")))
    return GpuCompile(dialect.location_of(source), (options,))


def _location(job: Job) -> str:
    return f"extra_compile_args of {job.name}"
