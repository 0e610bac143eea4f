"""Looks features up by name, and reads a project's own from `[tool.archbuild.features]`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NoReturn

from archbuild.config.keys import FeatureKeys, Key
from archbuild.config.table import Table
from archbuild.config.targets import parse_targets
from archbuild.errors import ArchbuildError
from archbuild.hardware.features import (
    BUILTIN_FEATURES,
    CombinedFeature,
    Feature,
    ListedFeature,
    architecture_feature,
    feature_from_name,
)
from archbuild.model.target import Target
from archbuild.near_misses import corrections, did_you_mean

MAX_PARTS = 200
"""Of one feature, counted through every level: it bounds both the depth and the time to evaluate it."""


def feature_key(word: str) -> str:
    """A feature's name as it is looked up, so that `FP8-Rowwise` finds `fp8_rowwise`."""
    return word.casefold().replace("-", "_")


def find_feature(word: str, features: Mapping[str, Feature]) -> Feature | None:
    """`sm_80` and `smem_99k` stand for features too, unless the project has one of that name."""
    return features.get(feature_key(word)) or feature_from_name(feature_key(word))


def look_up(words: Iterable[str], features: Mapping[str, Feature], location: str) -> tuple[Feature, ...]:
    """The named features, each once. `location` says where the words stand, for the error about an unknown one."""
    found = []
    for word in words:
        feature = find_feature(word, features)
        if not feature:
            raise _unknown_feature(word, features, location)
        found.append(feature)
    return tuple(dict.fromkeys(found))


def features_like(word: str, known: Iterable[str]) -> list[str]:
    """The features that a word misspells, or is short for, as "fp8" is for several."""
    key = feature_key(word)
    names = list(known)
    if size := re.fullmatch(r"(?:smem|shared_?mem(?:ory)?|lds)_?([1-9][0-9]{0,2})_?(?:k|kb|kib)?", key):
        return [f"smem_{size[1]}k"]
    # Without a digit, a part such as "warp" or "convert" says too little.
    if any(char.isdigit() for char in key) and (longer := [name for name in names if name.startswith(f"{key}_")]):
        return longer
    without_its_number = [name for name in names if name.rstrip("0123456789") == key]
    return corrections(key, names) or without_its_number


def _unknown_feature(word: str, known: Iterable[str], location: str) -> ArchbuildError:
    hint = did_you_mean(features_like(word, known)) or "`archbuild features` lists them."
    if number := re.fullmatch(r"(?:sm|compute)?_?([0-9]+)\.?([0-9][af]?)\+?", feature_key(word)):
        name = f"sm_{number[1]}{number[2]}"
        hint = f"Did you mean '{name}'?" if architecture_feature(name) else "`archbuild gpus` lists the architectures."
    return ArchbuildError(f"{location}: unknown feature '{word}'.\n{hint}")


class OwnFeatures:
    """Reads a project's features, which may be made of each other, and adds them to the built-in ones."""

    def __init__(self, layers: Sequence[Table], of_overrides: Iterable[str] = ()) -> None:
        """Of the `features` tables in `layers`, a later one replaces the features that it names.

        `of_overrides` names those that any override defines. Where that one does not apply, no image provides them,
        since a comment with an unknown word would pass for prose.
        """
        self._tables: dict[str, Table] = {}
        for layer in layers:
            self._tables |= _by_feature_key(layer)

        # A project's feature may take a built-in's name, so that a new built-in never breaks a project.
        self.features: dict[str, Feature] = {
            name: feature for name, feature in BUILTIN_FEATURES.items() if name not in self._tables
        }
        for name in map(feature_key, of_overrides):
            if name not in self._tables and not find_feature(name, self.features):
                self.features[name] = ListedFeature(name, frozenset(), summary="Defined only under an override")
        self.images: list[Target] = []
        self._part_counts: dict[str, int] = {}
        for name in self._tables:
            self._resolve(name, ())

    def _resolve(self, name: str, trail: tuple[str, ...]) -> Feature:
        """`trail` holds the features that are waiting for this one."""
        if name in self.features:
            return self.features[name]
        if name not in self._tables and (spelt := feature_from_name(name)):
            return spelt
        table = self._tables[name]
        if name in trail:
            cycle = " -> ".join((*trail[trail.index(name) :], name))
            table.fail(None, f"these features form a cycle: {cycle}.\nDefine one of them without the next.")
        FeatureKeys.check(table)
        if len(list(table)) != 1:
            _refuse_shape(table)

        if FeatureKeys.images.name in table:
            feature = self._listed(name, table)
        elif FeatureKeys.all_of.name in table:
            parts = self._parts(table, FeatureKeys.all_of, (*trail, name))
            feature = CombinedFeature(name, parts, needs_all=True, summary=f"All of {_names(parts)}")
        else:
            parts = self._parts(table, FeatureKeys.any_of, (*trail, name))
            feature = CombinedFeature(name, parts, needs_all=False, summary=f"Any of {_names(parts)}")
        self.features[name] = feature
        return feature

    def _listed(self, name: str, table: Table) -> Feature:
        key = FeatureKeys.images
        targets = parse_targets(key.read(table), table.location(key.name))
        if not targets:
            _refuse_shape(table)
        self.images += targets
        images = frozenset(image for target in targets for image in target.images)
        return ListedFeature(name, images, summary=f"The images {' '.join(map(str, targets))}")

    def _parts(self, table: Table, key: Key[list[str]], trail: tuple[str, ...]) -> tuple[Feature, ...]:
        words = key.read(table)
        if not words:
            _refuse_shape(table)
        too_large = f"this feature is made of more than {MAX_PARTS} others.\nList its images instead."
        if len(trail) > MAX_PARTS:
            table.fail(key.name, too_large)
        known = {*self.features, *self._tables}
        for word in words:
            if feature_key(word) not in known and not find_feature(word, {}):
                raise _unknown_feature(word, known, table.location(key.name))

        parts = tuple(self._resolve(feature_key(word), trail) for word in words)
        count = sum(1 + self._part_counts.get(part.name, 0) for part in parts)
        if count > MAX_PARTS:
            table.fail(key.name, too_large)
        self._part_counts[trail[-1]] = count
        return parts


def _by_feature_key(table: Table) -> dict[str, Table]:
    tables = {}
    for name in table:
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            table.fail(name, "a feature's name may hold only letters, digits, '_' and '-'.")
        if feature_key(name) in tables:
            table.fail(name, "another feature has this name, apart from case or '-'.\nRename one of them.")
        tables[feature_key(name)] = table.table(name)
    return tables


def _refuse_shape(table: Table) -> NoReturn:
    table.fail(None, "a feature takes exactly one of any-of, all-of and images, and that one not empty.")


def _names(features: Iterable[Feature]) -> str:
    return ", ".join(feature.name for feature in features)
