"""Lists the locations that may have a compiler, in the order of choice. Nothing here runs one."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from archbuild.compilers import hip_toolkit, nvcc_wheels, torch_choice
from archbuild.compilers.launcher import command_in
from archbuild.compilers.request import Setup
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import PLATFORMS, Platform
from archbuild.hardware.releases import COMPILER_WHEELS, CUDA_RELEASES
from archbuild.model.toolkit import ChosenBy, Origin, choosing_variables
from archbuild.near_misses import suggestion
from archbuild.wording import lines, series

SYSTEM_ROOT = Path("/")


@dataclass(frozen=True)
class Candidate:
    """A location that may have a compiler."""

    origin: Origin
    location: str
    """A compiler, by path or name and perhaps with options, or a toolkit's directory."""
    options: tuple[str, ...] = ()
    """Options that belong with the compiler, from a setting that keeps them apart."""


@dataclass(frozen=True)
class _Layout:
    """Where a platform's compiler is usually installed."""

    programs: tuple[str, ...]
    bundled_programs: tuple[str, ...]
    """By their paths in a toolkit that lacks the others."""
    system_dir: Path
    """Other releases lie beside it, with a version after the name."""
    wheels: Origin


def _layout(platform: Platform) -> _Layout:
    match platform:
        case "cuda":
            return _Layout(("nvcc",), (), SYSTEM_ROOT / "usr/local/cuda", Origin(ChosenBy.WHEELS, "NVIDIA's wheels"))
        case "hip":
            bundled = ("lib/llvm/bin/amdclang++", "llvm/bin/amdclang++", "lib/llvm/bin/clang++", "llvm/bin/clang++")
            wheels = Origin(ChosenBy.WHEELS, "AMD's wheels")
            return _Layout(("hipcc", "amdclang++"), bundled, SYSTEM_ROOT / "opt/rocm", wheels)


def candidates(platform: Platform, environ: Mapping[str, str]) -> Iterator[Candidate]:
    """The platform's candidates, in the order of choice.

    A variable counts even if it points nowhere, since to ignore it would switch compilers in silence.
    """
    variables = choosing_variables(platform)
    for name in (variables.compiler, *variables.homes):
        if location := environ.get(name, "").strip():
            chosen_by = ChosenBy.COMPILER_VARIABLE if name == variables.compiler else ChosenBy.HOME_VARIABLE
            yield Candidate(Origin(chosen_by, name), location)
    for path in _in_wheels(platform):
        yield Candidate(_layout(platform).wheels, str(path))
    for label, directory in _search_dirs(platform, environ):
        if program := _first_program([directory / name for name in _layout(platform).programs]):
            yield Candidate(Origin(ChosenBy.SEARCH, label), str(program))
    if clang := _last_resort(platform, environ):
        yield Candidate(Origin(ChosenBy.SEARCH, "PATH"), clang)


def candidates_for(platform: Platform, setup: Setup) -> Iterator[Candidate]:
    """The candidates of one build, whose own choice comes first."""
    if setup.is_for_torch and (of_torch := taken_by_torch(platform, setup.environ)):
        yield of_torch
    yield from candidates(platform, setup.environ)


def taken_by_torch(platform: Platform, environ: Mapping[str, str]) -> Candidate | None:
    home = torch_choice.find_home(platform, environ, _layout(platform).system_dir)
    return torch_candidate(platform, home, environ)


def torch_candidate(platform: Platform, home: str | None, environ: Mapping[str, str]) -> Candidate | None:
    """The compiler of a torch that has found the toolkit in `home`."""
    if own := torch_choice.own_nvcc(platform, environ).arguments:
        return Candidate(Origin(ChosenBy.COMPILER_VARIABLE, torch_choice.OWN_NVCC), own[0], own[1:])
    if not home:
        return None
    return Candidate(Origin(ChosenBy.HOME_VARIABLE, f"torch's {torch_choice.home_variable(platform)}"), home)


def first_candidate(platform: Platform, environ: Mapping[str, str]) -> Candidate | None:
    """The one that a build takes, unless it is torch's."""
    return next(candidates(platform, environ), None)


def _in_wheels(platform: Platform) -> Iterator[Path]:
    match platform:
        case "cuda":
            yield from nvcc_wheels.installed_compilers()
        case "hip":
            for name in hip_toolkit.SDK_DIRS:
                homes = [Path(entry, name) for entry in sys.path]
                yield from (home for home in homes if _program_in_toolkit(home, platform))


def _search_dirs(platform: Platform, environ: Mapping[str, str]) -> Iterator[tuple[str, Path]]:
    """Each with the name that reports have for it."""
    for directory in filter(None, environ.get("PATH", os.defpath).split(os.pathsep)):
        yield "PATH", Path(directory)
    for prefix in filter(None, (environ.get("BUILD_PREFIX"), environ.get("CONDA_PREFIX"))):
        yield "conda", Path(prefix, "bin")
    default = _layout(platform).system_dir
    newest_first = sorted(default.parent.glob(f"{default.name}?*"), key=_numbers_in, reverse=True)
    for home in (default, *newest_first):
        yield str(home), home / "bin"


def _numbers_in(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", path.name)]


def _last_resort(platform: Platform, environ: Mapping[str, str]) -> str | None:
    """Many machines have a clang, but it is taken unasked only for HIP, and only beside HIP's headers."""
    match platform:
        case "cuda":
            return None
        case "hip":
            clang = shutil.which("clang++", path=environ.get("PATH"))
            return clang if clang and (Path(clang).parents[1] / "include/hip").is_dir() else None


def _layouts(platform: Platform | None) -> list[_Layout]:
    return [_layout(each) for each in PLATFORMS if platform in (each, None)]


def _program_in_toolkit(home: Path, platform: Platform | None) -> Path | None:
    paths = []
    for layout in _layouts(platform):
        for name in layout.programs:
            paths += [home / "bin" / name, home / name]
        paths += [home / name for name in layout.bundled_programs]
    return _first_program(paths)


def _first_program(paths: list[Path]) -> Path | None:
    for path in paths:
        # which() adds the ending that a program has on Windows.
        if found := shutil.which(path.name, path=str(path.parent)):
            return Path(found).absolute()
    return None


def locate(candidate: Candidate, platform: Platform | None, environ: Mapping[str, str]) -> tuple[Path, tuple[str, ...]]:
    """The candidate's program, and any options that follow it."""
    location = os.path.expanduser(candidate.location)
    if os.path.isdir(location):
        if program := _program_in_toolkit(Path(location), platform):
            return program, ()
        names = [name for layout in _layouts(platform) for name in layout.programs]
        problem = f"holds no bin/{series(names, word='or')}"
    else:
        arguments = command_in(location, environ)
        if arguments and (found := shutil.which(arguments[0], path=environ.get("PATH"))):
            return Path(found).absolute(), arguments[1:]
        problem = "is not executable" if os.path.exists(location) else "does not exist"

    if candidate.origin.chosen_by is ChosenBy.TOOLKIT_OPTION:
        fix = f"{suggest_release(location)} Give a compiler, a toolkit's directory, or a release such as cuda-12.8."
    else:
        fix = "Point it at an installed toolkit, or unset it so that archbuild looks further."
    raise ArchbuildError(f"{candidate.origin} is '{candidate.location}', which {problem}.\n{fix.lstrip()}")


def suggest_release(text: str) -> str:
    return suggestion(text, (f"cuda-{release}" for release in CUDA_RELEASES), "")


def no_compiler(platforms: tuple[Platform, ...]) -> ArchbuildError:
    """The error for a machine on which these platforms have no candidate."""
    said = []
    for platform in platforms:
        layout = _layout(platform)
        variables = choosing_variables(platform)
        locations = [variables.compiler, *variables.homes, layout.wheels, "PATH", "conda", f"{layout.system_dir}*"]
        said.append(f"Found no {layout.programs[0]} in {series(locations, word='or')}.")
    said.append(f"Install a toolkit, and set {choosing_variables(platforms[0]).homes[0]} to its directory.")
    if "cuda" in platforms:
        said.append(f'Or install nvcc beside archbuild: pip install "{COMPILER_WHEELS}==13.0.*"')
        said.append('An isolated build fetches it with fetch-toolkit = "13.0.*" and a backend from archbuild.hooks.')
        said.append("To plan with no compiler, pass --toolkit cuda-13.0.")
    return ArchbuildError(lines(*said))
