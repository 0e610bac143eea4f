"""Reads the `flags` of a group or of the project, and the ranges of toolkits that they may be for."""

import re
from typing import TYPE_CHECKING

from archbuild.compilers.flags import split_flags
from archbuild.config.table import Table
from archbuild.hardware.facts import PLATFORMS, Platform
from archbuild.model.project import Flags, FlagSet
from archbuild.near_misses import suggestion

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet


def read_flags(owner: Table, key: str) -> Flags:
    """The value is options for every platform, or a table with keys such as "hip" and "cuda>=12.8"."""
    entries = []
    if isinstance(owner.value(key), str | list):
        for platform in PLATFORMS:
            entries.append(FlagSet(platform, None, _options(owner, key, platform)))
    else:
        table = owner.table(key)
        for condition in table:
            platform, versions = read_toolkits(table, condition, condition, "key")
            entries.append(FlagSet(platform, versions, _options(table, condition, platform)))
    return Flags(owner.location(), tuple(entries))


def read_toolkits(table: Table, key: str, text: str, noun: str) -> "tuple[Platform, SpecifierSet | None]":
    """Reads a text such as "cuda>=12.8", which is the key's name or its value. An error calls it by the `noun`."""
    match = re.fullmatch(r"\s*(?P<platform>[a-z]*)\s*(?P<versions>.*)", text.casefold(), re.DOTALL)
    assert match
    platform = next((platform for platform in PLATFORMS if platform == match["platform"]), None)
    if not platform:
        otherwise = f'The {noun}s are cuda and hip, or a range such as "cuda>=12.8".'
        table.fail(key, f"unknown {noun} '{text}'.\n{suggestion(match['platform'], PLATFORMS, otherwise)}")
    return platform, table.versions(key, match["versions"], "cuda>=12.8") if match["versions"] else None


def _options(table: Table, key: str, platform: Platform) -> tuple[str, ...]:
    """Each item of a list is one argument of the command. One string may hold several."""
    arguments = table.strings(key)
    if isinstance(table.value(key), str):
        arguments = split_flags(arguments[0], platform)
    if any(re.search(r"[\0\n\r]", argument) for argument in arguments):
        table.fail(key, "a flag holds a line break or NUL.\nGive each option as a string of its own.")
    return tuple(argument for argument in arguments if argument)
