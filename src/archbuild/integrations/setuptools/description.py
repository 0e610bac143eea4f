"""Describes a run of `build_ext` to the pipeline, and finds the extensions that its plan drops."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from archbuild import pipeline
from archbuild.files import location
from archbuild.integrations.setuptools.dialect import Dialect
from archbuild.integrations.setuptools.jobs import Job, is_gpu_source
from archbuild.model.build import Build, GpuCompile, Link, OptionList, Purpose
from archbuild.model.plan import Plan
from archbuild.model.project import BuildFile
from archbuild.pipeline import Resolved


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
        link_options.append(OptionList(_place(job), tuple(dialect.device_link_options(job) or ())))

    folders = [*(folder for job in jobs for folder in job.all_include_folders), *(command.include_dirs or ())]
    return Build(
        Path.cwd(),
        Purpose.LINK,
        tuple(files),
        build_dir=build_dir,
        include_folders=tuple(map(os.fspath, folders)),
        compiles=tuple(each for link in links for each in link.compiles),
        binaries=tuple(required),
        device_links=tuple(links),
        link_options=tuple(link_options),
    )


def describe_extension(job: Job, dialect: Dialect) -> Link:
    compiles = tuple(describe_source(job, source, dialect) for source in job.gpu_sources)
    cure = 'Add a target GPU that they serve, or set if-empty = "drop-extension" for their group.'
    return Link(f"the extension {job.name}", compiles, cure)


def describe_source(job: Job, source: str, dialect: Dialect) -> GpuCompile:
    options = OptionList(_place(job), tuple(job.arguments_for("nvcc")))
    return GpuCompile(dialect.location_of(source), (options,))


def _place(job: Job) -> str:
    return f"extra_compile_args of {job.name}"
