"""Puts the manifest into setuptools' wheels."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from archbuild.errors import exiting_on_error
from archbuild.files import write_if_changed
from archbuild.generated.manifest import FILE_NAME, render_manifest


def _write(manifest: Mapping[str, Any], dist_info: Path) -> None:
    if manifest:
        with exiting_on_error():
            write_if_changed(dist_info / FILE_NAME, render_manifest(manifest))


def add_to_wheel(distribution: Any, manifest: Callable[[], Mapping[str, Any]]) -> None:
    """If this build is for a wheel, whatever class the project has for that command."""
    if not (theirs := getattr(distribution.command_obj.get("bdist_wheel"), "write_wheelfile", None)):
        return

    def write_wheelfile(wheelfile_base: str, *arguments: Any, **named: Any) -> None:
        theirs(wheelfile_base, *arguments, **named)
        _write(manifest(), Path(wheelfile_base))

    distribution.command_obj["bdist_wheel"].write_wheelfile = write_wheelfile


def add_to_editable_wheel(distribution: Any, manifest: Mapping[str, Any]) -> None:
    """It is put together in the folder that `install` has been pointed at."""
    unpacked = getattr(distribution.command_obj.get("install"), "install_platlib", None)
    for dist_info in Path(unpacked).glob("*.dist-info") if unpacked else ():
        _write(manifest, dist_info)
