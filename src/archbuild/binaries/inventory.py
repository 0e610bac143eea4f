"""Lists an image's kernels with their sizes, resources and hashes, for `diff` and `size`. No disassembler is needed.

The hashes leave out what differs between two builds of the same code: the names of private namespaces, and the paths
that assertions print.
"""

import re
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from typing import NamedTuple

from archbuild.binaries import assembly, device_elf, resources
from archbuild.binaries.cuda_fatbin import TILE_IR_MAGIC
from archbuild.binaries.device_elf import DeviceElf
from archbuild.binaries.mangling import portable
from archbuild.binaries.resources import Resources
from archbuild.hardware.images import CudaImage, Image

_SOURCE_PATH = re.compile(rb"[^\0]*\.(?:cu|cuh|c|cc|cpp|h|hpp|inl)\0")
_DATA_SECTIONS = (".nv.global.init", ".nv.constant")
_PTX_OF_ONE_BUILD = re.compile(r"\n(?:\t?\.(?:loc|file)\s.*|\.global .*(?:\$str|__unnamed_).*|\$L__(?:tmp|func_)\w+:)")
_PTX_VARIABLE = re.compile(r"\n(?:\.\w+ )?\.(?:global|const) .*=.*")
_PTX_FUNCTION_NUMBER = re.compile(r"__(?:BB|local_depot)\d+")
# A kernel descriptor says where its code lies, in these bytes: https://llvm.org/docs/AMDGPUUsage.html#kernel-descriptor
_ENTRY_OFFSET = slice(16, 24)


class KernelCode(NamedTuple):
    """One kernel in one image."""

    size: int
    digest: bytes
    resources: Resources | None = None
    """None for PTX."""


class Inventory(NamedTuple):
    """One image."""

    kernels: Mapping[str, KernelCode]
    """By symbol."""
    shared_digest: bytes
    """Of what any kernel may use: the device functions that are not inlined, and the variables' initial values."""
    is_opaque: bool = False
    """Whether it could not be taken apart. `shared_digest` then covers all of it."""


def read_inventory(content: bytes, image: Image, taken: Mapping[str, Resources] | None = None) -> Inventory | None:
    """None for an image in a form that archbuild cannot take apart, such as SPIR-V or Tile IR."""
    if isinstance(image, CudaImage) and image.ptx:
        return None if content.startswith(TILE_IR_MAGIC) else _of_ptx(content.rstrip(b"\0").decode("latin-1"))
    if not content.startswith(device_elf.MAGIC):
        return None
    elf = DeviceElf(content)
    if isinstance(image, CudaImage):
        return _of_cubin(elf, taken or resources.of_cubin(elf, elf.functions()))
    return _of_code_object(elf)


def _digest(parts: Iterable[bytes]) -> bytes:
    total = sha256()
    for part in parts:
        total.update(b"%d:" % len(part))
        total.update(part)
    return total.digest()[:12]


def _of_cubin(elf: DeviceElf, taken: Mapping[str, Resources]) -> Inventory:
    # Before 9.0, a literal that does not fit into an instruction lies in a constant bank of the kernel's own.
    literals = dict(elf.sections(".nv.constant2."))
    kernels = {}
    shared = list(_cubin_variables(elf))
    for name, code in elf.sections(".text."):
        limits = b"%d,%d" % (taken[name].shared, taken[name].launch_bounds) if name in taken else b""
        digest = _digest([code, literals.get(name, b""), limits])
        if name in taken:
            kernels[sys.intern(name)] = KernelCode(len(code), digest, taken[name])
        else:
            shared.append(digest)
    return Inventory(kernels, _digest(sorted(shared)))


def _cubin_variables(elf: DeviceElf) -> Iterator[bytes]:
    """Their values, and which of them each address in the code stands for. Empty tag objects do not count."""
    names = {}
    for variable in elf.variables():
        is_string = "$str" in variable.name or "__unnamed_" in variable.name
        if variable.size > 1 and not is_string:
            names[variable.number] = portable(variable.name).encode("latin-1")
        if elf.section_name(variable).startswith(_DATA_SECTIONS) and "__unnamed_" not in variable.name:
            value = elf.content_of(variable)
            if any(value) and not (is_string and _SOURCE_PATH.fullmatch(value)):
                yield names.get(variable.number, b"") + value
    for prefix, layout in ((".rel.", "<Q4xI"), (".rela.", "<Q4xI8x")):
        for section, table in elf.sections(prefix):
            if section.startswith(("text.", "nv.constant4")) and len(table) % struct.calcsize(layout) == 0:
                rows = struct.iter_unpack(layout, table)
                yield from (b"%d:%s" % (offset, names[number]) for offset, number in rows if number in names)


def _of_code_object(elf: DeviceElf) -> Inventory:
    descriptors = {each.name.removesuffix(".kd"): each for each in elf.variables() if each.name.endswith(".kd")}
    taken = resources.of_code_object(elf)
    kernels = {}
    constants = elf.section(".rodata") or b""
    shared = [elf.section(".data") or b""]
    for function in elf.functions():
        code = elf.content_of(function)
        if function.name in descriptors:
            descriptor = elf.content_of(descriptors[function.name])
            constants = constants.replace(descriptor, b"", 1)
            digest = _digest([code, descriptor[: _ENTRY_OFFSET.start], descriptor[_ENTRY_OFFSET.stop :]])
            kernels[sys.intern(function.name)] = KernelCode(len(code), digest, taken.get(function.name))
        elif function.defined:
            shared.append(code)
    return Inventory(kernels, _digest(sorted([constants.strip(b"\0"), *shared])))


def _of_ptx(text: str) -> Inventory:
    text = _PTX_OF_ONE_BUILD.sub("", assembly.without_comments(text, "cuda"))
    names = set(assembly.PTX_KERNEL.findall(text))
    kernels = {}
    shared = _PTX_VARIABLE.findall(text)
    for name, rest in assembly.function_bodies(text, "cuda").items():
        body = rest.rpartition("\n}")[0] or rest
        # The names of its parameters start with its own.
        code = " ".join(portable(_PTX_FUNCTION_NUMBER.sub("", body.replace(name, ""))).split())
        if name in names:
            kernels[sys.intern(name)] = KernelCode(len(body), _digest([code.encode("latin-1")]))
        else:
            shared.append(code)
    return Inventory(kernels, _digest(sorted(portable(each).encode("latin-1") for each in shared)))
