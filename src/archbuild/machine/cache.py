"""The directory for what should outlast one build."""

import atexit
import os
import re
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from archbuild import log
from archbuild.digests import fingerprint


def cache_dir(name: str, build_dir: Path | None = None) -> Path:
    """A writable directory whose path CMake can link from, under the user's cache if that will do.

    A caller whose process ends before the build does, as under CMake, gives a `build_dir` to fall back on.
    Any other falls back on a temporary directory that goes when the process ends.
    """
    from platformdirs import user_cache_path

    # platformdirs may fail where the user has no home at all.
    with suppress(RuntimeError):
        if _claim(directory := user_cache_path("archbuild", appauthor=False) / name):
            return directory
    log.debug("The user's cache directory cannot be written, or has a space or a $ in its path.")
    if not build_dir:
        return _temporary_dir(name, Path.cwd(), keep=False)
    if _claim(build_dir / name):
        return build_dir / name
    return _temporary_dir(name, build_dir, keep=True)


def _claim(directory: Path) -> bool:
    """Makes the directory, unless its path is unfit: CMake cuts the directories of nvcc's libraries off at a space."""
    if not directory.is_absolute() or re.search(r"[\s$]", str(directory)):
        return False
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return os.path.isdir(directory) and os.access(directory, os.W_OK)


@cache
def _temporary_dir(name: str, owner: Path, *, keep: bool) -> Path:
    """Has the same path each time for the same `owner`, so that compile commands do not change between builds."""
    directory = Path(tempfile.gettempdir(), f"archbuild-{name}-{fingerprint([str(owner)])}")
    with suppress(OSError):
        directory.mkdir(mode=0o700)
    # Anyone can make a directory of that name first, and compilers are run from it.
    if not _is_private(directory):
        directory = Path(tempfile.mkdtemp(prefix=f"archbuild-{name}-"))
    if not keep:
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


def _is_private(directory: Path) -> bool:
    if directory.is_symlink() or not directory.is_dir():
        return False
    if not hasattr(os, "getuid"):
        return True  # On Windows, each user has a temporary directory of their own.
    status = directory.stat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o022
