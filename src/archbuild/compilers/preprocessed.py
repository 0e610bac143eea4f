"""Reads preprocessed source: a file's text with all of its headers, as the compiler sees it for one image."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from archbuild.binaries.mangling import unversioned
from archbuild.hardware.images import CudaImage, Image
from archbuild.model.toolkit import Toolkit

ARCH_LIST = "__CUDA_ARCH_LIST__"
"""The macro in which nvcc tells a source, its host code too, all the architectures that it is compiled for."""
_LINE_MARKER = re.compile(r'\n#(?:line)? (\d+) "([^\n]*)"[ \d]*(?=\n)')
_SYSTEM_DIRS = ("/usr/include/", "/usr/lib/", "/usr/bin/")
_COPY_OF_THE_TOOLKIT = re.compile(r"-packages/nvidia/cu(?:\d+|da_\w+)/|/nv/detail/__target_macros$|/cuda/std/__cccl/")
"""NVIDIA's wheels, as torch installs them, and the files of any copy of CCCL that only define its macros for GPUs."""


class Line(NamedTuple):
    """A line of a source or a header."""

    path: str
    number: int


@dataclass(frozen=True)
class Preprocessed:
    """What tells one image's text from another's, or the errors that stopped the preprocessor."""

    digest: str = ""
    """Equal for two images when the compiler sees the same tokens."""
    own_digest: str = ""
    """The same, for all but the toolkit's and the system's headers."""
    exact_digest: str = ""
    """This one also changes when a line moves, and so do a compiler's messages."""
    files: Sequence[str] = ()
    """All that were read."""
    errors: str = ""


class _Stretch(NamedTuple):
    """Lines that follow each other in one file."""

    path: str
    first_line: int
    text: str


def foreign_dirs(toolkit: Toolkit) -> tuple[str, ...]:
    """The compiler's and the system's headers differ for most images, and are no path of the project's."""
    if toolkit.root and toolkit.root != Path("/usr"):
        # The root may be a tree of links.
        homes = (toolkit.root, Path(os.path.realpath(toolkit.root / "include")))
        return (*_SYSTEM_DIRS, *(f"{home}{os.sep}" for home in homes))
    return _SYSTEM_DIRS


def read_preprocessed(text: str, foreign: tuple[str, ...], directory: Path = Path()) -> Preprocessed:
    """Reduces a preprocessed text to its digests and its files. `directory` is where the compiler ran."""
    digest = sha256()
    own_digest = sha256()
    paths = set()
    is_own_file = cache(partial(is_own, foreign=foreign))
    for stretch in _stretches(text):
        paths.add(stretch.path)
        tokens = _tokens_of(stretch.text)
        digest.update(tokens)
        if is_own_file(stretch.path):
            own_digest.update(tokens)
    # The first marker may name the working directory.
    named = [path for path in paths if not path.startswith("<") and not path.endswith("/")]
    files = {os.path.abspath(os.path.join(directory, path)) for path in named}
    exact_digest = sha256(_encoded(text)).hexdigest()
    return Preprocessed(digest.hexdigest(), own_digest.hexdigest(), exact_digest, sorted(files))


@lru_cache(maxsize=2**15)
def _tokens_of(text: str) -> bytes:
    """Without blank lines and indentation. Most of a text is libraries' headers, which the next text has too."""
    tokens = "\n".join(filter(None, map(str.strip, text.split("\n"))))
    return _encoded(f"{unversioned(tokens)}\n") if tokens else b""


def own_lines(
    text: str, foreign: tuple[str, ...], image: Image, locate: Callable[[str], str] = str
) -> Mapping[Line, int]:
    """Each line of the project's own code, with a hash of its text. `locate` is as for `read_listing`."""
    # A line that differs only in what __CUDA_ARCH__ expands to is the same path of the code.
    arch_value = f"{image.number}0" if isinstance(image, CudaImage) else ""
    lines: dict[Line, str] = defaultdict(str)
    for stretch in _stretches(text):
        if is_own(path := locate(stretch.path), foreign):
            for number, line in enumerate(unversioned(stretch.text).split("\n"), stretch.first_line):
                if tokens := line.strip():
                    lines[Line(path, number)] += tokens
    return {location: hash(tokens.replace(arch_value, "")) for location, tokens in lines.items()}


def lines_only_in(own: Mapping[Line, int], others: Sequence[Mapping[Line, int]]) -> list[Line]:
    """Compares the results of `own_lines` for several images."""
    return [line for line, content in own.items() if all(other.get(line) != content for other in others)]


def _stretches(text: str) -> Iterator[_Stretch]:
    """The preprocessor puts a marker before each, such as `# 12 "kernel.cuh"`. Microsoft's starts with `#line`."""
    pieces = _LINE_MARKER.split(f"\n{text}")
    for number, path, body in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        yield _Stretch(unescaped(path), int(number), body.removeprefix("\n"))


def unescaped(path: str) -> str:
    """A marker's path is written like a string in C, and clang writes bytes beyond ASCII in octal."""

    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 8)]) if escape[1] else escape[2]

    return os.fsdecode(re.sub(rb"\\(?:([0-3][0-7]{2})|(.))", byte, _encoded(path))) if "\\" in path else path


def is_own(path: str, foreign: tuple[str, ...]) -> bool:
    """The preprocessor's own text comes from "<built-in>" and the like."""
    return not path.startswith(("<", *foreign)) and not _COPY_OF_THE_TOOLKIT.search(path.replace(os.sep, "/"))


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def read_output(path: Path) -> str:
    """A compiler's output, whatever bytes the source had."""
    return path.read_text(encoding="utf-8", errors="surrogateescape")
