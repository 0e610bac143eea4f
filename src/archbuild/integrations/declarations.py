"""Carries `[tool.archbuild]` in a wheel that ships GPU sources, for a package that compiles them on first use.

An installed package has no pyproject.toml, and without its table those sources would be built as if nothing were
declared for them.
"""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from archbuild.config.settings import FILE_NAME as PROJECT_FILE
from archbuild.config.settings import has_table
from archbuild.errors import ArchbuildError
from archbuild.files import read_text, relative, write_if_changed
from archbuild.model.manifest import SCHEMA
from archbuild.model.project import GPU_SUFFIXES, HOST_SUFFIXES

FILE_NAME = "archbuild-sources.json"


@dataclass(frozen=True)
class Carried:
    """The declarations of an installed package."""

    table: str
    """The text of a pyproject.toml with nothing but the table."""
    names: dict[Path, str]
    """For each installed source, its path in the project, by which the table's patterns know it."""


def carry_declarations(root: Path, metadata: Path, path_in_project: Callable[[Path], Path]) -> None:
    """Writes them into a wheel's .dist-info directory, if the files beside that include a GPU source."""
    wheel = metadata.parent
    sources = sorted(
        path.relative_to(wheel) for path in wheel.rglob("*") if path.suffix in GPU_SUFFIXES + HOST_SUFFIXES
    )
    if not any(path.suffix in GPU_SUFFIXES for path in sources) or not has_table(root):
        return
    import tomlkit

    table = tomlkit.parse(read_text(root / PROJECT_FILE)).unwrap()["tool"]["archbuild"]
    document = {
        "schema": SCHEMA,
        "table": tomlkit.dumps({"tool": {"archbuild": table}}),
        "sources": {path.as_posix(): relative(path_in_project(path), root) for path in sources},
    }
    write_if_changed(metadata / FILE_NAME, json.dumps(document, indent=1) + "\n")


def find_carried(sources: Sequence[Path]) -> Carried | None:
    """The declarations of the installed package that any of these files belongs to."""
    for directory in dict.fromkeys(parent for source in sources for parent in source.parents):
        # Only the directory that holds the packages can have their metadata, and it is no package itself.
        if os.path.exists(directory / "__init__.py"):
            continue
        for path in sorted(directory.glob(f"*.dist-info/{FILE_NAME}")):
            carried = _read(path, directory)
            if not carried.names.keys().isdisjoint(sources):
                return carried
    return None


def _read(path: Path, site: Path) -> Carried:
    try:
        document = json.loads(read_text(path))
        if document["schema"] > SCHEMA:
            raise ArchbuildError(f"{path} is from a later release of archbuild.\nUpgrade archbuild.")
        return Carried(str(document["table"]), {site / key: str(name) for key, name in document["sources"].items()})
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ArchbuildError(f"{path} is damaged.\nInstall that package again.") from None
