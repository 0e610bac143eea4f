"""What archbuild arranges around all the commands of one setup.py, whichever of them compile.

This loads in every build of a project that names archbuild, so it imports the rest only when there is work for it.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from archbuild.errors import exiting_on_error
from archbuild.integrations.cmake import handover
from archbuild.integrations.cmake.handover import Handover
from archbuild.integrations.setuptools import patches
from archbuild.machine.environment import changed_environment


@contextmanager
def watching_commands(distribution: Any) -> Iterator[None]:
    """Lets any CMake that the commands start find archbuild, and takes what that build leaves into the package."""
    with tempfile.TemporaryDirectory(prefix="archbuild-") as directory:
        run = _Run(distribution, Path(directory))
        patches.when_metadata_is_written(distribution, run.finish_wheel)
        patches.when_editable_is_built(distribution, run.finish_editable)
        variables = {
            handover.VARIABLE: directory,
            "archbuild_DIR": os.environ.get("archbuild_DIR") or str(Path(__file__).parents[2]),  # noqa: SIM112
            "_ARCHBUILD_PYTHON": sys.executable,
        }
        with changed_environment(variables):
            yield
            run.take_cmake_builds(None, [])


class _Run:
    """The CMake builds are taken up once, at the last moment before a wheel is closed or the commands end."""

    def __init__(self, distribution: Any, directory: Path) -> None:
        self._distribution = distribution
        self._directory = directory
        self._has_taken_builds = False

    def finish_wheel(self, metadata: Path) -> None:
        from archbuild.audit.shipping import FIX_FOR_CMAKE, check_unmanaged_project
        from archbuild.config.settings import has_table
        from archbuild.integrations.announce import announce_for_project
        from archbuild.integrations.declarations import carry_declarations
        from archbuild.integrations.setuptools.build_lib import path_in_source

        self.take_cmake_builds(metadata.parent, [metadata])
        with exiting_on_error():
            if not self._has_been_called and has_table(Path.cwd()):
                fix = f"Give the GPU sources to an Extension, or compile them with `archbuild compile`. {FIX_FOR_CMAKE}"
                announce_for_project(check_unmanaged_project(metadata.parent, fix))
            carry_declarations(Path.cwd(), metadata, lambda path: path_in_source(path, self._distribution))

    @property
    def _has_been_called(self) -> bool:
        """Whether archbuild has compiled in this process, or has been asked by one that setup.py has started."""
        command = self._distribution.command_obj.get("build_ext")
        return bool(getattr(command, "archbuild_has_planned", False)) or any(self._directory.iterdir())

    def finish_editable(self) -> None:
        self.take_cmake_builds(None, patches.editable_metadata_dirs(self._distribution))

    def take_cmake_builds(self, wheel_dir: Path | None, metadata_dirs: list[Path]) -> None:
        if self._has_taken_builds:
            return
        self._has_taken_builds = True
        if handovers := Handover.all_in(self._directory) or self._configured_earlier():
            from archbuild.integrations.setuptools.cmake_builds import take_up

            with exiting_on_error():
                take_up(handovers, self._distribution, wheel_dir, metadata_dirs)

    def _configured_earlier(self) -> list[Handover]:
        """A setup.py may only run `cmake --build` in an up-to-date directory, and then archbuild never starts."""
        temporary = getattr(self._distribution.command_obj.get("build_ext"), "build_temp", None)
        if temporary and self._distribution.have_run.get("build_ext"):
            for pattern in ("archbuild/audit.json", "*/archbuild/audit.json"):
                for notes in Path(temporary).glob(pattern):
                    Handover.of(notes.parent)
        return Handover.all_in(self._directory)
