"""The mixin that is put in front of torch's `BuildExtension`, and how torch has sources compiled."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch.utils import cpp_extension

from archbuild.compilers.candidates import torch_candidate
from archbuild.compilers.interface import BuildCompiler, CompileJob
from archbuild.compilers.launcher import Launched, split_launcher
from archbuild.compilers.request import Setup
from archbuild.compilers.torch_choice import home_variable, own_nvcc
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import Platform
from archbuild.integrations.announce import explain_failure
from archbuild.integrations.setuptools.command import PlannedBuild
from archbuild.integrations.setuptools.dialect import Dialect
from archbuild.integrations.setuptools.jobs import AlikeSources, CompileFailed, Job, Recorder, has_gpu_sources
from archbuild.integrations.setuptools.portable import takes_portable_route
from archbuild.integrations.torch import patches
from archbuild.machine.environment import changed_environment
from archbuild.model.build import BuildSystem
from archbuild.pipeline import Request


class TorchDialect(Dialect):
    """torch knows the GPU compiler, and its extensions need the options that it adds."""

    build_system = BuildSystem.TORCH

    def __init__(self, *, use_ninja: bool) -> None:
        self.use_ninja = use_ninja
        self.device_links: dict[str, Sequence[str]] = {}
        """The `nvcc_dlink` options of each extension that has them."""

    def request(self) -> Request:
        """The toolkit is torch's choice, since the extension's headers and libraries come from there."""
        platform = _platform()
        compiler = torch_candidate(platform, getattr(cpp_extension, home_variable(platform)), os.environ)
        return replace(super().request(), build_platform=platform, compiler=compiler)

    def declaring_file(self, source: str) -> Path:
        return Path(patches.original_of(source))

    def device_link_options(self, job: Job) -> Sequence[str] | None:
        return self.device_links.get(job.name)

    def host_command(self, recorder: Recorder, job: Job, source: str, options: Sequence[str]) -> Launched:
        launcher, command = super().host_command(recorder, job, source, options)
        # torch puts ccache in front of a compiler that may have it there already.
        return Launched(launcher[:1], command)

    def gpu_command(self, recorder: Recorder, job: Job, planned: CompileJob, compiler: BuildCompiler) -> Launched:
        # torch adds no architectures of its own once it sees some among the options.
        given = [*job.arguments_for("nvcc"), *planned.options]
        launcher, theirs = split_launcher(recorder.command(job, planned.source, given))
        own = own_nvcc(_platform(), os.environ)
        if own.arguments:
            launcher = own.launcher
        whole = replace(planned, options=compiler.options_in(theirs, planned.source, given))
        return Launched(launcher, tuple(compiler.compile_command(whole)))

    def compile_set(self, recorder: Recorder, job: Job, alike: AlikeSources, compiler: BuildCompiler) -> list[str]:
        """torch knows what each system's compilers need, and adds no architectures once it sees some."""
        own = job.arguments_for("nvcc")
        # The compiler reads its own variables, but CUDAFLAGS and CUDAHOSTCXX mean nothing to it or to torch.
        from_variables = Setup.under(self.build_system, os.environ).flags(compiler.toolkit.platform).arguments
        host = compiler.host_compiler_options([*own, *alike.options])
        arguments = {"cxx": job.arguments_for("cxx"), "nvcc": [*from_variables, *own, *alike.options, *host]}
        if alike.device_link is not None:
            if not self.use_ninja:
                raise ArchbuildError(f"{job.name} needs a device link, and torch needs ninja for that.\nInstall ninja.")
            arguments["nvcc_dlink"] = [*alike.device_link, *host]
        try:
            # With no compile wrapper on this route, a cache that torch finds on PATH could answer with old code.
            with changed_environment({"TORCH_NO_COMPILER_WRAPPER": "1"}):
                return recorder.compile(job, alike.sources, str(alike.directory), arguments)
        except RuntimeError as error:
            raise CompileFailed(str(error)) from None


def _platform() -> Platform:
    return "hip" if cpp_extension.IS_HIP_EXTENSION else "cuda"


class PlannedTorchBuild(PlannedBuild):
    """Takes the compiles over from torch, in a project that has GPU sources."""

    use_ninja: bool
    _archbuild_torch: TorchDialect | None = None

    def _archbuild_dialect(self) -> TorchDialect:
        if not self._archbuild_torch:
            self._archbuild_torch = TorchDialect(use_ninja=self.use_ninja)
        return self._archbuild_torch

    def _archbuild_take_over(self) -> None:
        if not has_gpu_sources(self.extensions or ()):
            return
        # The dialect is made first, since it keeps the project's own choice about ninja.
        dialect = self._archbuild_dialect()
        if not takes_portable_route():
            patches.turn_off_ninja(self)
        for ext in self.extensions:
            options = patches.take_device_link_options(ext)
            if options is not None:
                dialect.device_links[ext.name] = options

    # A subclass may add extensions in `run`, or call torch's `build_extensions` by name.
    def run(self) -> None:
        self._archbuild_take_over()
        super().run()

    def build_extensions(self) -> None:
        self._archbuild_take_over()
        try:
            super().build_extensions()
        except RuntimeError as error:
            # That is how torch refuses a toolkit, before anything is compiled.
            explain_failure(str(error))
            raise
