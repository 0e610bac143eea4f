"""The folder for what must outlast one build."""

import os
import re
import tempfile
from contextlib import suppress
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
