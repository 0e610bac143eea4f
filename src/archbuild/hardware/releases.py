"""What each CUDA release can emit, and the drivers that its code needs."""

from functools import cache

from archbuild.hardware.facts import NVIDIA, Release
from archbuild.hardware.gpus import FORMER_NUMBERS, known_gpus

_JIT_DRIVERS: dict[Release, str] = {Release.parse(name): branch for name, branch in NVIDIA["releases"].items()}

CUDA_RELEASES = tuple(sorted(_JIT_DRIVERS))
THREADS_SINCE = Release.parse(NVIDIA["threads"]["since"])
COMPRESS_MODE_SINCE = Release.parse(NVIDIA["compression"]["since"])
COMPRESS_MODE_DRIVER: str = NVIDIA["compression"]["driver"]


@cache
def cuda_architectures(release: Release) -> frozenset[str]:
    """The architectures of a release as its compiler spells them, such as "89" and "90a"."""
    names = set()
    for gpu in known_gpus("cuda"):
        if gpu.last_cuda and release > gpu.last_cuda:
            continue
        former, until = FORMER_NUMBERS.get(gpu, (0, None))
        number = former if until and release <= until else gpu.number
        names |= {f"{number}{suffix}" for suffix, first in gpu.first_cuda.items() if release >= first}
    return frozenset(names)


@cache
def release_of_ptx(major: int, minor: int) -> Release:
    """The first CUDA release that reads this version of PTX."""
    irregular = NVIDIA["ptx-versions"]["irregular"].get(f"{major}.{minor}")
    return Release.parse(irregular) if irregular else Release(major + NVIDIA["ptx-versions"]["offset"], minor)


def driver_needed(release: Release, *, jit: bool) -> tuple[Release, str | None]:
    """The CUDA version that a driver must support to run this release's code, and its branch where known."""
    sass_branch: str | None = NVIDIA["sass-drivers"].get(str(release.major))
    if not jit and (sass_branch or release > CUDA_RELEASES[-1]):
        return Release(release.major, 0), sass_branch
    return release, _JIT_DRIVERS.get(release) or None
