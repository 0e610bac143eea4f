"""Reads `[tool.archbuild]`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from archbuild.config.features import OwnFeatures, look_up
from archbuild.config.spellings import parse_list, parse_targets
from archbuild.config.table import BACKSLASH_CURE, Table
from archbuild.errors import closest, suggestion
from archbuild.files import read_text
from archbuild.hardware.facts import PLATFORMS, Platform, Release
from archbuild.hardware.features import Feature
from archbuild.model.diagnostic import CODES
from archbuild.model.project import Compression, Cover, FlagSet, Group, Recipe, Settings
from archbuild.model.target import Target, TargetList

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

FILE_NAME = "pyproject.toml"
KEYS = ("targets", "strict", "allow", "cover", "compress", "fetch-toolkit", "kernels", "features")
GROUP_KEYS = (
    "sources",
    "needs",
    "wants",
    "images",
    "exclude-gpus",
    "min-toolkit",
    "define",
    "flags",
    "if-empty",
    "cover",
)


def read_settings(root: Path) -> Settings:
    """The defaults, for a project without the file or the table."""
    if not (root / FILE_NAME).exists():
        return Settings()
    document = Table.load(root / FILE_NAME, FILE_NAME)
    _refuse_misplaced_table(document)
    table = document.table("tool").table("archbuild")
    table.allow_only(*KEYS)
    own = OwnFeatures(table.table("features"))
    cover: Cover = table.choice("cover", get_args(Cover)) or "listed"
    entries = parse_list(_list_text(table, "targets"), table.place("targets"))
    kernels = table.table("kernels")
    return Settings(
        targets=TargetList(entries, FILE_NAME, "project") if entries else None,
        strict=table.boolean("strict"),
        allow=_allowed_codes(table),
        cover=cover,
        compress=table.choice("compress", get_args(Compression)),
        fetch_toolkit=_toolkit_to_fetch(table),
        groups=tuple(_group(name, kernels.table(name), own.features, cover) for name in kernels),
        features=own.features,
        feature_images=tuple(own.images),
    )


def has_table(root: Path) -> bool:
    """Whether the folder's pyproject.toml has `[tool.archbuild]`. One that names archbuild must at least parse."""
    if not os.path.isfile(root / FILE_NAME) or "archbuild" not in read_text(root / FILE_NAME):
        return False
    document = Table.load(root / FILE_NAME, FILE_NAME)
    _refuse_misplaced_table(document)
    return "archbuild" in document.table("tool")


def _refuse_misplaced_table(document: Table) -> None:
    """A misspelt header would otherwise drop its declarations without a word."""
    cure = "archbuild does not read this table.\nDid you mean [tool.archbuild]?"
    if "archbuild" in document:
        document.fail("archbuild", cure)
    if "tools" in document and "archbuild" in document.table("tools"):
        document.table("tools").fail("archbuild", cure)
    tools = document.table("tool")
    for name in tools:
        if name != "archbuild" and name[:1] in "aA" and closest(name, ["archbuild"], cutoff=0.85):
            tools.fail(name, cure)


def _list_text(table: Table, key: str) -> str:
    return ";".join(table.strings(key, numbers=True))


def _allowed_codes(table: Table) -> frozenset[str]:
    codes = [word.casefold().replace("_", "-") for word in table.words("allow")]
    for code in codes:
        if code not in CODES:
            hint = suggestion(code, CODES, "A code is the word in brackets, as in warning[jit-fallback].")
            table.fail("allow", f"unknown diagnostic code '{code}'.\n{hint}")
    return frozenset(codes)


def _versions(text: str, table: Table, key: str, example: str) -> "SpecifierSet":
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return SpecifierSet(text)
    except InvalidSpecifier:
        table.fail(key, f"'{text}' is not a range of versions.\nWrite it like \"{example}\".")


def _toolkit_to_fetch(table: Table) -> "SpecifierSet | None":
    text = table.string("fetch-toolkit", numbers=True).strip()
    if not text:
        return None
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        text += ".*"
    return _versions(f"=={text}" if text[0].isdigit() else text, table, "fetch-toolkit", "13.0.*")


def _group(name: str, table: Table, features: Mapping[str, Feature], cover: Cover) -> Group:
    table.allow_only(*GROUP_KEYS)
    patterns = tuple(pattern.strip() for pattern in table.strings("sources"))
    if not name or not patterns or not all(patterns):
        table.fail(None, 'a group needs a name and `sources`.\nAdd a line such as sources = ["csrc/*.cu"].')
    if any(re.search(r"[\0-\x1f]", pattern) for pattern in patterns):
        table.fail("sources", f"a pattern holds a control character.\n{BACKSLASH_CURE}")
    for macro in table.words("define"):
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", macro):
            table.fail("define", f"'{macro}' is not a macro's name.\nGive the name alone: it is defined as 1.")
    recipe = Recipe(
        needs=look_up(table.words("needs"), features, table.place("needs")),
        wants=look_up(table.words("wants"), features, table.place("wants")),
        images=parse_targets(_list_text(table, "images"), table.place("images")),
        excluded=_excluded(table),
        min_toolkit=_minimum_releases(table.table("min-toolkit")),
        cover=table.choice("cover", get_args(Cover)) or cover,
    )
    return Group(
        name,
        recipe,
        place=table.place(),
        patterns=patterns,
        defines=tuple(table.words("define")),
        flags=_flag_sets(table.table("flags")),
        required=table.choice("if-empty", ("skip", "error")) == "error",
    )


def _excluded(table: Table) -> tuple[Target, ...]:
    targets = parse_targets(_list_text(table, "exclude-gpus"), table.place("exclude-gpus"))
    for target in targets:
        if not target.listed:
            table.fail("exclude-gpus", f"'{target.text}' names no GPU.\nWrite a GPU, such as 8.9 or gfx942.")
    return targets


def _minimum_releases(table: Table) -> tuple[tuple[Platform, Release], ...]:
    table.allow_only(*PLATFORMS)
    minimums = []
    for platform in (platform for platform in PLATFORMS if platform in table):
        text = table.string(platform, numbers=True)
        try:
            minimums.append((platform, Release.parse(text)))
        except ValueError:
            table.fail(platform, f"'{text}' is not a release.\nGive its major and minor number, like \"12.4\".")
    return tuple(minimums)


def _flag_sets(table: Table) -> tuple[FlagSet, ...]:
    sets = []
    for key in table:
        match = re.fullmatch(r"\s*([a-z]*)\s*(.*)", key.casefold(), re.DOTALL)
        assert match
        platform = next((platform for platform in PLATFORMS if platform == match[1]), None)
        if not platform:
            hint = suggestion(match[1], PLATFORMS, 'The keys are cuda and hip, or a range such as "cuda>=12.8".')
            table.fail(key, f"unknown key '{key}'.\n{hint}")
        flags = tuple(flag for flag in table.strings(key) if flag)
        if any(re.search(r"[\0\n\r]", flag) for flag in flags):
            table.fail(key, "a flag holds a line break or NUL.\nGive each option as a string of its own.")
        sets.append(FlagSet(platform, _versions(match[2], table, key, "cuda>=12.8") if match[2] else None, flags))
    return tuple(sets)
