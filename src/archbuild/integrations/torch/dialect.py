"""How torch's extension builder has sources compiled."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch.utils import cpp_extension

from archbuild.compilers.discovery import Candidate
from archbuild.compilers.interface import CompileJob, Compiler
from archbuild.compilers.launcher import Launched, command_in, split_launcher, words_in_variables
from archbuild.integrations.setuptools.dialect import Dialect
from archbuild.integrations.setuptools.jobs import Job, Recorder, macro_options
from archbuild.integrations.torch import patches
from archbuild.model.build import BuildSystem
from archbuild.model.toolkit import ChosenBy, Origin
from archbuild.pipeline import Request

_OWN_NVCC = "PYTORCH_NVCC"


class TorchDialect(Dialect):
    """torch knows the GPU compiler, and its extensions need the options that it adds."""

    build_system = BuildSystem.TORCH

    def __init__(self, *, use_ninja: bool) -> None:
        self.use_ninja = use_ninja
        self.device_links: dict[str, Sequence[str]] = {}
        """The `nvcc_dlink` options of each extension that has them."""

    def request(self) -> Request:
        """The toolkit is torch's choice, since the extension's headers and libraries come from there."""
        request = super().request()
        if cpp_extension.IS_HIP_EXTENSION:
            return replace(request, build_platform="hip", compiler=_home("ROCM_HOME"))
        compiler = _home("CUDA_HOME")
        if own := _own_nvcc().words:
            compiler = Candidate(Origin(ChosenBy.COMPILER_VARIABLE, _OWN_NVCC), own[0], own[1:])
        return replace(request, build_platform="cuda", compiler=compiler)

    def declaring_file(self, source: str) -> Path:
        return Path(patches.original_of(source))

    def device_link_options(self, job: Job) -> Sequence[str] | None:
        return self.device_links.get(job.name)

    def common_options(self, host: Any) -> list[str]:
        """torch gives the GPU's compiler none of Python's own options."""
        return macro_options(host.macros)

    def own_launcher(self) -> tuple[str, ...]:
        if words_in_variables(os.environ):
            return ()
        return _own_nvcc().launcher if _own_nvcc().words else patches.launcher_of(cpp_extension)

    def host_command(self, recorder: Recorder, job: Job, source: str, options: Sequence[str]) -> Launched:
        launcher, command = super().host_command(recorder, job, source, options)
        # torch puts ccache in front of a compiler that may have it there already.
        return Launched(launcher[:1], command)

    def gpu_command(self, recorder: Recorder, job: Job, planned: CompileJob, compiler: Compiler) -> Launched:
        # torch adds no architectures of its own once it sees some among the options.
        given = [*job.arguments_for("nvcc"), *planned.options]
        launcher, theirs = split_launcher(recorder.command(job, planned.source, given))
        if _own_nvcc().words:
            launcher = _own_nvcc().launcher
        whole = replace(planned, options=compiler.options_in(theirs, planned.source, given))
        return Launched(launcher, tuple(compiler.compile_command(whole)))


def _home(name: str) -> Candidate | None:
    folder = getattr(cpp_extension, name)
    return Candidate(Origin(ChosenBy.HOME_VARIABLE, f"torch's {name}"), folder) if folder else None


def _own_nvcc() -> Launched:
    """The command that the user has given torch in the place of nvcc. It has no words if there is none."""
    text = "" if cpp_extension.IS_HIP_EXTENSION else os.environ.get(_OWN_NVCC, "")
    return split_launcher(command_in(text.strip(), os.environ))
