"""Converts the build.toml of Hugging Face's kernel-builder."""

from dataclasses import dataclass
from pathlib import Path

from archbuild.analysis.proposal import Proposal
from archbuild.config.keys import GroupKeys
from archbuild.config.table import Table
from archbuild.config.targets import parse_targets
from archbuild.hardware.facts import PLATFORMS, Platform
from archbuild.hardware.gpus import known_gpus
from archbuild.hardware.images import AmdImage
from archbuild.model.project import GPU_SUFFIXES
from archbuild.model.target import Target
from archbuild.wording import series

FILE_NAME = "build.toml"
_BACKENDS: dict[str, tuple[Platform, ...]] = {"cuda": ("cuda",), "rocm": ("hip",), "cuda-hipify": ("cuda", "hip")}
_CONVERTED = ("backend", "language", "src", "cuda-flags", "hip-flags", "cuda-minver", "cuda-capabilities", "rocm-archs")


@dataclass(frozen=True)
class _Kernel:
    """One `[kernel.NAME]` table of theirs."""

    table: Table
    sources: list[str]
    lists: dict[Platform, list[Target]]
    """The GPUs for each of its platforms. An empty list stands for every GPU."""


def convert(path: Path, targets: list[str]) -> Proposal | None:
    """Proposes a table for a build.toml, or gives None if that is another tool's.

    With no `targets`, the list has the GPUs that the kernels name.
    """
    document = Table.load(path, FILE_NAME)
    if "kernel" not in document:
        return None
    notes: list[str] = []
    kernels = {}
    for name in document.table("kernel"):
        if kernel := _read_kernel(name, document.table("kernel").table(name), notes):
            kernels[name] = kernel

    platforms = {platform for kernel in kernels.values() for platform in kernel.lists}
    general = document.table("general")
    oldest_cuda = general.string("cuda-minver", numbers=True) or general.table("cuda").string("minver", numbers=True)
    groups = {name: _group(kernel, platforms, oldest_cuda) for name, kernel in kernels.items()}
    return Proposal(targets or _named_targets(list(kernels.values())), groups, notes)


def _list_key(platform: Platform) -> str:
    match platform:
        case "cuda":
            return "cuda-capabilities"
        case "hip":
            return "rocm-archs"


def _read_kernel(name: str, table: Table, notes: list[str]) -> _Kernel | None:
    backend = table.string("backend") or table.string("language") or "cuda"
    sources = [source for source in table.strings("src") if source.endswith(GPU_SUFFIXES)]
    if backend not in _BACKENDS or not sources:
        notes.append(f"kernel.{name} is left out: it has no CUDA or HIP source.")
        return None
    if others := [key for key in table if key not in _CONVERTED]:
        notes.append(f"kernel.{name}: {series(others)} must be given to the build system itself.")

    lists = {}
    for platform in _BACKENDS[backend]:
        key = _list_key(platform)
        listed = parse_targets(";".join(table.strings(key, numbers=True)), table.location(key))
        # Their lists often have GPU targets that AMD has since withdrawn, such as gfx940.
        unknown = [target for target in listed if isinstance(target.sass, AmdImage) and not target.sass.known]
        if unknown:
            notes.append(f"kernel.{name}: archbuild does not know {series(unknown)}, so that is left out.")
        lists[platform] = [target for target in listed if target not in unknown]
    return _Kernel(table, sources, lists)


def _named_targets(kernels: list[_Kernel]) -> list[str]:
    lists = [listed for kernel in kernels for listed in kernel.lists.values()]
    gpus = {gpu for listed in lists for target in listed for gpu in target.listed}
    names = [str(gpu) for gpu in sorted(gpus)]
    return names if all(lists) else ["all-major", *names]


def _group(kernel: _Kernel, all_platforms: set[Platform], oldest_cuda: str) -> dict[str, object]:
    group: dict[str, object] = {GroupKeys.sources.name: kernel.sources}
    other_platforms = [platform for platform in PLATFORMS if platform in all_platforms and platform not in kernel.lists]
    if any(kernel.lists.values()):
        images: list[str] = []
        for platform, listed in kernel.lists.items():
            images += map(str, listed or known_gpus(platform))
        group[GroupKeys.images.name] = images
    elif other_platforms:
        group[GroupKeys.exclude_gpus.name] = [str(gpu) for other in other_platforms for gpu in known_gpus(other)]

    minimum = kernel.table.string("cuda-minver", numbers=True) or oldest_cuda
    if "cuda" in kernel.lists and minimum:
        major_and_minor = minimum.split(".")[:2]
        group[GroupKeys.min_toolkit.name] = {"cuda": ".".join(major_and_minor)}
    flags = {platform: kernel.table.strings(f"{platform}-flags") for platform in kernel.lists}
    if any(flags.values()):
        group[GroupKeys.flags.name] = {platform: options for platform, options in flags.items() if options}
    return group
