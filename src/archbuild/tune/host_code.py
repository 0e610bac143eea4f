"""Reduces unoptimised host assembly to what the project's own code defines, and all that this reaches.

Two sets of headers give equivalent host code if that part is the same. What a header emits for itself, such as the
constructor of <iostream>'s static object, is left out unless the project's code refers to it.
"""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from archbuild.binaries.mangling import plain_name
from archbuild.compilers.preprocessed import unescaped
from archbuild.digests import digest

_SYMBOL = re.compile(r"(?<![\w.%@])[A-Za-z_.][\w.$]*")
_WITHIN_A_FUNCTION = re.compile(r"\.L(?!C\d|CPI|[._])|GCC_except_table|\d")
"""Local labels, apart from those of constants, which several functions may share."""
_FOR_DEBUGGERS = re.compile(r"\.L(?:e?text|F[BE]|B[BE]|VL|sec_end|func_)")
_LAYOUT = re.compile(r"#|//|\.(?:addrsig|align|balign|cfi_|hidden|ident|local|p2align|size|type|weak)")
_SECTION = re.compile(r"\.(?:section|text|data|bss)\b")
_UNUSED_SECTION = re.compile(r"\.section\s+\"?\.(?:debug|note|init_array|ctors)")
_ALL_INITIALISERS = re.compile(r"__static_initialization_and_destruction|__tls_init")
"""GCC joins the initialisers of all static objects, the headers' too, in one function."""
_CALLS_INITIALISERS = "_GLOBAL__sub_I_"
_IMMEDIATE = re.compile(r"(?:\$|, #?)(-?\d+)(?=,|$)")


@dataclass
class _Definition:
    """A function or a variable."""

    lines: list[tuple[str, bool]] = field(default_factory=list)
    """Each with whether it comes from a line of the project's, other than the one that opens the function."""
    location: str = ""
    is_own: bool = False


def digest_host_code(assembly: str, is_own: Callable[[str], bool]) -> list[tuple[str, str]]:
    """For each of the project's definitions, its name and a digest of it and of what it is the first to reach."""
    listing = _Listing(assembly, is_own)
    definitions = listing.definitions
    initialisers = [name for name in definitions if _ALL_INITIALISERS.search(name)]
    own = [name for name, each in definitions.items() if each.is_own and not name.startswith(_CALLS_INITIALISERS)]
    # What nothing else reaches is an explicit instantiation, or has an attribute such as `constructor`.
    others = [*sorted(listing.weak.intersection(own)), *own]

    walk = _Walk(listing)
    result = []
    for root in (*sorted(listing.strong & definitions.keys()), *initialisers, *others):
        if parts := walk.parts_from(root):
            label = "the initialisers of static objects" if root in initialisers else plain_name(root)
            result.append((label, digest(*parts)))
    return result


class _Walk:
    """Visits each definition once, in an order that follows from the code alone."""

    def __init__(self, listing: "_Listing") -> None:
        self._listing = listing
        self._reached: set[str] = set()
        self._private: dict[str, int] = {}
        self._bodies: set[str] = set()
        self._pending: list[str] = []

    def parts_from(self, root: str) -> list[str]:
        """The text of all that is first reached from a definition."""
        parts = []
        if root not in self._bodies:
            self._reach(root)
        while self._pending:
            name = self._pending.pop()
            # GCC emits a constructor under one name, or under two of which one is an alias.
            body = self._listing.aliases.get(name, name)
            self._bodies.add(body)
            spell = partial(self._spelling, {})
            lines = [
                line if line.startswith((".string", ".asci")) else _SYMBOL.sub(spell, line)
                for line in _compared_lines(body, self._listing.definitions)
            ]
            parts += [*lines, name] if name in self._listing.public else lines
        return parts

    def _reach(self, name: str) -> None:
        if name not in self._reached:
            self._reached.add(name)
            self._pending.append(name)

    def _spelling(self, labels: dict[str, int], symbol: re.Match[str]) -> str:
        """A private name gets a number, since it may hold a counter that the headers have advanced."""
        name = symbol[0]
        if name not in self._listing.definitions:
            return f"@L{labels.setdefault(name, len(labels))}" if _WITHIN_A_FUNCTION.match(name) else name
        self._reach(name)
        return name if name in self._listing.public else f"@{self._private.setdefault(name, len(self._private))}"


def _compared_lines(name: str, definitions: dict[str, _Definition]) -> Iterator[str]:
    lines = definitions[name].lines
    if not _ALL_INITIALISERS.search(name):
        yield from (line for line, _ in lines)
        return
    # Registers and stack slots depend on the headers' initialisers. What is called, and with what, does not.
    for line in (line for line, is_own in lines if is_own and not re.search(r"\br?sp\b|^\.", line)):
        yield from (each for each in _SYMBOL.findall(line)[1:] if each in definitions or _is_external(each))
        yield from _IMMEDIATE.findall(line)


def _is_external(name: str) -> bool:
    """Neither a local label, nor a register as Arm's assembly spells it."""
    return not _WITHIN_A_FUNCTION.match(name) and not re.fullmatch(r"[a-z]\d+|[wx]zr", name)


class _Listing:
    """The definitions in an assembly file."""

    def __init__(self, assembly: str, is_own: Callable[[str], bool]) -> None:
        self.definitions: dict[str, _Definition] = {}
        self.aliases: dict[str, str] = {}
        self.strong: set[str] = set()
        self.weak: set[str] = set()
        self._is_own = is_own
        self._own_file_numbers: set[str] = set()
        self._current = _Definition()
        self._at_own_line = False
        is_unused = False
        for line in map(str.strip, assembly.split("\n")):
            keyword, *rest = line.split(None, 1) or [""]
            if _SECTION.match(line):
                is_unused = bool(_UNUSED_SECTION.match(line))
            elif line and not self._take_directive(keyword, "".join(rest)) and not is_unused:
                self._take_content(line)
        self.public = self.strong | self.weak

    def _take_directive(self, keyword: str, rest: str) -> bool:
        match keyword:
            case ".file":
                parts = list(map(unescaped, re.findall(r'"((?:\\.|[^"\\])*)"', rest)))
                if parts and self._is_own(os.path.join(*parts)):
                    self._own_file_numbers.add(rest.split()[0])
            case ".loc":
                location = " ".join(rest.split()[:3])
                is_own = location.split()[0] in self._own_file_numbers
                if not self._current.location:
                    self._current.location, self._current.is_own = location, is_own
                self._at_own_line = is_own and location != self._current.location
            case ".globl" | ".global":
                self.strong.add(rest)
            case ".weak":
                self.weak.add(rest)
            case ".set" | ".comm":
                name, _, value = map(str.strip, rest.partition(","))
                self.aliases |= {name: value} if keyword == ".set" and value in self.definitions else {}
                self.definitions[name] = _Definition([(f"{keyword} {value}", False)])
            case _:
                return bool(_LAYOUT.match(keyword))
        return True

    def _take_content(self, line: str) -> None:
        if re.fullmatch(r"[\w.$]+:", line) and not _WITHIN_A_FUNCTION.match(line):
            self._current = self.definitions[line[:-1]] = _Definition()
            self._at_own_line = False
        elif not _FOR_DEBUGGERS.match(line):
            self._current.lines.append((line, self._at_own_line))
