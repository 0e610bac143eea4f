"""The hazards between files that have different images."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations

from archbuild.binaries.elf import Symbols
from archbuild.binaries.names import plain_name
from archbuild.hardware.gpus import Gpu
from archbuild.model.diagnostic import Diagnostic
from archbuild.probing.listings import VERSIONED_NAMESPACE
from archbuild.probing.probe import Probe
from archbuild.wording import series


def check_links(probes: Sequence[Probe]) -> Iterator[Diagnostic]:
    """Takes all the files for linked together, since it cannot know which are."""
    built = [probe for probe in probes if probe.planned.built]
    yield from _shared_stubs([probe for probe in built if probe.compiler.shares_template_stubs(probe.options)])
    yield from _crossing_types([probe for probe in built if probe.compiler.names_types_by_images])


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
        cure = "Put the template in an unnamed namespace, or give the files the same declarations"
        if flags := files[0].compiler.flags_for_own_stubs():
            cure += f", or set flags = {flags} for them"
        yield Diagnostic(
            "shared-stub",
            "error",
            f"{series(_names(files))} have different images, and each instantiates the kernel {plain_name(symbol)}.",
            _names(files),
            cost="They share one host stub, so a launch from one file may run the other's code.",
            cure=f"{cure}.",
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
    last_name = plain_name(symbol).rpartition("::")[2]
    return f"{last_name}I" in symbol and "Ev" in symbol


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
                cure="Pass plain pointers between them, or give both the same declarations.",
            )


def _symbols_with_thrust_types(probe: Probe) -> Symbols:
    """Without the part of each that names the images, so that those of two files can be compared."""

    def unversioned(names: Iterable[str]) -> frozenset[str]:
        return frozenset(VERSIONED_NAMESPACE.sub("", name) for name in names if VERSIONED_NAMESPACE.search(name))

    symbols = probe.symbols(probe.planned.device_images[0])
    return Symbols(unversioned(symbols.defined), unversioned(symbols.undefined))


def _architectures(probe: Probe) -> frozenset[Gpu | None]:
    """What __CUDA_ARCH_LIST__ holds: numbers, without suffixes."""
    return frozenset(image.gpu for image in probe.planned.device_images)
