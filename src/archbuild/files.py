"""Reads text files as editors really save them."""

import codecs
import os
from contextlib import suppress
from pathlib import Path

from archbuild.errors import ArchbuildError

MAX_BYTES = 256 * 2**20


def read_text(path: Path) -> str:
    """Takes UTF-8, UTF-16 and Latin-1, and gives every line ending as a line feed."""
    try:
        with path.open("rb") as file:
            if path.stat().st_size > MAX_BYTES:
                raise ArchbuildError(f"{path} is larger than {MAX_BYTES // 2**20} MiB, the most that archbuild reads.")
            data = file.read()
    except OSError as error:
        raise ArchbuildError(f"Cannot read {path}: {error.strerror}.") from None
    text = _decode(data)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    # Without a mark, UTF-16 shows in the zero byte of its first ASCII character.
    if len(data) > 1 and (data[0] == 0) != (data[1] == 0):
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", errors="replace")
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("latin-1")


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
