"""Unpacks images to learn whether they are sound, whether they hold any code, and what their kernels do."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from archbuild.binaries import assembly, code_object, cubin, device_elf, resources
from archbuild.binaries.behaviour import Behaviour
from archbuild.binaries.bounded import Damaged
from archbuild.binaries.code_object import Disassembler
from archbuild.binaries.contents import Entry, Fatbin
from archbuild.binaries.cuda_fatbin import TILE_IR_MAGIC
from archbuild.binaries.device_elf import DeviceElf
from archbuild.binaries.kernels import FatbinCode
from archbuild.hardware.images import AmdImage, CudaImage, Image
from archbuild.hardware.opcodes import mnemonics_of

if TYPE_CHECKING:
    from archbuild.binaries.inventory import Inventory

BITCODE_MAGIC = b"BC\xc0\xde"

_SPIRV_MAGIC = (0x07230203).to_bytes(4, "little")
_ELF_OF_32_BITS = b"\x7fELF\1"

_EMPTY_CUBIN_BYTES = 4096
"""No cubin that has neither code nor data is larger."""
_TILE_PLACEHOLDER = b"__$dummy_kernel"
_TILE_PLACEHOLDER_BYTES = 2**15
_NOT_YET_COMPILED = "the driver has yet to compile them"


@dataclass
class _Reading:
    """What was learnt of one image."""

    symbols: list[str] = field(default_factory=list)
    kernels: dict[str, Behaviour] | None = None
    why_not: str = ""
    taken: dict[str, resources.Resources] = field(default_factory=dict)


class Findings(NamedTuple):
    """What a fatbin's images hold."""

    code: FatbinCode
    inventories: "dict[Image, Inventory]"


def read_code(fatbin: Fatbin, disassembler: Disassembler, *, with_inventories: bool = False) -> Findings:
    judged: dict[Image, dict[str, Behaviour]] = {}
    not_judged: dict[Image, str] = {}
    damaged: dict[Image, str] = {}
    symbols: set[str] = set()
    taken: dict[Image, dict[str, resources.Resources]] = {}
    inventories: dict[Image, Inventory] = {}
    for entry in fatbin.entries:
        if not entry.image:
            continue
        try:
            reading = _read_image(entry, entry.image, disassembler)
            if with_inventories:
                add_inventory(inventories, entry, fatbin, reading.taken)
        except Damaged as fault:
            damaged[entry.image] = str(fault)
            continue
        symbols.update(reading.symbols)
        taken.setdefault(entry.image, {}).update(reading.taken)
        if reading.kernels is None:
            not_judged[entry.image] = reading.why_not
        else:
            # A fat binary that was put together by hand may have several cubins for one architecture.
            judged.setdefault(entry.image, {}).update(reading.kernels)
    return Findings(FatbinCode(judged, not_judged, damaged, frozenset(symbols), resources=taken), inventories)


def add_inventory(
    inventories: "dict[Image, Inventory]",
    entry: Entry,
    fatbin: Fatbin,
    taken: Mapping[str, resources.Resources] | None = None,
) -> None:
    """`taken` spares reading the kernels' resources again."""
    from hashlib import sha256

    from archbuild.binaries.inventory import Inventory, read_inventory

    assert entry.image
    content = entry.payload.whole() if entry.payload else fatbin.digest.encode()
    found = read_inventory(content, entry.image, taken) if entry.payload else None
    found = found or Inventory({}, sha256(content).digest(), is_opaque=True)
    if earlier := inventories.get(entry.image):
        found = Inventory({**earlier.kernels, **found.kernels}, earlier.shared_digest + found.shared_digest)
    inventories[entry.image] = found


def _read_image(entry: Entry, image: Image, disassembler: Disassembler) -> _Reading:
    if not entry.payload:
        return _Reading(why_not="they are stored in a way that archbuild does not read")
    content = entry.payload.whole()
    match image:
        case CudaImage():
            return _read_ptx(content) if image.ptx else _read_sass(content, image)
        case AmdImage():
            return _read_amd(content, image, disassembler)


def _read_ptx(content: bytes) -> _Reading:
    if content.startswith(TILE_IR_MAGIC):
        return _Reading(why_not=_NOT_YET_COMPILED)
    if b".version" not in content or b".target" not in content or b"\0" in content.rstrip(b"\0"):
        raise Damaged("it is not the text of PTX")
    text = assembly.without_comments(content.decode("latin-1"), "cuda")
    kernels = assembly.read_kernels(text, assembly.function_bodies(text, "cuda"), "cuda")
    return _Reading(list(kernels), kernels)


def _read_sass(content: bytes, image: CudaImage) -> _Reading:
    unknown = "archbuild does not know that architecture's instructions"
    if content.startswith(_ELF_OF_32_BITS) and not mnemonics_of(image.gpu):
        return _Reading(why_not=unknown)
    elf = DeviceElf(content)
    functions = elf.functions()
    taken = resources.of_cubin(elf, functions)
    if not mnemonics_of(image.gpu):
        return _Reading(list(taken), why_not=unknown, taken=taken)
    return _Reading(list(taken), cubin.read_kernels(elf, image.gpu, functions), taken=taken)


def _read_amd(content: bytes, image: AmdImage, disassembler: Disassembler) -> _Reading:
    if content.startswith(BITCODE_MAGIC) and not image.jit:
        return _Reading(why_not="they become machine code only when they are linked")
    if image.jit and content.startswith((_SPIRV_MAGIC, BITCODE_MAGIC)):
        return _Reading(why_not=_NOT_YET_COMPILED)
    elf = DeviceElf(content)
    symbols = code_object.kernel_symbols(elf)
    if not symbols:
        elf.functions()  # This raises Damaged if the file has lost its symbols.
        return _Reading(kernels={})
    listing = disassembler(content, image)
    kernels = code_object.read_kernels(elf, listing) if listing else None
    why_not = "no llvm-objdump on this machine can disassemble them"
    return _Reading(symbols, kernels, why_not, resources.of_code_object(elf))


def marking_empty_fatbins(fatbins: list[Fatbin]) -> list[Fatbin]:
    """When nvcc links, it adds an empty fatbin, by default for its oldest GPU. It is known by its odd images."""
    empty = set()
    images_of_code = set()
    fatbins = [replace(each, empty=True, is_placeholder=True) if _lacks_tile_code(each) else each for each in fatbins]
    for fatbin in fatbins:
        if not fatbin.empty and fatbin.images not in images_of_code:
            if _is_empty_sass(fatbin):
                empty.add(id(fatbin))
            else:
                images_of_code.add(fatbin.images)
    marked = []
    for fatbin in fatbins:
        if id(fatbin) in empty:
            fatbin = replace(
                fatbin, empty=True, is_placeholder=bool(images_of_code) and fatbin.images not in images_of_code
            )
        marked.append(fatbin)
    return marked


def _lacks_tile_code(fatbin: Fatbin) -> bool:
    """With --enable-tile, each file gets a second fatbin. If it has no Tile kernel, nvcc makes one up."""
    entry = fatbin.entries[0]
    is_small = entry.payload is not None and entry.payload.size <= _TILE_PLACEHOLDER_BYTES
    return fatbin.platform == "cuda" and is_small and _TILE_PLACEHOLDER in entry.start()


def _is_empty_sass(fatbin: Fatbin) -> bool:
    """Whether it holds only cubins, with no function and no variable in any."""
    for entry in fatbin.entries:
        is_sass = isinstance(entry.image, CudaImage) and not entry.image.ptx
        if not (is_sass and entry.payload and entry.payload.size <= _EMPTY_CUBIN_BYTES):
            return False
        content = entry.start()
        if not content.startswith(device_elf.MAGIC) or re.search(rb"\0\.(?:text\.|nv\.(?:global|constant))", content):
            return False
    return True
