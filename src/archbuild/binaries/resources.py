"""Reads what each kernel of an image takes of a GPU, as `cuobjdump -res-usage` shows it."""

import re
import struct
import sys
from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import NamedTuple

from archbuild.binaries import code_object, cubin
from archbuild.binaries.device_elf import DeviceElf, Symbol
from archbuild.hardware.gpus import Gpu

# `cuobjdump -elf` names these EIATTR_REGCOUNT, EIATTR_MIN_STACK_SIZE, EIATTR_MAX_THREADS and EIATTR_REQNTID.
_REGISTERS = 0x2F
_STACK = 0x12
_LAUNCH_BOUNDS = (0x05, 0x10)
_WITH_A_LENGTH = 4
"""The format EIFMT_SVAL. An attribute of any other has four bytes in all."""
_STARTS_OF_LAUNCH_BOUNDS = [struct.pack("<BBH", _WITH_A_LENGTH, attribute, 12) for attribute in _LAUNCH_BOUNDS]
_AMD_FIELDS = (".vgpr_count", ".private_segment_fixed_size", ".group_segment_fixed_size", ".max_flat_workgroup_size")


class Resources(NamedTuple):
    """Of one kernel in one image."""

    registers: int
    """For each thread. On AMD, the vector registers."""
    stack: int
    """The bytes of local memory for each thread, to which registers spill."""
    shared: int
    """The bytes of static shared memory for each block."""
    launch_bounds: int
    """The most threads that it was compiled for, or 0."""

    def largest_block(self, gpu: Gpu) -> int:
        """AMD's compiler always has launch bounds, and fits the registers to them."""
        if gpu.platform == "hip":
            return self.launch_bounds
        by_registers = gpu.largest_block(self.registers)
        return min(by_registers, self.launch_bounds or by_registers)


_resources = lru_cache(maxsize=2**12)(Resources)
"""A library has a hundred thousand kernels, and few different values."""


def of_cubin(elf: DeviceElf, functions: list[Symbol]) -> dict[str, Resources]:
    by_symbol: dict[int, dict[int, int]] = {_REGISTERS: {}, _STACK: {}}
    for attribute, value in _attributes(elf.section(".nv.info") or b""):
        if attribute in by_symbol and len(value) == 8:
            number, amount = struct.unpack("<II", value)
            by_symbol[attribute][number] = amount
    bounds = {}
    for name, table in elf.sections(".nv.info."):
        for attribute, value in _attributes(table) if any(each in table for each in _STARTS_OF_LAUNCH_BOUNDS) else ():
            if attribute in _LAUNCH_BOUNDS and len(value) == 12:
                bounds[name] = prod(struct.unpack("<III", value))
    shared = elf.section_sizes(".nv.shared.")
    numbers = {symbol.name: symbol.number for symbol in functions}
    return {
        name: _resources(
            by_symbol[_REGISTERS].get(numbers[name], 0),
            by_symbol[_STACK].get(numbers[name], 0),
            shared.get(name, 0),
            bounds.get(name, 0),
        )
        for name in cubin.kernel_symbols(functions)
    }


def _attributes(table: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position + 4 <= len(table):
        form, attribute, length = struct.unpack_from("<BBH", table, position)
        position += 4
        if form == _WITH_A_LENGTH:
            yield attribute, table[position : position + length]
            position += length


def of_code_object(elf: DeviceElf) -> dict[str, Resources]:
    found = {}
    for kernel in code_object.kernel_metadata(elf):
        name, values = kernel.get(".name"), [kernel.get(field, 0) for field in _AMD_FIELDS]
        if isinstance(name, str) and all(isinstance(value, int) for value in values):
            found[sys.intern(name)] = _resources(*values)
    return found


def of_amd_assembly(text: str) -> dict[str, Resources]:
    """The same metadata, as YAML. A kernel's own fields are indented by four columns, and its arguments' by more."""
    found = {}
    for kernel in text.partition("\namdhsa.kernels:")[2].split("\n  - ")[1:]:
        values = dict(re.findall(r"(?m)^(?: {4})?(\.\w+): +(\S+)$", kernel))
        if ".name" in values:
            found[values[".name"]] = _resources(*(int(values.get(field, 0)) for field in _AMD_FIELDS))
    return found
