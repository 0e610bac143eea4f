"""What kernels do, according to nvdisasm's listing. It shares no table or pattern with archbuild."""

import re
from typing import NamedTuple

from support.projects import run

_STORES = "STG ST ATOM ATOMG RED REDG SUST SUATOM SURED UTMASTG UTMAREDG UBLKCP UBLKRED USTGR UREDGR"


class Listed(NamedTuple):
    size: int
    stores: bool
    traps: bool
    tensor_instructions: frozenset


def by_nvdisasm(nvdisasm, cubin):
    """For a cubin that is not relocatable, whose kernels hold the functions that they call."""
    pieces = re.split(r"(?m)^\s*\.section\s+([^,\s]+)", run(nvdisasm, "--no-dataflow", cubin).stdout)
    sections = dict(zip(pieces[1::2], pieces[2::2], strict=True))
    kernels = {}
    for name, text in sections.items():
        if not name.startswith(".text."):
            continue
        symbol = name.removeprefix(".text.")
        mnemonics = re.findall(r"(?m)^\s+/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?([A-Z]\w*)", text)
        used = set(mnemonics)
        traps = "BPT" in used or "index@(__assertfail)" in sections[f".nv.info.{symbol}"]
        tensor = frozenset(name for name in used if "MMA" in name)
        kernels[symbol] = Listed(16 * len(mnemonics), not used.isdisjoint(_STORES.split()), traps, tensor)
    return kernels


def as_listed(kernels):
    """archbuild's reading, in the same form."""
    return {name: Listed(k.size, k.stores, k.traps, k.tensor_instructions) for name, k in kernels.items()}


def control_flow(listing, kernel):
    """For each such instruction of a kernel: its position, its kind, whether it has a condition, and its distance."""
    text = listing.partition(f"\n.text.{kernel}:")[2].partition("//-----")[0]
    labels = dict(re.findall(r"(?m)^(\S+):(?=\n(?:.*\n)*?\s+/\*([0-9a-f]+)\*/)", text))
    kinds = {"BRA": "branch", "CALL": "call", "EXIT": "return", "RET": "return", "BPT": "trap"}
    steps = []
    for position, guard, mnemonic, rest in re.findall(r"/\*([0-9a-f]+)\*/\s+(@\S+\s+)?([A-Z]+)(.*);", text):
        if mnemonic in kinds:
            label = re.search(r"`\((.*)\)", rest) if mnemonic in ("BRA", "CALL") else None
            has_condition = bool(guard or re.search(r"\bU?P\d|\.DIV|\.CONV", rest))
            distance = int(labels[label[1]], 16) - int(position, 16) if label else ""
            steps.append((int(position, 16), kinds[mnemonic], has_condition, distance))
    return steps
