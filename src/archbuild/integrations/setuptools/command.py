"""The mixin that is put in front of a project's `build_ext`."""

import os
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archbuild.config.settings import has_table, read_settings
from archbuild.errors import exiting_on_error
from archbuild.generated.stable_paths import from_here
from archbuild.integrations.setuptools.dialect import Dialect
from archbuild.integrations.setuptools.includes import IncludeGraph, include_dirs_in
from archbuild.integrations.setuptools.jobs import Job
from archbuild.integrations.setuptools.session import Session
from archbuild.integrations.setuptools.wheel import add_to_editable_wheel

if TYPE_CHECKING:
    from setuptools.command.build_ext import build_ext as _Base
else:
    _Base = object


class PlannedBuild(_Base):
    """It steps in at `build_extension`, after every `build_extensions` has made its changes."""

    _archbuild_session: Session | None = None

    def _archbuild_dialect(self) -> Dialect:
        return Dialect()

    def build_extensions(self) -> None:
        if self.parallel and any(Job.of(ext).gpu_sources for ext in self.extensions):
            self.parallel = None  # ninja takes the place of setuptools' threads.
        super().build_extensions()

    def build_extension(self, ext: Any) -> None:
        with exiting_on_error():
            self._archbuild_session = self._archbuild_session or Session(self, self._archbuild_dialect())
            self._archbuild_session.build(ext, super().build_extension)

    def copy_extensions_to_source(self) -> None:
        super().copy_extensions_to_source()
        if session := self._archbuild_session:
            if getattr(self, "editable_mode", False):
                add_to_editable_wheel(self.distribution, session.manifest)
            for name in session.left_out:
                Path(self.get_ext_fullpath(name)).unlink(missing_ok=True)

    def get_source_files(self) -> list[str]:
        """An sdist must hold the headers too, which `sources` does not name."""
        files = dict.fromkeys(super().get_source_files())
        with exiting_on_error():
            groups = read_settings(Path.cwd()).groups
        flags = [flag for group in groups for entry in group.flags for flag in entry.flags]
        for job in map(Job.of, self.extensions):
            options = [*flags, *job.arguments_for("cxx"), *job.arguments_for("nvcc")]
            folders = map(from_here, [*job.include_dirs, *(self.include_dirs or ()), *include_dirs_in(options)])
            graph = IncludeGraph(list(filter(_in_project, folders)))
            found = (path for source in job.sources for path in graph.closure(from_here(source)))
            files |= {path: None for path in found if _in_project(path) and os.path.isfile(path)}
        return list(files)


def _in_project(path: str) -> bool:
    parts = Path(os.path.normpath(path)).parts
    return not os.path.isabs(path) and os.pardir not in parts and "site-packages" not in parts


@cache
def with_archbuild(command: type) -> type:
    with exiting_on_error():
        if issubclass(command, PlannedBuild) or not has_table(Path.cwd()):
            return command
    mixin = PlannedBuild
    if (builder := sys.modules.get("torch.utils.cpp_extension")) and issubclass(command, builder.BuildExtension):
        from archbuild.integrations.torch.dialect import PlannedTorchBuild

        mixin = PlannedTorchBuild
    return type(command.__name__, (mixin, command), {})
