"""Reads the host's part of an ELF object: its symbols, and what refers to what. It can also rename symbols.

It trusts its input, which a compiler has just written. pyelftools cannot write, and is too slow for every compile.
The format is in https://refspecs.linuxfoundation.org/elf/gabi4+/contents.html
"""

import struct
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

_START = b"\x7fELF\2\1"
_HEADER = struct.Struct("<16xH22xQ12xHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATABLE = 1
_SYMBOL_TABLE, _RELOCATIONS, _GROUP, _LARGE_INDEXES = 2, 4, 17, 18
_WRITABLE, _EXECUTABLE = 1, 4
_LOCAL, _GLOBAL, _WEAK = 0, 1, 2
_HIDDEN = (1, 2)
_FIRST_RESERVED_INDEX, _INDEX_IS_ELSEWHERE = 0xFF00, 0xFFFF


class _Section(NamedTuple):
    """The fields of `_SECTION`."""

    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Symbol(NamedTuple):
    """An entry of the symbol table."""

    name: str
    binding: int
    section: int
    """0 if it is undefined."""
    is_hidden: bool = False

    @property
    def is_local(self) -> bool:
        return self.binding == _LOCAL

    @property
    def is_weak(self) -> bool:
        """Whether other objects may define it too, as an inline function or a template. The linker keeps one copy."""
        return bool(self.section) and self.binding not in (_LOCAL, _GLOBAL)


class Group(NamedTuple):
    """A COMDAT group: sections that the linker keeps or discards together."""

    signature: int
    """The number of the symbol that names it."""
    sections: Sequence[int]


class HostObject:
    """Sections and symbols go by their numbers."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        _, self._table_offset, count, names_index = _HEADER.unpack_from(content)
        # With very many sections, the true numbers are in the first one's header.
        first = _Section(*_SECTION.unpack_from(content, self._table_offset))
        rows = content[self._table_offset : self._table_offset + (count or first.size) * _SECTION.size]
        self._sections = list(map(_Section._make, _SECTION.iter_unpack(rows)))
        self._section_names = self.body(first.link if names_index == _INDEX_IS_ELSEWHERE else names_index)
        self._by_kind = {section.kind: number for number, section in enumerate(self._sections)}

    @classmethod
    def open(cls, path: Path) -> "HostObject | None":
        """None for another format, and for link-time optimisation, which takes its symbols from elsewhere."""
        content = path.read_bytes()
        if not content.startswith(_START) or _HEADER.unpack_from(content)[0] != _RELOCATABLE:
            return None
        opened = cls(content)
        is_for_lto = b".gnu.lto_" in opened._section_names or b".llvm.lto" in opened._section_names
        return None if is_for_lto or _SYMBOL_TABLE not in opened._by_kind else opened

    @cached_property
    def symbols(self) -> list[Symbol]:
        table = self._by_kind[_SYMBOL_TABLE]
        names = self.body(self._sections[table].link).decode("latin-1")
        large = self._numbers(self._by_kind[_LARGE_INDEXES]) if _LARGE_INDEXES in self._by_kind else []
        symbols = []
        for number, (name, info, other, section, _, _) in enumerate(_SYMBOL.iter_unpack(self.body(table))):
            if section >= _FIRST_RESERVED_INDEX:
                section = large[number] if section == _INDEX_IS_ELSEWHERE else -1
            symbols.append(Symbol(names[name : names.index("\0", name)], info >> 4, section, other & 3 in _HIDDEN))
        return symbols

    @cached_property
    def defined(self) -> frozenset[str]:
        """The names that it offers to other objects."""
        return frozenset(symbol.name for symbol in self.symbols if symbol.section and not symbol.is_local)

    @cached_property
    def undefined(self) -> frozenset[str]:
        return frozenset(symbol.name for symbol in self.symbols if symbol.name and not symbol.section)

    @cached_property
    def references(self) -> dict[int, list[int]]:
        """For each section, the symbol of each of its relocations."""
        # A relocation takes six words, and its symbol is the fourth.
        tables = [(number, each) for number, each in enumerate(self._sections) if each.kind == _RELOCATIONS]
        names = {each.info: self.section_name(each.info) for _, each in tables}
        wanted = [pair for pair in tables if not names[pair[1].info].startswith((".debug", ".eh_frame"))]
        return {table.info: self._numbers(number)[3::6] for number, table in wanted}

    @cached_property
    def groups(self) -> list[Group]:
        numbered = enumerate(self._sections)
        return [Group(each.info, self._numbers(number)[1:]) for number, each in numbered if each.kind == _GROUP]

    @cached_property
    def names_by_section(self) -> dict[int, list[str]]:
        names = defaultdict(list)
        for symbol in self.symbols:
            if symbol.name:
                names[symbol.section].append(symbol.name)
        return dict(names)

    def section_name(self, number: int) -> str:
        start = self._sections[number].name
        return self._section_names[start : self._section_names.index(b"\0", start)].decode("latin-1")

    def is_code(self, number: int) -> bool:
        return number > 0 and bool(self._sections[number].flags & _EXECUTABLE)

    def is_variable(self, number: int) -> bool:
        """Whether a section holds data that the program may change."""
        is_writable = number > 0 and bool(self._sections[number].flags & _WRITABLE)
        return is_writable and not self.section_name(number).startswith(".data.rel.ro")

    def body(self, number: int) -> bytes:
        section = self._sections[number]
        return self._content[section.offset : section.offset + section.size]

    def with_suffix_on(self, numbers: Collection[int], suffix: str) -> bytes:
        """The object with these symbols renamed. Each old name stays as a weak alias, for other objects to refer to.

        No symbol changes its number, so all else stays valid. The tables that grow move to the end of the file.
        """
        table_number = self._by_kind[_SYMBOL_TABLE]
        names_number = self._sections[table_number].link
        grown = {number: bytearray(self.body(number)) for number in (table_number, names_number)}
        table, names = grown[table_number], grown[names_number]
        if large_number := self._by_kind.get(_LARGE_INDEXES):
            grown[large_number] = bytearray(self.body(large_number))
        for number in sorted(numbers):
            name, info, *rest = _SYMBOL.unpack_from(table, number * _SYMBOL.size)
            _SYMBOL.pack_into(table, number * _SYMBOL.size, len(names), info, *rest)
            names += f"{self.symbols[number].name}{suffix}\0".encode("latin-1")
            if not self.symbols[number].is_local:
                table += _SYMBOL.pack(name, _WEAK << 4 | info & 0xF, *rest)
                if large_number:
                    grown[large_number] += grown[large_number][4 * number : 4 * number + 4]

        content = bytearray(self._content)
        for number, body in grown.items():
            content += bytes(-len(content) % 8)
            moved = self._sections[number]._replace(offset=len(content), size=len(body))
            _SECTION.pack_into(content, self._table_offset + number * _SECTION.size, *moved)
            content += body
        return bytes(content)

    def _numbers(self, number: int) -> list[int]:
        return memoryview(self.body(number)).cast("I").tolist()
