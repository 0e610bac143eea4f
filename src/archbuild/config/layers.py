"""Reads a table together with the overrides that change it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from archbuild.config.keys import Key
from archbuild.config.table import Table

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Layers:
    """Tables of one kind. Of those that have a key, the last gives its whole value."""

    tables: Sequence[Table]

    def holding(self, key: Key[Any]) -> Table:
        """The table whose value counts. If none has the key, that is the first."""
        return next((table for table in reversed(self.tables) if key.name in table), self.tables[0])

    def has(self, key: Key[Any]) -> bool:
        return key.name in self.holding(key)

    def read(self, key: Key[_Value]) -> _Value:
        return key.read(self.holding(key))

    def place(self, key: Key[Any]) -> str:
        return self.holding(key).place(key.name)

    def fail(self, key: Key[Any], problem: str) -> NoReturn:
        self.holding(key).fail(key.name, problem)
