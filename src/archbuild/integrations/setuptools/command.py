"""The mixin that is put in front of a project's `build_ext`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archbuild import log
from archbuild.errors import exiting_on_error
from archbuild.integrations.setuptools import build_lib, patches, sdist
from archbuild.integrations.setuptools.dialect import Dialect
from archbuild.integrations.setuptools.jobs import Job, has_gpu_sources
from archbuild.integrations.setuptools.session import Session

if TYPE_CHECKING:
    from setuptools.command.build_ext import build_ext as _Base
else:
    _Base = object


class PlannedBuild(_Base):
    """It steps in at `build_extension`, after every `build_extensions` has made its changes.

    Its own names start with `archbuild` or `_archbuild`, since it shares one object with the project's class.
    """

    _archbuild_session: Session | None = None
    _archbuild_job_limit: int | None = None

    @property
    def archbuild_has_planned(self) -> bool:
        return bool(self._archbuild_session and self._archbuild_session.has_planned)

    def _archbuild_dialect(self) -> Dialect:
        return Dialect()

    def run(self) -> None:
        with build_lib.without_earlier_modules(self):
            super().run()
        if self._archbuild_session:
            self._archbuild_session.conclude()
            self._archbuild_session.place_python_module()

    def build_extensions(self) -> None:
        if self.parallel and has_gpu_sources(self.extensions):
            self._archbuild_job_limit = patches.take_job_limit(self)
        super().build_extensions()

    def build_extension(self, ext: Any) -> None:
        with exiting_on_error():
            if not self._archbuild_session:
                log.enable_if_asked(os.environ)
                self._archbuild_session = Session(self, self._archbuild_dialect(), self._archbuild_job_limit)
            build_lib.note_module(self, ext)
            self._archbuild_session.build(ext, super().build_extension)

    def copy_extensions_to_source(self) -> None:
        session = self._archbuild_session
        if session:
            session.conclude()
        super().copy_extensions_to_source()
        if not session:
            return
        if getattr(self, "editable_mode", False):
            for directory in patches.editable_metadata_dirs(self.distribution):
                session.write_manifest(directory)
        for name in session.not_built:
            Path(self.get_ext_fullpath(name)).unlink(missing_ok=True)

    def get_output_mapping(self) -> dict[str, str]:
        # A project's class may come straight from distutils', which has no such method.
        mapping: dict[str, str] = getattr(super(), "get_output_mapping", dict)()
        return mapping | build_lib.outputs(self.distribution) if self.inplace else mapping

    def get_outputs(self) -> list[str]:
        return list(dict.fromkeys([*super().get_outputs(), *build_lib.outputs(self.distribution)]))

    def get_source_files(self) -> list[str]:
        """An sdist must hold more than `sources` names."""
        dropped = self._archbuild_session.dropped if self._archbuild_session else []
        jobs = [Job.of(ext) for ext in (*self.extensions, *dropped)]
        with exiting_on_error():
            more = list(sdist.more_files(jobs, self.include_dirs or (), self._archbuild_dialect()))
        return list(dict.fromkeys([*super().get_source_files(), *more]))
