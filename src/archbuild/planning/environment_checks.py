"""Checks a plan against what lies around it: the list's origin, the toolkit, other flags and the local GPUs."""

import re
from collections.abc import Iterable, Iterator, Sequence

from archbuild.hardware.facts import Release
from archbuild.hardware.features import has, provides
from archbuild.hardware.images import AmdImage, coverage, in_order, pick
from archbuild.hardware.releases import driver_needed
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import Settings
from archbuild.model.target import Target, TargetList
from archbuild.model.toolkit import Machine, Toolkit
from archbuild.planning.base import Base
from archbuild.planning.selection import excluded_gpus
from archbuild.planning.shortfalls import Batch
from archbuild.wording import series, some_files

_ARCH_OPTION = re.compile(
    r"(-gencode|--generate-code|-arch|--gpu-architecture|-code|--gpu-code"
    r"|--(?:no-)?offload-arch|--(?:no-)?cuda-gpu-arch|--amdgpu-target)(=.*)?"
)


def split_arch_flags(flags: Iterable[str]) -> tuple[list[str], list[str]]:
    """Parts the options that choose architectures, each joined with its value, from all the others."""
    arch: list[str] = []
    others: list[str] = []
    words = iter(flags)
    for word in words:
        if match := _ARCH_OPTION.fullmatch(word):
            arch.append(word if match[2] else f"{word} {next(words, '')}".strip())
        else:
            others.append(word)
    return arch, others


def check_stray_flags(place: str, flags: Iterable[str]) -> Iterator[Diagnostic]:
    if stray := split_arch_flags(flags)[0]:
        yield Diagnostic.of(
            "warning",
            "stray-arch-flag",
            f"{place} holds {series(stray, limit=3)}, which chooses GPUs behind archbuild's back.",
            "Files get images that the plan does not show, and a kernel may be hollow in them.",
            "Remove it, and name the GPU in the target list.",
        )


def check_origin(targets: TargetList, settings: Settings, base: Base, machine: Machine) -> Iterator[Diagnostic]:
    cure = "Set `targets` in [tool.archbuild], or ARCHBUILD_TARGETS."
    if targets.kind == "guess" or (targets.kind == "machine" and machine.cibuildwheel):
        yield Diagnostic.of(
            "warning" if machine.cibuildwheel else "note",
            "targets-guessed",
            f"No targets are set, so archbuild took {targets.origin}: {series(base.targets)}.",
            "That may cover other GPUs than the users of this build have.",
            cure,
        )
    if targets.kind == "customary" and machine.cibuildwheel and settings.targets:
        own = (e for e in settings.targets.entries if isinstance(e, Target) and e.platform == base.toolkit.platform)
        if lost := sorted({gpu for target in own for gpu in target.listed} - base.wanted):
            yield Diagnostic.of(
                "warning",
                "target-dropped",
                f"{targets.origin} overrides pyproject.toml, and leaves out {series(gpu.described for gpu in lost)}.",
                "The wheel will lack GPUs that the project lists.",
                f"Unset {targets.origin}, or set ARCHBUILD_TARGETS if the shorter list is meant.",
            )


def check_toolkit(toolkit: Toolkit) -> Iterator[Diagnostic]:
    if toolkit.foreign_parts:
        parts = series(f"{part} from {release}" for part, release in toolkit.foreign_parts)
        yield Diagnostic.of(
            "warning",
            "mixed-toolkit",
            f"{toolkit.compiler} is from {toolkit}, but uses {parts}.",
            'Compiles can fail with "Unsupported .version", or build against the wrong runtime.',
            f"Install one release whole; with pip, cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]=={toolkit.version}.*",
        )


def driver_cure(toolkit: Toolkit, driver: Release | None, *, jit: bool) -> str | None:
    """What to do if a driver for this CUDA release cannot run the toolkit's SASS, or with `jit` its PTX."""
    needed, branch = driver_needed(toolkit.release, jit=jit)
    if not driver or driver >= needed:
        return None
    newer = f"driver {branch} or later" if branch else f"a driver for CUDA {needed}"
    return f"Install {newer}, or build with CUDA {driver} or earlier."


def check_local_gpus(batches: Sequence[Batch], base: Base, machine: Machine) -> Iterator[Diagnostic]:
    if machine.ci or not machine.gpus:
        return
    toolkit = base.toolkit
    for gpu in sorted(set(machine.gpus) - base.wanted):
        # A wanted GPU that goes unserved has a diagnostic of its own.
        missed = [
            name
            for batch in batches
            if has(gpu, batch.recipe.needs)
            and gpu not in excluded_gpus(batch.recipe)
            and not provides(pick(batch.images, gpu), batch.recipe.needs, toolkit.version)
            and not (batch.recipe.images and pick(base.images, gpu))
            for name in batch.files
        ]
        if missed:
            yield Diagnostic.of(
                "warning",
                "local-gpu-uncovered",
                f"This machine's GPU, {gpu.described}, is not among the targets.",
                f"The kernels of {some_files(dict.fromkeys(missed))} will not run here.",
                f"Add {gpu} to the list, or set ARCHBUILD_TARGETS=native.",
            )
    for local in machine.target_ids:
        built = [
            image for image in base.images if isinstance(image, AmdImage) and local.gpu and image.runs_on(local.gpu)
        ]
        if built and not any(set(image.modes) <= set(local.modes) for image in built):
            yield Diagnostic.of(
                "warning",
                "local-gpu-uncovered",
                f"This machine's GPU runs as {local}, and the targets have only {series(in_order(built))} for it.",
                "The kernels will not load here in that mode.",
                f"List {local.processor} without modes, or add this one.",
            )
    if toolkit.platform == "cuda" and machine.driver:
        jit = any(coverage(batch.images, gpu) == "jit" for batch in batches for gpu in machine.gpus)
        if cure := driver_cure(toolkit, machine.driver, jit=jit):
            yield Diagnostic.of(
                "warning",
                "driver-too-old",
                f"This machine's driver supports CUDA {machine.driver}, "
                f"and cannot {'JIT-compile PTX' if jit else 'run code'} from {toolkit}.",
                "The build will succeed, but its kernels will not launch here.",
                cure,
            )
