"""Finds the GPU code in an ELF file: an object, a library or a program."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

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
_CPUS = {3: "i386", 21: "ppc64le", 22: "s390x", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
_EM_CUDA, _EM_AMDGPU = 190, 224
_ET_REL = 1
_SHT_NOBITS = 8
_LAYOUTS = {1: ("16xHH12xI12xHH", "II8xIII12x"), 2: ("16xHH20xQ12xHH", "II16xQQI20x")}
"""Of the file's header and of a section's, by class: https://refspecs.linuxfoundation.org/elf/gabi4+/contents.html"""

_MOJOS_RUNTIME = b"\0AsyncRT_DeviceContext_"
"""How the names start of the functions by which Mojo loads and launches a kernel."""

_PTX = re.compile(rb"\.version (\d{1,2})\.(\d{1,2})\s+\.target sm_(\d{2,3})([af]?)\b[^\0]*")
_AMD_CODE_OBJECT = re.compile(re.escape(device_elf.MAGIC[:4]) + rb"\x02\x01.{12}\xe0\x00", re.DOTALL)
"""The start of a 64-bit ELF file whose machine is 224, AMD's GPUs."""


def read_elf(file: Window) -> Contents:
    """Reads the fatbins in the sections that hold GPU code, or the one image that the file itself is."""
    elf = _ElfHeaders(file)
    if elf.machine in (_EM_CUDA, _EM_AMDGPU):
        return _read_bare_image(file, is_cubin=elf.machine == _EM_CUDA, relocatable=elf.is_object)
    found = sections.read_gpu_sections(elf.sections(_GPU_SECTIONS), linked=not elf.is_object)
    if not found.fatbins and _launches_kernels_as_mojo_does(elf):
        for _, constants in elf.sections((b".rodata", b".lrodata")):
            found.fatbins += read_embedded_kernels(constants)
    if not elf.table_offset:
        found.skipped = Skipped("a file with no table of sections")
    found.host = Host("Linux", _CPUS.get(elf.machine, f"the CPU architecture {elf.machine}"))
    return found


def _launches_kernels_as_mojo_does(elf: "_ElfHeaders") -> bool:
    """To search the constants of every file would take far longer than to look at its symbols' names."""
    table = b".strtab\0" if elf.is_object else b".dynstr\0"
    return any(_MOJOS_RUNTIME in names.read(0, _MAX_NAMES_BYTES) for _, names in elf.sections((table,)))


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


class _Section(NamedTuple):
    """The fields of a section's header that are in `_LAYOUTS`."""

    name_offset: int
    kind: int
    offset: int
    size: int
    link: int


class _ElfHeaders:
    """Parses headers alone. pyelftools reads tables that no one asked for, and every link would wait for its import."""

    def __init__(self, file: Window) -> None:
        self._file = file
        _, word_size, byte_order = file.unpack("4sBB", 0, "the ELF header")
        if word_size not in _LAYOUTS or byte_order not in (1, 2):
            raise Damaged("its ELF header has no valid class or byte order")
        header, section = (("<" if byte_order == 1 else ">") + layout for layout in _LAYOUTS[word_size])
        kind, self.machine, self.table_offset, self._count, self._names_index = file.unpack(header, 0, "the ELF header")
        self.is_object = kind == _ET_REL
        self._layout = struct.Struct(section)

    def sections(self, prefixes: tuple[bytes, ...]) -> Iterator[tuple[str, Window]]:
        """The name and body of each section whose name starts with one of these."""
        if not self.table_offset:
            return
        # With very many sections, the true numbers are in the first one's header.
        first = self._section(0)
        count = self._count or first.size
        names_index = first.link if self._names_index == _INDEX_IS_ELSEWHERE else self._names_index
        names_section = self._body(self._section(names_index))
        if count > MAX_PARTS or not names_section or names_section.size > _MAX_NAMES_BYTES:
            raise Damaged("its table of sections is missing, or beyond the limits")
        names = names_section.read(0, names_section.size)

        bytes_given = 0
        for section in map(self._section, range(count)):
            start = section.name_offset
            if not names.startswith(prefixes, start):
                continue
            body = self._body(section) or self._file.part(0, 0, "a section")
            bytes_given += body.size
            if bytes_given > self._file.size:
                raise Damaged("its sections overlap")
            name = names[start : start + _MAX_SECTION_NAME].partition(b"\0")[0]
            yield name.decode("latin-1"), body

    def _section(self, index: int) -> _Section:
        size = self._layout.size
        header = self._file.part(self.table_offset + index * size, size, "a section header")
        return _Section(*self._layout.unpack(header.read()))

    def _body(self, section: _Section) -> Window | None:
        """None for a section that takes no room in the file."""
        return None if section.kind == _SHT_NOBITS else self._file.part(section.offset, section.size, "a section")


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
