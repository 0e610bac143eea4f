"""Finds the toolkit that a build takes, and the others that are installed."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from archbuild.compilers import clang
from archbuild.compilers.nvcc_toolkit import describe_nvcc, is_nvcc
from archbuild.errors import ArchbuildError, suggestion
from archbuild.hardware.facts import Platform, Release
from archbuild.hardware.releases import CUDA_RELEASES
from archbuild.machine.process import NoAnswer, ask
from archbuild.model.toolkit import Toolkit
from archbuild.wording import series

WHEELS = "NVIDIA's wheels"
ROCM_WHEELS = "AMD's wheels"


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
    flags: tuple[str, ...] = ()
    """What the build adds to each of its commands."""


def candidates(platform: Platform, environ: Mapping[str, str]) -> Iterator[Candidate]:
    """In the order of choice. A variable counts even if it points nowhere: to pass it over would be to switch."""
    habits = HABITS[platform]
    for variable in (habits.compiler_variable, *habits.home_variables):
        if location := environ.get(variable, "").strip():
            yield Candidate(variable, location)
    if platform == "cuda":
        yield from (Candidate(WHEELS, str(nvcc)) for nvcc in _nvcc_wheels())
    else:
        packages = (Path(entry, name) for name in ("_rocm_sdk_devel", "_rocm_sdk_core") for entry in sys.path)
        yield from (Candidate(ROCM_WHEELS, str(home)) for home in packages if _program_in_toolkit(home, platform))
    found = [("PATH", Path(folder)) for folder in environ.get("PATH", os.defpath).split(os.pathsep) if folder]
    found += [("conda", Path(environ[name], "bin")) for name in ("BUILD_PREFIX", "CONDA_PREFIX") if environ.get(name)]
    versioned = sorted(habits.system_folder.glob(f"{habits.system_name}?*"), key=_numbers_in, reverse=True)
    found += [(str(home), home / "bin") for home in (habits.system_folder / habits.system_name, *versioned)]
    for origin, folder in found:
        if program := _program_in([folder], habits.programs):
            yield Candidate(origin, str(program))
    # Many machines have a clang, but it compiles HIP only beside HIP's headers.
    if platform == "hip" and (plain := shutil.which("clang++", path=environ.get("PATH"))):
        yield from [Candidate("PATH", plain)] if Path(plain).parents[1].joinpath("include/hip").is_dir() else []


def _program_in_toolkit(home: Path, platform: Platform | None) -> Path | None:
    program = _program_in([home / "bin", home], _programs(platform))
    bundled = [home / "lib/llvm/bin", home / "llvm/bin"] if platform != "cuda" else []
    return program or _program_in(bundled, ("amdclang++", "clang++"))


def _programs(platform: Platform | None) -> tuple[str, ...]:
    return tuple(name for key, habits in HABITS.items() if platform in (key, None) for name in habits.programs)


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


def open_toolkit(
    candidate: Candidate, platform: Platform | None, environ: Mapping[str, str], *, either: Platform = "hip"
) -> Toolkit:
    """With no `platform`, the compiler decides it; for clang, which compiles both, `either` does."""
    toolkit = _from_data(candidate) or _from_compiler(candidate, platform, either, environ)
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


def _from_compiler(
    candidate: Candidate, platform: Platform | None, either: Platform, environ: Mapping[str, str]
) -> Toolkit:
    compiler, options = _locate(candidate, platform, environ)
    environ = {**dict(clang.AMD_ENVIRONMENT), **environ}
    try:
        banner = ask(compiler, "--version", environ=environ)
        if is_nvcc(banner) and clang.is_hipcc(banner):
            raise ArchbuildError(
                f"{compiler}, from {candidate.origin}, hands over to nvcc, as HIP_PLATFORM tells it to.\n"
                "Unset HIP_PLATFORM to build for AMD GPUs, or name nvcc itself to build for NVIDIA's."
            )
        if is_nvcc(banner):
            return replace(describe_nvcc(compiler, banner, candidate.origin, environ), options=options)
        if clang.is_clang(banner):
            chosen = "hip" if clang.is_hipcc(banner) else platform or either
            # hipcc's search for GPUs may print a traceback first.
            banner = "\n".join(re.findall(r".*(?:HIP|clang) version.*", banner))
            start = Toolkit(chosen, None, frozenset(), compiler, candidate.origin, banner=banner, options=options)
            start = replace(start, driver="hipcc" if clang.is_hipcc(banner) else "clang")
            flags = [*environ.get(f"{chosen.upper()}FLAGS", "").split(), *candidate.flags]
            return (clang.describe_hip if chosen == "hip" else clang.describe_cuda)(start, flags, environ)
        raise NoAnswer("is not nvcc, hipcc or clang, by its --version")
    except NoAnswer as problem:
        variable = HABITS[platform or "cuda"].compiler_variable
        setting = candidate.origin if candidate.origin == "--toolkit" else variable
        raise ArchbuildError(
            f"{compiler}, from {candidate.origin}, {problem}.\nRepair it, or point {setting} at a working compiler."
        ) from None


def _locate(
    candidate: Candidate, platform: Platform | None, environ: Mapping[str, str]
) -> tuple[Path, tuple[str, ...]]:
    """The compiler, and any options that follow it, as CMake allows in CUDACXX and HIPCXX."""
    location = os.path.expanduser(candidate.location)
    if os.path.isdir(location):
        if program := _program_in_toolkit(Path(location), platform):
            return program, ()
        problem = f"holds no bin/{series(_programs(platform), word='or')}"
    else:
        readings = [[location]]
        with suppress(ValueError):
            readings.append(shlex.split(location))
        for name, *options in filter(None, readings):
            if found := shutil.which(name, path=environ.get("PATH")):
                return Path(found).absolute(), tuple(options)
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
        places = [habits.compiler_variable, *habits.home_variables, WHEELS if platform == "cuda" else ROCM_WHEELS]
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
