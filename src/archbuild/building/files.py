"""Writes generated files."""

import os
from contextlib import suppress
from pathlib import Path

from archbuild.errors import ArchbuildError


def write_if_changed(path: Path, text: str) -> None:
    """Leaves an unchanged file's time alone, so that nothing rebuilds; never leaves half a file."""
    content = text.encode("utf-8", "surrogateescape")
    with suppress(OSError):
        if path.read_bytes() == content:
            return
    draft = path.parent / f".{path.name}.{os.getpid()}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise ArchbuildError(f"Cannot write {path}: {error.strerror}.") from None
