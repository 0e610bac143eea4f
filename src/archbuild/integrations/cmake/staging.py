"""Looks at the files that scikit-build-core is about to put into the wheel."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from archbuild.binaries.files import Reader
from archbuild.errors import ArchbuildError
from archbuild.model.manifest import UnitRecord


def check_prefix(prefix: str, wheel_folders: Sequence[str]) -> None:
    """Raises ArchbuildError if a wheel is being made from a build folder that was configured for another wheel."""
    if not wheel_folders:
        return
    own = Path(wheel_folders[0])
    is_for_a_wheel = f"/{own.parent.name}/{own.name}/" in f"{Path(prefix).as_posix()}/"
    if own.parent.name == "wheel" and is_for_a_wheel and not Path(prefix).resolve().is_relative_to(own.resolve()):
        raise ArchbuildError(
            "Another build has configured this build folder since this one began, so the wheel would get its code.\n"
            'Give each build its own `build-dir`, or set build-backend = "archbuild.hooks.scikit_build", which waits.'
        )


def find_copies(binaries: Mapping[Path, Iterable[UnitRecord]], wheel_folders: Sequence[str]) -> dict[Path, list[str]]:
    """For each binary, the paths in the wheel of the files that hold its code, whatever they are named."""
    staged = {}
    for folder in filter(os.path.isdir, wheel_folders):
        for binary in Reader(wants_digests=True).read(Path(folder)):
            staged[Path(binary.path).as_posix()] = {unit.digest for unit in binary.units}

    digests = {path: {unit.digest for unit in units if unit.sources} for path, units in binaries.items()}
    copies: dict[Path, list[str]] = {}
    # Two targets may have the same code, so names count first.
    for path in binaries:
        copies[path] = [name for name in staged if Path(name).name == path.name]
    claimed = {name for names in copies.values() for name in names}
    for path, own in digests.items():
        renamed = [name for name in staged if name not in claimed and own and own <= staged[name]]
        copies[path] += renamed
        # One file may have been linked from many objects, by a command of the project's own.
        claimed.update(name for name in renamed if own == staged[name])
    return copies
