"""Gathers a project's sources, and joins each with the groups and comments that declare for it."""

import os
import posixpath
import re
from collections import defaultdict
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from archbuild.errors import ArchbuildError
from archbuild.files import read_text, text_or_nothing
from archbuild.model.build import Build
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import (
    BuildFile,
    Group,
    Included,
    Membership,
    Project,
    Recipe,
    Settings,
    Source,
    identifier,
)
from archbuild.model.toolkit import CXX, Language, language_of_file
from archbuild.sources.comments import Declarations, read_declarations
from archbuild.sources.globs import Glob, Names, Tree
from archbuild.sources.hipify import check_copies
from archbuild.sources.includes import IncludeFinder
from archbuild.sources.lexer import without_comments_and_strings
from archbuild.sources.names import SourceNames, tell_apart
from archbuild.sources.unmatched import describe_unmatched, note_idle_negation, note_shallow_wildcards

_HAS_GPU_CODE = re.compile(r"(?:__global__|__device__|_DEVICE\b)[^;{]*\{|\btemplate\b[^;{]*\{|<<<|\basm\b")
"""The body of a GPU function or of a template, a launch, or inline assembly."""


def load_project(
    settings: Settings, build: Build, tree: Tree, finder: IncludeFinder, language: Language = CXX
) -> Project:
    """Reads the files to plan, and learns of the others that are declared for."""
    loader = _Loader(settings, build, tree, finder, language)
    loader.add_files_of_groups()
    if build.scan or (build.files and not build.outside_project):
        loader.add_all_gpu_files()
    return loader.read()


class _Loader:
    """Collects the project's files, each by its location, and then reads them."""

    def __init__(self, settings: Settings, build: Build, tree: Tree, finder: IncludeFinder, language: Language) -> None:
        _refuse_other_languages(build, language)
        self._language = language
        self._root = build.root
        self._tree = tree
        self._settings = settings
        self._build = build
        self._excluded = list(map(Glob, settings.exclude))
        self._finder = finder
        self._names = SourceNames(build.root, build.build_dir)
        self._given = {self._names.location(file.path): file for file in build.files}
        self._given_names = {
            location: [file.name] if file.name else self._names.of(file.path) for location, file in self._given.items()
        }
        self._groups_of: dict[str, list[Group]] = {
            location: [] for location, file in self._given.items() if file.on_gpu
        }
        self._own_groups: dict[str, Group] = {}
        self._diagnostics: list[Diagnostic] = []
        self._unmatched: list[tuple[Group, str, bool]] = []
        """Each with whether another pattern of its group has matched."""
        self._declared_for = cache(self._read_included)
        self._may_reach_declarations = cache(self._reaches_declarations)

    def add_files_of_groups(self) -> None:
        for group in self._settings.groups:
            matches = {pattern: self._matching(Glob(pattern)) for pattern in group.patterns}
            self._diagnostics += note_shallow_wildcards(group, [pattern for pattern in matches if matches[pattern]])
            left_out = self._negated_among({location for each in matches.values() for location in each}, group)
            for pattern, locations in matches.items():
                kept = [location for location in locations if location not in left_out]
                if not kept and not self._build.outside_project:
                    self._unmatched.append((group, pattern, any(matches.values())))
                for location in kept:
                    groups = self._groups_of.setdefault(location, [])
                    if group not in groups:
                        groups.append(group)

    def _negated_among(self, locations: set[str], group: Group) -> set[str]:
        """The files that the group's `!` patterns leave out, wherever those stand in its list."""
        left_out: set[str] = set()
        for pattern in group.negated_patterns:
            glob = Glob(pattern)
            covered = {location for location in locations if any(map(glob.covers, self._known_as(location)))}
            if locations and not covered and not self._build.outside_project:
                self._diagnostics.append(note_idle_negation(group, pattern))
            left_out |= covered
        return left_out

    def add_all_gpu_files(self) -> None:
        for name in self._tree.under().all:
            if name.endswith(self._language.suffixes) and not any(glob.covers(name) for glob in self._excluded):
                self._groups_of.setdefault(self._names.location(os.path.join(self._root, name)), [])

    def read(self) -> Project:
        sources: dict[str, Source] = {}
        # A group may hold files of both languages.
        locations = sorted(each for each in self._groups_of if language_of_file(each) == self._language)
        for location in filter(self._is_planned, locations):
            file = self._given.get(location) or BuildFile(Path(location))
            # A generated file may have the same path from the build directory as another has from the project.
            name = next((name for name in self._known_as(location) if name not in sources), location)
            sources[name] = self._read_source(name, location, file)
        of_planned_files = set(self._own_groups.values())
        others = [self._read_unplanned(location) for location in locations if not self._is_planned(location)]

        all_groups = (*self._settings.groups, *self._own_groups.values())
        renaming = tell_apart(all_groups, of_planned_files, self._file_that_tests)
        groups = renaming.of_groups(all_groups)
        planned = renaming.of_sources(sources.values())
        unplanned = renaming.of_sources(source for source in others if source.groups)
        generated = {Path(location) for location, file in self._given.items() if file.generated}
        self._diagnostics += [*renaming.notes, *check_copies(planned, unplanned, generated)]
        in_no_group = [source.name for source in planned if not any(g.patterns for g in source.groups)]
        unmatched = [
            describe_unmatched(group, pattern, self._build, self._tree, in_no_group, others_match=others_match)
            for group, pattern, others_match in self._unmatched
        ]
        diagnostics = tuple(self._diagnostics)
        return Project(self._root, self._settings, groups, planned, diagnostics, unplanned, tuple(unmatched))

    def _file_that_tests(self, macro: str) -> str | None:
        for path in self._finder.closure(*self._groups_of, *self._given):
            if macro in self._finder.scan(path).archbuild_names:
                return self._known_as(path)[0]
        return None

    def _is_planned(self, location: str) -> bool:
        return self._build.scan or (location in self._given and self._given[location].compiled)

    def _known_as(self, location: str) -> list[str]:
        return self._given_names.get(location) or self._names.of(location)

    def _matching(self, glob: Glob) -> list[str]:
        """A build's files are matched by name too, since they may not exist yet, or lie in a build directory."""
        # A pattern that leads straight into an excluded directory can only be meant for it.
        excluded = [each for each in self._excluded if not glob.starts_within(each)]
        on_disk = [] if self._build.outside_project else glob.files(self._tree)
        named = [(name, self._names.location(self._root / name)) for name in on_disk]
        for name in glob.among(self._names_of_given):
            named += [(name, location) for location in self._given_by_name[name]]
        return [location for name, location in named if not any(each.covers(name) for each in excluded)]

    @cached_property
    def _given_by_name(self) -> dict[str, list[str]]:
        locations = defaultdict(list)
        for location, known_as in self._given_names.items():
            for name in known_as:
                locations[name].append(location)
        return locations

    @cached_property
    def _names_of_given(self) -> Names:
        return Names(self._given_by_name)

    def _read_source(self, name: str, location: str, file: BuildFile) -> Source:
        text = "" if file.generated else read_text(file.path)
        declared = read_declarations(text, name, self._settings.features, is_in_group=bool(self._groups_of[location]))
        self._diagnostics += declared.diagnostics
        included = self._included_by(location, text) if file.on_gpu else ()
        memberships = self._memberships(name, location, declared)
        path = file.path if str(file.path) == location else Path(location)
        return Source(name, path, memberships, declared.tests_arch_macro, included, declared.conditional_needs)

    def _read_unplanned(self, location: str) -> Source:
        """Its group is not built, but the header must still say so. A fault in it is not this build's to report."""
        name = self._known_as(location)[0]
        declared = Declarations()
        with suppress(ArchbuildError):
            declared = read_declarations(text_or_nothing(location), name, self._settings.features)
        return Source(name, Path(location), self._memberships(name, location, declared))

    def _memberships(self, name: str, location: str, declared: Declarations) -> tuple[Membership, ...]:
        groups = self._groups_of[location]
        if not groups and (declared.needs or declared.wants):
            groups = [self._own_group(name)]
        if not groups:
            return (Membership(None, self._settings.recipe),)
        return tuple(Membership(group, _with_declarations(group.recipe, declared)) for group in groups)

    def _included_by(self, location: str, text: str) -> tuple[Included, ...]:
        # To look at the conditions around each #include is slow, and seldom needed.
        if not any(map(self._may_reach_declarations, self._finder.includes_of(location, text))):
            return ()
        macros = [macro for group in self._settings.groups for macro in (*group.defines, *group.else_defines)]
        headers = [path for path in self._finder.unguarded_closure(location, macros) if path != location]
        return tuple(included for path in sorted(headers) for included in self._declared_for(path))

    def _reaches_declarations(self, header: str) -> bool:
        return any(map(self._declared_for, self._finder.closure(header)))

    def _read_included(self, path: str) -> tuple[Included, ...]:
        location = self._names.location(Path(path))
        name = self._known_as(location)[0]
        text = text_or_nothing(path)
        try:
            declared = read_declarations(text, name, self._settings.features)
        except ArchbuildError as error:
            # No line in a header could have chosen any image, so a faulty one need not stop the build.
            summary, _, fix = str(error).partition("\n")
            self._diagnostics.append(Diagnostic("unknown-declaration", "warning", summary, fix=fix))
            declared = Declarations()
        recipes = [group.recipe for group in self._groups_of.get(location, ())]
        # A pattern such as "fp8/*" also takes the header through which other files call that code.
        if recipes and not _HAS_GPU_CODE.search(without_comments_and_strings(text)):
            recipes = []
        if not recipes and (declared.needs or declared.wants):
            recipes = [Recipe()]
        return tuple(Included(name, _with_declarations(recipe, declared)) for recipe in recipes)

    def _own_group(self, name: str) -> Group:
        """The group that a declaring file forms. Its twin with the other suffix, .cu or .hip, shares it."""
        stem = posixpath.splitext(name)[0]
        if stem not in self._own_groups:
            group_name = identifier(stem).strip("_").upper()
            self._own_groups[stem] = Group(group_name, self._settings.recipe, location=name)
        return self._own_groups[stem]


def _refuse_other_languages(build: Build, language: Language) -> None:
    for file in build.files:
        own = language_of_file(file.path.name)
        if file.on_gpu and own != language:
            raise ArchbuildError(
                f"{file.path.name} is written in {own.name}, and the compiler is for {language.name}.\n"
                f"Name a compiler for {own.name} with --toolkit."
            )


def _with_declarations(recipe: Recipe, declared: Declarations) -> Recipe:
    return recipe.with_features(declared.needs, declared.wants)
