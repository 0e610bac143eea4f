"""Reads `[tool.archbuild]`, and turns its values into the project's settings."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from archbuild.config.features import OwnFeatures, look_up
from archbuild.config.keys import GroupKeys, Key, ProjectKeys
from archbuild.config.spellings import parse_list, parse_targets
from archbuild.config.table import BACKSLASH_CURE, Table
from archbuild.errors import closest, suggestion
from archbuild.files import read_text
from archbuild.hardware.facts import PLATFORMS, Platform, Release
from archbuild.hardware.features import Feature
from archbuild.model.diagnostic import PUBLIC_CODES
from archbuild.model.project import Cover, Group, Recipe, Settings
from archbuild.model.target import Target, TargetList

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

FILE_NAME = "pyproject.toml"


def read_settings(root: Path) -> Settings:
    """The settings in a folder's pyproject.toml, or the defaults for a project without the file or the table."""
    if not (root / FILE_NAME).exists():
        return Settings()
    table = _load_tools(root).table("archbuild")
    ProjectKeys.check(table)
    own = OwnFeatures(ProjectKeys.features.read(table))
    cover = ProjectKeys.cover.read(table) or "listed"
    kernels = ProjectKeys.kernels.read(table)
    return Settings(
        targets=_target_list(table),
        strict=ProjectKeys.strict.read(table),
        allow=_allowed_codes(table),
        cover=cover,
        compress=ProjectKeys.compress.read(table),
        fetch_toolkit=_toolkit_to_fetch(table),
        groups=tuple(_group(name, kernels.table(name), own.features, cover) for name in kernels),
        features=own.features,
        feature_images=tuple(own.images),
    )


def has_table(root: Path) -> bool:
    """Whether the folder's pyproject.toml has `[tool.archbuild]`. One that names archbuild must at least parse."""
    if not os.path.isfile(root / FILE_NAME) or "archbuild" not in read_text(root / FILE_NAME):
        return False
    return "archbuild" in _load_tools(root)


def _load_tools(root: Path) -> Table:
    """Gives the `[tool]` table. A misspelt header is refused, since it would drop its declarations without a word."""
    document = Table.load(root / FILE_NAME, FILE_NAME)
    cure = "archbuild does not read this table.\nDid you mean [tool.archbuild]?"
    if "archbuild" in document:
        document.fail("archbuild", cure)
    if "tools" in document and "archbuild" in document.table("tools"):
        document.table("tools").fail("archbuild", cure)
    tools = document.table("tool")
    for name in tools:
        if name != "archbuild" and name[:1] in "aA" and closest(name, ["archbuild"], cutoff=0.85):
            tools.fail(name, cure)
    return tools


def _target_list(table: Table) -> TargetList | None:
    key = ProjectKeys.targets
    entries = parse_list(key.read(table), table.place(key.name))
    return TargetList(entries, FILE_NAME, "project") if entries else None


def _allowed_codes(table: Table) -> frozenset[str]:
    key = ProjectKeys.allow
    codes = set()
    for word in key.read(table):
        code = word.casefold().replace("_", "-")
        if code not in PUBLIC_CODES:
            hint = suggestion(code, PUBLIC_CODES, "A code is the word in brackets, as in warning[jit-fallback].")
            table.fail(key.name, f"unknown diagnostic code '{code}'.\n{hint}")
        codes.add(code)
    return frozenset(codes)


def _toolkit_to_fetch(table: Table) -> "SpecifierSet | None":
    key = ProjectKeys.fetch_toolkit
    text = key.read(table).strip()
    if not text:
        return None
    # A bare "13.0" means any 13.0.x.
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        text += ".*"
    if text[0].isdigit():
        text = f"=={text}"
    return table.versions(key.name, text, "13.0.*")


def _group(name: str, table: Table, features: Mapping[str, Feature], project_cover: Cover) -> Group:
    GroupKeys.check(table)
    patterns = _patterns(name, table)
    macros = _macros(table)
    recipe = Recipe(
        needs=_features(GroupKeys.needs, table, features),
        wants=_features(GroupKeys.wants, table, features),
        images=_targets(GroupKeys.images, table),
        excluded=_excluded(table),
        min_toolkit=_minimum_releases(GroupKeys.min_toolkit.read(table)),
        cover=GroupKeys.cover.read(table) or project_cover,
    )
    return Group(
        name,
        recipe,
        place=table.place(),
        patterns=patterns,
        defines=macros,
        flags=GroupKeys.flags.read(table),
        required=GroupKeys.if_empty.read(table) == "error",
    )


def _patterns(group_name: str, table: Table) -> tuple[str, ...]:
    key = GroupKeys.sources
    patterns = tuple(pattern.strip() for pattern in key.read(table))
    if not group_name or not patterns or "" in patterns:
        table.fail(None, 'a group needs a name and `sources`.\nAdd a line such as sources = ["csrc/*.cu"].')
    for pattern in patterns:
        # In "csrc\fp8.cu", TOML has turned \f into a form feed.
        if re.search(r"[\0-\x1f]", pattern):
            table.fail(key.name, f"a pattern holds a control character.\n{BACKSLASH_CURE}")
    return patterns


def _macros(table: Table) -> tuple[str, ...]:
    key = GroupKeys.define
    macros = tuple(key.read(table))
    for macro in macros:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", macro):
            table.fail(key.name, f"'{macro}' is not a macro's name.\nGive the name alone: it is defined as 1.")
    return macros


def _features(key: Key[list[str]], table: Table, features: Mapping[str, Feature]) -> tuple[Feature, ...]:
    return look_up(key.read(table), features, table.place(key.name))


def _targets(key: Key[str], table: Table) -> tuple[Target, ...]:
    return parse_targets(key.read(table), table.place(key.name))


def _excluded(table: Table) -> tuple[Target, ...]:
    key = GroupKeys.exclude_gpus
    targets = _targets(key, table)
    for target in targets:
        if not target.listed:
            table.fail(key.name, f"'{target.text}' names no GPU.\nWrite a GPU, such as 8.9 or gfx942.")
    return targets


def _minimum_releases(table: Table) -> tuple[tuple[Platform, Release], ...]:
    table.allow_only(*PLATFORMS)
    minimums = []
    for platform in PLATFORMS:
        if platform not in table:
            continue
        text = table.string(platform, numbers=True)
        try:
            minimums.append((platform, Release.parse(text)))
        except ValueError:
            table.fail(platform, f"'{text}' is not a release.\nGive its major and minor number, like \"12.4\".")
    return tuple(minimums)
