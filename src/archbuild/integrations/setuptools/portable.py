"""The portable route, which builds on Windows: it hands each set of flags to the build system's own compile step.

The usual route records each command and runs them all in one pool, and for that it must understand their options. This
one need not. The price is that the sets are compiled one after another.
"""

import os
from collections import defaultdict
from pathlib import Path

from archbuild.compilers import cxx
from archbuild.compilers.flags import include_dirs_in
from archbuild.digests import fingerprint
from archbuild.errors import ArchbuildError
from archbuild.integrations.setuptools.dialect import Dialect
from archbuild.integrations.setuptools.jobs import AlikeSources, Job, Recorder
from archbuild.integrations.setuptools.steps import Compilation, StepMaker
from archbuild.machine.environment import is_set
from archbuild.machine.resources import is_windows
from archbuild.model.plan import SourcePlan
from archbuild.wording import some_files

_FORCING_VARIABLE = "_ARCHBUILD_PORTABLE"
"""With it, the tests take this route on Linux."""


def takes_portable_route() -> bool:
    return is_windows() or is_set(os.environ, _FORCING_VARIABLE)


def compile_in_sets(job: Job, maker: StepMaker, dialect: Dialect, recorder: Recorder, directory: Path) -> Compilation:
    """Compiles one extension. Its objects go under `directory`."""
    to_compile = maker.to_compile(job)
    host_sources = [source for source, planned in to_compile.items() if not planned]
    on_gpu = {source: planned for source, planned in to_compile.items() if planned}

    # Microsoft's compiler takes -I and -D too. They are absolute, since torch compiles from another directory.
    for_all = [cxx.include_option(maker.header_dir.absolute()), *cxx.options_for_macros(maker.plan.defines)]
    own_dir = directory / "objects" / job.name
    objects = []
    if host_sources:
        runtime = map(cxx.include_option, include_dirs_in(maker.compiler.runtime.cxx_options))
        arguments = [*job.arguments_for("cxx"), *for_all, *runtime]
        objects += recorder.compile(job, host_sources, str(own_dir / "host"), arguments)

    sources_by_flags = defaultdict(list)
    for source, planned in on_gpu.items():
        sources_by_flags[planned.flags].append(source)
    linked = maker.device_linked_among(job, list(on_gpu))
    gpu_objects = {}
    for flags, sources in sources_by_flags.items():
        device_link = None
        if set(sources).intersection(linked):
            _refuse_if_spread(job, linked, sources)
            device_link = _device_link_options(job, on_gpu[sources[0]], maker, dialect)
        alike = AlikeSources(sources, [*for_all, *flags], own_dir / fingerprint(flags), device_link)
        alike.directory.mkdir(parents=True, exist_ok=True)
        made = dialect.compile_set(recorder, job, alike, maker.compiler)
        objects += made
        for source, path in zip(sources, made, strict=False):
            gpu_objects[Path(path)] = maker.plan.names[on_gpu[source].path]
    return Compilation([], objects, gpu_objects, device_linked=bool(linked))


def _refuse_if_spread(job: Job, linked: list[str], of_one_set: list[str]) -> None:
    """torch makes a device link of the sources of one call."""
    if others := [source for source in linked if source not in of_one_set]:
        raise ArchbuildError(
            f"{some_files(others)} and {of_one_set[0]} are device-linked in {job.name}, and have different flags.\n"
            "On Windows they must have the same: give their groups the same `flags`."
        )


def _device_link_options(job: Job, planned: SourcePlan, maker: StepMaker, dialect: Dialect) -> list[str]:
    compiler = maker.compiler
    task = compiler.device_link_task(dialect.device_link_options(job) or ())
    if task is None:
        raise ArchbuildError(
            f"{job.name} has relocatable GPU code, which on Windows only nvcc can link.\nBuild it with CMake."
        )
    return [*task, *compiler.image_options(planned.device_images), *maker.plan.compression_flags]
