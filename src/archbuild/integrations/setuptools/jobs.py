"""What setuptools asks its compiler to do, and the commands that the compiler would run for it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from archbuild.compilers import cxx
from archbuild.compilers.flags import include_dirs_in
from archbuild.errors import ArchbuildError
from archbuild.integrations.setuptools import patches
from archbuild.model.project import GPU_SUFFIXES, HOST_SUFFIXES

Arguments = Sequence[str] | Mapping[str, Sequence[str]]
"""As `extra_compile_args`: one list, or torch's table of lists by compiler."""


def is_gpu_source(source: str) -> bool:
    return source.endswith((*GPU_SUFFIXES, ".cuh"))


def has_gpu_sources(extensions: Iterable[Any]) -> bool:
    return any(Job.of(ext).gpu_sources for ext in extensions)


def macro_options(macros: Iterable[tuple[Any, ...]]) -> list[str]:
    """The options for macros in the form that setuptools holds them in."""
    return [cxx.define_option(name, *value) if value else cxx.undefine_option(name) for name, *value in macros]


@dataclass(frozen=True)
class Job:
    """One extension's call of `compile`, whose parameters have these names and this order."""

    extension: Any
    sources: Sequence[str]
    output_dir: str | None = None
    macros: Sequence[tuple[Any, ...]] = ()
    """A name and its value define a macro, and a name alone undefines one."""
    include_dirs: Sequence[str] = ()
    debug: bool = False
    extra_preargs: Sequence[str] = ()
    extra_postargs: Arguments = ()
    depends: Sequence[str] = ()

    @classmethod
    def of(cls, ext: Any, *, debug: bool = False) -> "Job":
        """The call that setuptools will make, unless the project steps in."""
        undefined = [(name,) for name in ext.undef_macros]
        return cls(
            ext,
            sorted(map(os.fspath, ext.sources)),
            macros=[*ext.define_macros, *undefined],
            include_dirs=list(map(os.fspath, ext.include_dirs)),
            debug=debug,
            extra_postargs=ext.extra_compile_args or (),
            depends=list(map(os.fspath, ext.depends)),
        )

    @property
    def name(self) -> str:
        return str(self.extension.name)

    @property
    def gpu_sources(self) -> list[str]:
        return list(filter(is_gpu_source, self.sources))

    @property
    def ready(self) -> bool:
        """False where a source has yet to be generated or translated, as by Cython."""
        can_be_compiled = all(is_gpu_source(source) or source.endswith(HOST_SUFFIXES) for source in self.sources)
        return can_be_compiled and all(map(os.path.isfile, self.sources))

    @property
    def has_arguments_by_compiler(self) -> bool:
        return isinstance(self.extra_postargs, Mapping)

    @property
    def all_include_dirs(self) -> list[str]:
        """The job's include directories, with those among its arguments."""
        arguments = [*self.arguments_for("cxx"), *self.arguments_for("nvcc")]
        return [*map(os.fspath, self.include_dirs or ()), *include_dirs_in(arguments)]

    def macro_options(self) -> list[str]:
        return macro_options(self.macros or ())

    def arguments_for(self, key: Literal["cxx", "nvcc"]) -> list[str]:
        """One list of the table, where "nvcc" stands for any GPU compiler; or else the list that both share."""
        given = self.extra_postargs or ()
        return list(given.get(key, ()) if isinstance(given, Mapping) else given)


@dataclass(frozen=True)
class AlikeSources:
    """The GPU sources of an extension that get the same options from the plan."""

    sources: Sequence[str]
    options: Sequence[str]
    directory: Path
    """Where their objects go."""
    device_link: Sequence[str] | None = None
    """The options of their device link, if they need one."""


class CompileFailed(Exception):
    """A compile on the portable route has failed. The text is what the compiler said, as far as that is known."""


class Recorder:
    """Holds the build system's own compile step. `command` learns from it what it would run, with all of its flags."""

    def __init__(self, host: Any, scratch: str) -> None:
        self.host = host
        """setuptools' object for the C compiler."""
        self._compile = host.compile
        self._scratch = scratch

    def compile(self, job: Job, sources: Sequence[str], directory: str, arguments: Arguments) -> list[str]:
        """Runs the build system's own compile step on some of a job's sources, and gives their objects."""
        objects = self._compile(
            list(sources),
            output_dir=directory,
            macros=list(job.macros or ()),
            include_dirs=list(job.include_dirs or ()),
            debug=job.debug,
            extra_preargs=list(job.extra_preargs or ()),
            extra_postargs=arguments,
        )
        return list(objects)

    def command(self, job: Job, source: str, arguments: Arguments) -> list[str]:
        with patches.recording_commands(self.host) as commands:
            self.compile(job, [source], self._scratch, arguments)
        if len(commands) != 1 or not cxx.has_output(commands[0]):
            raise ArchbuildError(
                f"This project's build_ext compiles {source} in a way of its own, which archbuild cannot follow.\n"
                "Remove its changes to self.compiler.compile."
            )
        return commands[0]
