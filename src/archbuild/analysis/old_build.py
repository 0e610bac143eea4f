"""Reads the images that a project's old build gave each source, from its compile_commands.json."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from archbuild import pipeline
from archbuild.compilers.architectures import GpuEntry
from archbuild.compilers.database import Entry, read_entries
from archbuild.config.targets import parse_list
from archbuild.errors import ArchbuildError
from archbuild.files import location
from archbuild.hardware.facts import Platform, vendor_of
from archbuild.hardware.images import Image
from archbuild.model.build import Build, Machine
from archbuild.model.project import BuildFile
from archbuild.model.target import TargetList
from archbuild.model.toolkit import Toolkit
from archbuild.pipeline import Request, Resolved
from archbuild.planning.expansion import expand
from archbuild.sources.globs import Tree
from archbuild.sources.hipify import hipified_stem
from archbuild.wording import series

_RECORD_IT = (
    "Configure CMake with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON, or run the build under `bear --`, before the port."
)


@dataclass(frozen=True)
class OldBuild:
    """The project as it is planned now, beside what it used to get."""

    resolved: Resolved
    images: Mapping[str, frozenset[Image]]
    """By each source's name in the plan."""
    absent: Sequence[str]
    """The names of the sources that are not on disk. They are planned like files that a build generates."""


def read_old_build(databases: Sequence[Path], build: Build, request: Request) -> OldBuild:
    """Plans the project with every source of the old build, even one that a scan would not find."""
    compiles = [each for path in databases for each in map(GpuEntry.of, read_entries(path)) if each]
    if not compiles:
        raise ArchbuildError(f"There is no compile of a CUDA or HIP source in {series(databases)}.\n{_RECORD_IT}")
    finder = _Finder(build.root)
    is_for_amd = any(each.is_for_amd for each in compiles)
    paths = [finder.find(each.entry, is_for_amd=is_for_amd) for each in compiles]
    files = [BuildFile(path, generated=not path.is_file()) for path in dict.fromkeys(paths)]
    platform: Platform = "hip" if is_for_amd else "cuda"
    resolved = pipeline.plan(replace(build, files=(*build.files, *files)), replace(request, build_platform=platform))

    plan = resolved.plan
    images: dict[str, frozenset[Image]] = defaultdict(frozenset)
    for path, each in zip(paths, compiles, strict=True):
        entry = each.entry
        found = each.images(partial(_of_keyword, entry, plan.toolkit))
        if not found:
            raise ArchbuildError(
                f"The old command for {entry.file} names no GPU, so its images are not known.\n"
                "Add what the compiler took to that command: its default, or the options of NVCC_APPEND_FLAGS."
            )
        if others := {image.platform for image in found} - {plan.toolkit.platform}:
            raise ArchbuildError(
                f"The old build compiled {entry.file} for {vendor_of(others.pop())}'s GPUs, "
                f"and {plan.toolkit} does not.\n"
                "Compare one platform at a time, each with its own compile_commands.json."
            )
        if not build.files or any(location(file.path) == path for file in build.files):
            # A file that two targets compile must keep the images of both.
            images[plan.names[path]] |= found
    return OldBuild(resolved, dict(images), [plan.names[file.path] for file in files if file.generated])


def _of_keyword(entry: Entry, toolkit: Toolkit, word: str) -> list[Image]:
    where = f"The old command for {entry.file}"
    if word == "native":
        raise ArchbuildError(f"{where} says 'native', so its GPUs are not known.\nRecord a build that lists them.")
    targets = expand(TargetList(parse_list(word, where), where, "explicit"), toolkit, Machine())
    return [image for target in targets for image in target.images]


class _Finder:
    """Finds the project's file for an entry, which may come from another checkout, or be a hipified copy."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_stem = defaultdict(list)
        for name in Tree(root).under().all:
            self._by_stem[hipified_stem(name)].append(name)

    def find(self, entry: Entry, *, is_for_amd: bool) -> Path:
        path = location(entry.directory / entry.file)
        namesakes = self._by_stem[hipified_stem(path.name)]
        if path.is_relative_to(self._root) and (path.is_file() or not is_for_amd):
            # torch writes each copy beside its original, and the declarations belong to the original.
            beside = [name for name in namesakes if name.endswith(".cu") and (self._root / name).parent == path.parent]
            return location(self._root / beside[0]) if is_for_amd and path.suffix == ".hip" and beside else path
        same = [name for name in namesakes if path.as_posix().endswith(f"/{name}")]
        originals = [name for name in namesakes if name.endswith(".cu")] if is_for_amd else []
        if same or len(originals) == 1:
            return location(self._root / max(same or originals, key=len))
        return path
