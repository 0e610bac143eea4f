"""Spells paths the same way in every build, so that compile caches hit.

An isolated build has its packages in a new temporary folder each time. Their headers are reached through a link that is
named after the package's version, which also makes ninja rebuild when that version changes.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from archbuild.errors import ArchbuildError
from archbuild.machine.cache import fingerprint


def from_here(path: str | Path) -> str:
    """Relative if it is within the working folder, whose own path then reaches no command."""
    for folder in filter(None, (os.getcwd(), os.environ.get("PWD"))):
        if os.fspath(path).startswith(folder + os.sep) and os.path.realpath(folder) == os.getcwd():
            return os.fspath(path)[len(folder) :].lstrip(os.sep) or os.curdir
    return os.curdir if os.fspath(path) == os.getcwd() else os.fspath(path)


def source_argument(path: str | Path) -> str:
    """A source's path in a form that no compiler takes for an option, or for a file of options."""
    name = from_here(path)
    return os.path.join(os.curdir, name) if name.startswith(("-", "@")) else name


class StablePaths:
    def __init__(self, links: Path) -> None:
        self._links = links
        self._known: dict[str, str] = {}

    def options(self, options: Iterable[str]) -> Iterator[str]:
        words = iter(options)
        for word in words:
            if word in ("-I", "-isystem"):
                yield from (word, self._folder(next(words, "")))
            elif not word.startswith("-I"):
                yield word
            # A temporary environment's own `include` is given whether it exists or not.
            elif not os.path.isabs(word[2:]) or (os.path.isdir(word[2:]) and os.listdir(word[2:])):
                yield f"-I{self._folder(word[2:])}"

    def _folder(self, folder: str) -> str:
        if folder not in self._known:
            site, found, inner = os.path.abspath(folder).rpartition(f"{os.sep}site-packages{os.sep}")
            self._known[folder] = self._linked(Path(site, "site-packages"), inner) if found else from_here(folder)
        return self._known[folder]

    def _linked(self, site: Path, inner: str) -> str:
        package = Path(inner).parts[0]
        installed = sorted(entry.name for entry in site.glob("*.dist-info"))
        owners = [name for name in installed if name.casefold().startswith(package.casefold())]
        link = self._links / fingerprint(owners or installed)
        try:
            link.mkdir(parents=True, exist_ok=True)
            (link / package).unlink(missing_ok=True)
            (link / package).symlink_to(site / package, target_is_directory=True)
        except OSError as error:
            raise ArchbuildError(
                f"Cannot write {link}: {error.strerror}.\nBuild in a folder that takes links."
            ) from None
        return str(link / inner)
