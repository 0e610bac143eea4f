"""Converts the build.toml of Hugging Face's kernel-builder."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from archbuild.config.spellings import parse_targets
from archbuild.config.table import Table
from archbuild.hardware.facts import PLATFORMS, Platform
from archbuild.hardware.gpus import known_gpus
from archbuild.hardware.images import AMD_MODES, AmdImage
from archbuild.model.project import GPU_SUFFIXES
from archbuild.model.target import Target
from archbuild.probing.proposal import Proposal
from archbuild.wording import series

FILE_NAME = "build.toml"
_BACKENDS: dict[str, tuple[Platform, ...]] = {"cuda": ("cuda",), "rocm": ("hip",), "cuda-hipify": PLATFORMS}
_LIST_KEYS: dict[Platform, str] = {"cuda": "cuda-capabilities", "hip": "rocm-archs"}
_CONVERTED = ("backend", "language", "src", "cuda-flags", "hip-flags", "cuda-minver", *_LIST_KEYS.values())


@dataclass(frozen=True)
class _Kernel:
    table: Table
    sources: list[str]
    images: dict[Platform, list[Target]]
    """For each of its platforms; an empty list stands for every GPU."""


def convert(path: Path, targets: list[str]) -> Proposal | None:
    """None if the file is another tool's."""
    document = Table.load(path, FILE_NAME)
    if "kernel" not in document:
        return None
    notes: list[str] = []
    tables = {name: document.table("kernel").table(name) for name in document.table("kernel")}
    kernels = {name: kernel for name, table in tables.items() if (kernel := _read(name, table, notes))}
    lists = [found for kernel in kernels.values() for found in kernel.images.values()]
    if not targets:
        named = sorted({gpu for found in lists for target in found for gpu in target.listed})
        targets = [*([] if all(lists) else ["all-major"]), *map(str, named)]
    platforms = {platform for kernel in kernels.values() for platform in kernel.images}
    general = document.table("general")
    floor = general.string("cuda-minver", numbers=True) or general.table("cuda").string("minver", numbers=True)
    groups = {name: dict(_settings(kernel, platforms, floor)) for name, kernel in kernels.items()}
    return Proposal(targets, groups, notes)


def _read(name: str, table: Table, notes: list[str]) -> _Kernel | None:
    backend = table.string("backend") or table.string("language") or "cuda"
    sources = [source for source in table.strings("src") if source.endswith(GPU_SUFFIXES)]
    if backend not in _BACKENDS or not sources:
        notes.append(f"kernel.{name} is left out: it has no CUDA or HIP source.")
        return None
    if others := [key for key in table if key not in _CONVERTED]:
        notes.append(f"kernel.{name}: {series(others)} must be given to the build system itself.")
    images = {}
    for platform in _BACKENDS[backend]:
        key = _LIST_KEYS[platform]
        listed = parse_targets(";".join(table.strings(key, numbers=True)), table.place(key))
        gone = [t for t in listed if isinstance(t.sass, AmdImage) and t.sass.processor not in AMD_MODES]
        notes += [f"kernel.{name}: archbuild does not know {series(gone)}, so that is left out."] if gone else []
        images[platform] = [target for target in listed if target not in gone]
    return _Kernel(table, sources, images)


def _settings(kernel: _Kernel, platforms: set[Platform], floor: str) -> Iterator[tuple[str, object]]:
    yield "sources", kernel.sources
    if any(kernel.images.values()):
        spelt = (map(str, found) if found else _every_gpu(platform) for platform, found in kernel.images.items())
        yield "images", [entry for entries in spelt for entry in entries]
    elif others := platforms - set(kernel.images):
        yield "exclude-gpus", [str(gpu) for platform in others for gpu in known_gpus(platform)]
    if "cuda" in kernel.images and (minimum := kernel.table.string("cuda-minver", numbers=True) or floor):
        yield "min-toolkit", {"cuda": ".".join(minimum.split(".")[:2])}
    if flags := {platform: found for platform in kernel.images if (found := kernel.table.strings(f"{platform}-flags"))}:
        yield "flags", flags


def _every_gpu(platform: Platform) -> list[str]:
    return list(map(str, known_gpus(platform)))
