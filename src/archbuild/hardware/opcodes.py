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

_SELECTOR_BITS: list[int] = NVIDIA["sass"]["selector-bits"]


def with_selector(instruction: int) -> int:
    """How the table writes an instruction whose opcode it shares with others."""
    digit = 8
    for position, bit in enumerate(_SELECTOR_BITS):
        digit += (instruction >> bit & 1) << position
    return digit << OPCODE_BITS | instruction % (1 << OPCODE_BITS)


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
