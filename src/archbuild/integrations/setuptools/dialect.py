"""How plain setuptools has sources compiled. torch differs in these points alone."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from archbuild.compilers import cxx
from archbuild.compilers.host import HostCompiler
from archbuild.compilers.interface import BuildCompiler, CompileJob
from archbuild.compilers.launcher import Launched, split_launcher
from archbuild.compilers.request import Setup
from archbuild.digests import fingerprint
from archbuild.errors import ArchbuildError
from archbuild.files import from_here, location
from archbuild.integrations.config_settings import current_request
from archbuild.integrations.setuptools.jobs import AlikeSources, CompileFailed, Job, Recorder, macro_options
from archbuild.machine.process import Tail, run_aloud, show
from archbuild.model.build import BuildSystem
from archbuild.pipeline import Request
from archbuild.wording import printable


class Dialect:
    """The ways of plain setuptools, which knows no GPU compiler."""

    build_system = BuildSystem.SETUPTOOLS
    use_ninja = True
    msvc = ""
    """The path of cl.exe, where that is the build's C++ compiler."""

    def request(self) -> Request:
        request = current_request()
        setup = Setup.under(self.build_system, request.environ)
        if self.msvc:
            setup = replace(setup, hosts=replace(setup.hosts, spare=HostCompiler(self.msvc, "setuptools")))
        return replace(request, setup=setup)

    def declaring_file(self, source: str) -> Path:
        """The file under whose name the project knows a source."""
        return Path(source).absolute()

    def location_of(self, source: str) -> Path:
        """The path under which the plan holds a source."""
        return location(self.declaring_file(source))

    def device_link_options(self, job: Job) -> Sequence[str] | None:
        """The project's own options for a device link. None if it asks for no such link, whatever its flags."""
        return None

    def host_command(self, recorder: Recorder, job: Job, source: str, options: Sequence[str]) -> Launched:
        return split_launcher(recorder.command(job, source, [*job.arguments_for("cxx"), *options]))

    def gpu_command(self, recorder: Recorder, job: Job, planned: CompileJob, compiler: BuildCompiler) -> Launched:
        """The command for a source, of which `planned` has only the options that come from the plan."""
        if job.has_arguments_by_compiler:
            own, for_host = job.arguments_for("nvcc"), list[str]()
        else:
            own, for_host = compiler.sort_shared_options(job.arguments_for("cxx"))
        cxx_options = [*self._cxx_options(job, recorder.host), *for_host]
        whole = replace(planned, options=[*own, *planned.options], cxx_options=cxx_options)
        return Launched((), tuple(compiler.compile_command(whole)))

    def compile_set(self, recorder: Recorder, job: Job, alike: AlikeSources, compiler: BuildCompiler) -> list[str]:
        """Compiles on the portable route. It gives an object for each source in order, and then any device link's."""
        if alike.device_link is not None:
            raise ArchbuildError(
                f"{job.name} has relocatable GPU code, which archbuild cannot link under plain setuptools on Windows.\n"
                "Build it with CMake or with torch, or take -rdc=true out of its options."
            )
        objects = []
        for source in alike.sources:
            objects.append(str(alike.directory / f"{fingerprint([source])}{recorder.host.obj_extension}"))
            planned = CompileJob(cxx.source_argument(from_here(source)), objects[-1], alike.options)
            compiler.check_paths(planned.source)
            command = self.gpu_command(recorder, job, planned, compiler).arguments
            show(f"archbuild: compiling {printable(source)}\n")
            output = Tail()
            if not run_aloud(command, compiler.environment(os.environ), output):
                raise CompileFailed(str(output))
        return objects

    def _cxx_options(self, job: Job, host: Any) -> list[str]:
        """The options that setuptools gives a C++ source, as far as a GPU source should have them too."""
        if self.msvc:
            options = cxx.for_msvc(debug=job.debug)
        else:
            options = [*cxx.inherited_by_gpu_code(host.compiler_so), cxx.POSITION_INDEPENDENT]
        if job.debug:
            options.append(cxx.DEBUG_INFORMATION)
        options += [*job.macro_options(), *macro_options(host.macros)]
        for directory in [*(job.include_dirs or ()), *host.include_dirs]:
            options.append(cxx.include_option(directory))
        return [*options, *(job.extra_preargs or ())]
