"""The hazards between files that have different images."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import permutations
from pathlib import Path

from archbuild.analysis.listings import VERSIONED_NAMESPACE
from archbuild.analysis.preprocessed import ARCH_LIST, read_output
from archbuild.analysis.probe import Probe
from archbuild.binaries.names import last_name, plain_name
from archbuild.binaries.symbols import Symbols
from archbuild.files import from_here
from archbuild.hardware.gpus import Gpu
from archbuild.model.diagnostic import Diagnostic
from archbuild.sources.lexer import without_comments_and_strings
from archbuild.wording import series, some_files

_ASKS_IF_IT_IS_DEFINED = re.compile(rf"\b(?:defined|ifn?def)[\s(]*{ARCH_LIST}")
_LIBRARIES_THAT_TAKE_CARE = {"cub", "thrust"}
"""They read the list too, but keep each list's code in a namespace of its own. A project may have its own copy."""


def check_links(probes: Sequence[Probe]) -> Iterator[Diagnostic]:
    """Takes all the files for linked together, since it cannot know which are."""
    built = [probe for probe in probes if probe.planned.built]
    yield from _shared_stubs([probe for probe in built if probe.compiler.shares_template_stubs(probe.options)])
    with_lists = [probe for probe in built if probe.compiler.names_types_by_images]
    yield from _crossing_types(with_lists)
    yield from _readers_of_arch_list(with_lists)


def _names(probes: Iterable[Probe]) -> tuple[str, ...]:
    return tuple(probe.source.name for probe in probes)


def _shared_stubs(probes: Sequence[Probe]) -> Iterator[Diagnostic]:
    """Host code launches a kernel through a stub. The linker keeps one stub of a template, with one file's images."""
    owners: dict[str, list[Probe]] = defaultdict(list)
    for probe in probes:
        for symbol in sorted(_shared_kernels(probe)):
            owners[symbol].append(probe)
    # One kernel is enough to name for each set of files.
    examples: dict[tuple[Probe, ...], str] = {}
    for symbol, sharing in owners.items():
        images_differ = len({probe.planned.device_images for probe in sharing}) > 1
        if images_differ and _is_template(symbol):
            examples[tuple(sharing)] = symbol

    for files, symbol in examples.items():
        fix = "Put the template in an unnamed namespace, or give the files the same declarations"
        if flags := files[0].compiler.flags_for_own_stubs():
            fix += f", or set flags = {flags} for them"
        yield Diagnostic(
            "shared-stub",
            "error",
            f"{series(_names(files))} have different images, and each instantiates the kernel {plain_name(symbol)}.",
            _names(files),
            cost="They share one host stub, so a launch from one file may run the other's code.",
            fix=f"{fix}.",
        )


def _shared_kernels(probe: Probe) -> set[str]:
    symbols: set[str] = set()
    for image in probe.planned.device_images:
        if listing := probe.listed(image).listing:
            symbols |= listing.shared_kernels
    return symbols


def _is_template(symbol: str) -> bool:
    """Any other kernel that two files define belongs to two binaries, or the link would fail.

    In a mangled name, template arguments follow the last name after an I, and then comes the return type, void.
    """
    return f"{last_name(symbol)}I" in symbol and "Ev" in symbol


def _crossing_types(probes: Sequence[Probe]) -> Iterator[Diagnostic]:
    """A function that takes a Thrust type has another symbol in a file with other images."""
    users = [probe for probe in probes if probe.preprocessed(probe.planned.device_images[0]).uses_thrust]
    if len(set(map(_architectures, users))) < 2:
        return
    symbols = dict(zip(users, users[0].pool.map(_symbols_with_thrust_types, users), strict=True))
    for caller, callee in permutations(users, 2):
        crossing = symbols[caller].undefined & symbols[callee].defined
        if crossing and _architectures(caller) != _architectures(callee):
            function = plain_name(min(crossing))
            yield Diagnostic(
                "shared-stub",
                "error",
                f"{caller.source.name} calls {function} in {callee.source.name} with a Thrust or CUB type.",
                _names([caller, callee]),
                cost="Their images differ, and so do the names of those types, so the call will not link.",
                fix="Pass plain pointers between them, or give both the same declarations.",
            )


def _symbols_with_thrust_types(probe: Probe) -> Symbols:
    """Without the part of each that names the images, so that those of two files can be compared."""

    def unversioned(names: Iterable[str]) -> frozenset[str]:
        return frozenset(VERSIONED_NAMESPACE.sub("", name) for name in names if VERSIONED_NAMESPACE.search(name))

    symbols = probe.symbols(probe.planned.device_images[0])
    return Symbols(unversioned(symbols.defined), unversioned(symbols.undefined))


def _readers_of_arch_list(probes: Sequence[Probe]) -> Iterator[Diagnostic]:
    """Host code that picks a kernel by the list takes its own file's list for that of every file."""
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
    return ARCH_LIST in text and ARCH_LIST in _ASKS_IF_IT_IS_DEFINED.sub("", without_comments_and_strings(text))


def _architectures(probe: Probe) -> frozenset[Gpu | None]:
    """What __CUDA_ARCH_LIST__ holds: numbers, without suffixes."""
    return frozenset(image.gpu for image in probe.planned.device_images)
