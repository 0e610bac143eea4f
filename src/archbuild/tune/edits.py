"""Edits of #include lines: as a patch, in a copy of the project for a trial, and in the project itself."""

import difflib
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from archbuild.errors import ArchbuildError

_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_INCLUDE = re.compile(rb'(?P<mark>\xef\xbb\xbf)?(?P<start>[ \t]*#[ \t]*include[ \t]*)[<"](?P<header>[^>"]+)[>"]')


class Site(NamedTuple):
    """A line that includes an umbrella header."""

    file: str
    """Its path from the project's root."""
    line: int
    umbrella: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


Edits = Mapping[Site, tuple[str, ...]]
"""The headers that take each umbrella's place."""


class Editor:
    """Holds the bytes that each file had when it was first read, so that the edit that was proved is the one made."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._lines: dict[str, list[bytes]] = {}

    def can_edit(self, site: Site) -> bool:
        """Not if a macro or a backslash is part of the directive."""
        lines = self._lines_of(site.file)[site.line - 1 : site.line]
        found = _INCLUDE.match(lines[0]) if lines else None
        return found is not None and found["header"] == site.umbrella.encode()

    def patch(self, edits: Edits) -> Iterator[str]:
        """The lines of a unified diff."""
        for name in _files(edits):
            old, new = (
                [line.decode(errors="replace").rstrip("\r\n") for line in _LINE.findall(self._edited(name, each))]
                for each in ({}, edits)
            )
            yield from difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", n=1, lineterm="")

    def apply(self, edits: Edits) -> None:
        """Writes every file beside its old version first, so that a failure leaves the project as it was."""
        drafts = {self.root / name: self.root / f"{name}.archbuild-{os.getpid()}" for name in _files(edits)}
        try:
            for name, (path, draft) in zip(_files(edits), drafts.items(), strict=True):
                if path.read_bytes() != self._edited(name, {}):
                    raise ArchbuildError(f"{name} was changed during the proof. Nothing is edited.\nRun `tune` again.")
                draft.write_bytes(self._edited(name, edits))
                shutil.copymode(path, draft)
            for path, draft in drafts.items():
                draft.replace(path)
        except OSError as error:
            raise ArchbuildError(f"Cannot write {error.filename}: {error.strerror}.") from None
        finally:
            for draft in drafts.values():
                with suppress(OSError):
                    draft.unlink()

    def copy(self, edits: Edits, top: Path, directories: Iterable[Path], *, moves_gpu_lines: bool) -> None:
        """Lays the file system out again under `top`, with the edits made. Nearly all of it is links.

        `directories` are real ones there, so that a path with `..` stays within the copy. The host's lines keep their
        old numbers, since checks such as TORCH_CHECK put __LINE__ into the code.
        """
        edited = {self.root / name: name for name in _files(edits)}
        real = {*directories, *(path.parent for path in edited)}
        real |= {parent for directory in real for parent in directory.parents}
        for directory in sorted(real):
            Path(f"{top}{directory}").mkdir(exist_ok=True)
            with suppress(OSError):
                for path in directory.iterdir():
                    twin = Path(f"{top}{path}")
                    if path in edited:
                        twin.write_bytes(self._edited(edited[path], edits, _renumbering(moves_gpu_lines)))
                    elif path not in real:
                        twin.symlink_to(path.readlink() if path.is_symlink() else path)

    def _edited(self, name: str, edits: Edits, renumbering: bytes = b"") -> bytes:
        by_line = {site.line: headers for site, headers in edits.items() if site.file == name}
        lines = self._lines_of(name)
        ending = next((line[len(line.rstrip(b"\r\n")) :] for line in lines), b"") or b"\n"
        result: list[bytes] = []
        added = 0
        for number, line in enumerate(lines, 1):
            if number not in by_line:
                result.append(line)
                continue
            replacement = _replacement(line, by_line[number], ending)
            added += len(_LINE.findall(replacement)) - 1
            result.append(replacement)
            if renumbering and number < len(lines):
                result.append(renumbering % {b"old": number + 1, b"new": number + 1 + added})
        return b"".join(result)

    def _lines_of(self, name: str) -> list[bytes]:
        if name not in self._lines:
            self._lines[name] = _LINE.findall((self.root / name).read_bytes())
        return self._lines[name]


def _files(edits: Edits) -> list[str]:
    return sorted({site.file for site in edits})


def _renumbering(moves_gpu_lines: bool) -> bytes:
    """Follows an edited line in a trial. GPU code must stay the same at its new line numbers, as in an `assert`."""
    if not moves_gpu_lines:
        return b"#line %(old)d\n"
    return (
        b"#undef _ARCHBUILD_LINE\n#ifdef __CUDA_ARCH__\n#define _ARCHBUILD_LINE %(new)d\n"
        b"#else\n#define _ARCHBUILD_LINE %(old)d\n#endif\n#line _ARCHBUILD_LINE\n"
    )


def _replacement(line: bytes, headers: Collection[str], usual_ending: bytes) -> bytes:
    """It keeps the line's indentation, its ending, any comment, and a byte order mark."""
    found = _INCLUDE.match(line)
    assert found
    mark, rest = found["mark"] or b"", line[found.end() :]
    if not headers:
        return mark + (rest.lstrip(b" \t") if rest.strip() else b"")
    ending = line[len(line.rstrip(b"\r\n")) :] or usual_ending
    return mark + ending.join(b"%s<%s>" % (found["start"], header.encode()) for header in headers) + rest
