"""What setuptools asks its compiler to do, and the commands that the compiler would run for it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from archbuild.errors import ArchbuildError
from archbuild.model.project import GPU_SUFFIXES, HOST_SUFFIXES

Arguments = Sequence[str] | Mapping[str, Sequence[str]]
"""As `extra_compile_args`: one list, or torch's table of lists by compiler."""


def is_gpu_source(source: str) -> bool:
    return source.endswith((*GPU_SUFFIXES, ".cuh"))


@dataclass(frozen=True)
class Job:
    """One extension's call of `compile`, whose parameters have these names and this order."""

    extension: Any
    sources: Sequence[str]
    output_dir: str | None = None
    macros: Sequence[tuple[Any, ...]] = ()
    include_dirs: Sequence[str] = ()
    debug: bool = False
    extra_preargs: Sequence[str] = ()
    extra_postargs: Arguments = ()
    depends: Sequence[str] = ()

    @classmethod
    def of(cls, ext: Any, *, debug: bool = False) -> "Job":
        """The call that setuptools will make, unless the project steps in."""
        return cls(
            ext,
            sorted(map(os.fspath, ext.sources)),
            macros=[*ext.define_macros, *((name,) for name in ext.undef_macros)],
            include_dirs=list(map(os.fspath, ext.include_dirs)),
            debug=debug,
            extra_postargs=ext.extra_compile_args or (),
            depends=list(map(os.fspath, ext.depends)),
        )

    @property
    def gpu_sources(self) -> list[str]:
        return list(filter(is_gpu_source, self.sources))

    @property
    def ready(self) -> bool:
        """False where a source has yet to be generated or translated, as by Cython."""
        return all(os.path.isfile(s) and (is_gpu_source(s) or s.endswith(HOST_SUFFIXES)) for s in self.sources)

    def arguments_for(self, compiler: str) -> list[str]:
        given = self.extra_postargs or ()
        return list(given.get(compiler, ()) if isinstance(given, Mapping) else given)


@contextmanager
def replaced(owner: object, **attributes: object) -> Iterator[None]:
    before = {name: vars(owner)[name] for name in attributes if name in vars(owner)}
    vars(owner).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(owner)[name]
        vars(owner).update(before)


class Recorder:
    """Lets setuptools and torch put their commands together, so that all of their flags are kept, but runs none."""

    def __init__(self, compiler: Any, scratch: str) -> None:
        self.compiler, self._compile, self._scratch = compiler, compiler.compile, scratch

    def command(self, job: Job, source: str, arguments: Arguments) -> list[str]:
        """Without its output."""
        commands: list[list[str]] = []

        def record(command: Sequence[str], **_: object) -> None:
            commands.append(list(map(os.fspath, command)))

        # Which of the two runs a command depends on the release of setuptools.
        with replaced(self.compiler, spawn=record, call=record):
            self._compile(
                [source],
                output_dir=self._scratch,
                macros=list(job.macros or ()),
                include_dirs=list(job.include_dirs or ()),
                debug=job.debug,
                extra_preargs=list(job.extra_preargs or ()),
                extra_postargs=arguments,
            )
        if len(commands) != 1 or "-o" not in commands[0]:
            raise ArchbuildError(
                f"This project's build_ext compiles {source} in a way of its own, which archbuild cannot follow.\n"
                "Remove its changes to self.compiler.compile."
            )
        output = commands[0].index("-o")
        return commands[0][:output] + commands[0][output + 2 :]
