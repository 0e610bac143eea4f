"""Measures one fatbin for `size`: its kernels' code, its hollow and identical images, and how well each compresses."""

from collections import Counter
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import NamedTuple

from archbuild.binaries import bounded, survey
from archbuild.binaries.bounded import Damaged, Packed
from archbuild.binaries.code_object import Disassembler
from archbuild.binaries.contents import Entry, Fatbin
from archbuild.binaries.inventory import Inventory
from archbuild.binaries.mangling import kernel_label
from archbuild.hardware.images import Image

# With these levels, zstd comes within 1% of nvcc's --compress-mode=size, and of clang's --offload-compress.
_LEVEL_FOR_SIZE = 19
_DEFAULT_LEVEL = 3


class Weights(NamedTuple):
    """The tables of bytes go by the numbers of the fatbin's entries."""

    code_by_kernel: Mapping[str, Mapping[str, int]]
    """For each entry's name, the bytes of code of each kernel template."""
    digests: Mapping[Image, bytes]
    """Equal for images with the same code."""
    hollow: frozenset[Image]
    marginal: Mapping[int, int]
    """Where images are compressed together, by how much that stream would shrink without each."""
    quick: Mapping[int, int]
    """The size under zstd at a level that is quick to try, of each image that could be compressed further."""


def weigh(fatbin: Fatbin, disassembler: Disassembler) -> Weights:
    """Raises Damaged for an image that cannot be read."""
    inventories: dict[Image, Inventory] = {}
    quick = {}
    may_be_hollow = False
    for number, entry in enumerate(fatbin.entries):
        if entry.image and entry.payload:
            survey.add_inventory(inventories, entry, fatbin)
            # PTX is slow to judge, and has the same source as the SASS of its number.
            is_judged = not entry.image.jit or entry.image.machine_code not in fatbin.images
            may_be_hollow = may_be_hollow or (is_judged and not survey.plainly_works(entry))
            if fatbin.platform == "cuda" and not fatbin.bare:
                quick[number] = _quick_size(entry)
    hollow: frozenset[Image] = frozenset()
    if may_be_hollow and any(inventory.kernels for inventory in inventories.values()):
        code = survey.read_code(fatbin, disassembler).code
        if code.damaged:
            raise Damaged(next(iter(code.damaged.values())))
        hollow = frozenset(filter(code.is_hollow, fatbin.images))

    by_kernel = {str(image): Counter[str]() for image in inventories}
    for image, inventory in inventories.items():
        for symbol, kernel in inventory.kernels.items():
            by_kernel[str(image)][kernel_label(symbol)] += kernel.size
    digests = {image: _digest(inventory) for image, inventory in inventories.items()}
    return Weights(by_kernel, digests, hollow, _marginal(fatbin), quick or _as_one_stream(fatbin))


def gain_of_strongest(fatbin: Fatbin) -> float:
    """The ratio of the strongest compression to the quick one, for a fatbin of one image."""
    (entry,) = fatbin.entries
    assert entry.payload
    start = entry.payload.start()
    gain = _compressed_size([start], _LEVEL_FOR_SIZE) / _compressed_size([start])
    return gain * _compressed_size([entry.payload.whole()]) / _quick_size(entry)


def _quick_size(entry: Entry) -> int:
    assert entry.payload
    return entry.size if entry.compression == "zstd" else _compressed_size([entry.payload.whole()])


def _digest(inventory: Inventory) -> bytes:
    kernels = sorted((symbol, kernel.digest) for symbol, kernel in inventory.kernels.items())
    return sha256(ascii([kernels, inventory.shared_digest]).encode()).digest()


def _marginal(fatbin: Fatbin) -> dict[int, int]:
    """Images for similar GPUs have much in common, so each adds far less to a stream than its share."""
    holders = {entry.payload.holder if entry.payload else None for entry in fatbin.entries}
    holder = holders.pop()
    if holders or len(fatbin.entries) < 2 or not isinstance(holder, Packed):
        return {}
    contents = [entry.payload.whole() for entry in fatbin.entries if entry.payload]
    whole = _compressed_size(contents)
    without = (_compressed_size(contents[:number] + contents[number + 1 :]) for number in range(len(contents)))
    return {number: holder.window.size * max(whole - size, 0) // whole for number, size in enumerate(without)}


def _as_one_stream(fatbin: Fatbin) -> dict[int, int]:
    """clang compresses all of a bundle's images together."""
    payloads = [entry.payload for entry in fatbin.entries if entry.payload and not entry.compression]
    if fatbin.bare or len(payloads) < len(fatbin.entries):
        return {}
    whole, total = _compressed_size(each.whole() for each in payloads), sum(each.size for each in payloads) or 1
    return {number: whole * payload.size // total for number, payload in enumerate(payloads)}


def _compressed_size(contents: Iterable[bytes], level: int = _DEFAULT_LEVEL) -> int:
    zstd = bounded.zstd_module()
    options = {zstd.CompressionParameter.compression_level: level}
    options[zstd.CompressionParameter.enable_long_distance_matching] = level == _DEFAULT_LEVEL
    return len(zstd.compress(b"".join(contents), options=options))
