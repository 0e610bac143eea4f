"""The hazards between files that have different images."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from archbuild.binaries.names import plain_name
from archbuild.hardware.facts import NVIDIA, Release
from archbuild.hardware.images import Image
from archbuild.probing.findings import Finding
from archbuild.probing.listings import VERSIONED_NAMESPACE
from archbuild.probing.probe import Probe
from archbuild.wording import series

_OPTION = "-static-global-template-stub"
_STATIC_SINCE, _OPTION_SINCE = (
    Release.parse(NVIDIA["template-stubs"][key]) for key in ("static-since", "option-since")
)


def check_links(probes: Sequence[Probe]) -> Iterator[Finding]:
    built = [probe for probe in probes if _images(probe) and probe.toolkit.driver == "nvcc"]
    yield from _shared_stubs(built)
    yield from _crossing_types(built)


def _images(probe: Probe) -> tuple[Image, ...]:
    return probe.shop.plan.sources[probe.source.name].code


def _names(probes: Sequence[Probe]) -> tuple[str, ...]:
    return tuple(probe.source.name for probe in probes)


def _has_own_stubs(probe: Probe) -> bool:
    settings = [option.rpartition("=")[2] for option in probe.options if _OPTION in option]
    return settings[-1] != "false" if settings else probe.toolkit.release >= _STATIC_SINCE


def _shared_stubs(probes: Sequence[Probe]) -> Iterator[Finding]:
    owners = defaultdict(list)
    for probe in (probe for probe in probes if not _has_own_stubs(probe)):
        codes = (probe.generated(image).code for image in _images(probe))
        for symbol in sorted({symbol for code in codes if code for symbol in code.shared_kernels}):
            owners[symbol].append(probe)
    # Only a template or an inline function can be defined twice in one binary; a name without arguments is neither.
    shared = {
        tuple(found): symbol
        for symbol, found in owners.items()
        if len(set(map(_images, found))) > 1 and _is_template(symbol)
    }
    for found, symbol in shared.items():
        cure = "Put the template in an unnamed namespace, or give the files the same declarations"
        if found[0].toolkit.release >= _OPTION_SINCE:
            cure += f', or set flags = {{ "cuda>={_OPTION_SINCE}" = ["{_OPTION}=true"] }} for them'
        yield Finding(
            "shared-stub",
            _names(found),
            f"{series(_names(found))} have different images, and each instantiates the kernel {plain_name(symbol)}.\n"
            "They share one host stub, so a launch from one file may run the other's code.",
            f"{cure}.",
        )


def _is_template(symbol: str) -> bool:
    """In a mangled name, template arguments follow the last name, and a template kernel states its return type."""
    return f"{plain_name(symbol).rpartition('::')[2]}I" in symbol and "Ev" in symbol


def _crossing_types(probes: Sequence[Probe]) -> Iterator[Finding]:
    users = [probe for probe in probes if getattr(probe.preprocessed(_images(probe)[0]), "uses_thrust", False)]
    if len({_architectures(probe) for probe in users}) < 2:
        return

    def versioned(probe: Probe) -> list[set[str]]:
        sides = probe.symbols(_images(probe)[0])
        return [
            {VERSIONED_NAMESPACE.sub("", name) for name in side if VERSIONED_NAMESPACE.search(name)} for side in sides
        ]

    symbols = dict(zip(users, users[0].shop.each(versioned, users), strict=True))
    for caller, (_, taken) in symbols.items():
        for callee, (defined, _) in symbols.items():
            if (crossing := taken & defined) and _architectures(caller) != _architectures(callee):
                yield Finding(
                    "shared-stub",
                    _names([caller, callee]),
                    f"{caller.source.name} calls {plain_name(min(crossing))} in {callee.source.name} with a Thrust or "
                    "CUB type.\nTheir images differ, and so do the names of those types, so the call will not link.",
                    "Pass plain pointers between them, or give both the same declarations.",
                )


def _architectures(probe: Probe) -> frozenset[object]:
    """What __CUDA_ARCH_LIST__ holds: numbers, without suffixes."""
    return frozenset(image.gpu for image in _images(probe))
