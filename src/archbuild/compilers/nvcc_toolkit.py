"""Asks an nvcc what it can emit, and where its parts come from."""

import mmap
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from archbuild.compilers.host import DEFAULT_PROGRAM, HostCompiler
from archbuild.hardware.facts import Release
from archbuild.machine.process import TIMEOUT_SECONDS, NoAnswer, ask, run
from archbuild.machine.resources import cpu_name, this_cpu

_BANNER = "Cuda compilation tools, release "


@dataclass(frozen=True)
class Profile:
    """The directories and tools that nvcc would use with one host compiler."""

    root: Path
    ptxas: Path
    """The assembler, which turns PTX into SASS."""
    cicc: Path
    """The CUDA front end, which turns a source into PTX."""
    include_dirs: tuple[Path, ...]
    library_dirs: tuple[Path, ...]
    default_architecture: str
    host: HostCompiler | None
    cpu: str


def is_nvcc(banner: str) -> bool:
    return _BANNER in banner


def release_in(banner: str) -> Release | None:
    """The CUDA release in the banner of nvcc or one of its tools."""
    match = re.search(rf"{_BANNER}(\d+)\.(\d+)", banner)
    return Release(int(match[1]), int(match[2])) if match else None


def architectures_in(help_text: str) -> set[str]:
    """The architectures that a tool's help offers.

    Only quoted names count: the prose around them gives examples that the release may lack.
    """
    return set(re.findall(r"'sm_(\d+[af]?)'", help_text))


def offers_dry_run(help_text: str) -> bool:
    return "--dryrun" in help_text


def read_profile(nvcc: Path, host: HostCompiler | None, options: Sequence[str], environ: Mapping[str, str]) -> Profile:
    """Has nvcc show its steps without running them, which works even from behind a wrapper script."""
    host_option = ["-ccbin", host.program] if host else []
    command = [str(nvcc), "--dryrun", *host_option, *options, "-c", "-x", "cu", os.devnull]
    finished = run(command, environ, TIMEOUT_SECONDS)
    steps = finished.output
    variables = dict(re.findall(r"^#\$ (\w+)=(.*?)\r?$", steps, re.MULTILINE))
    if "_HERE_" in variables and "TOP" not in variables:
        raise NoAnswer(f"finds no nvcc.profile beside it, as happens to a link (the real file is {nvcc.resolve()})")
    complaints = "\n".join(line for line in steps.splitlines() if not line.startswith("#$"))
    if not finished.succeeded:
        raise _dry_run_failed(host, complaints)
    default = re.search(r"-arch[= ](?:compute|sm)_(\d+)", steps)
    if "_HERE_" not in variables or not default:
        raise NoAnswer("does not show its steps in a dry run", complaints)

    here = Path(variables["_HERE_"]).absolute()
    search_path = os.pathsep.join(filter(None, (variables.get("CICC_PATH"), variables.get("PATH"), str(here))))
    ptxas = shutil.which("ptxas", path=search_path)
    cicc = shutil.which("cicc", path=search_path)
    cpu = _cpu(variables.get("_TARGET_DIR_", ""), host, environ)
    if not cicc and cpu != this_cpu():
        # conda's toolkits keep even the compiler's own parts in the directory for the CPU architecture.
        fix = f"Install the toolkit's package for cross-compiling to {cpu}, or name another host compiler."
        raise NoAnswer(f"has no parts for {cpu}, which the host compiler {host} builds for", fix=fix)
    if not ptxas or not cicc:
        raise NoAnswer(f"belongs to an incomplete toolkit, which lacks {'nvvm/bin/cicc' if ptxas else 'ptxas'}")
    return Profile(
        root=here.parent,
        ptxas=Path(ptxas),
        cicc=Path(cicc),
        include_dirs=_directories("-I", variables.get("INCLUDES", "")),
        library_dirs=_directories("(?:-L|/LIBPATH:)", variables.get("LIBRARIES", "")),
        default_architecture=default[1],
        host=host,
        cpu=cpu,
    )


def profile_by_layout(nvcc: Path) -> Profile:
    """Guesses the profile of an nvcc.exe that can make no dry run. NVIDIA's installer and wheels share this layout."""
    root = nvcc.parent.parent
    return Profile(
        root=root,
        ptxas=root / "bin/ptxas.exe",
        cicc=root / "nvvm/bin/cicc.exe",
        include_dirs=(root / "include",),
        library_dirs=(root / "lib/x64",),
        default_architecture="",
        host=None,
        cpu=this_cpu(),
    )


def _dry_run_failed(host: HostCompiler | None, said: str) -> NoAnswer:
    if host:
        fix = f"nvcc needs a working C++ compiler. Name one in {host.location}."
        return NoAnswer(f"fails a dry run with the host compiler {host}", said, fix)
    fix = f"nvcc needs a working C++ compiler. Put {DEFAULT_PROGRAM} on PATH, or name another in CUDAHOSTCXX."
    return NoAnswer(f"fails a dry run with its default host compiler, {DEFAULT_PROGRAM}", said, fix)


def _directories(option: str, text: str) -> tuple[Path, ...]:
    return tuple(Path(os.path.normpath(directory)) for directory in re.findall(f'"{option}([^"]*)"', text))


def _cpu(target_dir: str, host: HostCompiler | None, environ: Mapping[str, str]) -> str:
    """nvcc names the CPU architecture in a path such as targets/aarch64-linux, if the toolkit has such directories."""
    if target_dir:
        return cpu_name(Path(target_dir).name)
    return host.cpu(environ) if host else this_cpu()


def assembled_architectures(profile: Profile, in_help: set[str], environ: Mapping[str, str]) -> set[str]:
    """nvcc's help leaves out some suffixes that it accepts; ptxas has the last word on all of them."""
    numbers = {name.rstrip("af") for name in in_help}
    assembled = architectures_in(ask(profile.ptxas, "--help", environ=environ))
    return {name for name in assembled if name.rstrip("af") in numbers}


def releases_of_parts(profile: Profile, environ: Mapping[str, str]) -> dict[str, Release]:
    """The release that each part of the toolkit comes from, where it tells."""
    parts = {
        "headers": _release_of_headers(profile.include_dirs),
        "nvvm": _release_of_cicc(profile.cicc),
        "ptxas": release_in(ask(profile.ptxas, "--version", environ=environ)),
    }
    return {part: release for part, release in parts.items() if release}


def _release_of_cicc(cicc: Path) -> Release | None:
    """cicc has no --version. It holds the banner that it writes into PTX, near the end of the file."""
    with (
        suppress(OSError, ValueError),
        open(cicc, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        start = content.rfind(_BANNER.encode())
        if start >= 0:
            return release_in(content[start : start + 64].decode("latin-1"))
    return None


def _release_of_headers(directories: Sequence[Path]) -> Release | None:
    for directory in directories:
        with suppress(OSError):
            if match := re.search(
                rb"#define\s+CUDART_VERSION\s+(\d+)", (directory / "cuda_runtime_api.h").read_bytes()
            ):
                return Release.from_cuda_number(int(match[1]))
    return None
