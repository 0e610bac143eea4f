"""Asks the programs that candidates.py has found what they are, and makes a `Compiler` of each."""

import re
from contextlib import suppress
from pathlib import Path

from archbuild import log
from archbuild.compilers import hip_toolkit
from archbuild.compilers.candidates import Candidate, candidates, candidates_for, locate, suggest_release
from archbuild.compilers.interface import Compiler
from archbuild.compilers.nvcc import Nvcc
from archbuild.compilers.nvcc_options import without_folded_variables
from archbuild.compilers.nvcc_toolkit import is_nvcc
from archbuild.compilers.request import Program, Setup
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import Platform, Release
from archbuild.hardware.releases import CUDA_RELEASES
from archbuild.machine.process import NoAnswer, ask
from archbuild.model.build import OptionList
from archbuild.model.toolkit import ChosenBy, Origin, Toolkit, choosing_variables
from archbuild.wording import lines


def find_compiler(platform: Platform, setup: Setup) -> Compiler | None:
    """Opens the platform's first candidate. None if it has no candidate at all."""
    first = next(candidates_for(platform, setup), None)
    if not first:
        log.debug("There is no compiler for %s.", platform)
        return None
    log.debug("%s is the first location that has a compiler for %s.", first.origin, platform)
    return open_compiler(first, platform, setup)


def other_toolkits(chosen: Toolkit, setup: Setup) -> tuple[Toolkit, ...]:
    """The platform's other toolkits that this build could take, each once, for messages to suggest."""
    if not chosen.is_cuda_or_hip:
        return ()
    by_root: dict[Path | None, Toolkit] = {}
    for candidate in candidates(chosen.platform, setup.environ):
        with suppress(ArchbuildError):
            toolkit = open_compiler(candidate, chosen.platform, setup).toolkit
            if could_take(toolkit, setup):
                by_root.setdefault(_real_root(toolkit), toolkit)
    by_root.pop(_real_root(chosen), None)
    return tuple(by_root.values())


def could_take(toolkit: Toolkit, setup: Setup) -> bool:
    """Whether a toolkit is sound, and is not one that the build's torch would refuse."""
    of_torch = setup.torch_cuda
    is_refused = toolkit.platform == "cuda" and of_torch is not None and of_torch.major != toolkit.release.major
    return not toolkit.foreign_parts and not is_refused


def _real_root(toolkit: Toolkit) -> Path | None:
    return toolkit.root.resolve() if toolkit.root else None


def open_compiler(
    candidate: Candidate, platform: Platform | None, setup: Setup, *, either: Platform | None = None
) -> Compiler:
    """Asks a candidate what it is.

    With no `platform`, the compiler decides that; for one that serves both, `either` does.
    """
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


def _open_family(program: Program, platform: Platform | None, setup: Setup) -> Compiler:
    """Makes the right kind of `Compiler` for a program. No other place tells the kinds apart."""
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
    from archbuild.compilers.mojo import Mojo, is_mojo

    if is_mojo(banner) and program.origin.chosen_by is ChosenBy.TOOLKIT_OPTION:
        return Mojo.open(program, platform or "cuda", setup)
    if not is_clang(banner):
        raise NoAnswer("is not nvcc, hipcc or clang, by its --version", banner)
    if hip_toolkit.is_hipcc(banner):
        return Hip.open(program, setup)
    match platform or "hip":
        case "cuda":
            return ClangCuda.open(program, setup)
        case "hip":
            return Hip.open(program, setup)


def no_answer(problem: NoAnswer, program: Path, origin: Origin, platform: Platform) -> ArchbuildError:
    """The error for a compiler that did not tell what it was asked."""
    setting = str(origin) if origin.chosen_by is ChosenBy.TOOLKIT_OPTION else choosing_variables(platform).compiler
    fix = problem.fix or f"Repair it, or point {setting} at a working compiler."
    return ArchbuildError(lines(problem.describe(f"{program}, from {origin},"), fix))


def _release_from_data(candidate: Candidate) -> Release | None:
    """For `--toolkit cuda-12.8`, which needs no compiler."""
    match = re.fullmatch(r"cuda-([0-9.]+)", candidate.location.casefold())
    if not match or candidate.origin.chosen_by is not ChosenBy.TOOLKIT_OPTION:
        return None
    with suppress(ValueError):
        if (release := Release.parse(match[1])) in CUDA_RELEASES:
            return release
    known = f"It knows the releases from {CUDA_RELEASES[0]} to {CUDA_RELEASES[-1]}; for another, give its compiler."
    hint = suggest_release(match[0])
    raise ArchbuildError(f"--toolkit: archbuild has no data for '{candidate.location}'.\n{known} {hint}".strip())
