"""What each toolkit release can emit, and the drivers and runtimes that its code needs."""

from functools import cache
from typing import NamedTuple

from archbuild.hardware.facts import AMD, NVIDIA, Release
from archbuild.hardware.gpus import FORMER_NUMBERS, Gpu, known_gpus

_JIT_DRIVERS: dict[Release, str] = {Release.parse(name): branch for name, branch in NVIDIA["releases"].items()}

CUDA_RELEASES = tuple(sorted(_JIT_DRIVERS))
THREADS_SINCE = Release.parse(NVIDIA["threads"]["since"])
COMPRESS_MODE_SINCE = Release.parse(NVIDIA["compression"]["since"])
COMPRESS_MODE_DRIVER: str = NVIDIA["compression"]["driver"]
JETSON_TAKES_OTHER_SASS_SINCE = Release.parse(NVIDIA["jetson-takes-other-sass"]["since"])
GENERIC_CODE_OBJECT_VERSION: int = AMD["generic-code-object"]["version"]
GENERIC_TARGETS_ROCM = Release.parse(AMD["generic-code-object"]["rocm"])
COMPRESSED_BUNDLE_ROCM = {int(version): Release.parse(rocm) for version, rocm in AMD["compressed-bundles"].items()}

COMPILER_WHEELS = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]"
"""What pip must be asked for to get a whole CUDA compiler. Without `crt` and `nvvm`, it would mix releases."""


class SccacheNeed(NamedTuple):
    """The oldest sccache that works with a CUDA release and later ones."""

    cuda: Release
    sccache: Release


SCCACHE_NEEDED = SccacheNeed(Release.parse(NVIDIA["sccache"]["cuda"]), Release.parse(NVIDIA["sccache"]["needed"]))


@cache
def cuda_architectures(release: Release) -> frozenset[str]:
    """The architectures of a release as its compiler spells them, such as "89" and "90a"."""
    names = set()
    for gpu in known_gpus("cuda"):
        if gpu.last_cuda and release > gpu.last_cuda:
            continue
        former = FORMER_NUMBERS.get(gpu)
        number = former.number if former and release <= former.until else gpu.number
        for suffix, first in gpu.first_cuda.items():
            if release >= first:
                names.add(f"{number}{suffix}")
    return frozenset(names)


def other_sass_taken_by(gpu: Gpu) -> list[int]:
    """The numbers of the SASS that a Jetson is said to run besides its own, in recent releases."""
    return list(NVIDIA["jetson-takes-other-sass"]["gpus"].get(str(gpu), ()))


def is_cuda_version(gpu: Gpu) -> bool:
    """Whether a number that is no known GPU's is that of a CUDA release. People mistake the one for the other."""
    return gpu.platform == "cuda" and not gpu.known and Release(gpu.major, gpu.minor) in CUDA_RELEASES


@cache
def release_of_ptx(major: int, minor: int) -> Release:
    """The first CUDA release that reads this version of PTX."""
    irregular = NVIDIA["ptx-versions"]["irregular"].get(f"{major}.{minor}")
    if irregular:
        return Release.parse(irregular)
    return Release(major + NVIDIA["ptx-versions"]["offset"], minor)


class DriverNeed(NamedTuple):
    """The oldest NVIDIA driver that will do."""

    release: Release
    """The CUDA release that it must support."""
    branch: str | None
    """Its own version number, where that is known."""


def driver_needed(release: Release, *, jit: bool) -> DriverNeed:
    """The oldest driver that runs this release's SASS or, with `jit`, compiles its PTX."""
    # From CUDA 11 on, SASS runs on any driver of its major release. PTX always needs the very release.
    sass_branch: str | None = NVIDIA["sass-drivers"].get(str(release.major))
    if not jit and (sass_branch or release > CUDA_RELEASES[-1]):
        return DriverNeed(Release(release.major, 0), sass_branch)
    return DriverNeed(release, _JIT_DRIVERS.get(release) or None)


ZSTD_DRIVER = DriverNeed(Release.parse(NVIDIA["compression"]["driver-release"]), COMPRESS_MODE_DRIVER)


def driver_that_knows(gpu: Gpu) -> DriverNeed | None:
    """The first driver for a GPU came with the first toolkit for it. None for a GPU that the data lacks."""
    first = gpu.first_cuda.get("")
    return driver_needed(first, jit=True) if first else None


def release_of_driver(branch: int) -> Release:
    """The newest CUDA release that a driver branch supports. One after all known branches is taken to support all."""
    branches = {release: int(text) for release, text in _JIT_DRIVERS.items() if text}
    if branch > max(branches.values()):
        return CUDA_RELEASES[-1]
    return max((release for release, first in branches.items() if first <= branch), default=Release(0, 0))
