"""Finds the GPU code in an object, library or program."""

import io
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.common.utils import struct_parse
from elftools.elf.structs import ELFStructs

from archbuild.binaries import bundle, fatbin
from archbuild.binaries.units import Entry, Unit
from archbuild.binaries.window import MAX_PARTS, Damaged, Window

MAGIC = b"\x7fELF"
_MAX_NAMES_BYTES = 64 * 2**20
_PER_TARGET = bundle.MAGIC.decode()
_OF_INTEREST = (b".nv_fatbin\0", b"__nv_relfatbin\0", b".hip_fatbin\0", b".llvm.offloading\0", bundle.MAGIC)


def read_elf(file: Window) -> tuple[list[Unit], str]:
    """The units, and why any other GPU code was passed over."""
    units: list[Unit] = []
    per_target: list[Entry] = []
    header, sections = _sections(file)
    passed_over = "" if header.e_shoff else "a file with no table of sections"
    if header.e_machine in ("EM_CUDA", "EM_AMDGPU"):
        passed_over = "a bare code object, which its program chooses and loads by itself"
    for name, section in sections:
        if name in (".nv_fatbin", "__nv_relfatbin"):
            units += fatbin.read_fatbins(section, relocatable=name == "__nv_relfatbin")
        elif name == ".hip_fatbin":
            units += bundle.read_bundles(section)
        elif image := bundle.amd_image(name.removeprefix(_PER_TARGET)):
            content = partial(section.read, 0, fatbin.CONTENT_BYTES)
            per_target.append(Entry(str(image), image, section.size, content=content))
        elif name.startswith(f"{_PER_TARGET}sycl"):
            passed_over = "SYCL code, which is not for CUDA or HIP"
        elif not name.startswith(f"{_PER_TARGET}host"):
            passed_over = f"the section {name}, whose format archbuild does not read"
    units += [Unit("hip", tuple(per_target), relocatable=True)] if per_target else []
    return (_as_loaded(units) if header.e_type != "ET_REL" else units), passed_over


def _as_loaded(units: list[Unit]) -> list[Unit]:
    """After a device link, the relocatable parts stay in the file only so that the driver can link their PTX."""
    ptx = {
        frozenset(image for image in unit.images if not image.jit): tuple(image for image in unit.images if image.jit)
        for unit in units
        if unit.relocatable and any(image.jit for image in unit.images)
    }
    return [replace(unit, relinks=ptx.get(unit.images, ())) for unit in units if not unit.relocatable]


def _sections(file: Window) -> tuple[Any, Iterator[tuple[str, Window]]]:
    """Only headers are parsed: pyelftools' section objects would read whole tables that no one asked for."""
    _, bits, order = file.unpack("4sBB", 0, "the ELF header")
    if bits not in (1, 2) or order not in (1, 2):
        raise Damaged("its ELF header has no valid class or byte order")
    structs = ELFStructs(little_endian=order == 1, elfclass=32 * bits)
    structs.create_basic_structs()
    try:
        header = struct_parse(structs.Elf_Ehdr, io.BytesIO(file.read(0, 64)))
    except ELFError:
        raise Damaged("its ELF header is cut short") from None
    structs.create_advanced_structs()
    size = structs.Elf_Shdr.sizeof()

    def raw(index: int) -> bytes:
        return file.part(header.e_shoff + index * size, size, "a section header").read()

    def body(index: int) -> Window | None:
        section = structs.Elf_Shdr.parse(raw(index))
        return None if section.sh_type == "SHT_NOBITS" else file.part(section.sh_offset, section.sh_size, "a section")

    def named() -> Iterator[tuple[str, Window]]:
        if not header.e_shoff:
            return
        # With very many sections, the true numbers are in the first one's header.
        first = structs.Elf_Shdr.parse(raw(0))
        count = header.e_shnum or first.sh_size
        table = body(first.sh_link if header.e_shstrndx == 0xFFFF else header.e_shstrndx)
        if count > MAX_PARTS or not table or table.size > _MAX_NAMES_BYTES:
            raise Damaged("its table of sections is missing, or beyond the limits")
        names, read = table.read(0, table.size), 0
        for index in range(count):
            start = int.from_bytes(raw(index)[:4], "little" if order == 1 else "big")
            if names.startswith(_OF_INTEREST, start) and (section := body(index)):
                if (read := read + section.size) > file.size:
                    raise Damaged("its sections overlap")
                yield names[start : start + 300].partition(b"\0")[0].decode("latin-1"), section

    return header, named()
