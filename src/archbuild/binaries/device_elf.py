"""Reads the ELF file of one image: a cubin of NVIDIA's, or a code object of AMD's.

A large library has thousands of these, with a million sections in all, which is too many for pyelftools.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from archbuild.binaries.bounded import Damaged

MAGIC = b"\x7fELF\2\1"
"""With the marks for 64 bits and little-endian numbers, which all current GPU code has."""

_HEADER = struct.Struct("<8xB31xQI8xHH")
_SECTION = struct.Struct("<II8xQQQI20x")
_SYMBOL = struct.Struct("<IBBHQQ")
_SYMBOL_TABLE = 2
_DYNAMIC_SYMBOL_TABLE = 11
_NO_BITS = 8
_VARIABLE = 1
_FUNCTION = 2
_INDEX_IS_ELSEWHERE = 0xFFFF
_MAX_NAME = 2**16


class _Section(NamedTuple):
    """The fields of `_SECTION`."""

    name_offset: int
    kind: int
    address: int
    offset: int
    size: int
    link: int


class Symbol(NamedTuple):
    """A function or a variable that the file defines or uses."""

    number: int
    """Its index in the table of symbols."""
    name: str
    section: int
    marks: int
    """The field `st_other`, whose meaning is the vendor's."""
    address: int
    size: int

    @property
    def defined(self) -> bool:
        return self.section != 0


class DeviceElf:
    """Raises Damaged wherever the file does not follow the format."""

    def __init__(self, content: bytes) -> None:
        if not content.startswith(MAGIC) or len(content) < _HEADER.size:
            raise Damaged("it does not start like an ELF file")
        self._content = content
        self.abi_version, table, self.flags, count, names_index = _HEADER.unpack_from(content)
        # With very many sections, the true numbers are in the first one's header.
        first = _Section(*_SECTION.unpack(self._part(table, _SECTION.size)))
        rows = self._part(table, (count or first.size) * _SECTION.size)
        self._sections = list(map(_Section._make, _SECTION.iter_unpack(rows)))
        self._section_names = self._body(self._at(first.link if names_index == _INDEX_IS_ELSEWHERE else names_index))

    def sections(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        """The rest of the name, and the body, of each section whose name starts so."""
        wanted = prefix.encode()
        bytes_given = 0
        for section in self._sections:
            if self._section_names.startswith(wanted, section.name_offset):
                bytes_given += section.size
                if bytes_given > len(self._content):
                    raise Damaged("its sections overlap")
                yield _name_at(self._section_names, section.name_offset + len(wanted)), self._body(section)

    def section(self, name: str) -> bytes | None:
        return next((body for rest, body in self.sections(name) if not rest), None)

    def section_sizes(self, prefix: str) -> dict[str, int]:
        """Like `sections`, for those that take no room in the file."""
        wanted, names = prefix.encode(), self._section_names
        matching = (each for each in self._sections if names.startswith(wanted, each.name_offset))
        return {_name_at(names, each.name_offset + len(wanted)): each.size for each in matching}

    def functions(self) -> list[Symbol]:
        return self._symbols(_FUNCTION)

    def variables(self) -> list[Symbol]:
        return self._symbols(_VARIABLE)

    def section_name(self, symbol: Symbol) -> str:
        is_in_a_section = symbol.section < len(self._sections)
        return _name_at(self._section_names, self._sections[symbol.section].name_offset) if is_in_a_section else ""

    def section_of(self, symbol: Symbol) -> bytes:
        return self._body(self._at(symbol.section))

    def content_of(self, symbol: Symbol) -> bytes:
        """Empty for a symbol that has no bytes in the file."""
        if not 0 < symbol.section < len(self._sections) or self._sections[symbol.section].kind == _NO_BITS:
            return b""
        section = self._sections[symbol.section]
        return self._part(section.offset + max(symbol.address - section.address, 0), symbol.size)

    def _symbols(self, wanted_kind: int) -> list[Symbol]:
        tables = [each for each in self._sections if each.kind in (_SYMBOL_TABLE, _DYNAMIC_SYMBOL_TABLE)]
        if not tables:
            raise Damaged("it has no table of symbols")
        # The dynamic table is a part of the other, and all that a stripped file has.
        table = min(tables, key=lambda section: section.kind)
        if table.size % _SYMBOL.size:
            raise Damaged("its table of symbols is cut short")
        names = self._body(self._at(table.link))
        symbols = []
        for number, fields in enumerate(_SYMBOL.iter_unpack(self._body(table))):
            name, kind, marks, section, address, size = fields
            if kind & 0xF == wanted_kind:
                symbols.append(Symbol(number, _name_at(names, name), section, marks, address, size))
        return symbols

    def _at(self, index: int) -> _Section:
        if index >= len(self._sections):
            raise Damaged("it refers to a section that it lacks")
        return self._sections[index]

    def _body(self, section: _Section) -> bytes:
        return self._part(section.offset, section.size)

    def _part(self, offset: int, size: int) -> bytes:
        if offset + size > len(self._content):
            raise Damaged("one of its sections or tables runs past its end")
        return self._content[offset : offset + size]


def _name_at(names: bytes, offset: int) -> str:
    end = names.find(b"\0", offset, offset + _MAX_NAME)
    if end < 0:
        raise Damaged("one of its names has no end")
    return names[offset:end].decode("latin-1")
