"""What the code in an image says about itself: its kernels, its source and its toolkit."""

import re
from collections.abc import Iterable
from dataclasses import replace

from archbuild.binaries.units import Unit
from archbuild.hardware.facts import Release

_MOST_KERNELS = 8
_SYMBOL = re.compile(rb"\0\.nv\.info\.([\w$]{1,4000})(?=\0)|\.entry ([\w$]{1,4000})|\0([\w$]{1,4000})\.kd(?=\0)")
_SOURCE = re.compile(rb"(?:_INTERNAL|_GLOBAL__N_)_[0-9a-f]{8}_\d+_(\w{1,200}?)_cu_")
_MANGLED_START = re.compile(r"_ZN?L?")
_LENGTH = re.compile(r"L?([1-9]\d{0,3})")


def with_names(unit: Unit) -> Unit:
    # The first image of a compressed bundle is the one within reach; on CUDA the largest is the least hollow.
    entries = [entry for entry in unit.entries if entry.image]
    entry = max(entries, key=lambda entry: entry.size if unit.platform == "cuda" else 0, default=None)
    content = entry.content() if entry else b""
    symbols = {match[match.lastindex or 0].decode() for match in _SYMBOL.finditer(content)}
    source = _SOURCE.search(content)
    kernels = tuple(sorted(set(map(plain_name, symbols))))[:_MOST_KERNELS]
    return replace(unit, kernels=kernels, source=unit.source or (f"{source[1].decode()}.cu" if source else ""))


def plain_name(symbol: str) -> str:
    """The qualified name in a C++ symbol, without its template arguments or parameters."""
    start = _MANGLED_START.match(symbol)
    parts, position = [], start.end() if start else len(symbol)
    while length := _LENGTH.match(symbol, position):
        position = length.end() + int(length[1])
        parts.append(symbol[length.end() : position])
        if not symbol.startswith("_ZN"):
            break
    return "::".join(part for part in parts if not part.startswith(("_GLOBAL__N", "_INTERNAL"))) or symbol


def sass_release(units: Iterable[Unit]) -> Release | None:
    """Judged by the smallest image of each name."""
    entries = (e for unit in units if unit.platform == "cuda" for e in unit.entries if e.image and not e.image.jit)
    samples = {entry.name: entry for entry in sorted(entries, key=lambda entry: -entry.size)}
    return max(filter(None, (_written_by(entry.content()) for entry in samples.values())), default=None)


def _written_by(cubin: bytes) -> Release | None:
    if banner := re.search(rb"Cuda compilation tools, release (\d\d)\.(\d\d?)", cubin):
        return Release(int(banner[1]), int(banner[2]))
    # Older cubins have the release in the ELF header's version field.
    version = int.from_bytes(cubin[20:24], "little")
    return Release(*divmod(version, 10)) if 90 <= version < 130 else None
