"""Reads what a group declares, and what the project declares for every file."""

import re
from collections.abc import Mapping
from dataclasses import replace

from archbuild.config.features import look_up
from archbuild.config.keys import CommonKeys, GroupKeys, Key
from archbuild.config.overrides import Layers
from archbuild.config.table import BACKSLASH_FIX, Table
from archbuild.config.targets import parse_targets
from archbuild.hardware.facts import PLATFORMS, Platform, Release
from archbuild.hardware.features import Feature
from archbuild.model.diagnostic import PUBLIC_CODES
from archbuild.model.project import Group, Recipe
from archbuild.model.target import Target
from archbuild.near_misses import suggestion

C_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def read_common_recipe(layers: Layers, features: Mapping[str, Feature]) -> Recipe:
    """The project's own `needs`, `wants` and other keys of a group."""
    needs = _features(CommonKeys.needs, layers, features)
    wants = _features(CommonKeys.wants, layers, features)
    cover = layers.read(CommonKeys.cover)
    return Recipe(
        needs=needs,
        wants=wants,
        excluded=_excluded(CommonKeys.exclude_gpus, layers),
        min_toolkit=tuple(_minimum_releases(layers.read(CommonKeys.min_toolkit)).items()),
        cover=cover or "listed",
        of_project=frozenset((*needs, *wants)),
    )


def read_group(name: str, layers: Layers, features: Mapping[str, Feature], common: Recipe) -> Group:
    for table in layers.tables:
        GroupKeys.check(table)
    patterns = _sources(name, layers)
    defines = _macros(GroupKeys.define, layers)
    else_defines = _macros(GroupKeys.else_define, layers)
    for macro in set(defines).intersection(else_defines):
        layers.fail(GroupKeys.else_define, f"{macro} is in `define` too, and so would always be 1.\nKeep one of them.")
    if layers.holding(GroupKeys.deny) is layers.holding(GroupKeys.allow):
        refuse_if_allowed(GroupKeys.deny, layers, layers.holding(GroupKeys.allow))
    if_empty = layers.read(GroupKeys.if_empty)
    return Group(
        name,
        _recipe(layers, features, common),
        location=layers.tables[0].location(),
        patterns=tuple(pattern for pattern in patterns if not pattern.startswith("!")),
        negated_patterns=tuple(pattern[1:].strip() for pattern in patterns if pattern.startswith("!")),
        defines=defines,
        else_defines=else_defines,
        flags=layers.read(GroupKeys.flags),
        if_empty=if_empty or "skip",
    )


def _recipe(layers: Layers, features: Mapping[str, Feature], common: Recipe) -> Recipe:
    minimums = _minimum_releases(layers.read(GroupKeys.min_toolkit))
    for platform, release in common.min_toolkit:
        minimums[platform] = max(release, minimums.get(platform, release))
    needs = _features(GroupKeys.needs, layers, features)
    wants = _features(GroupKeys.wants, layers, features)
    cover = layers.read(GroupKeys.cover)
    return replace(
        common.with_features(needs, wants),
        images=_targets(GroupKeys.images, layers),
        targets=_targets(GroupKeys.targets, layers),
        excluded=(*common.excluded, *_excluded(GroupKeys.exclude_gpus, layers)),
        min_toolkit=tuple(minimums.items()),
        cover=cover or common.cover,
        only_if=_features(GroupKeys.only_if, layers, features),
        enabled=layers.read(GroupKeys.enabled),
        allow=read_codes(GroupKeys.allow, layers),
        deny=read_codes(GroupKeys.deny, layers),
    )


def refuse_if_allowed(deny: Key[list[str]], layers: Layers, allowing: Table) -> None:
    """`allow` is applied first, so a code in both would be denied in vain. Only an override may mean that."""
    if both := read_codes(deny, layers) & read_codes(CommonKeys.allow, Layers([allowing])):
        where = allowing.location(CommonKeys.allow.name)
        layers.fail(deny, f"'{min(both)}' is allowed too, at {where}.\nTake it out of one of them.")


def read_codes(key: Key[list[str]], layers: Layers) -> frozenset[str]:
    codes = set()
    for word in layers.read(key):
        code = word.casefold().replace("_", "-")
        if code not in PUBLIC_CODES:
            hint = suggestion(code, PUBLIC_CODES, "A code is the word in brackets, as in warning[jit-fallback].")
            layers.fail(key, f"unknown diagnostic code '{code}'.\n{hint}")
        codes.add(code)
    return frozenset(codes)


def read_patterns(key: Key[list[str]], layers: Layers) -> tuple[str, ...]:
    patterns = tuple(pattern.strip() for pattern in layers.read(key))
    for pattern in patterns:
        # In "csrc\fp8.cu", TOML has turned \f into a form feed.
        if re.search(r"[\0-\x1f]", pattern):
            layers.fail(key, f"a pattern holds a control character.\n{BACKSLASH_FIX}")
    return patterns


def _sources(group_name: str, layers: Layers) -> tuple[str, ...]:
    key = GroupKeys.sources
    patterns = read_patterns(key, layers)
    if not group_name or not patterns or "" in patterns or "!" in patterns:
        fix = 'Add a line such as sources = ["csrc/*.cu"].'
        layers.holding(key).fail(None, f"a group needs a name and `sources`.\n{fix}")
    if all(pattern.startswith("!") for pattern in patterns):
        layers.fail(key, 'every pattern leaves files out, and none takes any.\nAdd one such as "**/*.cu".')
    return patterns


def _macros(key: Key[list[str]], layers: Layers) -> tuple[str, ...]:
    macros = tuple(layers.read(key))
    for macro in macros:
        if not C_NAME.fullmatch(macro):
            layers.fail(key, f"'{macro}' is not a macro's name.\nGive the name alone: it is defined as 1.")
    return macros


def _features(key: Key[list[str]], layers: Layers, features: Mapping[str, Feature]) -> tuple[Feature, ...]:
    return look_up(layers.read(key), features, layers.location(key))


def _targets(key: Key[str], layers: Layers) -> tuple[Target, ...]:
    return parse_targets(layers.read(key), layers.location(key))


def _excluded(key: Key[str], layers: Layers) -> tuple[Target, ...]:
    targets = _targets(key, layers)
    for target in targets:
        if not target.listed:
            layers.fail(key, f"'{target.text}' names no GPU.\nWrite a GPU, such as 8.9 or gfx942.")
    return targets


def _minimum_releases(table: Table) -> dict[Platform, Release]:
    table.allow_only(*PLATFORMS)
    minimums = {}
    for platform in PLATFORMS:
        if platform not in table:
            continue
        text = table.string(platform, numbers=True)
        try:
            minimums[platform] = Release.parse(text)
        except ValueError:
            table.fail(platform, f"'{text}' is not a release.\nGive its major and minor number, like \"12.4\".")
    return minimums
