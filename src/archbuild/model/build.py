"""How an integration or a command describes its build, and the machine that it runs on, to the pipeline."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from pathlib import Path

from archbuild.hardware.facts import Release
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AmdImage
from archbuild.model.project import BuildFile
from archbuild.model.toolkit import Toolkit


class BuildSystem(Enum):
    """What drives a project's compilers."""

    SETUPTOOLS = auto()
    TORCH = auto()
    CMAKE = auto()


class Purpose(IntEnum):
    """How far the plan will be taken. Some compilers can say what they would build, but not build it."""

    PLAN = auto()
    COMPILE = auto()
    LINK = auto()


@dataclass(frozen=True)
class OptionList:
    """Compiler options, with the setting that holds them."""

    location: str
    arguments: tuple[str, ...] = ()


def all_arguments(lists: Iterable[OptionList]) -> list[str]:
    """The arguments of several lists, one list after another."""
    return [argument for options in lists for argument in options.arguments]


@dataclass(frozen=True)
class GpuCompile:
    """One GPU source, as one part of the build compiles it."""

    path: Path
    """Its location, as the plan holds it."""
    options: tuple[OptionList, ...] = ()
    """What the build system adds to its command."""
    relocatable: bool = False
    """Whether the build system makes it relocatable, whatever its options say."""


@dataclass(frozen=True)
class Link:
    """GPU sources that end up together."""

    name: str
    """Such as "the extension demo._C"."""
    compiles: tuple[GpuCompile, ...]
    fix_if_empty: str = ""
    """How to do without it. This follows the word "or"."""


@dataclass(frozen=True)
class Build:
    """The files to plan, and how they are compiled and linked."""

    root: Path
    """The directory of pyproject.toml."""
    purpose: Purpose = Purpose.PLAN
    files: tuple[BuildFile, ...] = ()
    scan: bool = False
    """Whether every GPU source under `root`, and all that the groups match, is planned too. A build plans no more
    than it compiles."""
    outside_project: bool = False
    """Whether the files are used apart from their project, as after an install. No others are looked for then."""
    queried: tuple[str, ...] = ()
    """The groups that the build has asked about, as it does before it generates their files."""
    takes_tuning: bool = True
    """False where the commands are not those that `tune` has seen."""
    include_dirs: tuple[str, ...] = ()
    """Those in which the project keeps its own headers."""
    build_dir: Path | None = None
    """Files under it go by their paths from there."""
    lasting_dir: Path | None = None
    """A directory for what the compiler needs, if the build goes on after this process has ended."""
    compiles: tuple[GpuCompile, ...] = ()
    binaries: tuple[Link, ...] = ()
    """The libraries and modules that would be useless with no GPU code."""
    device_links: tuple[Link, ...] = ()
    """In each of these, the relocatable sources go through one device link."""
    link_options: tuple[OptionList, ...] = ()
    """What the build system gives to its device links."""


@dataclass(frozen=True)
class Machine:
    """One platform's GPUs and toolkits on this machine, and whether a person or a CI job is building."""

    gpus: tuple[Gpu, ...] = ()
    target_ids: tuple[AmdImage, ...] = ()
    """The AMD GPUs again, with their modes."""
    driver_release: Release | None = None
    """The newest CUDA release that NVIDIA's driver supports."""
    runs_the_result: bool = True
    """False when the build is meant for other machines, as in CI or a cross build."""
    cibuildwheel: bool = False
    other_toolkits: tuple[Toolkit, ...] = ()
    torch_cuda: Release | None = None
    """In a torch project, the CUDA release that torch is built for. It refuses a toolkit of another major release."""
