"""Looks features up by name, and reads a project's own from `[tool.archbuild.features]`."""

import re
from collections.abc import Iterable, Mapping

from archbuild.config.spellings import parse_targets
from archbuild.config.table import Table
from archbuild.errors import ArchbuildError, suggestion
from archbuild.hardware.features import BUILTIN_FEATURES, CombinedFeature, Feature, ListedFeature
from archbuild.model.target import Target

MAX_PARTS = 200
"""Of one feature, counted through every level: it bounds both the depth and the time to evaluate it."""
_KINDS = ("any-of", "all-of", "images")


def feature_key(word: str) -> str:
    return word.casefold().replace("-", "_")


def unknown_feature(word: str, known: Iterable[str], place: str) -> ArchbuildError:
    hint = suggestion(feature_key(word), known, "`archbuild features` lists them.")
    return ArchbuildError(f"{place}: unknown feature '{word}'.\n{hint}")


def look_up(words: Iterable[str], features: Mapping[str, Feature], place: str) -> tuple[Feature, ...]:
    found = []
    for word in words:
        if feature_key(word) not in features:
            raise unknown_feature(word, features, place)
        found.append(features[feature_key(word)])
    return tuple(dict.fromkeys(found))


class OwnFeatures:
    """A project's feature may take a built-in's name, so that a new built-in never breaks a project."""

    def __init__(self, table: Table) -> None:
        self._tables: dict[str, Table] = {}
        for name in table:
            if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
                table.fail(name, "a feature's name may hold only letters, digits, '_' and '-'.")
            if feature_key(name) in self._tables:
                table.fail(name, "another feature has this name, apart from case or '-'.\nRename one of them.")
            self._tables[feature_key(name)] = table.table(name)
        self.features: dict[str, Feature] = {
            name: feature for name, feature in BUILTIN_FEATURES.items() if name not in self._tables
        }
        self.images: list[Target] = []
        self._sizes: dict[str, int] = {}
        for name in self._tables:
            self._resolve(name, ())

    def _resolve(self, name: str, trail: tuple[str, ...]) -> Feature:
        if name in self.features:
            return self.features[name]
        table = self._tables[name]
        if name in trail:
            cycle = " -> ".join((*trail[trail.index(name) :], name))
            table.fail(None, f"these features form a cycle: {cycle}.\nDefine one of them without the next.")
        table.allow_only(*_KINDS)
        kind = next(iter(table), "")
        if len(list(table)) != 1 or not any(map(str.strip, table.strings(kind, numbers=kind == "images"))):
            table.fail(None, "a feature takes exactly one of any-of, all-of and images, and that one not empty.")
        if kind == "images":
            targets = parse_targets(";".join(table.strings(kind, numbers=True)), table.place(kind))
            self.images += targets
            images = frozenset(image for target in targets for image in target.images)
            self.features[name] = ListedFeature(name, images, summary=f"The images {' '.join(map(str, targets))}")
        else:
            parts = self._parts(table, kind, (*trail, name))
            summary = f"{kind.replace('-', ' ').capitalize()} {', '.join(part.name for part in parts)}"
            self.features[name] = CombinedFeature(name, parts, needs_all=kind == "all-of", summary=summary)
        return self.features[name]

    def _parts(self, table: Table, kind: str, trail: tuple[str, ...]) -> tuple[Feature, ...]:
        too_large = f"this feature is made of more than {MAX_PARTS} others.\nList its images instead."
        if len(trail) > MAX_PARTS:
            table.fail(kind, too_large)
        known = {*self.features, *self._tables}
        for word in table.words(kind):
            if feature_key(word) not in known:
                raise unknown_feature(word, known, table.place(kind))
        parts = tuple(self._resolve(feature_key(word), trail) for word in table.words(kind))
        self._sizes[trail[-1]] = sum(1 + self._sizes.get(part.name, 0) for part in parts)
        if self._sizes[trail[-1]] > MAX_PARTS:
            table.fail(kind, too_large)
        return parts
