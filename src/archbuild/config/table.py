"""A TOML table that checks its keys and types, and knows the line that each stands on."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from archbuild.errors import ArchbuildError, suggestion
from archbuild.files import read_text
from archbuild.hardware.facts import tomllib
from archbuild.wording import series

_Choice = TypeVar("_Choice", bound=str)
_KEY = r"""(?:[\w-]+|"[^"]*"|'[^']*')"""
_LINE = re.compile(rf"\s*(\[*)\s*({_KEY}(?:\s*\.\s*{_KEY})*)\s*[=\]]")
BACKSLASH_CURE = "Between double quotes a backslash starts an escape: write / in paths."


def _likely_cause(line: str) -> str:
    if "\\" in line:
        return BACKSLASH_CURE
    odd = re.search(r"[^\w\t -~]", line)
    return f"The line holds a {unicodedata.name(odd[0], 'control character').lower()}: retype it." if odd else ""


class _Decimal:
    """A TOML float as it was written, so that 12.10 stays apart from 12.1."""

    def __init__(self, text: str) -> None:
        self.text = text


class _Document:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.lines = name, text.split("\n")

    @cached_property
    def _key_lines(self) -> dict[tuple[str, ...], int]:
        """tomllib keeps no positions, so they are found again here, as well as a line at a time can."""
        found: dict[tuple[str, ...], int] = {}
        table: tuple[str, ...] = ()
        for number, line in enumerate(self.lines, 1):
            if match := _LINE.match(line):
                path = tuple(key.strip("\"'") for key in re.findall(_KEY, match[2]))
                table, path = (path, path) if match[1] else (table, table + path)
                for length in range(1, len(path) + 1):
                    found.setdefault(path[:length], number)
        return found

    def place(self, path: tuple[str, ...]) -> str:
        line = next((self._key_lines[path[:n]] for n in range(len(path), 0, -1) if path[:n] in self._key_lines), 1)
        return f"{self.name}:{line}: {'.'.join(path)}"


class Table:
    def __init__(self, values: dict[str, Any], path: tuple[str, ...], document: _Document) -> None:
        self._values, self._path, self._document = values, path, document
        self._written = {key: key for key in values}

    @classmethod
    def load(cls, path: Path, shown_as: str) -> "Table":
        text = read_text(path)
        try:
            return cls(tomllib.loads(text, parse_float=_Decimal), (), _Document(shown_as, text))
        except RecursionError:
            raise ArchbuildError(f"{shown_as} nests its values too deeply to read.") from None
        except ValueError as error:
            number = re.search(r"at line (\d+)", str(error))
            line = text.split("\n")[int(number[1]) - 1].strip()[:200] if number else ""
            place = f"{shown_as}:{number[1]}" if number else shown_as
            said = (f"{place}: this is not valid TOML: {error}.", line and f"    {line}", _likely_cause(line))
            raise ArchbuildError("\n".join(filter(None, said))) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._written)

    def __contains__(self, key: str) -> bool:
        return key in self._written

    def place(self, key: str | None = None) -> str:
        return self._document.place(self._path if key is None else (*self._path, self._written.get(key, key)))

    def fail(self, key: str | None, problem: str) -> NoReturn:
        raise ArchbuildError(f"{self.place(key)}: {problem}")

    def allow_only(self, *known: str) -> None:
        """Also lets each known key be written with underscores."""
        self._written = {}
        for written in self._values:
            key = written.replace("_", "-")
            if key not in known:
                self.fail(
                    written, f"unknown key '{written}'.\n{suggestion(key, known, f'The keys are {series(known)}.')}"
                )
            if key in self._written:
                self.fail(written, f"'{self._written[key]}' is set already.\nKeep one of the two.")
            self._written[key] = written

    def table(self, key: str) -> "Table":
        value = self._get(key, {})
        if not isinstance(value, dict):
            self._wrong_type(key, "a table", value)
        return Table(value, (*self._path, self._written.get(key, key)), self._document)

    def boolean(self, key: str) -> bool:
        value = self._get(key, False)
        if not isinstance(value, bool):
            self._wrong_type(key, "true or false, without quotes", value)
        return value

    def string(self, key: str, *, numbers: bool = False) -> str:
        return self._text(key, self._get(key, ""), "a string", numbers)

    def strings(self, key: str, *, numbers: bool = False) -> list[str]:
        value = self._get(key, [])
        items = value if isinstance(value, list) else [value]
        return [self._text(key, item, "a string or a list of strings", numbers) for item in items]

    def words(self, key: str) -> list[str]:
        return [
            word for text in self.strings(key) for word in re.findall(r"[^\s,;]+", unicodedata.normalize("NFKC", text))
        ]

    def choice(self, key: str, choices: Collection[_Choice]) -> _Choice | None:
        if key not in self:
            return None
        written = self.string(key)
        choice = next((choice for choice in choices if choice == written.strip().casefold()), None)
        if not choice:
            allowed = series((f'"{choice}"' for choice in choices), word="or")
            self.fail(key, f"'{written}' is not {allowed}.\n{suggestion(written, choices, 'Choose one of those.')}")
        return choice

    def _get(self, key: str, default: object) -> Any:
        return self._values[self._written[key]] if key in self else default

    def _text(self, key: str, value: object, expected: str, numbers: bool) -> str:
        if numbers and isinstance(value, _Decimal):
            return value.text
        if not isinstance(value, str) and not (numbers and type(value) is int):
            self._wrong_type(key, expected, value)
        return str(value)

    def _wrong_type(self, key: str, expected: str, value: object) -> NoReturn:
        kinds = {bool: "a boolean", int: "a number", _Decimal: "a number", dict: "a table", list: "a list"}
        found = f"the string '{value}'" if isinstance(value, str) else kinds.get(type(value), "a date or time")
        self.fail(key, f"expected {expected}, found {found}.")
