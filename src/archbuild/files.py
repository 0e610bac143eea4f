"""Names files, reads text as editors really save it, and writes generated files."""

import codecs
import json
import os
from contextlib import suppress
from pathlib import Path

from archbuild.errors import ArchbuildError

MAX_BYTES = 256 * 2**20
PACKAGE_DIRS = ("site-packages", "dist-packages")
"""The directories that Python's packages are installed in. Debian's and Ubuntu's Python uses the second."""


def _as_latin_1(error: UnicodeError) -> tuple[str, int]:
    """The codec error handler for bytes that are not valid UTF-8."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error("archbuild.latin-1", _as_latin_1)


def package_dir_of(path: Path) -> Path | None:
    """The nearest directory for installed packages that is this path or holds it."""
    return next((directory for directory in (path, *path.parents) if directory.name in PACKAGE_DIRS), None)


def location(path: Path) -> Path:
    """The path under which a plan holds a file. It is the same for every way of reaching the file's directory."""
    return Path(os.path.realpath(path.parent), path.name)


def separate_build_dir(build_dir: Path | None, root: Path) -> Path | None:
    """The real path of a build directory. None if the project lies within it, since no file is then the build's own."""
    if not build_dir:
        return None
    real = Path(os.path.realpath(build_dir))
    return None if Path(os.path.realpath(root)).is_relative_to(real) else real


def relative(path: str | Path, start: str | Path = os.curdir) -> str:
    """The path from `start`, with forward slashes. On Windows none leads to another drive, so there it is absolute."""
    try:
        return os.path.relpath(path, start).replace(os.sep, "/")
    except ValueError:
        return os.path.abspath(path).replace(os.sep, "/")


def from_here(path: str | Path) -> str:
    """Makes a path relative if it is within the working directory, whose path then reaches no command or message."""
    text = os.fspath(path)
    here = os.getcwd()
    if text == here:
        return os.curdir
    # The shell may know the working directory by a link.
    for directory in filter(None, (here, os.environ.get("PWD"))):
        if text.startswith(directory + os.sep) and os.path.realpath(directory) == here:
            return text[len(directory) :].lstrip(os.sep) or os.curdir
    return text


def read_text(path: Path) -> str:
    """Takes UTF-8, UTF-16 and Latin-1, and gives every line ending as a line feed."""
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise ArchbuildError(f"{path} is larger than {MAX_BYTES // 2**20} MiB, the most that archbuild reads.")
            content = file.read()
    except OSError as error:
        raise ArchbuildError(f"Cannot read {path}: {error.strerror}.") from None
    text = content.decode(json.detect_encoding(content), "archbuild.latin-1")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text


def write_if_changed(path: Path, text: str, *, executable: bool = False) -> None:
    """Leaves an unchanged file's time alone, so that nothing rebuilds, and never leaves half a file."""
    content = text.encode("utf-8", "surrogateescape")
    with suppress(OSError):
        if path.read_bytes() == content:
            return
    draft = path.parent / f".{path.name}.{os.getpid()}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        if executable:
            draft.chmod(0o755)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise ArchbuildError(f"Cannot write {path}: {error.strerror}.") from None


def text_or_nothing(path: str) -> str:
    """Like `read_text`, but a file that cannot be read counts as empty. A compiler will complain of it, if need be."""
    try:
        return read_text(Path(path))
    except ArchbuildError:
        return ""
