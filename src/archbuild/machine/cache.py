"""The folder for what must outlast one build."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def cache_folder(name: str) -> Path:
    """Under the user's cache; a fresh temporary folder if that is unwritable, or if CMake could not link from it."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "archbuild", name)
    if folder.is_absolute() and not re.search(r"[\s$]", str(folder)):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return Path(tempfile.mkdtemp(prefix=f"archbuild-{name}-"))


def fingerprint(texts: Iterable[str]) -> str:
    """A short name that is the same for the same texts."""
    from hashlib import sha256

    return sha256(os.fsencode("\0".join(texts))).hexdigest()[:12]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other builds out of a folder for a moment."""
    with open(folder / "lock", "w") as file:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield
