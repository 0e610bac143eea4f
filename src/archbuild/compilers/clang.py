"""Asks clang, or a hipcc in front of it, what it can emit for either vendor."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from archbuild.compilers.nvcc_toolkit import architectures_in, release_in
from archbuild.hardware.facts import AMD, Release
from archbuild.hardware.images import SPIRV
from archbuild.machine.process import NoAnswer, ask
from archbuild.model.toolkit import Clang, Toolkit

AMD_ENVIRONMENT = (("HIP_PLATFORM", "amd"),)
"""Without it, hipcc hands over to nvcc wherever it finds CUDA and no AMD GPU."""

_LOCATING = re.compile(
    r"--(?:rocm|hip|cuda|ptxas|rocm-device-lib|hip-device-lib)-path=.+|--hip-version=.+|-nogpulib|--no-offloadlib"
)


def is_clang(version_text: str) -> bool:
    return "clang version" in version_text


def is_hipcc(version_text: str) -> bool:
    return "HIP version: " in version_text


def locating_options(options: Sequence[str]) -> tuple[str, ...]:
    """Those that change which runtime and libraries clang finds."""
    return tuple(filter(_LOCATING.fullmatch, options))


@dataclass(frozen=True)
class _Asked:
    compiler: Path
    options: tuple[str, ...]
    environ: Mapping[str, str]

    def __call__(self, *arguments: str) -> str:
        return ask(self.compiler, *arguments, *self.options, environ=self.environ, check=False)

    def dry_run(self, language: str, *arguments: str) -> str:
        return self("-v", "-###", "-x", language, "-c", os.devnull, *arguments)

    def supported(self, triple: str, *arguments: str) -> set[str]:
        listing = self(f"--target={triple}", "-nogpulib", "--print-supported-cpus", *arguments)
        return set(re.findall(r"(?m)^\s+((?:gfx|sm_)\S+)$", listing))


def describe_hip(start: Toolkit, flags: Sequence[str], environ: Mapping[str, str]) -> Toolkit:
    """`start` holds what is known of the compiler so far, and `flags` what the build will add to its commands."""
    assert start.compiler
    asked = _Asked(start.compiler, locating_options([*start.options, *flags]), environ)
    # Given no processor, hipcc goes looking for GPUs.
    listed = asked.supported("amdgcn-amd-amdhsa", "--offload-arch=gfx900")
    if not listed:
        raise NoAnswer("lists no AMD processor")
    steps = asked.dry_run("hip", "--offload-arch=gfx900")
    added: tuple[str, ...] = ()
    if "cannot find ROCm device library" in steps and start.driver == "clang":
        for options in _ways_to_device_libraries(start.compiler, steps, environ):
            retried = replace(asked, options=(*options, *asked.options)).dry_run("hip", "--offload-arch=gfx900")
            if "cannot find ROCm device library" not in retried:
                steps, added = retried, options
                break

    libraries = _device_libraries(steps)
    lacking = {name for name in listed if libraries and not (libraries / f"oclc_isa_version_{name[3:]}.bc").exists()}
    program = _real_clang(steps) or start.compiler
    known = ask(program, "--help-hidden", environ=environ, check=False)
    spirv = asked.dry_run("hip", f"--offload-arch={SPIRV}", "-nogpulib")
    translator = re.search(r'(?m)^ "([^"]*llvm-spirv[^"]*)"', spirv)
    translates = bool(translator and shutil.which(translator[1], path=environ.get("PATH")))
    has_spirv = "spirv64" in spirv and (translates or "-use-spirv-backend" in known)
    found = re.search(r"Found HIP installation: (.*), version (\d+)\.(\d+)", steps)
    runtime = Path(found[1]) if found and Path(found[1], "include/hip/hip_runtime.h").exists() else None
    stated = re.search(r"HIP version: (\d+)\.(\d+)", start.banner)
    numbers = stated.groups() if stated else found.groups()[1:] if found and runtime else ()
    major = re.search(r"clang version (\d+)", start.banner)
    return replace(
        start,
        version=Release(*map(int, numbers)) if numbers else None,
        architectures=frozenset((listed - lacking) | ({SPIRV} if has_spirv else set())),
        root=runtime if start.driver == "hipcc" and runtime else start.compiler.parent.parent,
        options=(*added, *start.options),
        environment=AMD_ENVIRONMENT,
        host_options=("-D__HIP_PLATFORM_AMD__=1", *_include_option(runtime)),
        library_dirs=tuple(folder for name in ("lib", "lib64") if runtime and _holds_runtime(folder := runtime / name)),
        clang=Clang(
            program,
            runtime=runtime,
            device_libraries=libraries,
            lacks_device_libraries="cannot find ROCm device library" in steps,
            without_library=frozenset(lacking),
            compresses="--offload-compress" in known,
            needs_code_object_option=bool(major and int(major[1]) < AMD["generic-code-object"]["default-from-clang"]),
            needs_spirv_backend=not translates,
        ),
    )


def _include_option(runtime: Path | None) -> list[str]:
    return [f"-I{runtime / 'include'}"] if runtime and runtime != Path("/usr") else []


def _holds_runtime(folder: Path) -> bool:
    return (folder / "libamdhip64.so").exists()


def _commands(steps: str) -> Iterator[list[str]]:
    for line in re.findall(r'(?m)^ ".*$', steps):
        with suppress(ValueError):
            yield shlex.split(line)


def _real_clang(steps: str) -> Path | None:
    program = next((Path(words[0]) for words in _commands(steps) if words[1:2] == ["-cc1"]), None)
    for_cxx = program.with_name("clang++") if program else None
    return for_cxx if for_cxx and for_cxx.exists() else program


def _device_libraries(steps: str) -> Path | None:
    return next((Path(word).parent for words in _commands(steps) for word in words if word.endswith("ocml.bc")), None)


def _ways_to_device_libraries(clang: Path, steps: str, environ: Mapping[str, str]) -> Iterator[tuple[str, ...]]:
    """hipcc knows where they are in layouts that clang does not, such as Debian's."""
    homes = [environ.get(name) for name in ("ROCM_PATH", "CONDA_PREFIX")]
    folders = [Path(home, inner, "amdgcn/bitcode") for home in homes if home for inner in ("", "lib", "lib/llvm")]
    for folder in [*map(Path, filter(None, [environ.get("DEVICE_LIB_PATH")])), *folders]:
        if (folder / "ocml.bc").exists():
            yield (f"--rocm-device-lib-path={folder}",)
    if hipcc := shutil.which("hipcc", path=os.pathsep.join([str(clang.parent), environ.get("PATH", "")])):
        with suppress(NoAnswer):
            theirs = _Asked(Path(hipcc), (), environ).dry_run("hip", "--offload-arch=gfx900")
            runtime = re.search(r"Found HIP installation: (.*), version (\S+)", theirs)
            # Device libraries are bitcode, made for one release of clang.
            if runtime and _real_clang(theirs) == _real_clang(steps) and (folder_found := _device_libraries(theirs)):
                yield (
                    f"--rocm-path={runtime[1]}",
                    f"--hip-version={runtime[2]}",
                    f"--rocm-device-lib-path={folder_found}",
                )


def describe_cuda(start: Toolkit, flags: Sequence[str], environ: Mapping[str, str]) -> Toolkit:
    """Clang compiles to PTX by itself, and takes its headers and ptxas from a CUDA toolkit."""
    assert start.compiler
    given = locating_options([*start.options, *flags])
    home = environ.get("CUDA_HOME") or environ.get("CUDA_PATH")
    added = (f"--cuda-path={home}",) if home and not any(option.startswith("--cuda-path") for option in given) else ()
    asked = _Asked(start.compiler, (*added, *given), environ)
    steps = asked.dry_run("cuda")
    found = re.search(r"Found CUDA installation: (.*), version", steps)
    ptxas = next((Path(words[0]) for words in _commands(steps) if Path(words[0]).stem == "ptxas"), None)
    if not found or not ptxas:
        raise NoAnswer("finds no CUDA toolkit to take ptxas from; set CUDA_HOME to one")
    assembled = architectures_in(ask(ptxas, "--help", environ=environ))
    offered = assembled & {name.removeprefix("sm_") for name in asked.supported("nvptx64-nvidia-cuda")}
    # The code generator knows some names that clang's driver refuses.
    while refused := set(re.findall(r"architecture:? '?sm_(\w+)", _errors(asked, offered))) & offered:
        offered -= refused
    if not offered:
        raise NoAnswer(f"and {ptxas} have no GPU architecture in common")
    root = Path(found[1])
    default = re.search(r'"-target-cpu" "sm_(\d+)"', steps)
    folders = [root, *root.glob("targets/*")]
    return replace(
        start,
        version=release_in(ask(ptxas, "--version", environ=environ)),
        architectures=frozenset(offered),
        root=root,
        default_architecture=default[1] if default else None,
        options=(*added, *start.options),
        host_options=tuple(f"-I{folder / 'include'}" for folder in folders if (folder / "include").is_dir()),
        library_dirs=tuple(
            folder / name for folder in folders for name in ("lib64", "lib") if (folder / name).is_dir()
        ),
        clang=Clang(start.compiler),
    )


def _errors(asked: _Asked, architectures: set[str]) -> str:
    steps = asked.dry_run("cuda", *(f"--offload-arch=sm_{name}" for name in sorted(architectures)))
    return "\n".join(re.findall(r"error: .*", steps))
