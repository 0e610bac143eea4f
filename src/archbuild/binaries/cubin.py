"""Reads a cubin, the ELF file that holds one image of SASS: which architecture it is for, and what its kernels do."""

import re
import struct
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, lru_cache, partial
from zlib import crc32

from archbuild.binaries.assembly import DRIVER_FUNCTIONS
from archbuild.binaries.behaviour import Behaviour, Function, Kind, Program, Step, Steps
from archbuild.binaries.bounded import Damaged
from archbuild.binaries.device_elf import DeviceElf, Symbol
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import CudaImage
from archbuild.hardware.opcodes import (
    CONTROL,
    INSTRUCTION_BYTES,
    OPCODE_BITS,
    branch_offset,
    is_conditional,
    is_predicated,
    mnemonics_of,
    role_of,
    with_selector,
)

_KERNEL_MARK = 0x10
_LOW_HALF = bytes(byte & 0x0F for byte in range(256))
_KINDS: dict[str, Kind] = {
    "branch": "branch",
    "indirect-branch": "indirect branch",
    "relative-call": "call",
    "other-call": "call",
    "return": "return",
}

# A call graph is a run of pairs of numbers, in parts. Each part starts with a pair that holds one of these.
_CALLS = -1
_ADDRESS_TAKEN = -2
_CALLS_THROUGH_POINTER = -3
_TAKES_ADDRESS_OF = -4

_FIRST_NEW_ABI = 8


def image_of(cubin: DeviceElf) -> CudaImage:
    """A cubin in a fat binary needs no such search, since its entry's header says."""
    if cubin.abi_version < _FIRST_NEW_ABI:
        number = cubin.flags & 0xFF
        suffix = "a" if cubin.flags & 0x800 else ""
    else:
        number = cubin.flags >> 8 & 0xFF
        suffix = "a" if cubin.flags & 0x8 else ""
    if number < 10:
        raise Damaged(f"it is for architecture {number}")
    # From CUDA 13 on the flags lack the suffix, but the options that the assembler had are kept.
    options = cubin.section(".note.nv.tkinfo") or b""
    if stated := re.search(rb"arch[ =]sm_%d([af])\b" % number, options):
        suffix = stated[1].decode()
    return CudaImage(number, suffix)


def kernel_symbols(symbols: list[Symbol]) -> list[str]:
    """Every image of a fatbin has the same long names, so each is kept in memory once."""
    return [sys.intern(symbol.name) for symbol in symbols if symbol.defined and symbol.marks & _KERNEL_MARK]


def read_kernels(cubin: DeviceElf, gpu: Gpu, symbols: list[Symbol]) -> dict[str, Behaviour]:
    """What each kernel does. The GPU must be one whose opcodes are known."""
    program = Program(read_functions(cubin, symbols, gpu))
    return {symbol: program.behaviour(symbol) for symbol in kernel_symbols(symbols)}


def read_lazily(cubin: DeviceElf, gpu: Gpu, symbols: list[Symbol], first: str) -> Iterator[tuple[str, Behaviour]]:
    """The same, for a caller that can stop early. After the kernel `first`, the smallest come first."""
    callees = _callees(cubin, symbols)
    called = {name for names in callees.values() for name in names}
    kernels = [symbol for symbol in symbols if symbol.defined and symbol.marks & _KERNEL_MARK]
    functions = _without_code(symbols)
    for symbol in symbols:
        if symbol.name in called and cubin.section_name(symbol) == f".text.{symbol.name}":
            functions[symbol.name] = _function(cubin.section_of(symbol), gpu, callees.get(symbol.name, ()))
    program = Program(functions)
    for symbol in sorted(kernels, key=lambda symbol: (symbol.name != first, symbol.size)):
        functions[symbol.name] = _function(cubin.section_of(symbol), gpu, callees.get(symbol.name, ()))
        yield symbol.name, program.behaviour(symbol.name)


def read_functions(cubin: DeviceElf, symbols: list[Symbol], gpu: Gpu) -> dict[str, Function]:
    callees = _callees(cubin, symbols)
    with_code = {name: _function(code, gpu, callees.get(name, ())) for name, code in cubin.sections(".text.")}
    if not with_code.keys() >= set(kernel_symbols(symbols)):
        raise Damaged("one of its kernels has no code")
    return _without_code(symbols) | with_code


def _without_code(symbols: list[Symbol]) -> dict[str, Function]:
    """A function that is private to one kernel lies within that kernel's section, and is counted there."""
    defined = (symbol.name for symbol in symbols if symbol.defined)
    return {**DRIVER_FUNCTIONS, **dict.fromkeys(defined, Function(Behaviour()))}


def _callees(cubin: DeviceElf, symbols: list[Symbol]) -> dict[str, list[str]]:
    """The functions that each may call. An empty name stands for one that cannot be told."""
    graph = cubin.section(".nv.callgraph")
    if graph is None:
        # Old toolkits wrote no graph, so any kernel may call any function that is not private to another.
        kernels = kernel_symbols(symbols)
        others = {symbol.name for symbol in symbols if not symbol.name.startswith("$")}
        calls_are_possible = others.difference(kernels, DRIVER_FUNCTIONS)
        return {kernel: [""] for kernel in kernels} if calls_are_possible else {}
    if len(graph) % 8:
        raise Damaged("its call graph is cut short")

    names = {symbol.number: symbol.name for symbol in symbols}
    callees = defaultdict(list)
    address_taken = [""]
    part = _CALLS
    for first, second in struct.iter_unpack("<ii", graph):
        name = names.get(first, "")
        if first == 0:
            part = second
        elif part in (_CALLS, _TAKES_ADDRESS_OF):
            callees[name].append(names.get(second, ""))
        elif part == _ADDRESS_TAKEN:
            address_taken.append(name)
        elif part == _CALLS_THROUGH_POINTER:
            callees[name] += address_taken
    return callees


def _function(code: bytes, gpu: Gpu, callees: Collection[str]) -> Function:
    """A loop over the instructions would be a hundred times too slow, so their opcodes are made into a string."""
    if len(code) % INSTRUCTION_BYTES:
        raise Damaged("the code of a function ends within an instruction")
    pairs = bytearray(2 * len(code) // INSTRUCTION_BYTES)
    pairs[0::2] = code[0::INSTRUCTION_BYTES]
    pairs[1::2] = code[1::INSTRUCTION_BYTES].translate(_LOW_HALF)
    opcodes = pairs.decode("utf-16-le")

    mnemonics = mnemonics_of(gpu)
    found = set()
    for opcode in set(_telling_opcodes(gpu).findall(opcodes)):
        if ord(opcode) in mnemonics:
            found.add(mnemonics[ord(opcode)])
            continue
        # Several instructions share this opcode, and only their other bits tell which it is.
        for match in re.finditer(re.escape(opcode), opcodes):
            found.add(mnemonics.get(with_selector(_instruction(code, match.start())), ""))
    behaviour = _behaviour_with(frozenset(found))._replace(size=len(code), checksum=crc32(code))
    return Function(behaviour, callees, partial(_steps, code, opcodes, gpu, callees))


def _steps(code: bytes, opcodes: str, gpu: Gpu, callees: Collection[str]) -> Steps:
    positions = [match.start() * INSTRUCTION_BYTES for match in _opcodes_of_steps(gpu).finditer(opcodes)]
    decode = _decoder(gpu)
    steps = {position: decode(code[position : position + INSTRUCTION_BYTES]) for position in positions}

    # The instruction does not name its callee. But where all calls follow each other, one is the failed assertion.
    calls = [position for position, step in steps.items() if step.kind == "call" and step.target == ""]
    if calls and "__assertfail" in callees and positions.index(calls[-1]) - positions.index(calls[0]) < len(calls):
        is_certain = not any(steps[position].is_conditional for position in calls)
        targets = (position + step.target for position, step in steps.items() if isinstance(step.target, int))
        if is_certain and not any(calls[0] < target <= calls[-1] for target in targets):
            steps[calls[-1]] = steps[calls[-1]]._replace(kind="assert")
    return steps


@cache
def _decoder(gpu: Gpu) -> Callable[[bytes], Step]:
    """The same few thousand branches make up nearly all of a library's, so each is decoded once."""

    @lru_cache(maxsize=2**14)
    def decode(encoded: bytes) -> Step:
        instruction = _instruction(encoded, 0)
        opcode = instruction % 2**OPCODE_BITS
        control = CONTROL.get(opcode)
        if not control:
            kind: Kind = "trap" if role_of(mnemonics_of(gpu)[opcode]) == "traps" else "store"
            return Step(kind, is_predicated(instruction))
        has_target = control in ("branch", "relative-call")
        target = INSTRUCTION_BYTES + branch_offset(instruction, gpu) if has_target else ""
        return Step(_KINDS[control], is_conditional(instruction), target)

    return decode


def _instruction(code: bytes, number: int) -> int:
    return int.from_bytes(code[number * INSTRUCTION_BYTES : (number + 1) * INSTRUCTION_BYTES], "little")


@cache
def _telling_opcodes(gpu: Gpu) -> re.Pattern[str]:
    return _any_of(mnemonics_of(gpu))


@cache
def _opcodes_of_steps(gpu: Gpu) -> re.Pattern[str]:
    return _any_of([*CONTROL, *(key for key, name in mnemonics_of(gpu).items() if role_of(name) != "tensor-core")])


def _any_of(encodings: Iterable[int]) -> re.Pattern[str]:
    characters = {chr(encoding % 2**OPCODE_BITS) for encoding in encodings}
    return re.compile(f"[{re.escape(''.join(characters))}]")


@cache
def _behaviour_with(mnemonics: frozenset[str]) -> Behaviour:
    roles = set(map(role_of, mnemonics))
    tensor_instructions = frozenset(name for name in mnemonics if role_of(name) == "tensor-core")
    return Behaviour(stores="stores" in roles, traps="traps" in roles, tensor_instructions=tensor_instructions)
