"""How torch's extension builder has GPU sources compiled."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from torch.utils import cpp_extension

from archbuild import pipeline as api
from archbuild.compilers.discovery import Candidate
from archbuild.compilers.nvcc_wheels import linkable_compiler
from archbuild.integrations.launcher import split_launcher
from archbuild.integrations.setuptools.command import PlannedBuild
from archbuild.integrations.setuptools.dialect import Dialect
from archbuild.integrations.setuptools.jobs import Job, Recorder
from archbuild.model.toolkit import Toolkit


def _own_nvcc() -> tuple[list[str], list[str]]:
    """The launcher and the command in PYTORCH_NVCC."""
    return split_launcher(api.split_flags("" if cpp_extension.IS_HIP_EXTENSION else os.environ.get("PYTORCH_NVCC", "")))


class TorchDialect(Dialect):
    def __init__(self, *, use_ninja: bool) -> None:
        self.use_ninja = use_ninja
        self.device_links: dict[str, Sequence[str]] = {}

    def request(self) -> api.Request:
        """The toolkit is torch's choice, since the extension's headers and libraries come from there."""
        request = super().request()
        if cpp_extension.IS_HIP_EXTENSION:
            return replace(
                request, build_platform="hip", toolkit=Candidate("torch's ROCM_HOME", cpp_extension.ROCM_HOME)
            )
        home = Candidate("torch's CUDA_HOME", cpp_extension.CUDA_HOME) if cpp_extension.CUDA_HOME else None
        own = _own_nvcc()[1]
        return replace(request, build_platform="cuda", toolkit=Candidate("PYTORCH_NVCC", own[0]) if own else home)

    def declaring_file(self, source: str) -> Path:
        """On ROCm, CUDAExtension has swapped each source for a translation under another name."""
        path = os.path.abspath(source)
        results = getattr(sys.modules.get("torch.utils.hipify.hipify_python"), "HIPIFY_FINAL_RESULT", {})
        originals = (name for name, result in results.items() if result.hipified_path == path and name != path)
        return Path(next(originals, path))

    def device_link_options(self, job: Job) -> Sequence[str] | None:
        return self.device_links.get(job.extension.name)

    def host_command(self, recorder: Recorder, job: Job, source: str, options: Sequence[str]) -> list[str]:
        launcher, command = split_launcher(super().host_command(recorder, job, source, options))
        return [*launcher[:1], *command]

    def gpu_command(
        self, recorder: Recorder, job: Job, source: str, options: Sequence[str], toolkit: Toolkit
    ) -> list[str]:
        # torch adds no architectures of its own once it sees some among the options.
        launcher, command = split_launcher(recorder.command(job, source, [*job.arguments_for("nvcc"), *options]))
        own_launcher, own = _own_nvcc()
        return [*(own_launcher if own else launcher), str(linkable_compiler(toolkit)), *own[1:], *command[1:]]


class PlannedTorchBuild(PlannedBuild):
    use_ninja: bool
    _archbuild_torch: TorchDialect | None = None

    def _archbuild_dialect(self) -> TorchDialect:
        self._archbuild_torch = self._archbuild_torch or TorchDialect(use_ninja=self.use_ninja)
        return self._archbuild_torch

    def _archbuild_take_over(self) -> None:
        """Without its own ninja file, torch makes one command for each source, which can be recorded."""
        if any(Job.of(ext).gpu_sources for ext in self.extensions or ()):
            dialect = self._archbuild_dialect()
            self.use_ninja = False
            for ext in self.extensions:
                if isinstance(ext.extra_compile_args, Mapping) and "nvcc_dlink" in ext.extra_compile_args:
                    arguments = ext.extra_compile_args = dict(ext.extra_compile_args)
                    dialect.device_links[ext.name] = arguments.pop("nvcc_dlink")

    # A subclass may add extensions in `run`, or call torch's `build_extensions` by name.
    def run(self) -> None:
        self._archbuild_take_over()
        super().run()

    def build_extensions(self) -> None:
        self._archbuild_take_over()
        super().build_extensions()
