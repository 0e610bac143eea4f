"""The mixin that puts the manifest into setuptools' wheel."""

from functools import cache
from pathlib import Path
from typing import Any

from archbuild.auditing.manifest import FILE_NAME, render_manifest
from archbuild.building.files import write_if_changed
from archbuild.errors import exiting_on_error


def write_manifest(build_ext: Any, dist_info: Path) -> None:
    session = getattr(build_ext, "_archbuild_session", None)
    if session and session.manifest:
        with exiting_on_error():
            write_if_changed(dist_info / FILE_NAME, render_manifest(session.manifest))


class WithManifest:
    distribution: Any

    def write_wheelfile(self, wheelfile_base: str, *arguments: Any, **named: Any) -> None:
        super().write_wheelfile(wheelfile_base, *arguments, **named)  # type: ignore[misc]
        write_manifest(self.distribution.command_obj.get("build_ext"), Path(wheelfile_base))


@cache
def with_manifest(command: type) -> type:
    return command if issubclass(command, WithManifest) else type(command.__name__, (WithManifest, command), {})
