"""Finds the GPU code in Windows' files: PE, which is a library or a program, and COFF, which is an object."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from archbuild.binaries.bounded import MAX_PARTS, Damaged, Window
from archbuild.binaries.contents import Contents, Host
from archbuild.binaries.sections import read_gpu_sections

START_BYTES = 64
"""As many of a file's first bytes as `may_be_windows_binary` needs."""

_CPUS = {0x8664: "x86_64", 0xAA64: "aarch64", 0x14C: "i386"}
_PE_SIGNATURE = b"PE\0\0"
_HEADER_LAYOUT = "<HH4xIIH2x"
_BIG_OBJECT_START = b"\0\0\xff\xff"
_BIG_OBJECT_CLASS = bytes.fromhex("c7a1bad1eebaa94baf20faf66aa4dcb8")
_SECTION_BYTES = 40
_MAX_SECTION_NAME = 300

_FULL_NAMES = {
    ".nv_fatb": ".nv_fatbin",
    "__nv_rel": "__nv_relfatbin",
    ".hip_fat": ".hip_fatbin",
    ".rocm_kp": ".rocm_kpack_ref",
    ".kpackrf": ".rocm_kpack_ref",
    "__CLANG_": "__CLANG_OFFLOAD_BUNDLE__",
}
"""A linked file has room for only eight characters of a section's name."""


class _Header(NamedTuple):
    """Where a file's tables are."""

    machine: int
    section_count: int
    sections_offset: int
    strings_offset: int
    """That of the table of long names, which follows the symbols."""
    linked: bool


def may_be_windows_binary(start: bytes) -> bool:
    """Whether a file starts like one of Windows'. Their magic numbers are short, so a data file may too."""
    return start.startswith(b"MZ") or _is_big_object(start) or _is_object(start)


def read_windows_binary(file: Window) -> Contents:
    header = _read_header(file)
    if not header:
        return Contents()
    found = read_gpu_sections(_sections(file, header), linked=header.linked)
    found.host = Host("Windows", _CPUS.get(header.machine, f"the CPU architecture {header.machine:#x}"))
    return found


def _is_object(start: bytes) -> bool:
    if len(start) < START_BYTES:
        return False
    machine, section_count, _, _, optional_header_size = struct.unpack_from(_HEADER_LAYOUT, start)
    first_name = start[struct.calcsize(_HEADER_LAYOUT) :]
    return machine in _CPUS and section_count > 0 and not optional_header_size and first_name[:1] in (b".", b"/", b"_")


def _is_big_object(start: bytes) -> bool:
    """The form that an object takes when it may have more than 65,535 sections."""
    return start.startswith(_BIG_OBJECT_START) and start[12:28] == _BIG_OBJECT_CLASS


def _read_header(file: Window) -> _Header | None:
    """None for a file that only starts like a PE file."""
    start = file.read(0, START_BYTES)
    if _is_big_object(start):
        machine, count, symbols, symbol_count = file.unpack("<6xH36xIII", 0, "the COFF header")
        return _Header(machine, count, 56, symbols + 20 * symbol_count, linked=False)
    offset = 0
    linked = start.startswith(b"MZ")
    if linked:
        offset = int.from_bytes(start[60:64], "little")
        if file.read(offset, len(_PE_SIGNATURE)) != _PE_SIGNATURE:
            return None
        offset += len(_PE_SIGNATURE)
    machine, count, symbols, symbol_count, optional_size = file.unpack(_HEADER_LAYOUT, offset, "the COFF header")
    sections_offset = offset + struct.calcsize(_HEADER_LAYOUT) + optional_size
    return _Header(machine, count, sections_offset, symbols + 18 * symbol_count, linked)


def _sections(file: Window, header: _Header) -> Iterator[tuple[str, Window]]:
    """The name and body of each section."""
    if header.section_count > MAX_PARTS:
        raise Damaged("its table of sections is beyond the limits")
    size = header.section_count * _SECTION_BYTES
    table = file.part(header.sections_offset, size, "the table of sections").read(0, size)
    bytes_given = 0
    for short_name, size_in_memory, size, offset in struct.iter_unpack("<8sI4xII16x", table):
        name = short_name.rstrip(b"\0")
        # A long name is written "/N": an offset into the table of strings.
        if name.startswith(b"/") and name[1:].isdigit():
            name = file.read(header.strings_offset + int(name[1:]), _MAX_SECTION_NAME).partition(b"\0")[0]
        if header.linked:
            size = min(size, size_in_memory)  # The rest is padding.
        if not offset:
            size = 0  # It takes no room in the file.
        bytes_given += size
        if bytes_given > file.size:
            raise Damaged("its sections overlap, or run past its end")
        text = name.decode("latin-1")
        yield _FULL_NAMES.get(text, text), file.part(offset, size, "a section")
