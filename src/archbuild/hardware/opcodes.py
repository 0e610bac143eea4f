"""The SASS instructions by which a kernel is judged, and how each architecture encodes them."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Literal, get_args

from archbuild.hardware.facts import NVIDIA, tomllib
from archbuild.hardware.gpus import Gpu

Role = Literal["stores", "traps", "tensor-core"]
"""What an instruction tells of a kernel."""

TABLE = Path(__file__).with_name("opcodes.toml")
FIRST_ARCHITECTURE: int = NVIDIA["sass"]["since"]
INSTRUCTION_BYTES = 16
OPCODE_BITS = 12

CONTROL: dict[int, str] = {
    opcode: name
    for name, opcodes in NVIDIA["sass"]["control"].items()
    if isinstance(opcodes, list)
    for opcode in opcodes
}
"""What each opcode of control flow does, by its key in nvidia.toml."""

_ALWAYS = 7
"""The number of the predicate that is always true."""
_SELECTOR_BITS: list[int] = NVIDIA["sass"]["selector-bits"]


def with_selector(instruction: int) -> int:
    """How the table writes an instruction whose opcode it shares with others."""
    digit = 8
    for position, bit in enumerate(_SELECTOR_BITS):
        digit += (instruction >> bit & 1) << position
    return digit << OPCODE_BITS | instruction % (1 << OPCODE_BITS)


def is_predicated(instruction: int) -> bool:
    return instruction >> 12 & 0xF != _ALWAYS


def is_conditional(instruction: int) -> bool:
    """For control flow, which may also test a second predicate, a uniform one, or whether the warp has diverged."""
    has_second_predicate = instruction >> 87 & 0x1F != _ALWAYS
    tests_divergence = CONTROL[instruction % (1 << OPCODE_BITS)] == "branch" and instruction >> 32 & 3
    return is_predicated(instruction) or has_second_predicate or bool(tests_divergence)


def branch_offset(instruction: int, gpu: Gpu) -> int:
    """In bytes, from the next instruction."""
    words = instruction >> 34 & (1 << 48) - 1
    words -= words >> 47 << 48
    if gpu.number >= NVIDIA["sass"]["control"]["split-offset-since"]:
        words = words << 8 | instruction >> 16 & 0xFF
    return 4 * words


@cache
def role_of(mnemonic: str) -> Role | None:
    """A mnemonic is an instruction's name without its modifiers, such as "STG"."""
    roles: tuple[Role, ...] = get_args(Role)
    return next((role for role in roles if re.fullmatch(NVIDIA["sass"][role], mnemonic)), None)


@cache
def mnemonics_of(gpu: Gpu) -> Mapping[int, str]:
    """The mnemonics that have a role, by opcode or `with_selector`. Empty for an architecture that the table lacks."""
    mnemonics = {}
    for mnemonic, opcodes in _table().get(str(gpu.number), {}).items():
        mnemonics.update(dict.fromkeys(opcodes, mnemonic))
    return mnemonics


@cache
def _table() -> dict[str, dict[str, list[int]]]:
    return tomllib.loads(TABLE.read_text(encoding="utf-8"))
