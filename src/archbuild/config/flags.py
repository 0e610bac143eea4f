"""Reads a group's `flags`."""

import re

from archbuild.compilers.flags import split_flags
from archbuild.config.table import Table
from archbuild.errors import suggestion
from archbuild.hardware.facts import PLATFORMS, Platform
from archbuild.model.project import FlagSet


def read_flag_sets(group: Table, key: str) -> tuple[FlagSet, ...]:
    """The value is options for every platform, or a table with keys such as "hip" and "cuda>=12.8"."""
    if isinstance(group.value(key), str | list):
        return tuple(FlagSet(platform, None, _options(group, key, platform)) for platform in PLATFORMS)
    table = group.table(key)
    return tuple(_flag_set(table, condition) for condition in table)


def _flag_set(table: Table, key: str) -> FlagSet:
    match = re.fullmatch(r"\s*(?P<platform>[a-z]*)\s*(?P<versions>.*)", key.casefold(), re.DOTALL)
    assert match
    platform = next((platform for platform in PLATFORMS if platform == match["platform"]), None)
    if not platform:
        otherwise = 'The keys are cuda and hip, or a range such as "cuda>=12.8".'
        table.fail(key, f"unknown key '{key}'.\n{suggestion(match['platform'], PLATFORMS, otherwise)}")
    options = _options(table, key, platform)
    versions = table.versions(key, match["versions"], "cuda>=12.8") if match["versions"] else None
    return FlagSet(platform, versions, options)


def _options(table: Table, key: str, platform: Platform) -> tuple[str, ...]:
    """Each item of a list is one word of the command. One string may hold several."""
    words = table.strings(key)
    if isinstance(table.value(key), str):
        words = split_flags(words[0], platform)
    if any(re.search(r"[\0\n\r]", word) for word in words):
        table.fail(key, "a flag holds a line break or NUL.\nGive each option as a string of its own.")
    return tuple(word for word in words if word)
