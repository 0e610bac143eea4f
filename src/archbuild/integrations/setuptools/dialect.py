"""How plain setuptools has sources compiled. torch differs in these points alone."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from archbuild.compilers import cxx
from archbuild.compilers.interface import CompileJob, Compiler
from archbuild.compilers.launcher import Launched, split_launcher
from archbuild.compilers.request import Setup
from archbuild.integrations.config_settings import current_request
from archbuild.integrations.setuptools.jobs import Job, Recorder, macro_options
from archbuild.model.build import BuildSystem
from archbuild.pipeline import Request


class Dialect:
    """The ways of plain setuptools, which knows no GPU compiler."""

    build_system = BuildSystem.SETUPTOOLS
    use_ninja = True

    def request(self) -> Request:
        request = current_request()
        return replace(request, setup=Setup.under(self.build_system, request.environ))

    def declaring_file(self, source: str) -> Path:
        """The file under whose name the project knows a source."""
        return Path(source).absolute()

    def device_link_options(self, job: Job) -> Sequence[str] | None:
        """None unless the project asks for a device link, whatever its flags."""
        return None

    def common_options(self, host: Any) -> list[str]:
        """What setuptools' object for the C compiler adds to every GPU source, as far as it bears on the code."""
        return [*cxx.inherited_by_gpu_code(host.compiler_so), *macro_options(host.macros)]

    def own_launcher(self) -> tuple[str, ...]:
        """What the build system would put in front of the GPU's compiler, unless archbuild is given a launcher."""
        return ()

    def host_command(self, recorder: Recorder, job: Job, source: str, options: Sequence[str]) -> Launched:
        return split_launcher(recorder.command(job, source, [*job.arguments_for("cxx"), *options]))

    def gpu_command(self, recorder: Recorder, job: Job, planned: CompileJob, compiler: Compiler) -> Launched:
        """The command for a source, of which `planned` has only the options that come from the plan."""
        if job.has_arguments_by_compiler:
            own, for_host = job.arguments_for("nvcc"), list[str]()
        else:
            own, for_host = compiler.sort_shared_options(job.arguments_for("cxx"))
        whole = replace(
            planned, options=[*own, *planned.options], cxx_options=[*_cxx_options(job, recorder.host), *for_host]
        )
        return Launched((), tuple(compiler.compile_command(whole)))


def _cxx_options(job: Job, host: Any) -> list[str]:
    """Those of the options that setuptools gives a C++ source which a GPU source should have too."""
    options = [*cxx.inherited_by_gpu_code(host.compiler_so), cxx.POSITION_INDEPENDENT]
    if job.debug:
        options.append(cxx.DEBUG_INFORMATION)
    options += [*job.macro_options(), *macro_options(host.macros)]
    for folder in [*(job.include_dirs or ()), *host.include_dirs]:
        options.append(cxx.include_option(folder))
    return [*options, *(job.extra_preargs or ())]
