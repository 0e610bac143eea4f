"""A TOML table that checks its keys and types, and knows the line that each stands on."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from archbuild.errors import ArchbuildError
from archbuild.files import read_text
from archbuild.hardware.facts import tomllib
from archbuild.near_misses import suggestion
from archbuild.wording import lines, series

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

BACKSLASH_FIX = "Between double quotes a backslash starts an escape: write / in paths."

_Choice = TypeVar("_Choice", bound=str)
_KeyPath = tuple[str | int, ...]
"""A number is the position of a table in a list of tables."""
_KEY = r"""(?:[\w-]+|"[^"]*"|'[^']*')"""
_LINE_WITH_KEY = re.compile(rf"\s*(?P<bracket>\[*)\s*(?P<path>{_KEY}(?:\s*\.\s*{_KEY})*)\s*[=\]]")


@dataclass(frozen=True)
class _Decimal:
    """A TOML float as it was written, so that 12.10 stays apart from 12.1."""

    text: str


class _Document:
    """A TOML file's text, for naming the location of a key."""

    def __init__(self, name: str, text: str) -> None:
        self._name = name
        self._text = text

    @cached_property
    def _key_lines(self) -> dict[_KeyPath, int]:
        """tomllib keeps no positions, so they are found again here, as well as a line at a time can."""
        found: dict[_KeyPath, int] = {}
        current_table: _KeyPath = ()
        last_position: dict[_KeyPath, int] = {}
        for number, line in enumerate(self._text.split("\n"), 1):
            match = _LINE_WITH_KEY.match(line)
            if not match:
                continue
            path: _KeyPath = tuple(key.strip("\"'") for key in re.findall(_KEY, match["path"]))
            if match["bracket"] == "[[":
                last_position[path] = last_position.get(path, -1) + 1
            if match["bracket"]:
                path = current_table = _within_lists(path, last_position)
            else:
                path = current_table + path
            for length in range(1, len(path) + 1):
                found.setdefault(path[:length], number)
        return found

    def location(self, path: _KeyPath) -> str:
        return f"{self.line(path)}: {'.'.join(key for key in path if isinstance(key, str))}"

    def line(self, path: _KeyPath) -> str:
        """A key within an inline table is given the line of the nearest table above it that has one."""
        nearest = path
        while nearest and nearest not in self._key_lines:
            nearest = nearest[:-1]
        return f"{self._name}:{self._key_lines.get(nearest, 1)}"


def _within_lists(header: _KeyPath, last_position: Mapping[_KeyPath, int]) -> _KeyPath:
    """A header that leads through a list of tables means the last table of that list so far."""
    path: list[str | int] = []
    for length, key in enumerate(header, 1):
        path.append(key)
        if header[:length] in last_position:
            path.append(last_position[header[:length]])
    return tuple(path)


class Table:
    """One table of a TOML file. Each way to read a key gives an empty value when the key is absent."""

    def __init__(self, values: dict[str, Any], path: _KeyPath, document: _Document) -> None:
        self._values = values
        self._path = path
        self._document = document
        self._written_as = {key: key for key in values}

    @classmethod
    def load(cls, path: Path, shown_as: str) -> "Table":
        """Reads a whole file, which messages call `shown_as`."""
        text = read_text(path)
        try:
            return cls(tomllib.loads(text, parse_float=_Decimal), (), _Document(shown_as, text))
        except RecursionError:
            raise ArchbuildError(f"{shown_as} nests its values too deeply to read.") from None
        except ValueError as error:
            raise _not_toml(shown_as, text, error) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._written_as)

    def __contains__(self, key: str) -> bool:
        return key in self._written_as

    def location(self, key: str | None = None) -> str:
        """The file, line and path of a key, or of the table itself."""
        return self._document.location(self._path if key is None else self._path_of(key))

    @property
    def line(self) -> str:
        """The file and line on which the table starts."""
        return self._document.line(self._path)

    def fail(self, key: str | None, problem: str) -> NoReturn:
        raise ArchbuildError(f"{self.location(key)}: {problem}")

    def allow_only(self, *known: str) -> None:
        """Refuses other keys, and lets each known key be written with underscores."""
        self._written_as = {}
        for written in self._values:
            key = written.replace("_", "-")
            if key not in known:
                hint = suggestion(key, known, f"The keys are {series(known)}.")
                self.fail(written, f"unknown key '{written}'.\n{hint}")
            if key in self._written_as:
                self.fail(written, f"'{self._written_as[key]}' is set already.\nKeep one of the two.")
            self._written_as[key] = written

    def table(self, key: str) -> "Table":
        value = self._get(key, {})
        if not isinstance(value, dict):
            self._wrong_type(key, "a table", value)
        return Table(value, self._path_of(key), self._document)

    def tables(self, key: str) -> list["Table"]:
        """A list of tables, as headers between double brackets make it."""
        values = self._get(key, [])
        if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
            header = ".".join(map(str, self._path_of(key)))
            self.fail(key, f"expected a list of tables.\nStart each with [[{header}]], in double brackets.")
        return [Table(value, (*self._path_of(key), position), self._document) for position, value in enumerate(values)]

    def value(self, key: str) -> object:
        """The value as TOML gives it, for a key that takes several types; None if it is absent."""
        return self._get(key, None)

    def boolean(self, key: str, *, default: bool = False) -> bool:
        value = self._get(key, default)
        if not isinstance(value, bool):
            self._wrong_type(key, "true or false, without quotes", value)
        return value

    def string(self, key: str, *, numbers: bool = False) -> str:
        """Reads a string. With `numbers`, a number is taken as the text that it was written as."""
        return self._text(key, self._get(key, ""), "a string", numbers)

    def strings(self, key: str, *, numbers: bool = False) -> list[str]:
        """A list of strings, for which one string may stand."""
        value = self._get(key, [])
        items = value if isinstance(value, list) else [value]
        return [self._text(key, item, "a string or a list of strings", numbers) for item in items]

    def words(self, key: str) -> list[str]:
        """Strings, split further at spaces, commas and semicolons, in their full-width forms too."""
        text = unicodedata.normalize("NFKC", " ".join(self.strings(key)))
        return re.findall(r"[^\s,;]+", text)

    def choice(self, key: str, choices: Collection[_Choice]) -> _Choice | None:
        if key not in self:
            return None
        written = self.string(key)
        for choice in choices:
            if choice == written.strip().casefold():
                return choice
        allowed = series((f'"{choice}"' for choice in choices), word="or")
        self.fail(key, f"'{written}' is not {allowed}.\n{suggestion(written, choices, 'Choose one of those.')}")

    def versions(self, key: str, text: str, example: str) -> "SpecifierSet":
        """Reads `text`, which is the key's value or a part of its name, as a range of versions."""
        # packaging is slow to load, and most projects have no range of versions.
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

        try:
            return SpecifierSet(text)
        except InvalidSpecifier:
            self.fail(key, f"'{text}' is not a range of versions.\nWrite it like \"{example}\".")

    def _path_of(self, key: str) -> _KeyPath:
        return (*self._path, self._written_as.get(key, key))

    def _get(self, key: str, default: object) -> Any:
        if key not in self:
            return default
        return self._values[self._written_as[key]]

    def _text(self, key: str, value: object, expected: str, numbers: bool) -> str:
        if isinstance(value, str):
            return value
        if numbers and isinstance(value, _Decimal):
            return value.text
        # A boolean is an int to isinstance().
        if numbers and type(value) is int:
            return str(value)
        self._wrong_type(key, expected, value)

    def _wrong_type(self, key: str, expected: str, value: object) -> NoReturn:
        kinds = {bool: "a boolean", int: "a number", _Decimal: "a number", dict: "a table", list: "a list"}
        found = f"the string '{value}'" if isinstance(value, str) else kinds.get(type(value), "a date or time")
        self.fail(key, f"expected {expected}, found {found}.")


def _not_toml(name: str, text: str, error: ValueError) -> ArchbuildError:
    """Shows the line that tomllib stopped at, with a guess at the cause."""
    number = re.search(r"at line (\d+)", str(error))
    if not number:
        return ArchbuildError(f"{name}: this is not valid TOML: {error}.")
    line = text.split("\n")[int(number[1]) - 1].strip()[:200]
    headline = f"{name}:{number[1]}: this is not valid TOML: {error}."
    return ArchbuildError(lines(headline, line and f"    {line}", _likely_cause(line)))


def _likely_cause(line: str) -> str:
    if "\\" in line:
        return BACKSLASH_FIX
    # Word processors and web pages put in curly quotes and no-break spaces.
    if odd := re.search(r"[^\w\t -~]", line):
        return f"The line holds a {unicodedata.name(odd[0], 'control character').lower()}: retype it."
    return ""
