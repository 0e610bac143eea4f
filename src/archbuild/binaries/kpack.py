"""Reads AMD's kpack archives, into which ROCm moves its libraries' code objects, with an archive for each GPU family.

The format is described in https://github.com/ROCm/rocm-kpack/blob/main/python/rocm_kpack/kpack.py
"""

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from archbuild.binaries import bounded
from archbuild.binaries.bounded import MAX_PARTS, Damaged, Packed, Window
from archbuild.binaries.contents import Binary, Contents, Entry, Fatbin, Payload, Skipped
from archbuild.binaries.kernels import FatbinCode
from archbuild.binaries.offload_bundle import amd_image

MAGIC = b"KPAK"
REFERENCE = ".rocm_kpack_ref"
"""The section by which a library names its code in the archives."""

_VERSION = 1
_MAX_TABLE_BYTES = 64 * 2**20
_MISSHAPEN = (AttributeError, IndexError, KeyError, TypeError)


def read_archive(file: Window) -> Contents:
    version, table_offset = file.unpack("<4xIQ", 0, "the kpack header")
    if version != _VERSION:
        return Contents(
            skipped=Skipped(f"version {version} of AMD's kpack format, which archbuild does not read", "hip")
        )
    table = bounded.from_msgpack(file.read(table_offset, _MAX_TABLE_BYTES), "its table of contents")
    try:
        return Contents(list(_fatbins(file, table)))
    except _MISSHAPEN:
        raise Damaged("its table of contents does not follow the kpack format") from None


def _fatbins(file: Window, table: Any) -> Iterator[Fatbin]:
    scheme = table["compression_scheme"]
    if scheme == "zstd-per-kernel":
        blobs = list(_frames(file.part(table["zstd_offset"], table["zstd_size"], "the code")))
    elif scheme == "none":
        blobs = [file.part(blob["offset"], blob["size"], "a code object") for blob in table["blobs"]]
    else:
        raise Damaged("it is compressed by an unknown method")
    for key, targets in table["toc"].items():
        entries = []
        for target, facts in targets.items():
            blob = blobs[facts["ordinal"]]
            holder = blob if scheme == "none" else Packed(blob, "zstd", operator.index(facts["original_size"]))
            if image := amd_image(f"hip-amdgcn-amd-amdhsa--{target}"):
                entries.append(Entry(str(image), image, blob.size, payload=Payload.filling(holder)))
        if entries:
            yield Fatbin("hip", tuple(entries), bare=True, source=str(key), kpack_key=str(key))


def _frames(code: Window) -> Iterator[Window]:
    (count,) = code.unpack("<I", 0, "the code")
    offset = 4
    for _ in range(min(count, MAX_PARTS)):
        (size,) = code.unpack("<I", offset, "a code object")
        yield code.part(offset + 4, size, "a code object")
        offset += 4 + size


def read_reference(section: Window) -> Skipped:
    """What a library whose code has been moved out counts as, unless `joined` finds that code."""
    reference = bounded.from_msgpack(section.read(), f"its section {REFERENCE}")
    name = reference.get("kernel_name") if isinstance(reference, dict) else None
    if not isinstance(name, str):
        raise Damaged(f"its section {REFERENCE} names no code")
    return Skipped("code that is kept in kpack archives, which are not among these files", "hip", name)


def joined(binaries: Sequence[Binary]) -> list[Binary]:
    """Gives each library the code that the archives hold for it. An archive keeps only what no library claims."""
    libraries = {binary.skipped.kpack_name for binary in binaries if binary.skipped} - {""}
    parts: dict[str, dict[str, list[Fatbin]]] = defaultdict(lambda: defaultdict(list))
    rest = []
    for binary in binaries if libraries else ():
        kept: list[Fatbin] = []
        for fatbin in binary.fatbins:
            # The key of a library's Nth bundle ends in "#N".
            name = fatbin.kpack_key.rpartition("#")[0] or fatbin.kpack_key
            (parts[name][fatbin.kpack_key] if name in libraries else kept).append(fatbin)
        rest.append(replace(binary, fatbins=tuple(kept)))
    for number, binary in enumerate(rest):
        if binary.skipped and binary.skipped.kpack_name in parts:
            fatbins = tuple(map(_merged, parts[binary.skipped.kpack_name].values()))
            rest[number] = replace(binary, fatbins=fatbins, skipped=None)
    return [binary for binary in rest or binaries if binary.fatbins or binary.skipped]


def _merged(parts: Sequence[Fatbin]) -> Fatbin:
    code = FatbinCode(
        judged={image: kernels for part in parts for image, kernels in part.code.judged.items()},
        not_judged={image: reason for part in parts for image, reason in part.code.not_judged.items()},
        damaged={image: fault for part in parts for image, fault in part.code.damaged.items()},
        symbols=frozenset[str]().union(*(part.code.symbols for part in parts)),
    )
    entries = tuple(entry for part in parts for entry in part.entries)
    inventories = {image: each for part in parts for image, each in part.inventories.items()}
    return replace(parts[0], entries=entries, bare=False, code=code, inventories=inventories)
