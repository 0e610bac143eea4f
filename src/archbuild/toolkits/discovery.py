"""Finds the toolkit that a build takes, and the others that are installed."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from archbuild.errors import ArchbuildError, suggestion
from archbuild.hardware.facts import Platform, Release
from archbuild.hardware.releases import CUDA_RELEASES
from archbuild.model.toolkit import Toolkit
from archbuild.model.wording import series
from archbuild.toolkits.hip import describe_hip, is_clang
from archbuild.toolkits.nvcc import describe_nvcc, is_nvcc
from archbuild.toolkits.process import NoAnswer, ask

WHEELS = "NVIDIA's wheels"


@dataclass(frozen=True)
class _Habits:
    """Where a platform's compiler is looked for."""

    programs: tuple[str, ...]
    compiler_variable: str
    home_variables: tuple[str, ...]
    system_folder: Path
    system_name: str


HABITS: Mapping[Platform, _Habits] = {
    "cuda": _Habits(("nvcc",), "CUDACXX", ("CUDA_HOME", "CUDA_PATH"), Path("/usr/local"), "cuda"),
    "hip": _Habits(("hipcc", "amdclang++"), "HIPCXX", ("ROCM_PATH", "ROCM_HOME", "HIP_PATH"), Path("/opt"), "rocm"),
}


@dataclass(frozen=True)
class Candidate:
    origin: str
    location: str
    """A compiler, by path or name, or a toolkit's folder."""


def candidates(platform: Platform, environ: Mapping[str, str]) -> Iterator[Candidate]:
    """In the order of choice. A variable counts even if it points nowhere: to pass it over would be to switch."""
    habits = HABITS[platform]
    for variable in (habits.compiler_variable, *habits.home_variables):
        if location := environ.get(variable, "").strip():
            yield Candidate(variable, location)
    if platform == "cuda":
        yield from (Candidate(WHEELS, str(nvcc)) for nvcc in _nvcc_wheels())
    found = [("PATH", Path(folder)) for folder in environ.get("PATH", os.defpath).split(os.pathsep) if folder]
    found += [("conda", Path(environ[name], "bin")) for name in ("BUILD_PREFIX", "CONDA_PREFIX") if environ.get(name)]
    versioned = sorted(habits.system_folder.glob(f"{habits.system_name}?*"), key=_numbers_in, reverse=True)
    found += [(str(home), home / "bin") for home in (habits.system_folder / habits.system_name, *versioned)]
    for origin, folder in found:
        if program := _program_in([folder], habits.programs):
            yield Candidate(origin, str(program))


def _numbers_in(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", path.name)]


def _program_in(folders: list[Path], names: tuple[str, ...]) -> Path | None:
    found = (shutil.which(name, path=str(folder)) for name in names for folder in folders)
    return next((Path(program).absolute() for program in found if program), None)


def _nvcc_wheels() -> Iterator[Path]:
    # importlib.metadata is slow to load, and most environments have no such wheel.
    if any(os.path.isdir(Path(entry, "nvidia")) for entry in sys.path):
        from importlib.metadata import distributions

        for wheel in distributions(name="nvidia-cuda-nvcc"):
            programs = (file for file in wheel.files or () if file.stem == "nvcc" and file.suffix in ("", ".exe"))
            yield from (Path(str(file.locate())) for file in programs)


def find_toolkit(platform: Platform, environ: Mapping[str, str]) -> Toolkit | None:
    first = next(candidates(platform, environ), None)
    return open_toolkit(first, platform, environ) if first else None


def other_toolkits(chosen: Toolkit, environ: Mapping[str, str]) -> tuple[Toolkit, ...]:
    found: dict[Path | None, Toolkit] = {}
    for candidate in candidates(chosen.platform, environ):
        with suppress(ArchbuildError):
            toolkit = open_toolkit(candidate, chosen.platform, environ)
            if not toolkit.foreign_parts:
                found.setdefault(toolkit.root.resolve() if toolkit.root else None, toolkit)
    found.pop(chosen.root.resolve() if chosen.root else None, None)
    return tuple(found.values())


def open_toolkit(candidate: Candidate, platform: Platform | None, environ: Mapping[str, str]) -> Toolkit:
    """With no `platform`, the compiler decides it."""
    toolkit = _from_data(candidate) or _from_compiler(candidate, platform, environ)
    if platform and toolkit.platform != platform:
        raise ArchbuildError(
            f"{candidate.origin} gives {toolkit}, which does not compile for the platform '{platform}'.\n"
            "Choose the other platform, or another compiler."
        )
    return toolkit


def _from_data(candidate: Candidate) -> Toolkit | None:
    match = re.fullmatch(r"cuda-([0-9.]+)", candidate.location.casefold())
    if not match or candidate.origin != "--toolkit":
        return None
    with suppress(ValueError):
        if (release := Release.parse(match[1])) in CUDA_RELEASES:
            return Toolkit.from_data(release)
    known = f"It knows the releases from {CUDA_RELEASES[0]} to {CUDA_RELEASES[-1]}; for another, give its compiler."
    hint = suggestion(match[0], (f"cuda-{release}" for release in CUDA_RELEASES), "")
    raise ArchbuildError(f"--toolkit: archbuild has no data for '{candidate.location}'.\n{known} {hint}".strip())


def _from_compiler(candidate: Candidate, platform: Platform | None, environ: Mapping[str, str]) -> Toolkit:
    compiler = _locate(candidate, platform, environ)
    environ = {"HIP_PLATFORM": "amd", **environ}
    try:
        version_text = ask(compiler, "--version", environ=environ)
        if is_nvcc(version_text):
            return describe_nvcc(compiler, version_text, candidate.origin, environ)
        if is_clang(version_text):
            return describe_hip(compiler, version_text, candidate.origin, environ)
        raise NoAnswer("is not nvcc, hipcc or clang, by its --version")
    except NoAnswer as problem:
        variable = HABITS[platform or "cuda"].compiler_variable
        setting = candidate.origin if candidate.origin == "--toolkit" else variable
        raise ArchbuildError(
            f"{compiler}, from {candidate.origin}, {problem}.\nRepair it, or point {setting} at a working compiler."
        ) from None


def _locate(candidate: Candidate, platform: Platform | None, environ: Mapping[str, str]) -> Path:
    location = os.path.expanduser(candidate.location)
    programs = tuple(name for key, habits in HABITS.items() if platform in (key, None) for name in habits.programs)
    if os.path.isdir(location):
        if program := _program_in([Path(location, "bin"), Path(location)], programs):
            return program
        problem = f"holds no bin/{series(programs, word='or')}"
    else:
        # CUDACXX may carry options after the compiler, as CMake allows.
        names = [location]
        with suppress(ValueError):
            names += shlex.split(location)[:1]
        if found := next(filter(None, (shutil.which(name, path=environ.get("PATH")) for name in names)), None):
            return Path(found).absolute()
        problem = "is not executable" if os.path.exists(location) else "does not exist"
    if candidate.origin == "--toolkit":
        cure = suggestion(location, (f"cuda-{release}" for release in CUDA_RELEASES), "")
        cure = f"{cure} Give a compiler, a toolkit's folder, or a release such as cuda-12.8.".lstrip()
    else:
        cure = "Point it at an installed toolkit, or unset it so that archbuild looks further."
    raise ArchbuildError(f"{candidate.origin} is '{candidate.location}', which {problem}.\n{cure}")


def no_compiler(platforms: tuple[Platform, ...]) -> ArchbuildError:
    lines = []
    for platform in platforms:
        habits = HABITS[platform]
        places = [habits.compiler_variable, *habits.home_variables, *([WHEELS] if platform == "cuda" else [])]
        places += ["PATH", "conda", f"{habits.system_folder / habits.system_name}*"]
        lines.append(f"Found no {habits.programs[0]} in {series(places, word='or')}.")
    habits = HABITS[platforms[0]]
    lines.append(f"Install a toolkit, and set {habits.home_variables[0]} to its folder.")
    if "cuda" in platforms:
        lines.append(
            'Or let pip fetch CUDA 13.0 or later: set fetch-toolkit = "13.0.*" and a backend from archbuild.hooks, '
            "and build with isolation."
        )
        lines.append("To plan with no compiler, pass --toolkit cuda-13.0.")
    return ArchbuildError("\n".join(lines))
