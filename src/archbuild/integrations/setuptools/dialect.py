"""How plain setuptools has GPU sources compiled. torch differs in these points alone."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from archbuild import pipeline as api
from archbuild.compilers.commands import host_options
from archbuild.compilers.nvcc_wheels import linkable_compiler
from archbuild.integrations.launcher import split_launcher
from archbuild.integrations.pep517.wrapping import current_request
from archbuild.integrations.setuptools.jobs import Job, Recorder
from archbuild.model.toolkit import Toolkit


class Dialect:
    use_ninja = True

    def request(self) -> api.Request:
        return current_request()

    def declaring_file(self, source: str) -> Path:
        """The file under whose name the project knows a source."""
        return Path(source).absolute()

    def device_link_options(self, job: Job) -> Sequence[str] | None:
        """None unless the project asks for a device link, whatever its flags."""
        return None

    def host_command(self, recorder: Recorder, job: Job, source: str, options: Sequence[str]) -> list[str]:
        return recorder.command(job, source, [*job.arguments_for("cxx"), *options])

    def gpu_command(
        self, recorder: Recorder, job: Job, source: str, options: Sequence[str], toolkit: Toolkit
    ) -> list[str]:
        compiler = recorder.compiler
        # Of Python's own flags, warnings and debug information would only bloat a kernel's build.
        inherited = [flag for flag in compiler.compiler_so if flag.startswith(("-D", "-U", "-O")) and len(flag) > 2]
        macros = [*(job.macros or ()), *compiler.macros]
        folders = [*(job.include_dirs or ()), *compiler.include_dirs]
        by_compiler = isinstance(job.extra_postargs, Mapping)
        for_host = [
            *inherited,
            "-fPIC",
            *(["-g"] if job.debug else []),
            *map(_macro_option, macros),
            *(f"-I{os.fspath(folder)}" for folder in folders),
            *(job.extra_preargs or ()),
            *([] if by_compiler else job.arguments_for("cxx")),
        ]
        variable = "CUDAFLAGS" if toolkit.platform == "cuda" else "HIPFLAGS"
        own = [*api.split_flags(os.environ.get(variable, "")), *(job.arguments_for("nvcc") if by_compiler else ())]
        translated = list(host_options(_last_level_only(for_host, [*own, *options]), toolkit))
        host = _host_compiler(toolkit, [*own, *options])
        return [str(linkable_compiler(toolkit)), *host, *translated, *own, *options, "-c", source]


def _host_compiler(toolkit: Toolkit, options: Sequence[str]) -> list[str]:
    if toolkit.driver != "nvcc" or any(option.startswith(("-ccbin", "--compiler-bindir")) for option in options):
        return []
    for name in ("CUDAHOSTCXX", "NVCC_CCBIN", "CXX", "CC"):
        if words := split_launcher(api.split_flags(os.environ.get(name, "")))[1]:
            return ["-ccbin", shutil.which(words[0]) or words[0]]
    return []


def _macro_option(macro: tuple[object, ...]) -> str:
    if len(macro) == 1:
        return f"-U{macro[0]}"
    return f"-D{macro[0]}" if macro[1] is None else f"-D{macro[0]}={macro[1]}"


def _last_level_only(options: Sequence[str], later: Sequence[str]) -> list[str]:
    """nvcc warns of a second -O or -std, where the host's compiler takes the last."""
    kept = list(options)
    for prefix in ("-O", "-std="):
        levels = [n for n, option in enumerate([*kept, *later]) if option.startswith(prefix)][:-1]
        kept = [option for n, option in enumerate(kept) if n not in levels]
    return kept
