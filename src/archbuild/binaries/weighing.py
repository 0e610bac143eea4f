"""Measures one fatbin for `size`: its kernels' code, its hollow and identical images, and how well each compresses."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from hashlib import sha256
from itertools import permutations, starmap
from operator import countOf
from typing import NamedTuple

from archbuild.binaries import bounded, cubin, survey
from archbuild.binaries.behaviour import Behaviour
from archbuild.binaries.bounded import Damaged, Packed
from archbuild.binaries.code_object import Disassembler
from archbuild.binaries.contents import Entry, Fatbin
from archbuild.binaries.device_elf import DeviceElf
from archbuild.binaries.inventory import Inventory
from archbuild.binaries.kernels import does_less
from archbuild.binaries.mangling import kernel_label
from archbuild.binaries.names import entry_with_names, named_by
from archbuild.hardware.images import CudaImage, Image
from archbuild.hardware.opcodes import mnemonics_of

# With these levels, zstd comes within 1% of nvcc's --compress-mode=size, and of clang's --offload-compress.
_LEVEL_FOR_SIZE = 19
_DEFAULT_LEVEL = 3
_SAMPLE_BYTES = 2 * 2**20


class Weights(NamedTuple):
    """The tables of bytes go by the numbers of the fatbin's entries."""

    source: str
    kernels: tuple[str, ...]
    """Like the source, these name the fatbin."""
    code_by_kernel: Mapping[str, Mapping[str, int]]
    """For each entry's name, the bytes of code of each kernel template."""
    digests: Mapping[Image, bytes]
    """Equal for images with the same code. One that differs from all others may have none."""
    hollow: frozenset[Image]
    marginal: Mapping[int, int]
    """Where images are compressed together, by how much that stream would shrink without each."""
    quick: Mapping[int, int]
    """The size under zstd at a level that is quick to try, of each image that could be compressed further."""


def weigh(fatbin: Fatbin, disassembler: Disassembler) -> Weights:
    """Raises Damaged for an image that cannot be read."""
    inventories: dict[Image, Inventory] = {}
    sizes: dict[Image, dict[str, int]] = defaultdict(dict)
    witnesses = _Witnesses()
    quick = {}
    named, with_names = fatbin, entry_with_names(fatbin)
    for number, entry in enumerate(fatbin.entries):
        image = entry.image
        if not (image and entry.payload):
            continue
        if isinstance(image, CudaImage) and not image.ptx and mnemonics_of(image.gpu):
            elf = DeviceElf(entry.payload.whole())
            symbols, sections = elf.functions(), elf.section_sizes(".text.")
            sizes[image] |= {symbol: sections.get(symbol, 0) for symbol in cubin.kernel_symbols(symbols)}
            witnesses.look_among(cubin.read_lazily(elf, image.gpu, symbols, witnesses.latest))
        else:
            survey.add_inventory(inventories, entry, fatbin)
            sizes[image] |= {symbol: each.size for symbol, each in inventories[image].kernels.items()}
            # PTX is slow to judge, and has the same source as the SASS of its number.
            if not image.jit or image.machine_code not in fatbin.images:
                witnesses.look_among([])
        if entry is with_names:
            named = named_by(fatbin, entry, entry.payload.whole())
        if fatbin.platform == "cuda" and not fatbin.bare:
            quick[number] = _quick_size(entry)
    may_be_hollow = any(sizes.values()) and not witnesses.suffice
    hollow = _hollow_images(fatbin, disassembler) if may_be_hollow else frozenset()

    # To hash all code would double the time, and images can be identical only if their kernels' sizes are.
    twins = {image for image, own in sizes.items() if image not in inventories and countOf(sizes.values(), own) > 1}
    for entry in fatbin.entries:
        if entry.image in twins and entry.payload:
            survey.add_inventory(inventories, entry, fatbin)
    digests = {image: _digest(inventory) for image, inventory in inventories.items()}
    quick = quick or _as_one_stream(fatbin)
    return Weights(named.source, named.kernels, _by_template(sizes), digests, hollow, _marginal(fatbin), quick)


class _Witnesses:
    """One working kernel for each image. That shows that none is hollow as a whole, and spares judging them all."""

    def __init__(self) -> None:
        self._found: list[tuple[str, Behaviour] | None] = []
        self.latest = ""

    def look_among(self, kernels: Iterable[tuple[str, Behaviour]]) -> None:
        if not all(self._found):
            return
        working = ((symbol, each) for symbol, each in kernels if each.works and not each.breaks_before_work)
        self._found.append(found := next(working, None))
        self.latest = found[0] if found else ""

    @property
    def suffice(self) -> bool:
        """A kernel that may trap can be hollow by comparison, so it counts only if every image has shown that one."""
        found = dict(filter(None, self._found))
        kernels = [each[1] for each in self._found if each]
        is_beyond_doubt = len(found) == 1 or not any(each.traps for each in kernels)
        return all(self._found) and is_beyond_doubt and not any(starmap(does_less, permutations(kernels, 2)))


def _hollow_images(fatbin: Fatbin, disassembler: Disassembler) -> frozenset[Image]:
    code = survey.read_code(fatbin, disassembler).code
    if code.damaged:
        raise Damaged(next(iter(code.damaged.values())))
    return frozenset(filter(code.is_hollow, fatbin.images))


def _by_template(sizes: Mapping[Image, Mapping[str, int]]) -> dict[str, Counter[str]]:
    labels = {symbol: kernel_label(symbol) for symbol in set[str]().union(*sizes.values())}
    by_template = {str(image): Counter[str]() for image in sizes}
    for image, own in sizes.items():
        counts = by_template[str(image)]
        for symbol, size in own.items():
            counts[labels[symbol]] += size
    return by_template


def gain_of_strongest(fatbin: Fatbin) -> float:
    """The ratio of the strongest compression to the quick one, for a fatbin of one image."""
    (entry,) = fatbin.entries
    assert entry.payload
    start = entry.payload.start()[:_SAMPLE_BYTES]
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
