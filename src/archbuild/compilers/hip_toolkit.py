"""Asks clang, or a hipcc in front of it, which HIP installation it uses and what it can emit."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from archbuild import log
from archbuild.compilers.clang import ClangQuery, DryRun
from archbuild.hardware.facts import Release
from archbuild.hardware.images import SPIRV
from archbuild.machine.process import NoAnswer, ask

SDK_DIRS = ("_rocm_sdk_devel", "_rocm_sdk_core")
"""The directories of AMD's wheels. The first, which alone can link, appears when `rocm-sdk init` has run."""
RUNTIME_LIBRARY = "libamdhip64.so"

_ANY_GPU_TARGET = "--offload-arch=gfx900"
"""Given no GPU target, hipcc goes looking for GPUs. Every clang has this one."""
_BARE_DEVICE_CODE = (_ANY_GPU_TARGET, "--cuda-device-only", "-nogpuinc", "-nogpulib", "-c", "-x", "hip", os.devnull)


def is_hipcc(banner: str) -> bool:
    return "HIP version: " in banner


def for_amd(environ: Mapping[str, str]) -> dict[str, str]:
    """The environment for hipcc.

    Without HIP_PLATFORM, hipcc hands over to nvcc wherever it finds CUDA and no AMD GPU.
    """
    return {"HIP_PLATFORM": "amd", **environ}


@dataclass(frozen=True)
class Installation:
    """What a clang finds when it compiles HIP."""

    dry_run: DryRun
    added: tuple[str, ...] = ()
    """The options of archbuild's own with which it finds that."""

    @property
    def lacks_device_libraries(self) -> bool:
        """Device libraries hold the GPU's maths functions and the like. Without them, clang compiles nothing."""
        return "cannot find ROCm device library" in self.dry_run.text

    @property
    def device_libraries(self) -> Path | None:
        for arguments in self.dry_run.commands:
            for argument in arguments:
                if argument.endswith("ocml.bc"):
                    return Path(argument).parent
        return None

    @property
    def home(self) -> Path | None:
        """The directory of HIP's headers and runtime. Clang also reports one that it only hopes for."""
        found = self._found
        return Path(found["home"]) if found and has_headers(Path(found["home"])) else None

    @property
    def version(self) -> Release | None:
        found = self._found
        return Release(int(found["major"]), int(found["minor"])) if found and self.home else None

    @property
    def _found(self) -> re.Match[str] | None:
        pattern = r"Found HIP installation: (?P<home>.*), version (?P<major>\d+)\.(?P<minor>\d+)"
        return re.search(pattern, self.dry_run.text)


def has_headers(home: Path) -> bool:
    return (home / "include/hip/hip_runtime.h").exists()


def listed_gpu_targets(query: ClangQuery) -> set[str]:
    return query.gpu_targets("amdgcn-amd-amdhsa", _ANY_GPU_TARGET)


def find_installation(query: ClangQuery, *, behind_hipcc: bool) -> Installation:
    """Lets clang look by itself, and helps it only where it finds nothing, or the wrong thing."""
    found = _look(query, ())
    sdk = sdk_home(query.program, found.dry_run.real_clang)
    # Clang falls back on the system's HIP, whose headers belong to another runtime than the wheels'.
    if sdk and has_headers(sdk) and not (found.home and sdk_home(found.home)):
        found = _look(query, (f"--rocm-path={sdk}",))
    if found.lacks_device_libraries and not behind_hipcc:
        for options in _ways_to_device_libraries(query, found, sdk):
            retried = _look(query, (*options, *found.added))
            if not retried.lacks_device_libraries:
                found = retried
                break
    log.debug("HIP is in %s, and its device libraries in %s.", found.home, found.device_libraries)
    return found


def _look(query: ClangQuery, added: tuple[str, ...]) -> Installation:
    found = Installation(query.with_options_first(added).dry_run(_ANY_GPU_TARGET), added)
    if not found.dry_run.commands and not found.lacks_device_libraries:
        raise NoAnswer("fails a dry run", found.dry_run.errors or found.dry_run.text)
    return found


def _ways_to_device_libraries(query: ClangQuery, found: Installation, sdk: Path | None) -> Iterator[tuple[str, ...]]:
    """Options that may lead clang to its device libraries, in layouts that it does not know."""
    environ = query.environ
    directories = [Path(environ["DEVICE_LIB_PATH"])] if environ.get("DEVICE_LIB_PATH") else []
    homes = [str(sdk or ""), environ.get("ROCM_PATH"), environ.get("CONDA_PREFIX")]
    for home in filter(None, homes):
        directories += [Path(home, inner, "amdgcn/bitcode") for inner in ("", "lib", "lib/llvm")]
    for directory in directories:
        if (directory / "ocml.bc").exists():
            yield (f"--rocm-device-lib-path={directory}",)

    # Debian's hipcc knows where they are, and its clang does not.
    hipcc = shutil.which("hipcc", path=os.pathsep.join([str(query.program.parent), environ.get("PATH", "")]))
    if hipcc:
        with suppress(NoAnswer):
            theirs = _look(ClangQuery(Path(hipcc), "hip", (), environ), ())
            # Device libraries are bitcode, made for one release of clang.
            if theirs.dry_run.real_clang == found.dry_run.real_clang:
                yield locating_options(theirs, theirs.version)


def locating_options(found: Installation, version: Release | None) -> tuple[str, ...]:
    """The options with which a bare clang finds what hipcc found."""
    locations = {"--rocm-path": found.home, "--rocm-device-lib-path": found.device_libraries, "--hip-version": version}
    return tuple(f"{option}={value}" for option, value in locations.items() if value)


def sdk_home(*paths: Path | None) -> Path | None:
    """If one of the paths lies in AMD's wheels, the directory there that a build should take HIP from."""
    for path in filter(None, paths):
        for directory in (path, *path.parents):
            if directory.name in SDK_DIRS:
                siblings = [directory.with_name(name) for name in SDK_DIRS]
                return next((home for home in siblings if runtime_dirs(home)), directory)
    return None


def runtime_dirs(home: Path, name: str = RUNTIME_LIBRARY) -> tuple[Path, ...]:
    """The directories of an installation that hold HIP's runtime library."""
    return tuple(directory for directory in (home / "lib", home / "lib64") if any(directory.glob(name)))


@dataclass(frozen=True)
class SpirvSupport:
    """The two ways in which clang can make SPIR-V."""

    has_translator: bool = False
    """Whether it finds the separate program llvm-spirv, which it uses by default."""
    has_backend: bool = False
    """Whether it has a generator of its own. That one crashes on HIP's headers."""
    known: bool = False
    """Whether it knows the target at all."""


def spirv_support(query: ClangQuery, help_text: str) -> SpirvSupport:
    dry_run = query.dry_run(f"--offload-arch={SPIRV}", "-nogpulib")
    if "spirv64" not in dry_run.text:
        return SpirvSupport()
    translators = [arguments[0] for arguments in dry_run.commands if "llvm-spirv" in Path(arguments[0]).name]
    found = [shutil.which(program, path=query.environ.get("PATH")) for program in translators]
    # A later clang may use its own generator unasked, and then starts no translator.
    return SpirvSupport(all(found), "-use-spirv-backend" in help_text, known=True)


def default_gpu_target(query: ClangQuery) -> str | None:
    """The GPU target that a source gets when no option names one."""
    match = re.search(r'"-target-cpu" "(gfx\w+)"', query.dry_run("-nogpulib").text)
    return match[1] if match else None


def code_object_version(query: ClangQuery) -> int:
    """The version of AMD's code object format that the compiler writes unasked. Vendors' clangs differ in this."""
    assembly = ask(query.program, "-S", *_BARE_DEVICE_CODE, "-o", "-", environ=query.environ)
    match = re.search(r"\.amdhsa_code_object_version (\d+)", assembly)
    # The directive is as old as version 6, so a compiler without it writes an earlier one.
    return int(match[1]) if match else 0


def compressed_bundle_version(query: ClangQuery) -> int:
    """The version of the format in which the compiler writes compressed bundles."""
    from archbuild.binaries.offload_bundle import compressed_version

    with tempfile.TemporaryDirectory(prefix="archbuild-") as directory:
        output = Path(directory, "bundle")
        said = ask(query.program, "--offload-compress", *_BARE_DEVICE_CODE, "-o", str(output), environ=query.environ)
        version = compressed_version(output.read_bytes()) if output.exists() else None
    if version is None:
        raise NoAnswer("writes no compressed bundle when it is asked to", said)
    return version
