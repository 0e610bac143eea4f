"""What the commands for any wheel work on: a wheel, a directory, a binary or an installed distribution."""

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from archbuild.binaries.contents import Binary
from archbuild.binaries.files import Reader, files_under, is_binary, is_wheel, opened_wheel, start_of_member
from archbuild.errors import ArchbuildError
from archbuild.model.manifest import FILE_NAME, MAX_BYTES, Manifest
from archbuild.near_misses import name_suggestion
from archbuild.wording import some_files

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_DIFFERS_BETWEEN_BUILDS = re.compile(
    r"[-.][0-9a-f]{8}(?=\.)|\.(?:abi3t?|(?:cpython-|cp|pypy)\d[^./]*)(?=\.)|(?<=\.so)[.\d]+$"
)
"""auditwheel's hash, the tag of one Python, and a library's version."""


@dataclass(frozen=True)
class Package:
    """The binaries that are released together."""

    path: Path
    binaries: Sequence[Binary]
    manifest: Manifest | None = None

    @property
    def is_one_binary(self) -> bool:
        return [binary.path for binary in self.binaries] == [str(self.path)]

    @property
    def name(self) -> str:
        return self.path.name if self.path.suffix == ".whl" else str(self.path)


def stable_path(path: str) -> str:
    """A binary's path, as it would be in any release and for any Python."""
    return _DIFFERS_BETWEEN_BUILDS.sub("", path)


def packages_at(path: Path) -> list[Path]:
    """A directory with wheels and no other binary, as `dist` is, stands for each of them."""
    if not os.path.lexists(path):
        neighbours = map(str, path.parent.glob("*")) if os.path.isdir(path.parent) else ()
        raise ArchbuildError(f"There is no '{path}'.\n{name_suggestion(str(path), neighbours, 'Check its path.')}")
    wheels = sorted(filter(os.path.isfile, path.glob("*.whl"))) if os.path.isdir(path) else []
    if not wheels or any(map(is_binary, filter(os.path.isfile, files_under(path).values()))):
        return [path]
    return wheels


def one_package_at(path: Path) -> Path:
    only, *others = paths = packages_at(path)
    if others:
        raise ArchbuildError(f"{path} holds several wheels: {some_files(each.name for each in paths)}.\nName one.")
    return only


def size_of(path: Path) -> int:
    """The bytes of a file, or of the files in a directory. A link to one of them takes none."""
    if not os.path.isdir(path):
        return path.stat().st_size
    return sum(map(os.path.getsize, set(map(os.path.realpath, filter(os.path.isfile, files_under(path).values())))))


def metadata_file(path: Path, name: str) -> bytes | None:
    """The start of a file in the `.dist-info` of a wheel, or of an unpacked one."""
    if is_wheel(path):
        pattern = re.compile(rf"[^/]+\.dist-info/{re.escape(name)}")
        with opened_wheel(path) as wheel:
            member = next((each for each in wheel.infolist() if pattern.fullmatch(each.filename)), None)
            return start_of_member(wheel, member, MAX_BYTES + 1) if member else None
    # With several, it is a site-packages, which no one of them describes.
    directories = list(path.glob("*.dist-info")) if os.path.isdir(path) else []
    if len(directories) != 1 or not os.path.isfile(directories[0] / name):
        return None
    with open(directories[0] / name, "rb") as file:
        return file.read(MAX_BYTES + 1)


def manifest_of(path: Path) -> Manifest | None:
    return _parsed(metadata_file(path, FILE_NAME), path)


def _parsed(content: bytes | None, path: Path) -> Manifest | None:
    if content is None:
        return None
    # Most wheels have none, and most of `inspect`'s time goes into loading modules.
    from archbuild.outputs.manifest import parse_manifest

    return parse_manifest(content, path)


def manifest_or_none(path: Path) -> Manifest | None:
    """To the other commands a manifest only adds names, so one that cannot be read is for `verify` to refuse."""
    with suppress(ArchbuildError):
        return manifest_of(path)
    return None


def read_package(path: Path, reader: Reader) -> Package:
    return _read_with(manifest_or_none(path), path, reader, lambda chosen: chosen.read(path))


def read_installed(
    distributions: Sequence["Distribution"], modules: Iterable[str], reader: Reader, keeps: Callable[[str], object]
) -> Package | None:
    """Reads the files that `keeps` chooses by name, of distributions and of importable modules. Nothing is imported."""
    from importlib.util import find_spec

    files = {str(file): file for distribution in distributions for file in distribution.files or ()}
    paths = {name: Path(str(file.locate())) for name, file in files.items() if keeps(name)}
    # The files of an editable install are not in its record.
    for module in modules:
        if module.isidentifier() and module != "__main__" and (spec := find_spec(module)):
            for top in map(Path, spec.submodule_search_locations or filter(None, [spec.origin])):
                found = {path.relative_to(top.parent).as_posix(): path for path in (top, *top.rglob("*"))}
                paths.update({name: path for name, path in found.items() if keeps(name)})
    if not paths:
        return None
    manifest = None
    with suppress(ArchbuildError, UnicodeError):
        text = distributions[0].read_text(FILE_NAME) if distributions else None
        manifest = _parsed(text.encode() if text else None, Path(FILE_NAME))
    return _read_with(manifest, Path(), reader, lambda chosen: chosen.read_all(paths))


def modules_of_editable(distribution: "Distribution") -> list[str]:
    """Empty unless it is installed for editing: https://packaging.python.org/specifications/direct-url/"""
    with suppress(ValueError, LookupError, TypeError):
        if json.loads(distribution.read_text("direct_url.json") or "")["dir_info"]["editable"]:
            return (distribution.read_text("top_level.txt") or distribution.name.replace("-", "_")).split()
    return []


def _read_with(
    manifest: Manifest | None, path: Path, reader: Reader, read: Callable[[Reader], list[Binary]]
) -> Package:
    if not manifest:
        return Package(path, read(reader))
    binaries = read(replace(reader, wants_names=list, wants_digests=True))
    return Package(path, with_sources(binaries, manifest), manifest)


def with_sources(binaries: Sequence[Binary], manifest: Manifest) -> list[Binary]:
    """Gives each of the project's fatbins the names of its sources, and the GPUs that those are meant for."""
    from archbuild.audit.matching import match_binaries

    sources = {}
    for matching in match_binaries(manifest, binaries).values():
        sources.update({id(pair.fatbin): pair.expected.sources for pair in matching.pairs})
    named = []
    for binary in binaries:
        fatbins = []
        for fatbin in binary.fatbins:
            if names := sources.get(id(fatbin)):
                gpus = frozenset(gpu for name in names for gpu in manifest.sources[name].meant_for)
                fatbin = replace(fatbin, source=some_files(names), meant_for=gpus)
            fatbins.append(fatbin)
        named.append(replace(binary, fatbins=tuple(fatbins)))
    return named
