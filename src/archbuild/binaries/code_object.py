"""Reads a code object, the ELF file that holds one AMD image: which GPU target it is for, and what its kernels do."""

import re
from collections.abc import Callable

from archbuild.binaries.device_elf import DeviceElf
from archbuild.binaries.kernels import Behaviour, Function, with_callees
from archbuild.binaries.offload_bundle import amd_image
from archbuild.hardware.facts import AMD
from archbuild.hardware.images import AmdImage

Disassembler = Callable[[bytes, AmdImage], str | None]
"""Gives llvm-objdump's listing of a code object, or None if there is no disassembler for its GPU target."""

_STORE = re.compile(rf"\t{AMD['amdgcn']['stores']}\b")
_TRAP = re.compile(rf"\t{AMD['amdgcn']['traps']}\b")
_TENSOR_INSTRUCTION = re.compile(rf"\t({AMD['amdgcn']['tensor-core']})")
_LABEL = re.compile(r"(?m)^([0-9a-f]+) <(.+)>:$")
_CALL = re.compile(r"\ts_(?:swap_?pc|call)_")
_ADDRESS = re.compile(
    r"\ts_get_?pc_\w+ .*// (?P<place>[0-9A-F]+):.*\n"
    r"(?:\t(?:s_sext|s_wait|s_delay).*\n)*"
    r"\ts_add\w+ [^,]+, [^,]+, (?:lit(?:64)?\()?(?P<distance>-?(?:0x[0-9a-f]+|[1-9][0-9]*))\b"
)
"""The address of a function or a constant is made by adding a distance to that of the next instruction."""

_RUNTIME_FUNCTIONS = {
    re.compile(r"__assert_?fail"): Behaviour(traps=True),
    re.compile(r"__ockl_(?:f?printf|hostcall)\w*|__printf_alloc"): Behaviour(prints=True),
}
"""These write to a buffer of the runtime's, which is no result of the kernel's."""


def image_of(code_object: DeviceElf) -> AmdImage | None:
    """The image that a code object holds. None before version 4 of the format, whose notes do not name it."""
    notes = code_object.section(".note") or b""
    # The notes are in MessagePack, where a string follows its length.
    stated = re.search(rb"amdhsa\.target(?:\xd9(.)|([\xa0-\xbf]))", notes, re.DOTALL)
    if not stated:
        return None
    length = ord(stated[1]) if stated[1] else ord(stated[2]) - 0xA0
    return amd_image("hip-" + notes[stated.end() : stated.end() + length].decode("latin-1"))


def kernel_symbols(code_object: DeviceElf) -> list[str]:
    """Each kernel has a descriptor, whose symbol is its own with ".kd" at the end."""
    names = code_object.section(".dynstr") or code_object.section(".strtab") or b""
    return [name[:-3].decode("latin-1") for name in names.split(b"\0") if name.endswith(b".kd")]


def read_kernels(code_object: DeviceElf, listing: str) -> dict[str, Behaviour] | None:
    """What each kernel does, from the listing of the code. None if the listing lacks one."""
    symbols = {symbol.name: symbol for symbol in code_object.functions() if symbol.defined}
    names_by_address = {symbol.address: name for name, symbol in symbols.items()}
    # Code that was written in assembly has labels within its functions too.
    labels = [label for label in _LABEL.finditer(listing) if label[2] in symbols]
    ends = [*(label.start() for label in labels[1:]), len(listing)]
    by_address = {}
    for label, end in zip(labels, ends, strict=False):
        size = symbols[label[2]].size
        by_address[int(label[1], 16)] = _function(label[2], size, listing[label.end() : end], names_by_address)

    # Functions with the same code may share an address, and then only one of their names is in the listing.
    functions = {name: by_address[each.address] for name, each in symbols.items() if each.address in by_address}
    kernels = kernel_symbols(code_object)
    if not functions.keys() >= set(kernels):
        return None
    return {symbol: with_callees(symbol, functions) for symbol in kernels}


def _function(name: str, size: int, text: str, names_by_address: dict[int, str]) -> Function:
    for pattern, behaviour in _RUNTIME_FUNCTIONS.items():
        if pattern.fullmatch(name):
            return Function(behaviour)
    callees = []
    for match in _ADDRESS.finditer(text):
        address = (int(match["place"], 16) + 4 + int(match["distance"], 0)) % 2**32
        if address in names_by_address:
            callees.append(names_by_address[address])
    behaviour = Behaviour(
        size,
        stores=bool(_STORE.search(text)),
        traps=bool(_TRAP.search(text)),
        # With more calls than addresses of functions, one may go through a pointer.
        calls_unknown_code=len(_CALL.findall(text)) > len(callees),
        tensor_instructions=frozenset(_TENSOR_INSTRUCTION.findall(text)),
    )
    return Function(behaviour, callees)
