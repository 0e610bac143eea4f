"""Names the files that an sdist needs beside the extensions' sources, so that it builds anywhere, for either vendor."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from archbuild.config.settings import Configuration
from archbuild.errors import ArchbuildError
from archbuild.files import from_here, package_dir_of
from archbuild.integrations.setuptools.dialect import Dialect
from archbuild.integrations.setuptools.jobs import Job
from archbuild.model import tuning
from archbuild.model.build import Build
from archbuild.model.project import GPU_SUFFIXES
from archbuild.sources.globs import Tree, walk
from archbuild.sources.hipify import is_hipified
from archbuild.sources.includes import include_finder
from archbuild.sources.loader import load_project


def more_files(jobs: Sequence[Job], common_dirs: Sequence[str], dialect: Dialect) -> Iterator[str]:
    """What the sources may include; and the files that another machine's build may compile, or a pattern expects."""
    directories = [*common_dirs, *(directory for job in jobs for directory in job.all_include_dirs)]
    own_dirs = [directory for directory in map(from_here, directories) if _in_project(directory)]
    build = Build(Path.cwd().resolve(), include_dirs=tuple(own_dirs))
    tree = Tree(build.root)

    yield from _tuning_files(build.root)

    # On ROCm, torch has put translations in the place of the project's own files.
    sources = [str(dialect.declaring_file(source)) for job in jobs for source in job.sources]
    for_the_other_vendor = _for_the_other_vendor(sources, build.root)
    # Any of the overrides may apply on another machine.
    for settings in Configuration(build.root).variants:
        finder = include_finder(settings, build, tree)
        declared_for = [str(source.path) for source in load_project(settings, build, tree, finder).unplanned]
        others = [path for path in (*declared_for, *for_the_other_vendor) if not is_hipified(path)]
        for path in map(from_here, finder.closure(*sources, *others)):
            if _in_project(path) and os.path.isfile(path):
                yield path


def _tuning_files(root: Path) -> Iterator[str]:
    """The records, and the headers that tuning has seen the compiler read, which no #include line need show."""
    if not os.path.lexists(root / tuning.FILE_NAME):
        return
    from archbuild.tune.records import read_records

    yield tuning.FILE_NAME
    with suppress(ArchbuildError):
        for records in read_records(root).values():
            names = [name for record in records if record.basis for name in record.basis.project_files]
            yield from filter(os.path.isfile, filter(_in_project, names))


def _for_the_other_vendor(sources: Sequence[str], root: Path) -> list[str]:
    """A setup.py may choose between .cu and .hip files. The others lie beside its choice, or have the same names."""
    chosen = [Path(source) for source in sources if source.endswith(GPU_SUFFIXES)]
    stems = {(path.stem, path.suffix) for path in chosen}
    directories = {(path.parent.resolve(), path.suffix) for path in chosen}
    found = []
    for name in walk(root):
        if name.endswith(GPU_SUFFIXES):
            path = root / name
            (other_suffix,) = set(GPU_SUFFIXES) - {path.suffix}
            if (path.stem, other_suffix) in stems or (path.parent, other_suffix) in directories:
                found.append(str(path))
    return found


def _in_project(path: str) -> bool:
    plain = Path(os.path.normpath(path))
    return not os.path.isabs(path) and os.pardir not in plain.parts and package_dir_of(plain) is None
