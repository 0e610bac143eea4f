"""Finds host code that reads __CUDA_ARCH_LIST__, for `check`. With no link to look at, it takes all files for one."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from archbuild.analysis.probe import Probe
from archbuild.audit.suspicions import reads_arch_list
from archbuild.compilers.preprocessed import ARCH_LIST, read_output
from archbuild.files import from_here
from archbuild.hardware.gpus import Gpu
from archbuild.model.diagnostic import Diagnostic
from archbuild.sources.lexer import without_comments_and_strings
from archbuild.wording import some_files

_LIBRARIES_THAT_TAKE_CARE = {"cub", "thrust"}
"""They read the list too, but keep each list's code in a namespace of its own. A project may have its own copy."""


def _names(probes: Iterable[Probe]) -> tuple[str, ...]:
    return tuple(probe.source.name for probe in probes)


def check_readers_of_arch_list(probes: Sequence[Probe]) -> Iterator[Diagnostic]:
    """Host code that picks a kernel by the list takes its own file's list for that of every file."""
    probes = [probe for probe in probes if probe.planned.built and probe.toolkit.platform == "cuda"]
    if len(set(map(_architectures, probes))) < 2:
        return
    reads_it = cache(_reads_arch_list)
    readers = []
    locations: dict[str, None] = {}
    for probe in probes:
        if paths := list(filter(reads_it, probe.own_files(probe.planned.device_images[0]))):
            readers.append(probe)
            locations.update(dict.fromkeys(map(from_here, paths)))
    if not readers:
        return

    # One file is enough to name for each list.
    examples = {_architectures(probe): probe for probe in reversed(readers)}
    start = f"The code of {some_files(locations)} reads {ARCH_LIST}, the GPUs that the file at hand is compiled for"
    fix = "Ask archbuild_<group>_runs_on() instead, or give all of these files the same declarations."
    if len(examples) > 1:
        summary = f"{start}. That list differs between {some_files(sorted(_names(examples.values())))}."
        cost = "The linker keeps one copy of an inline function, so one file's list may decide what another launches."
        yield Diagnostic("shared-arch-list", "error", summary, _names(readers), cost=cost, fix=fix)
    else:
        others = [probe for probe in probes if _architectures(probe) not in examples]
        summary = f"{start}. That says nothing of the kernels in {some_files(_names(others))}, whose list is another."
        yield Diagnostic("shared-arch-list", "note", summary, _names(readers), fix=fix)


def _reads_arch_list(path: str) -> bool:
    if _LIBRARIES_THAT_TAKE_CARE.intersection(Path(path).parent.parts) or not Path(path).is_file():
        return False
    text = read_output(Path(path))
    return ARCH_LIST in text and reads_arch_list(without_comments_and_strings(text))


def _architectures(probe: Probe) -> frozenset[Gpu | None]:
    """What __CUDA_ARCH_LIST__ holds: numbers, without suffixes."""
    return frozenset(image.gpu for image in probe.planned.device_images)
