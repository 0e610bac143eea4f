"""Reads `[tool.archbuild]`, and turns its values into the project's settings."""

import keyword
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from archbuild.compilers.flags import options_that_choose_tools
from archbuild.config.features import OwnFeatures
from archbuild.config.groups import C_NAME, read_codes, read_common_recipe, read_group, read_patterns, refuse_if_allowed
from archbuild.config.keys import CommonKeys, GroupKeys, ProjectKeys
from archbuild.config.overrides import CHOOSES_THE_TOOLKIT, Layers, Override, read_override
from archbuild.config.table import Table
from archbuild.config.targets import parse_list
from archbuild.files import read_text
from archbuild.hardware.facts import Platform
from archbuild.model.project import Settings
from archbuild.model.target import TargetList
from archbuild.model.toolkit import Toolkit
from archbuild.near_misses import most_similar, name_suggestion

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

FILE_NAME = "pyproject.toml"


class Configuration:
    """A project's table and its overrides, from which come the settings of any one build."""

    def __init__(self, root: Path) -> None:
        """Raises ArchbuildError for a fault in any override, so that it shows on the machine where it was written."""
        self._table = _load_tools(root).table("archbuild") if (root / FILE_NAME).exists() else None
        self._overrides: list[Override] = []
        self._known: dict[tuple[Override, ...], Settings] = {}
        if self._table is not None:
            ProjectKeys.check(self._table)
            self._overrides = list(map(read_override, ProjectKeys.overrides.read(self._table)))
            _check_overrides(self._table, self._overrides)
        self.variants = [self._with(self._overrides[:count]) for count in range(len(self._overrides) + 1)]
        """The table alone, and then with one more override each time. Every value is in one of these."""

    @property
    def target_variables(self) -> list[str]:
        """All that `target-variables` names, in the table or in any override."""
        return list(dict.fromkeys(name for settings in self.variants for name in settings.target_variables or ()))

    @property
    def variables(self) -> list[str]:
        """The variables that the project itself names, as holding a list or in a condition."""
        return [*self.target_variables, *(name for override in self._overrides for name in override.variables)]

    def before_toolkit(self, environ: Mapping[str, str]) -> Settings:
        """The settings to choose a compiler by. They have only the overrides that the environment decides."""
        return self._with([each for each in self._possible(environ) if not each.asks_about_toolkit])

    def for_toolkit(self, environ: Mapping[str, str], toolkit: Toolkit, has_local_gpu: Callable[[], bool]) -> Settings:
        return self._with([each for each in self._possible(environ) if each.fits_toolkit(toolkit, has_local_gpu)])

    def undecided_platforms(self, environ: Mapping[str, str]) -> set[Platform]:
        """The platforms for which an override that `before_toolkit` leaves out may yet bring a list."""
        platforms: set[Platform] = set()
        for override in self._possible(environ):
            if override.asks_about_toolkit and (targets := _target_list(Layers([override.table]))):
                platforms |= {override.platform} if override.platform else targets.platforms
        return platforms

    def _possible(self, environ: Mapping[str, str]) -> list[Override]:
        return [override for override in self._overrides if override.fits_environment(environ)]

    def _with(self, overrides: Sequence[Override]) -> Settings:
        if self._table is None:
            return Settings()
        applied = tuple(overrides)
        if applied not in self._known:
            features = [name for override in self._overrides for name in CommonKeys.features.read(override.table)]
            self._known[applied] = _settings(self._table, overrides, features)
        return self._known[applied]


def read_settings(root: Path) -> Settings:
    """The settings in a directory's pyproject.toml, with no override; or the defaults, if it has no table."""
    return Configuration(root).variants[0]


def has_table(root: Path) -> bool:
    """Whether the directory's pyproject.toml has `[tool.archbuild]`. One that names archbuild must at least parse."""
    if not os.path.isfile(root / FILE_NAME) or "archbuild" not in read_text(root / FILE_NAME):
        return False
    return "archbuild" in _load_tools(root)


def _load_tools(root: Path) -> Table:
    """Gives the `[tool]` table. A misspelt header is refused, since it would drop its declarations without a word."""
    document = Table.load(root / FILE_NAME, FILE_NAME)
    fix = "archbuild does not read this table.\nDid you mean [tool.archbuild]?"
    if "archbuild" in document:
        document.fail("archbuild", fix)
    if "tools" in document and "archbuild" in document.table("tools"):
        document.table("tools").fail("archbuild", fix)
    tools = document.table("tool")
    for name in tools:
        if name != "archbuild" and name[:1] in "aA" and most_similar(name, ["archbuild"], cutoff=0.85):
            tools.fail(name, fix)
    return tools


def _settings(table: Table, overrides: Sequence[Override], features_of_overrides: Sequence[str]) -> Settings:
    layers = Layers([table, *(override.table for override in overrides)])
    own = OwnFeatures([CommonKeys.features.read(layer) for layer in layers.tables], features_of_overrides)
    common = read_common_recipe(layers, own.features)
    allowing = layers.holding(CommonKeys.allow)
    if allowing is table or allowing is layers.holding(CommonKeys.deny):
        refuse_if_allowed(CommonKeys.deny, layers, allowing)
    groups = []
    for name, of_group in _tables_by_group(layers.tables).items():
        # An override may change a group that only another override brings, and that one need not apply.
        if name in ProjectKeys.kernels.read(table) or of_group.has(GroupKeys.sources):
            groups.append(read_group(name, of_group, own.features, common))
            if allowing is table:
                refuse_if_allowed(GroupKeys.deny, of_group, allowing)
    return Settings(
        targets=_target_list(layers),
        target_variables=_target_variables(layers),
        adds_newest_ptx=layers.read(CommonKeys.ptx) == "newest",
        strict=layers.read(CommonKeys.strict),
        allow=read_codes(CommonKeys.allow, layers),
        deny=read_codes(CommonKeys.deny, layers),
        recipe=common,
        flags=layers.read(CommonKeys.flags),
        exclude=_exclude(layers),
        python_module=_python_module(layers),
        compress=layers.read(CommonKeys.compress),
        fetch_toolkit=_toolkit_to_fetch(table),
        groups=tuple(groups),
        features=own.features,
        feature_images=tuple(own.images),
        overrides=tuple(override.name for override in overrides),
    )


def _tables_by_group(tables: Sequence[Table]) -> dict[str, Layers]:
    by_name: dict[str, list[Table]] = {}
    for table in tables:
        kernels = ProjectKeys.kernels.read(table)
        for name in kernels:
            by_name.setdefault(name, []).append(kernels.table(name))
    return {name: Layers(of_group) for name, of_group in by_name.items()}


def _check_overrides(table: Table, overrides: Sequence[Override]) -> None:
    """Refuses what is fine in the table itself, and not in an override."""
    known = list(ProjectKeys.kernels.read(table))
    for override in overrides:
        _refuse_choice_of_tools(override.table)
        kernels = ProjectKeys.kernels.read(override.table)
        for name in kernels:
            group = kernels.table(name)
            GroupKeys.check(group)
            _refuse_choice_of_tools(group)
            if name not in known and GroupKeys.sources.name not in group:
                hint = name_suggestion(name, known, "To add a group here, give it `sources`.")
                kernels.fail(name, f"there is no group '{name}' to change.\n{hint}")
            known.append(name)


def _refuse_choice_of_tools(table: Table) -> None:
    if chosen := options_that_choose_tools(CommonKeys.flags.read(table).all_arguments):
        fix = f"Move {chosen[0]} to the `flags` outside the overrides, which can depend on the release too."
        table.fail(CommonKeys.flags.name, f"{CHOOSES_THE_TOOLKIT}\n{fix}")


def _target_list(layers: Layers) -> TargetList | None:
    key = CommonKeys.targets
    entries = parse_list(layers.read(key), layers.location(key))
    return TargetList(entries, FILE_NAME, "project") if entries else None


def _target_variables(layers: Layers) -> tuple[str, ...] | None:
    key = CommonKeys.target_variables
    if not layers.has(key):
        return None
    names = tuple(layers.read(key))
    for name in names:
        if not C_NAME.fullmatch(name):
            layers.fail(key, f"'{name}' is not a variable's name.\nGive the name alone, such as \"MY_CUDA_ARCHS\".")
    return names


def _exclude(layers: Layers) -> tuple[str, ...]:
    key = CommonKeys.exclude
    patterns = read_patterns(key, layers)
    for pattern in patterns:
        if pattern.startswith("!") or os.path.normpath(pattern) == os.curdir:
            fix = "Name directories or files within the project. A group's `sources` can still name a file among them."
            layers.fail(key, f"'{pattern}' cannot be excluded.\n{fix}")
    return patterns


def _python_module(layers: Layers) -> str:
    key = CommonKeys.python_module
    name = layers.read(key).strip()
    parts = name.split(".")
    is_a_module = all(part.isidentifier() and not keyword.iskeyword(part) for part in parts)
    if name and (not is_a_module or parts[-1] in ("py", "__init__")):
        layers.fail(key, f"'{name}' is not a module's name.\nWrite it as in an import, such as \"pkg._kernels\".")
    return name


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
