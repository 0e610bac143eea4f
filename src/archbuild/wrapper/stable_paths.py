"""Spells include directories the same way in every build, so that compile caches hit.

An isolated build has its packages in a new temporary directory each time. Their headers are reached through a link that
is named after the package's version. Python's own are behind a link that names no version, so a source that does not
read them has one cache entry for every Python. A source that does read them misses, since a cache hashes their text.
"""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from archbuild.digests import fingerprint
from archbuild.errors import ArchbuildError
from archbuild.files import package_dir_of, relative


class StablePaths:
    """Names the include directories of one build, and keeps the links that those names need."""

    def __init__(self, links: Path, within: Path, of_python: Mapping[str, str]) -> None:
        """Directories under `within`, which may lie elsewhere in the next build, get relative paths.

        `of_python` has the name of the link for each include directory of the Python that runs the build.
        """
        self._links = links
        self._within = within
        self._of_python = of_python
        self._name_of = cache(self._make_name)

    def name_for(self, directory: str) -> str | None:
        """The name to give a compiler. None for a directory that is better left out."""
        # To nvcc this may be several directories.
        if "," in directory and not os.path.isdir(directory):
            return directory
        # A temporary environment's own `include` is given whether it exists or not.
        if os.path.isabs(directory) and not (os.path.isdir(directory) and os.listdir(directory)):
            return None
        return self._name_of(directory)

    def name_if_installed(self, directory: str) -> str | None:
        """Renames only what pip's isolation moves. Its path would otherwise reach the object through __FILE__."""
        is_installed = os.path.isdir(directory) and package_dir_of(Path(os.path.abspath(directory)).parent)
        return self._name_of(directory) if is_installed else directory

    def _make_name(self, directory: str) -> str | None:
        path = Path(os.path.abspath(directory))
        if name := self._of_python.get(str(path)):
            # From Python 3.11 on, a new environment's `include` holds one empty directory.
            has_files = any(files for _, _, files in os.walk(path, followlinks=True))
            return str(_link(self._links / name, path)) if has_files else None
        if site := package_dir_of(path.parent):
            return self._linked(site, path.relative_to(site))
        if not os.path.isabs(directory):
            return directory
        within = self._within.resolve()
        # Either may have been reached through a link.
        for spelt, top in ((path, self._within), (path.resolve(), within)):
            if spelt.is_relative_to(top):
                return relative(within / spelt.relative_to(top))
        return directory

    def _linked(self, site: Path, inner: Path) -> str:
        package = inner.parts[0]
        installed = sorted(entry.name for entry in site.glob("*.dist-info"))
        # Where no distribution is named like the directory, any of them may own it.
        owners = [name for name in installed if name.casefold().startswith(package.casefold())]
        link = _link(self._links / fingerprint(owners or installed) / package, site / package)
        return str(link.parent / inner)


def _link(link: Path, target: Path) -> Path:
    try:
        if not link.is_symlink() or link.readlink() != target:
            # Other compiles may be reading through it, so it is replaced in one step.
            draft = link.with_name(f".{link.name}.{os.getpid()}")
            link.parent.mkdir(parents=True, exist_ok=True)
            draft.symlink_to(target, target_is_directory=True)
            draft.replace(link)
    except OSError as error:
        fix = "Build in a directory that takes links."
        raise ArchbuildError(f"Cannot write {link}: {error.strerror}.\n{fix}") from None
    return link
