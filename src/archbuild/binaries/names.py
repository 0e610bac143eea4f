"""What the code in an image says about itself: its kernels, its source and its toolkit."""

import re
from collections.abc import Iterable
from dataclasses import replace

from archbuild.binaries.units import Entry, Unit
from archbuild.hardware.facts import Release

_MOST_KERNELS = 8
_KERNEL_SYMBOL = re.compile(
    rb"\0\.nv\.info\.([\w$]{1,4000})(?=\0)"  # a section that SASS has for each kernel
    rb"|\.entry ([\w$]{1,4000})"  # a kernel in PTX
    rb"|\0([\w$]{1,4000})\.kd(?=\0)"  # an AMD kernel's descriptor
)
_SOURCE_STEM = re.compile(rb"(?:_INTERNAL|_GLOBAL__N_)_[0-9a-f]{8}_\d+_(\w{1,200}?)_cu_")
"""nvcc puts a file's name into the symbols that are private to it."""
_MANGLED_START = re.compile(r"_ZN?L?")
_NAME_LENGTH = re.compile(r"L?([1-9]\d{0,3})")


def with_names(unit: Unit) -> Unit:
    """The unit with the names of some kernels and of its source, as far as one of its images shows them."""
    entry = _entry_to_read(unit)
    content = entry.content() if entry else b""
    kernels = set()
    for match in _KERNEL_SYMBOL.finditer(content):
        symbol = match[1] or match[2] or match[3]
        kernels.add(plain_name(symbol.decode()))
    source = unit.source
    if not source and (stem := _SOURCE_STEM.search(content)):
        source = f"{stem[1].decode()}.cu"
    return replace(unit, kernels=tuple(sorted(kernels)[:_MOST_KERNELS]), source=source)


def _entry_to_read(unit: Unit) -> Entry | None:
    entries = [entry for entry in unit.entries if entry.image]
    if not entries:
        return None
    match unit.platform:
        case "cuda":
            # The largest image is the least likely to have lost kernels to an #if.
            return max(entries, key=lambda entry: entry.size)
        case "hip":
            # Only the start of a compressed bundle is unpacked.
            return entries[0]


def plain_name(symbol: str) -> str:
    """The qualified name in a C++ symbol, without its template arguments or parameters."""
    start = _MANGLED_START.match(symbol)
    if not start:
        return symbol
    # Each part is its length and then its text, as in _ZN2ns6kernelE. Only a symbol with N has more than one.
    parts = []
    position = start.end()
    while length := _NAME_LENGTH.match(symbol, position):
        position = length.end() + int(length[1])
        part = symbol[length.end() : position]
        if not part.startswith(("_GLOBAL__N", "_INTERNAL")):
            parts.append(part)
        if not symbol.startswith("_ZN"):
            break
    return "::".join(parts) or symbol


def sass_release(units: Iterable[Unit]) -> Release | None:
    """The newest CUDA release that wrote SASS in these units. To save time, one small image of each name is read."""
    smallest: dict[str, Entry] = {}
    for unit in units:
        for entry in unit.entries:
            is_sass = entry.image and entry.image.platform == "cuda" and not entry.image.jit
            if is_sass and entry.size <= smallest.get(entry.name, entry).size:
                smallest[entry.name] = entry
    releases = [_written_by(entry.content()) for entry in smallest.values()]
    return max(filter(None, releases), default=None)


def _written_by(cubin: bytes) -> Release | None:
    if banner := re.search(rb"Cuda compilation tools, release (\d\d)\.(\d\d?)", cubin):
        return Release(int(banner[1]), int(banner[2]))
    # Older cubins have the release in the ELF header's version field: 118 for 11.8.
    version = int.from_bytes(cubin[20:24], "little")
    if 90 <= version < 130:
        return Release(*divmod(version, 10))
    return None
