"""Finds the GPU code in an ELF file: an object, a library or a program."""

import io
import re
from collections.abc import Iterator
from typing import Literal

from elftools.common.exceptions import ELFError
from elftools.common.utils import struct_parse
from elftools.elf.structs import ELFStructs

from archbuild.binaries import bounded, code_object, cubin, device_elf, sections
from archbuild.binaries.bounded import MAX_PARTS, Damaged, Window
from archbuild.binaries.contents import Contents, Entry, Fatbin, Host, Payload, Skipped
from archbuild.hardware.images import CudaImage, Image
from archbuild.hardware.releases import release_of_ptx

MAGIC = b"\x7fELF"

_MAX_NAMES_BYTES = 64 * 2**20
_MAX_SECTION_NAME = 300
_INDEX_IS_ELSEWHERE = 0xFFFF
_GPU_SECTIONS = tuple(name.encode() for name in sections.NAMES)
_CPUS = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_PPC64": "ppc64le", "EM_386": "i386"}

RUNTIME_SYMBOL = b"\0AsyncRT_DeviceContext_"
"""How the names start of the functions by which Mojo loads and launches a kernel."""

_PTX = re.compile(rb"\.version (\d{1,2})\.(\d{1,2})\s+\.target sm_(\d{2,3})([af]?)\b[^\0]*")
_AMD_CODE_OBJECT = re.compile(re.escape(device_elf.MAGIC[:4]) + rb"\x02\x01.{12}\xe0\x00", re.DOTALL)
"""The start of a 64-bit ELF file whose machine is 224, AMD's GPUs."""


def read_elf(file: Window) -> Contents:
    """Reads the fatbins in the sections that hold GPU code, or the one image that the file itself is."""
    elf = _ElfHeaders(file)
    machine = elf.header.e_machine
    if machine in ("EM_CUDA", "EM_AMDGPU"):
        return _read_bare_image(file, is_cubin=machine == "EM_CUDA", relocatable=elf.header.e_type == "ET_REL")
    found = sections.read_gpu_sections(elf.sections(_GPU_SECTIONS), linked=elf.header.e_type != "ET_REL")
    if not found.fatbins and _launches_kernels_as_mojo_does(elf):
        for _, constants in elf.sections((b".rodata", b".lrodata")):
            found.fatbins += read_embedded_kernels(constants)
    if not elf.header.e_shoff:
        found.skipped = Skipped("a file with no table of sections")
    found.host = Host("Linux", _CPUS.get(machine, str(machine).removeprefix("EM_").lower()))
    return found


def _launches_kernels_as_mojo_does(elf: "_ElfHeaders") -> bool:
    """To search the constants of every file would take far longer than to look at its symbols' names."""
    table = b".strtab\0" if elf.header.e_type == "ET_REL" else b".dynstr\0"
    return any(RUNTIME_SYMBOL in names.read(0, _MAX_NAMES_BYTES) for _, names in elf.sections((table,)))


def _read_bare_image(file: Window, *, is_cubin: bool, relocatable: bool) -> Contents:
    content = file.read(0, bounded.MAX_BYTES)
    image: Image | None = None
    if content.startswith(device_elf.MAGIC):
        elf = device_elf.DeviceElf(content)
        image = cubin.image_of(elf) if is_cubin else code_object.image_of(elf)
    if not image:
        return Contents(skipped=Skipped("a bare code object in a format that is too old to name its target"))
    entry = Entry(str(image), image, file.size, payload=Payload.filling(file))
    return Contents([Fatbin(image.platform, (entry,), relocatable, bare=True, extent=file)])


class _ElfHeaders:
    """Parses headers alone. pyelftools' section objects would read whole tables that no one asked for."""

    def __init__(self, file: Window) -> None:
        self._file = file
        _, word_size, byte_order = file.unpack("4sBB", 0, "the ELF header")
        if word_size not in (1, 2) or byte_order not in (1, 2):
            raise Damaged("its ELF header has no valid class or byte order")
        self._byte_order: Literal["little", "big"] = "little" if byte_order == 1 else "big"
        self._structs = ELFStructs(little_endian=byte_order == 1, elfclass=32 * word_size)
        self._structs.create_basic_structs()
        try:
            self.header = struct_parse(self._structs.Elf_Ehdr, io.BytesIO(file.read(0, 64)))
        except ELFError:
            raise Damaged("its ELF header is cut short") from None
        self._structs.create_advanced_structs()
        self._section_header_size = self._structs.Elf_Shdr.sizeof()

    def sections(self, prefixes: tuple[bytes, ...]) -> Iterator[tuple[str, Window]]:
        """The name and body of each section whose name starts with one of these."""
        if not self.header.e_shoff:
            return
        # With very many sections, the true numbers are in the first one's header.
        first = self._structs.Elf_Shdr.parse(self._section_header(0))
        count = self.header.e_shnum or first.sh_size
        names_index = first.sh_link if self.header.e_shstrndx == _INDEX_IS_ELSEWHERE else self.header.e_shstrndx
        names_section = self._body(names_index)
        if count > MAX_PARTS or not names_section or names_section.size > _MAX_NAMES_BYTES:
            raise Damaged("its table of sections is missing, or beyond the limits")
        names = names_section.read(0, names_section.size)

        bytes_given = 0
        for index in range(count):
            # The name's offset is the header's first field. Parsing the rest of every header would be slow.
            start = int.from_bytes(self._section_header(index)[:4], self._byte_order)
            if not names.startswith(prefixes, start):
                continue
            section = self._body(index) or self._file.part(0, 0, "a section")
            bytes_given += section.size
            if bytes_given > self._file.size:
                raise Damaged("its sections overlap")
            name = names[start : start + _MAX_SECTION_NAME].partition(b"\0")[0]
            yield name.decode("latin-1"), section

    def _section_header(self, index: int) -> bytes:
        size = self._section_header_size
        return self._file.part(self.header.e_shoff + index * size, size, "a section header").read()

    def _body(self, index: int) -> Window | None:
        """None for a section that takes no room in the file."""
        section = self._structs.Elf_Shdr.parse(self._section_header(index))
        if section.sh_type == "SHT_NOBITS":
            return None
        return self._file.part(section.sh_offset, section.sh_size, "a section")


def read_embedded_kernels(constants: Window) -> Iterator[Fatbin]:
    content = constants.read(0, constants.size)
    for ptx in _PTX.finditer(content):
        image = CudaImage(int(ptx[3]), ptx[4].decode(), ptx=True)
        body = constants.part(ptx.start(), len(ptx[0]), "a kernel")
        release = release_of_ptx(int(ptx[1]), int(ptx[2]))
        yield _fatbin(image, Entry(str(image), image, body.size, release, Payload.filling(body)), body)
    for start in _AMD_CODE_OBJECT.finditer(content):
        # Such a file ends with its table of sections.
        table, entry_size, entries = constants.unpack("<40xQ10xHH", start.start(), "a code object's header")
        body = constants.part(start.start(), table + entry_size * entries, "a code object")
        if amd := code_object.image_of(device_elf.DeviceElf(body.read(0, body.size))):
            yield _fatbin(amd, Entry(str(amd), amd, body.size, payload=Payload.filling(body)), body)


def _fatbin(image: Image, entry: Entry, body: Window) -> Fatbin:
    return Fatbin(image.platform, (entry,), extent=body)
