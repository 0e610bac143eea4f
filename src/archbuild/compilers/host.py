"""Chooses nvcc's host compiler.

nvcc compiles only the GPU's part of a source itself. It has an ordinary C++ compiler preprocess the source and compile
the rest, and it starts that compiler even for a dry run. So the host compiler decides whether nvcc works at all, and
which CPU architecture the result is for.
"""

import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from archbuild.compilers.launcher import command_in, split_launcher
from archbuild.compilers.options import Option
from archbuild.machine.process import NoAnswer, ask
from archbuild.machine.resources import cpu_name, this_cpu
from archbuild.model.build import BuildSystem

DEFAULT_PROGRAM = "cl" if sys.platform == "win32" else "gcc"
"""What nvcc looks for on PATH when it is told of no other."""


@dataclass(frozen=True)
class HostCompiler:
    """A host compiler, and the setting that names it."""

    program: str
    """A program, or a directory that holds the default one."""
    location: str

    @classmethod
    def in_setting(cls, text: str, location: str, environ: Mapping[str, str]) -> "HostCompiler | None":
        """The compiler in a setting such as CXX="ccache g++ -pthread". nvcc cannot take the other arguments."""
        command = split_launcher(command_in(text.strip(), environ)).arguments
        return cls.in_path(command[0], location, environ) if command else None

    @classmethod
    def in_path(cls, program: str, location: str, environ: Mapping[str, str]) -> "HostCompiler":
        """The compiler with this path, or with this name on PATH."""
        return cls(shutil.which(program, path=environ.get("PATH")) or program, location)

    @classmethod
    def in_variables(cls, environ: Mapping[str, str], *names: str) -> "HostCompiler | None":
        """The compiler in the first of these variables that is set."""
        for name in names:
            if found := cls.in_setting(environ.get(name, ""), name, environ):
                return found
        return None

    @classmethod
    def in_option(cls, option: Option | None, location: str) -> "HostCompiler | None":
        return cls(option.path, location) if option else None

    def cpu(self, environ: Mapping[str, str]) -> str:
        """The CPU architecture that it compiles for."""
        if sys.platform == "win32":
            return this_cpu()  # Microsoft's compiler has no option that tells.
        program = Path(self.program, DEFAULT_PROGRAM) if os.path.isdir(self.program) else Path(self.program)
        try:
            # The triple comes last, after any warning.
            return cpu_name(ask(program, "-dumpmachine", environ=environ).split()[-1])
        except (NoAnswer, IndexError) as problem:
            said = problem.said if isinstance(problem, NoAnswer) else ""
            raise NoAnswer(f"has the host compiler {self}, which does not tell what it compiles for", said) from None

    def __str__(self) -> str:
        return f"{self.program} (from {self.location})"


@dataclass(frozen=True)
class HostChoices:
    """The host compilers that are on offer to a build, apart from those that its options name."""

    environ: Mapping[str, str]
    named: HostCompiler | None = None
    """The one that the user named for nvcc, as in CUDAHOSTCXX."""
    usual: HostCompiler | None = None
    """The build's own C or C++ compiler, if the build system hands that to nvcc."""
    spare: HostCompiler | None = None
    """The build's C++ compiler, for when nvcc's default will not do."""

    @classmethod
    def under(cls, system: BuildSystem, environ: Mapping[str, str]) -> "HostChoices":
        """Keeps to what each build system does by itself, so that a project builds as it did without archbuild."""
        of_build = HostCompiler.in_variables(environ, "CXX", "CC")
        match system:
            case BuildSystem.SETUPTOOLS:
                usual = of_build
            case BuildSystem.TORCH:
                usual = HostCompiler.in_variables(environ, "CC")
            case BuildSystem.CMAKE:
                usual = None
        return cls(environ, HostCompiler.in_variables(environ, "CUDAHOSTCXX"), usual, spare=of_build)

    @cached_property
    def unasked(self) -> HostCompiler | None:
        """The one to take when the user has named none to nvcc's command. None leaves nvcc to its default."""
        chosen = HostCompiler.in_variables(self.environ, "NVCC_CCBIN") or self.usual
        if chosen or not self.spare:
            return chosen
        has_default = shutil.which(DEFAULT_PROGRAM, path=self.environ.get("PATH"))
        if has_default and not self._spare_is_a_cross_compiler(self.spare):
            return None
        return self.spare

    def _spare_is_a_cross_compiler(self, spare: HostCompiler) -> bool:
        try:
            return spare.cpu(self.environ) != this_cpu()
        except NoAnswer:
            # It would be of no use to nvcc, and nobody asked for it there.
            return False
