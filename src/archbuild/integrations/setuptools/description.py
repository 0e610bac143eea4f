"""Describes a run of `build_ext` to the pipeline."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from archbuild.files import location
from archbuild.integrations.setuptools.dialect import Dialect
from archbuild.integrations.setuptools.jobs import Job, is_gpu_source
from archbuild.model.build import Build, GpuCompile, Link, OptionList, Purpose
from archbuild.model.project import BuildFile


def describe_build(jobs: Sequence[Job], dialect: Dialect, build_dir: Path, command: Any) -> Build:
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
        common_words=tuple(dialect.common_options(command.compiler)),
        launchers=dialect.own_launcher(),
        binaries=tuple(required),
        device_links=tuple(links),
        link_options=tuple(link_options),
    )


def describe_extension(job: Job, dialect: Dialect) -> Link:
    compiles = tuple(describe_source(job, source, dialect) for source in job.gpu_sources)
    cure = "Add a target GPU that they serve, or make the extension optional."
    return Link(f"the extension {job.name}", compiles, cure)


def describe_source(job: Job, source: str, dialect: Dialect) -> GpuCompile:
    options = OptionList(_place(job), tuple(job.arguments_for("nvcc")))
    other_words = (*job.macro_options(), *(job.extra_preargs or ()))
    return GpuCompile(location(dialect.declaring_file(source)), (options,), other_words=other_words)


def _place(job: Job) -> str:
    return f"extra_compile_args of {job.name}"
