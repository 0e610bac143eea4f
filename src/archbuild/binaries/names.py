"""What the code in an image says about itself: its kernels, its source and its toolkit."""

import re
from collections.abc import Iterable
from dataclasses import replace

from archbuild.binaries.contents import START_BYTES, Entry, Fatbin
from archbuild.binaries.mangling import plain_name
from archbuild.hardware.facts import Release

_MOST_KERNELS = 8
_KERNEL_IN_SASS = re.compile(rb"\0\.nv\.info\.([\w$]{1,4000})(?=\0)")  # Each kernel has such a section.
_KERNEL_IN_PTX = re.compile(rb"\.entry ([\w$]{1,4000})")
_KERNEL_FOR_AMD = re.compile(rb"\0([\w$]{1,4000})\.kd(?=\0)")  # This is a kernel's descriptor.
_SOURCE_STEMS = [
    re.compile(prefix + rb"_[0-9a-f]{8}_\d+_(\w{1,200}?)_cu_") for prefix in (b"_INTERNAL", b"_GLOBAL__N_")
]
"""nvcc puts a file's name into the symbols that are private to it."""


def with_names(fatbin: Fatbin) -> Fatbin:
    """The fatbin with the names of some kernels and of its source, as far as one of its images shows them."""
    entry = entry_with_names(fatbin)
    return named_by(fatbin, entry, entry.start()) if entry else fatbin


def named_by(fatbin: Fatbin, entry: Entry, content: bytes) -> Fatbin:
    """The same, for a caller that has unpacked `entry_with_names` already."""
    content = content[:START_BYTES]
    kernels = {plain_name(symbol.decode()) for symbol in _kernel_pattern(fatbin, entry).findall(content)}
    source = fatbin.source
    stems = [stem for pattern in _SOURCE_STEMS if not source and (stem := pattern.search(content))]
    if stems:
        source = f"{min(stems, key=re.Match.start)[1].decode()}.cu"
    return replace(fatbin, kernels=tuple(sorted(kernels)[:_MOST_KERNELS]), source=source)


def _kernel_pattern(fatbin: Fatbin, entry: Entry) -> re.Pattern[bytes]:
    match fatbin.platform:
        case "cuda":
            return _KERNEL_IN_PTX if entry.image and entry.image.jit else _KERNEL_IN_SASS
        case "hip":
            return _KERNEL_FOR_AMD


def entry_with_names(fatbin: Fatbin) -> Entry | None:
    entries = [entry for entry in fatbin.entries if entry.image]
    if not entries:
        return None
    match fatbin.platform:
        case "cuda":
            # The largest image is the least likely to have lost kernels to an #if.
            return max(entries, key=lambda entry: entry.size)
        case "hip":
            # Only the start of a compressed bundle is unpacked.
            return entries[0]


def sass_release(fatbins: Iterable[Fatbin]) -> Release | None:
    """The newest CUDA release that wrote SASS in these fatbins. To save time, one small image of each name is read."""
    smallest: dict[str, Entry] = {}
    for fatbin in fatbins:
        for entry in fatbin.entries:
            is_sass = entry.image and entry.image.platform == "cuda" and not entry.image.jit
            if is_sass and entry.size <= smallest.get(entry.name, entry).size:
                smallest[entry.name] = entry
    releases = [_written_by(entry.start()) for entry in smallest.values()]
    return max(filter(None, releases), default=None)


def _written_by(cubin: bytes) -> Release | None:
    if banner := re.search(rb"Cuda compilation tools, release (\d\d)\.(\d\d?)", cubin):
        return Release(int(banner[1]), int(banner[2]))
    # Older cubins have the release in the ELF header's version field: 118 for 11.8.
    version = int.from_bytes(cubin[20:24], "little")
    if 90 <= version < 130:
        return Release(*divmod(version, 10))
    return None
