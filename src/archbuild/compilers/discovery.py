"""Finds the compiler that a build takes, and the others that are installed."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from archbuild import log
from archbuild.compilers import hip_toolkit, nvcc_wheels
from archbuild.compilers.interface import Compiler
from archbuild.compilers.launcher import command_in
from archbuild.compilers.nvcc import Nvcc
from archbuild.compilers.nvcc_settings import without_folded_variables
from archbuild.compilers.nvcc_toolkit import is_nvcc
from archbuild.compilers.request import Program, Setup
from archbuild.errors import ArchbuildError, suggestion
from archbuild.hardware.facts import PLATFORMS, Platform, Release
from archbuild.hardware.releases import CUDA_RELEASES
from archbuild.machine.process import NoAnswer, ask
from archbuild.model.build import OptionList
from archbuild.model.toolkit import ChosenBy, Origin, Toolkit, choosing_variables
from archbuild.wording import lines, series

SYSTEM_ROOT = Path("/")


@dataclass(frozen=True)
class Candidate:
    """A place that may have a compiler."""

    origin: Origin
    location: str
    """A compiler, by path or name and perhaps with options, or a toolkit's folder."""
    options: tuple[str, ...] = ()
    """Options that belong with the compiler, from a setting that keeps them apart."""


@dataclass(frozen=True)
class _Layout:
    """Where a platform's compiler is usually installed."""

    programs: tuple[str, ...]
    bundled_programs: tuple[str, ...]
    """By their paths in a toolkit that lacks the others."""
    system_folder: Path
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
    """In the order of choice. A variable counts even if it points nowhere: to pass it over would be to switch."""
    variables = choosing_variables(platform)
    for name in (variables.compiler, *variables.homes):
        if location := environ.get(name, "").strip():
            chosen_by = ChosenBy.COMPILER_VARIABLE if name == variables.compiler else ChosenBy.HOME_VARIABLE
            yield Candidate(Origin(chosen_by, name), location)
    for path in _in_wheels(platform):
        yield Candidate(_layout(platform).wheels, str(path))
    for label, folder in _search_folders(platform, environ):
        if program := _first_program([folder / name for name in _layout(platform).programs]):
            yield Candidate(Origin(ChosenBy.SEARCH, label), str(program))
    if clang := _last_resort(platform, environ):
        yield Candidate(Origin(ChosenBy.SEARCH, "PATH"), clang)


def first_candidate(platform: Platform, environ: Mapping[str, str]) -> Candidate | None:
    """The one that a build takes."""
    return next(candidates(platform, environ), None)


def _in_wheels(platform: Platform) -> Iterator[Path]:
    match platform:
        case "cuda":
            yield from nvcc_wheels.installed_compilers()
        case "hip":
            for name in hip_toolkit.SDK_FOLDERS:
                homes = [Path(entry, name) for entry in sys.path]
                yield from (home for home in homes if _program_in_toolkit(home, platform))


def _search_folders(platform: Platform, environ: Mapping[str, str]) -> Iterator[tuple[str, Path]]:
    """Each with the name that reports have for it."""
    for folder in filter(None, environ.get("PATH", os.defpath).split(os.pathsep)):
        yield "PATH", Path(folder)
    for prefix in filter(None, (environ.get("BUILD_PREFIX"), environ.get("CONDA_PREFIX"))):
        yield "conda", Path(prefix, "bin")
    default = _layout(platform).system_folder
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


def find_compiler(platform: Platform, setup: Setup) -> Compiler | None:
    """Opens the platform's first candidate. None if it has no candidate at all."""
    first = first_candidate(platform, setup.environ)
    if not first:
        log.debug("There is no compiler for %s.", platform)
        return None
    log.debug("%s is the first place that has a compiler for %s.", first.origin, platform)
    return open_compiler(first, platform, setup)


def other_toolkits(chosen: Toolkit, setup: Setup) -> tuple[Toolkit, ...]:
    """The platform's other sound toolkits, each once, for messages to suggest."""
    by_root: dict[Path | None, Toolkit] = {}
    for candidate in candidates(chosen.platform, setup.environ):
        with suppress(ArchbuildError):
            toolkit = open_compiler(candidate, chosen.platform, setup).toolkit
            if not toolkit.foreign_parts:
                by_root.setdefault(_real_root(toolkit), toolkit)
    by_root.pop(_real_root(chosen), None)
    return tuple(by_root.values())


def _real_root(toolkit: Toolkit) -> Path | None:
    return toolkit.root.resolve() if toolkit.root else None


def open_compiler(
    candidate: Candidate, platform: Platform | None, setup: Setup, *, either: Platform = "hip"
) -> Compiler:
    """Asks a candidate what it is. With no `platform`, the compiler decides that; for clang, `either` does."""
    if release := _release_from_data(candidate):
        compiler: Compiler = Nvcc.from_data(release, setup)
    else:
        path, options = locate(candidate, platform, setup.environ)
        try:
            banner = ask(path, "--version", environ=without_folded_variables(hip_toolkit.for_amd(setup.environ)))
            own = OptionList(f"The compiler's own setting, {candidate.origin},", (*options, *candidate.options))
            compiler = _open_family(Program(path, candidate.origin, own, banner), platform or either, setup)
        except NoAnswer as problem:
            raise no_answer(problem, path, candidate.origin, platform or "cuda") from None
    if platform and compiler.toolkit.platform != platform:
        raise ArchbuildError(
            f"{candidate.origin} gives {compiler.toolkit}, which does not compile for the platform '{platform}'.\n"
            "Choose the other platform, or another compiler."
        )
    return compiler


def _open_family(program: Program, platform_for_clang: Platform, setup: Setup) -> Compiler:
    """This is the one place that tells the families of compilers apart."""
    banner = program.banner
    if is_nvcc(banner) and hip_toolkit.is_hipcc(banner):
        raise ArchbuildError(
            f"{program.path}, from {program.origin}, hands over to nvcc, as HIP_PLATFORM tells it to.\n"
            "Unset HIP_PLATFORM to build for AMD GPUs, or name nvcc itself to build for NVIDIA's."
        )
    if is_nvcc(banner):
        return Nvcc.open(program, setup)
    # Every build pays for what is imported, and most have nvcc.
    from archbuild.compilers.clang import is_clang
    from archbuild.compilers.clang_cuda import ClangCuda
    from archbuild.compilers.hip import Hip

    if not is_clang(banner):
        raise NoAnswer("is not nvcc, hipcc or clang, by its --version", banner)
    if hip_toolkit.is_hipcc(banner):
        return Hip.open(program, setup)
    match platform_for_clang:
        case "cuda":
            return ClangCuda.open(program, setup)
        case "hip":
            return Hip.open(program, setup)


def no_answer(problem: NoAnswer, program: Path, origin: Origin, platform: Platform) -> ArchbuildError:
    """The error for a compiler that did not tell what it was asked."""
    setting = str(origin) if origin.chosen_by is ChosenBy.TOOLKIT_OPTION else choosing_variables(platform).compiler
    cure = problem.cure or f"Repair it, or point {setting} at a working compiler."
    return ArchbuildError(lines(problem.describe(f"{program}, from {origin},"), cure))


def _release_from_data(candidate: Candidate) -> Release | None:
    """For `--toolkit cuda-12.8`, which needs no compiler."""
    match = re.fullmatch(r"cuda-([0-9.]+)", candidate.location.casefold())
    if not match or candidate.origin.chosen_by is not ChosenBy.TOOLKIT_OPTION:
        return None
    with suppress(ValueError):
        if (release := Release.parse(match[1])) in CUDA_RELEASES:
            return release
    known = f"It knows the releases from {CUDA_RELEASES[0]} to {CUDA_RELEASES[-1]}; for another, give its compiler."
    hint = _suggest_release(match[0])
    raise ArchbuildError(f"--toolkit: archbuild has no data for '{candidate.location}'.\n{known} {hint}".strip())


def _suggest_release(text: str) -> str:
    return suggestion(text, (f"cuda-{release}" for release in CUDA_RELEASES), "")


def locate(candidate: Candidate, platform: Platform | None, environ: Mapping[str, str]) -> tuple[Path, tuple[str, ...]]:
    """The candidate's program, and any options that follow it."""
    location = os.path.expanduser(candidate.location)
    if os.path.isdir(location):
        if program := _program_in_toolkit(Path(location), platform):
            return program, ()
        names = [name for layout in _layouts(platform) for name in layout.programs]
        problem = f"holds no bin/{series(names, word='or')}"
    else:
        words = command_in(location, environ)
        if words and (found := shutil.which(words[0], path=environ.get("PATH"))):
            return Path(found).absolute(), words[1:]
        problem = "is not executable" if os.path.exists(location) else "does not exist"

    if candidate.origin.chosen_by is ChosenBy.TOOLKIT_OPTION:
        cure = f"{_suggest_release(location)} Give a compiler, a toolkit's folder, or a release such as cuda-12.8."
    else:
        cure = "Point it at an installed toolkit, or unset it so that archbuild looks further."
    raise ArchbuildError(f"{candidate.origin} is '{candidate.location}', which {problem}.\n{cure.lstrip()}")


def no_compiler(platforms: tuple[Platform, ...]) -> ArchbuildError:
    """The error for a machine on which these platforms have no candidate."""
    said = []
    for platform in platforms:
        layout = _layout(platform)
        variables = choosing_variables(platform)
        places = [variables.compiler, *variables.homes, layout.wheels, "PATH", "conda", f"{layout.system_folder}*"]
        said.append(f"Found no {layout.programs[0]} in {series(places, word='or')}.")
    said.append(f"Install a toolkit, and set {choosing_variables(platforms[0]).homes[0]} to its folder.")
    if "cuda" in platforms:
        said.append(
            'Or let pip fetch CUDA 13.0 or later: set fetch-toolkit = "13.0.*" and a backend from archbuild.hooks, '
            "and build with isolation."
        )
        said.append("To plan with no compiler, pass --toolkit cuda-13.0.")
    return ArchbuildError(lines(*said))
