"""Checks the host symbols that objects with different images share. Under one global list, none could go wrong.

The compile wrapper has given each object its own copy of most launchers. This finds what that cannot settle.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from archbuild.audit.matching import wanted_picks
from archbuild.audit.queries import GpuQuery
from archbuild.audit.tracing import Found, GpuObject
from archbuild.binaries.host_object import HostObject
from archbuild.binaries.mangling import (
    VERSIONED_NAMESPACE,
    is_cubs_empty_kernel,
    kernel_label,
    plain_name,
    unversioned,
)
from archbuild.hardware.gpus import gpu_named
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.manifest import Manifest
from archbuild.wording import series

_PRIVATE_KERNEL = re.compile(r"_GLOBAL__N|_INTERNAL|^_ZL|^__nv_static")


def check_shared_launchers(manifest: Manifest, found: Sequence[Found], others: Sequence[Path]) -> Iterator[Diagnostic]:
    """`found` is in the order in which the build system lists the objects. `others` are the binary's host objects."""
    if len({each.fatbin.images for each in found}) < 2:
        return
    yield from _doubt_unreadable(found)
    yield from _check_configuration_flags(found)
    # A linker keeps the first copy that it loads, and lays the fatbins out in that order too.
    if not any(each.device_linked for each in found):
        found = sorted(found, key=lambda each: each.fatbin.extent.start if each.fatbin.extent else 0)
    definers = defaultdict(list)
    for each in found:
        for symbol in each.object.launchers.weak if each.object.launchers else ():
            definers[symbol].append(each)
    shared = {symbol: files for symbol, files in definers.items() if len({each.fatbin.images for each in files}) > 1}
    if not shared:
        return

    hosts = [*filter(None, map(HostObject.open, filter(Path.is_file, others))), *(each.object.host for each in found)]
    imported = {symbol for host in hosts if host for symbol in host.undefined.intersection(shared)}
    # One symbol is enough to name for each pair of files.
    examples: dict[tuple[str, str], Diagnostic] = {}
    for symbol, (kept, *discarded) in sorted(shared.items()):
        for user in discarded:
            calls_it = bool(user.object.launchers and symbol in user.object.launchers.used)
            if (calls_it or symbol in imported) and (harm := _harm(manifest, kept, user, compares_code=calls_it)):
                examples.setdefault((kept.source, user.source), _report_shared(symbol, kept, user, harm, calls_it))
    yield from examples.values()


def _harm(manifest: Manifest, kept: Found, user: Found, *, compares_code: bool) -> str:
    """What the user's GPUs lose by running the kept copy, as a sentence."""
    common = {symbol for symbol in kept.code.symbols & user.code.symbols if not is_cubs_empty_kernel(symbol)}
    lacking, changed = [], []
    for own, names in wanted_picks(manifest.sources[user.source], user.fatbin).items():
        for gpu in filter(None, map(gpu_named, names)):
            other = GpuQuery(gpu).pick(kept.fatbin)
            if not other or (other.jit and not own.jit):
                lacking.append(gpu)
            elif other != own and compares_code:
                ours, theirs = user.code.judged.get(own, {}), kept.code.judged.get(other, {})
                are_known = bool(common) and common <= ours.keys() & theirs.keys()
                if not are_known or any(ours[symbol].checksum != theirs[symbol].checksum for symbol in common):
                    changed.append(gpu)
    if lacking:
        return f"It has no machine code for {series(lacking)}, so that launch would fail there."
    return f"On {series(changed)}, {user.source} would run other code than its own copy has." if changed else ""


def _report_shared(symbol: str, kept: Found, user: Found, harm: str, calls_it: bool) -> Diagnostic:
    fix = "It has a static variable, so archbuild cannot copy it for each file. If that is safe, declare it `static`."
    if not calls_it:
        fix = f"A third file calls it. Instantiate it in {user.source} alone, with `extern template` in its header."
    return Diagnostic(
        "shared-stub",
        "error",
        f"{kept.source} and {user.source} have different images, and both define {kernel_label(symbol)}, "
        "which launches a kernel.",
        (kept.source, user.source),
        cost=f"The linker keeps the copy of {kept.source}. {harm}",
        fix=fix,
    )


def _pairs_with_other_images(keys: Iterable[tuple[Found, set[str]]]) -> Iterable[tuple[Found, Found, str]]:
    """Files with different images that have a key in common, with one such key."""
    holders: dict[str, list[Found]] = defaultdict(list)
    pairs: dict[tuple[GpuObject, GpuObject], tuple[Found, Found, str]] = {}
    for each, own in keys:
        for key in sorted(own):
            if other := next((other for other in holders[key] if other.fatbin.images != each.fatbin.images), None):
                pairs.setdefault((other.object, each.object), (other, each, key))
            holders[key].append(each)
    return pairs.values()


def _check_configuration_flags(found: Sequence[Found]) -> Iterator[Diagnostic]:
    """Each file launches its own copy of a kernel, so one flag must not stand for the attributes of both."""
    flags = [(each, each.object.launchers.configuration_flags()) for each in found if each.object.launchers]
    for first, second, _ in _pairs_with_other_images(flags):
        if common := _shareable_kernels(first) & _shareable_kernels(second):
            yield Diagnostic(
                "shared-stub",
                "error",
                f"{first.source} and {second.source} have different images, and so each has its own "
                f"{kernel_label(min(common))}. But they share a static variable beside a call of cudaFuncSetAttribute.",
                (first.source, second.source),
                cost="If that variable says that the call has been made, one file's kernel never gets the attribute.",
                fix="Declare the function that has the variable `static`, or make the call before each launch.",
            )


def _doubt_unreadable(found: Sequence[Found]) -> Iterator[Diagnostic]:
    """Where the host's symbols can be neither read nor renamed, a kernel that two fatbins have is the only sign."""
    if all(each.object.launchers for each in found):
        return
    for first, second, symbol in _pairs_with_other_images([(each, _shareable_kernels(each)) for each in found]):
        if not (first.object.launchers and second.object.launchers):
            yield Diagnostic(
                "shared-stub",
                "warning",
                f"{first.source} and {second.source} have different images, and both hold {kernel_label(symbol)}.",
                (first.source, second.source),
                cost="archbuild cannot edit host code, as with `-flto` or on Windows, to keep launches apart.",
                fix="Put the kernel, and any inline function that launches it, in an unnamed namespace.",
            )


def _shareable_kernels(found: Found) -> set[str]:
    return {each for each in found.code.symbols if not is_cubs_empty_kernel(each) and not _PRIVATE_KERNEL.search(each)}


def check_versioned_symbols(objects: Sequence[GpuObject]) -> Iterator[Diagnostic]:
    """A function that takes a type of Thrust or CUB has another symbol in a file with other images."""
    hosts = {each: each.host for each in objects if each.host}
    wanted = [(each, name) for each, host in hosts.items() for name in host.undefined if unversioned(name) != name]
    defined = {name: each for each, host in hosts.items() for name in host.defined} if wanted else {}
    namesakes = {unversioned(name): each for name, each in defined.items() if VERSIONED_NAMESPACE.search(name)}
    by_pair: dict[tuple[str, str], list[str]] = defaultdict(list)
    for caller, name in wanted:
        if name not in defined and (callee := namesakes.get(unversioned(name))):
            by_pair[caller.source, callee.source].append(plain_name(name))
    for pair, names in by_pair.items():
        yield Diagnostic(
            "undefined-symbol",
            "error",
            f"{pair[0]} calls {series(sorted(set(names)), limit=4)} in {pair[1]}, with a type of Thrust or CUB.",
            pair,
            cost="Those libraries put a file's list of architectures into the names of their types, and the two lists "
            "differ. The binary would fail to load.",
            fix="Pass plain pointers between the files, or give both the same declarations.",
        )
