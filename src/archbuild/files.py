"""Names files, reads text as editors really save it, and writes generated files."""

import codecs
import os
from contextlib import suppress
from pathlib import Path

from archbuild.errors import ArchbuildError

MAX_BYTES = 256 * 2**20


def location(path: Path) -> Path:
    """The path under which a plan holds a file. It is the same for every way of reaching the file's folder."""
    return Path(os.path.realpath(path.parent), path.name)


def from_here(path: str | Path) -> str:
    """Makes a path relative if it is within the working folder, whose own path then reaches no command or message."""
    text = os.fspath(path)
    here = os.getcwd()
    if text == here:
        return os.curdir
    # The shell may know the working folder by a link.
    for folder in filter(None, (here, os.environ.get("PWD"))):
        if text.startswith(folder + os.sep) and os.path.realpath(folder) == here:
            return text[len(folder) :].lstrip(os.sep) or os.curdir
    return text


def read_text(path: Path) -> str:
    """Takes UTF-8, UTF-16 and Latin-1, and gives every line ending as a line feed."""
    try:
        with path.open("rb") as file:
            if path.stat().st_size > MAX_BYTES:
                raise ArchbuildError(f"{path} is larger than {MAX_BYTES // 2**20} MiB, the most that archbuild reads.")
            content = file.read()
    except OSError as error:
        raise ArchbuildError(f"Cannot read {path}: {error.strerror}.") from None
    if encoding := utf16_encoding(content):
        text = content.decode(encoding, errors="replace").removeprefix("\ufeff")
    else:
        text = _from_single_bytes(content.removeprefix(codecs.BOM_UTF8))
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text


def utf16_encoding(content: bytes) -> str | None:
    """The byte order of a UTF-16 text, as the name of a codec; None for any other text."""
    if content.startswith(codecs.BOM_UTF16_LE):
        return "utf-16-le"
    if content.startswith(codecs.BOM_UTF16_BE):
        return "utf-16-be"
    # Without a mark, UTF-16 shows in the zero byte of its first ASCII character.
    if len(content) > 1 and (content[0] == 0) != (content[1] == 0):
        return "utf-16-be" if content[0] == 0 else "utf-16-le"
    return None


def _from_single_bytes(content: bytes) -> str:
    try:
        return content.decode("utf-8")
    except UnicodeDecodeError:
        return content.decode("latin-1")


def write_if_changed(path: Path, text: str) -> None:
    """Leaves an unchanged file's time alone, so that nothing rebuilds, and never leaves half a file."""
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
