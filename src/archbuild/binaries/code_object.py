"""Reads a code object, the ELF file that holds one AMD image: which GPU target it is for, and what its kernels do."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from archbuild.binaries import bounded
from archbuild.binaries.assembly import AMD_STEP, amd_function, step_of
from archbuild.binaries.behaviour import Behaviour, Function, Program, Steps
from archbuild.binaries.device_elf import DeviceElf
from archbuild.binaries.offload_bundle import amd_image
from archbuild.hardware.images import AmdImage

Disassembler = Callable[[bytes, AmdImage], str | None]
"""Gives llvm-objdump's listing of a code object, or None if there is no disassembler for its GPU target."""

_METADATA_NOTE = b"\x20\0\0\0AMDGPU\0\0"
"""The type and the name of the note NT_AMDGPU_METADATA."""
_LABEL = re.compile(r"(?m)^([0-9a-f]+) <(.+)>:$")
_POSITION = re.compile(r"// ([0-9A-F]+):")
_ADDRESS = re.compile(
    r"\ts_get_?pc_\w+ .*// (?P<position>[0-9A-F]+):.*\n"
    r"(?:\t(?:s_sext|s_wait|s_delay).*\n)*"
    r"\ts_add\w+ [^,]+, [^,]+, (?:lit(?:64)?\()?(?P<distance>-?(?:0x[0-9a-f]+|[1-9][0-9]*))\b"
)
"""The address of a function or a constant is made by adding a distance to that of the next instruction."""


def no_disassembler(code_object: bytes, image: AmdImage) -> None:
    """For where the kernels of AMD images need not be judged."""


def image_of(code_object: DeviceElf) -> AmdImage | None:
    """The image that a code object holds. None before version 4 of the format, whose notes do not name it."""
    notes = code_object.section(".note") or b""
    # The notes are in MessagePack, where a string follows its length.
    stated = re.search(rb"amdhsa\.target(?:\xd9(.)|([\xa0-\xbf]))", notes, re.DOTALL)
    if not stated:
        return None
    length = ord(stated[1]) if stated[1] else ord(stated[2]) - 0xA0
    return amd_image("hip-" + notes[stated.end() : stated.end() + length].decode("latin-1"))


def kernel_metadata(code_object: DeviceElf) -> list[dict[str, Any]]:
    """What the notes say of each kernel: https://llvm.org/docs/AMDGPUUsage.html#code-object-v5-metadata"""
    _, is_found, rest = (code_object.section(".note") or b"").partition(_METADATA_NOTE)
    metadata = bounded.from_msgpack(rest, "its metadata") if is_found else None
    kernels = metadata.get("amdhsa.kernels") if isinstance(metadata, dict) else None
    return [kernel for kernel in kernels if isinstance(kernel, dict)] if isinstance(kernels, list) else []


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
    program = Program(functions)
    return {symbol: program.behaviour(symbol) for symbol in kernels}


def _function(name: str, size: int, text: str, names_by_address: dict[int, str]) -> Function:
    callees = []
    for match in _ADDRESS.finditer(text):
        address = (int(match["position"], 16) + 4 + int(match["distance"], 0)) % 2**32
        if address in names_by_address:
            callees.append(names_by_address[address])
    return amd_function(name, size, text, callees, partial(_steps, text))


def _steps(text: str) -> Steps:
    steps = {}
    for match in AMD_STEP.finditer(text):
        if position := _POSITION.search(text, match.end()):
            distance = None
            if (match["branch"] or "").isdigit():
                # The offset is a signed number of 16 bits, and counts words from the next instruction.
                distance = 4 + 4 * ((int(match["branch"]) + 2**15) % 2**16 - 2**15)
            steps[int(position[1], 16)] = step_of(match, distance)
    return steps
