"""Reads the conditions of `[[tool.archbuild.overrides]]`, and tells whether they hold for a build."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from archbuild.config.flags import read_toolkits
from archbuild.config.keys import ConditionKeys, Key, OverrideKeys, ProjectKeys
from archbuild.config.table import Table
from archbuild.hardware.facts import Platform
from archbuild.model.toolkit import Toolkit
from archbuild.wording import series

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

CHOOSES_THE_TOOLKIT = "an override cannot set what chooses the toolkit, since its conditions may ask about the toolkit."

_Value = TypeVar("_Value")


@dataclass(frozen=True, eq=False)
class Override:
    """One entry, with its conditions. Each of those is None if the entry does not have it."""

    table: Table
    name: str
    """How reports name it: by its line and its conditions, but with no value from the environment."""
    variables: Mapping[str, bool | re.Pattern[str]]
    platform: Platform | None
    versions: "SpecifierSet | None"
    cpu: re.Pattern[str] | None
    local_gpu: bool | None

    @property
    def asks_about_toolkit(self) -> bool:
        """Whether it can be decided only once a compiler has been chosen. Even the GPUs to look for depend on that."""
        return bool(self.platform or self.cpu) or self.local_gpu is not None

    def fits_environment(self, environ: Mapping[str, str]) -> bool:
        for name, expected in self.variables.items():
            if isinstance(expected, bool):
                holds = _is_true(environ.get(name, "")) == expected
            else:
                holds = name in environ and bool(expected.search(environ[name]))
            if not holds:
                return False
        return True

    def fits_toolkit(self, toolkit: Toolkit, has_local_gpu: Callable[[], bool]) -> bool:
        """Whether the conditions on the toolkit and the machine hold.

        `has_local_gpu` is called last, and only if need be, since to start a GPU's driver can take seconds.
        """
        if self.platform and self.platform != toolkit.platform:
            return False
        if self.versions and (not toolkit.version or str(toolkit.version) not in self.versions):
            return False
        if self.cpu and not self.cpu.search(toolkit.cpu):
            return False
        return self.local_gpu is None or self.local_gpu == has_local_gpu()


def read_override(table: Table) -> Override:
    for written in table:
        if written.replace("_", "-") == ProjectKeys.fetch_toolkit.name:
            table.fail(written, f"{CHOOSES_THE_TOOLKIT}\nMove this key to [tool.archbuild].")
    OverrideKeys.check(table)
    conditions = OverrideKeys.condition.read(table)
    ConditionKeys.check(conditions)
    clauses = []

    platform, versions = None, None
    if (key := ConditionKeys.toolkit.name) in conditions:
        platform, versions = read_toolkits(conditions, key, conditions.string(key), "toolkit")
        clauses.append(f"the toolkit is {conditions.string(key).strip()}")
    cpu = None
    if (key := ConditionKeys.platform_machine.name) in conditions:
        cpu = _expression(conditions, key)
        clauses.append(f"the CPU architecture matches '{cpu.pattern}'")
    variables = _variables(ConditionKeys.env.read(conditions))
    for name, expected in variables.items():
        state = f"is {str(expected).lower()}" if isinstance(expected, bool) else f"matches '{expected.pattern}'"
        clauses.append(f"{name} {state}")
    local_gpu = None
    if ConditionKeys.local_gpu.name in conditions:
        local_gpu = ConditionKeys.local_gpu.read(conditions)
        clauses.append("there is a local GPU" if local_gpu else "there is no local GPU")

    if not clauses:
        table.fail(None, 'an override needs a condition.\nAdd a line such as if.toolkit = "cuda>=12.9".')
    return Override(table, f"{table.line} ({series(clauses)})", variables, platform, versions, cpu, local_gpu)


def _variables(table: Table) -> dict[str, bool | re.Pattern[str]]:
    expected: dict[str, bool | re.Pattern[str]] = {}
    for name in table:
        value = table.value(name)
        if not isinstance(value, bool | str):
            table.fail(name, "expected true, false, or a regular expression between quotes.")
        expected[name] = value if isinstance(value, bool) else _expression(table, name)
    return expected


def _expression(table: Table, key: str) -> re.Pattern[str]:
    text = table.string(key)
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        table.fail(key, f"'{text}' is not a regular expression: {error}.\nFor any text, write .* and not *.")


def _is_true(text: str) -> bool:
    """As scikit-build-core reads a variable in its own overrides. Spaces around it do not count."""
    word = text.strip().casefold()
    if word.isascii() and word.isdigit():
        return bool(word.strip("0"))
    return word not in ("", "false", "f", "no", "n", "off")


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

    def location(self, key: Key[Any]) -> str:
        return self.holding(key).location(key.name)

    def fail(self, key: Key[Any], problem: str) -> NoReturn:
        self.holding(key).fail(key.name, problem)
