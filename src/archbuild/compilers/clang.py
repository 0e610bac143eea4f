"""What clang does alike for both vendors' GPUs, and how it is asked about itself."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from archbuild.compilers import cxx
from archbuild.compilers.interface import BuildCompiler, CompileJob, Stage
from archbuild.compilers.options import Options, Role
from archbuild.compilers.syntax import CLANG
from archbuild.hardware.facts import Platform
from archbuild.hardware.images import Image
from archbuild.machine.process import NoAnswer, ask
from archbuild.machine.resources import cpu_name
from archbuild.model.build import OptionList, all_arguments

_DEVICE_ONLY = "--cuda-device-only"
_STAGES = {
    Stage.PREPROCESSED: (_DEVICE_ONLY, "-E"),
    Stage.LISTING: (_DEVICE_ONLY, "-S"),
    Stage.LISTING_WITH_LINES: (_DEVICE_ONLY, "-S", "-gline-tables-only"),
    Stage.MACHINE_CODE: (_DEVICE_ONLY, "-c"),
    Stage.OBJECT: ("-c",),
}


def is_clang(banner: str) -> bool:
    return "clang version" in banner


def toolchain_options(lists: Sequence[OptionList]) -> tuple[str, ...]:
    """The user's options that change which headers, libraries and tools clang finds."""
    return tuple(CLANG.parse(all_arguments(lists)).only(Role.TOOLCHAIN).arguments)


@dataclass(frozen=True)
class DryRun:
    """What clang says that it would do. Clang lists its steps even when it also finds fault with the command."""

    text: str

    @property
    def commands(self) -> list[list[str]]:
        commands = []
        for line in re.findall(r'(?m)^ ".*$', self.text):
            with suppress(ValueError):
                commands.append(shlex.split(line))
        return commands

    @property
    def errors(self) -> str:
        return "\n".join(re.findall(r"error: .*", self.text))

    @property
    def cpu(self) -> str:
        """The CPU architecture that host code is compiled for."""
        match = re.search(r"(?m)^Target: (\S+)", self.text)
        if not match:
            raise NoAnswer("fails a dry run", self.text)
        return cpu_name(match[1])

    @property
    def real_clang(self) -> Path | None:
        """The clang++ that does the work, be it behind hipcc or a script."""
        for arguments in self.commands:
            if arguments[1:2] == ["-cc1"]:
                for_cxx = Path(arguments[0]).with_name("clang++")
                return for_cxx if for_cxx.exists() else Path(arguments[0])
        return None


@dataclass(frozen=True)
class ClangQuery:
    """Asks a clang questions, with the options that decide what it finds."""

    program: Path
    platform: Platform
    options: tuple[str, ...]
    environ: Mapping[str, str]

    def with_options_first(self, options: Sequence[str]) -> "ClangQuery":
        """Adds options of archbuild's own, which the user's still override."""
        return replace(self, options=(*options, *self.options))

    def dry_run(self, *arguments: str) -> DryRun:
        # An sccache that poses as clang fails when a dry run makes no object. It passes on any command that has -P.
        task = ("-v", "-###", "-P", "-x", self.platform, "-c", os.devnull)
        return DryRun(ask(self.program, *task, *arguments, *self.options, environ=self.environ, check=False))

    def gpu_targets(self, triple: str, *arguments: str) -> set[str]:
        """The GPUs that its code generator has."""
        # Without -c, hipcc 7 prepares to link, and clang then refuses a GPU's triple.
        task = ("--print-supported-cpus", "-c", f"--target={triple}", "-nogpulib")
        listing = ask(self.program, *task, *arguments, environ=self.environ, check=False)
        names = set(re.findall(r"(?m)^\s+((?:gfx|sm_)\S+)$", listing))
        if not names:
            raise NoAnswer(f"lists no GPU target for {triple}", listing)
        return names


@dataclass(frozen=True, eq=False)
class ClangCompiler(BuildCompiler):
    """Clang, which compiles both the GPU's part of a source and the host's, and so starts no other compiler."""

    syntax = CLANG
    family = "clang"

    added: tuple[str, ...]
    """What archbuild found that every compile needs, such as the location of the device libraries."""
    own: OptionList
    """The options that follow the compiler's name in its setting."""
    flags: OptionList
    appended: OptionList
    """The options that hipcc takes from the environment."""

    @property
    def common_options(self) -> list[OptionList]:
        return self._around([])

    def in_effect(self, options: Sequence[str]) -> Options:
        lists = self._around([OptionList("", tuple(options))])
        return self.parse([*self.added, *all_arguments(lists)])

    def pre_include_option(self, header: str) -> str:
        return f"--include={header}"

    def host_only_options(self, image: Image) -> list[str]:
        return [*self.image_options([image]), "--cuda-host-only"]

    def compile_command(self, job: CompileJob) -> list[str]:
        options = [*_for_host_side(job.cxx_options), *self.in_effect(job.options).arguments]
        return [str(self.program), *options, "-c", "-x", self.toolkit.platform, job.source, "-o", job.output]

    def probe_command(self, job: CompileJob, image: Image, stage: Stage) -> list[str]:
        defaults = ["-std=c++17", "-O3"]
        kept = self.in_effect(job.options).without(Role.ARCHITECTURE, Role.COMPILE_ONLY, Role.LANGUAGE)
        options = [*defaults, *_for_host_side(job.cxx_options), *kept.arguments, "-w"]
        task = [*self.image_options([image], job.options), *_STAGES[stage], "-x", self.toolkit.platform, job.source]
        return [str(self.program), *options, *task, "-o", job.output]

    def _around(self, of_source: Sequence[OptionList]) -> list[OptionList]:
        return [self.own, self.flags, *of_source, self.appended]


def _for_host_side(cxx_options: Sequence[str]) -> list[str]:
    """Clang takes a host compiler's options as they are, and keeps most of them from the GPU's side by itself."""
    arguments: list[str] = []
    for option in cxx.parse(cxx_options).items:
        if option.role is Role.HOST_CPU:
            arguments += ["-Xarch_host", *option.arguments]
        # A standard of C is meant for the extension's other files.
        elif option.role is not Role.STANDARD or "++" in option.value:
            arguments += option.arguments
    return arguments
