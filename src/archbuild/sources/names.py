"""Names sources for patterns, plans and messages, and gives each group a C identifier of its own."""

import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from archbuild.errors import ArchbuildError
from archbuild.files import relative, separate_build_dir
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import Group, Membership, Source
from archbuild.wording import series


class SourceNames:
    """Files go by their path from the project; those in a build directory, by their path from there."""

    def __init__(self, root: Path, build_dir: Path | None) -> None:
        self._root = os.path.realpath(root)
        self._build_dir = separate_build_dir(build_dir, root)
        self._real_dirs: dict[str, str] = {}

    def location(self, path: str | Path) -> str:
        """Like `files.location`, but it resolves each directory once, which counts with thousands of files."""
        directory, name = os.path.split(path)
        if directory not in self._real_dirs:
            self._real_dirs[directory] = os.path.realpath(directory)
        return os.path.join(self._real_dirs[directory], name)

    def of(self, path: str | Path) -> list[str]:
        """Every name that a pattern may know the file by, the usual one first."""
        location = self.location(path)
        names = [_relative(each, self._root) for each in dict.fromkeys((location, str(path)))]
        if os.path.islink(location):
            names.append(_relative(os.path.realpath(location), self._root))
        if self._build_dir:
            from_build = _relative(location, str(self._build_dir))
            if not from_build.startswith("../") and not os.path.isabs(from_build):
                names.insert(0, from_build)
        return list(dict.fromkeys(names))


def _relative(path: str, start: str) -> str:
    """os.path.relpath is slow, so it is left for the paths that are not plainly inside `start`."""
    inside = path.removeprefix(start + os.sep)
    if inside == path or ".." in inside:
        return relative(path, start)
    return inside.replace(os.sep, "/")


class Renaming(NamedTuple):
    """The groups that take the place of others, and the notes that tell the user their macros."""

    replacements: dict[Group, Group]
    notes: list[Diagnostic]

    def of_groups(self, groups: Iterable[Group]) -> tuple[Group, ...]:
        return tuple(self.replacements.get(group, group) for group in groups)

    def of_sources(self, sources: Iterable[Source]) -> tuple[Source, ...]:
        if not self.replacements:
            return tuple(sources)
        return tuple(replace(source, memberships=tuple(map(self._renamed, source.memberships))) for source in sources)

    def _renamed(self, membership: Membership) -> Membership:
        group = membership.group
        return membership._replace(group=self.replacements.get(group, group)) if group else membership


def tell_apart(groups: Sequence[Group], planned: Container[Group], user_of: Callable[[str], str | None]) -> Renaming:
    """Renames the groups that would share a macro.

    `planned` has the groups of this build's own files, and `user_of` finds a file that tests a macro.
    """
    by_macro: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        by_macro[group.own_macro].append(group)
    renaming = Renaming({}, [])
    for macro, alike in by_macro.items():
        if len(alike) == 1:
            continue
        keeper = _keeper_of_plain_name(alike, planned)
        renamed = [_with_own_name(group, keeps_plain_name=group is keeper) for group in alike]
        renaming.replacements.update(zip(alike, renamed, strict=True))
        locations = series(group.location for group in alike)
        macros = series(f"{group.own_macro} for {group.location}" for group in renamed)
        fix = "To choose the names yourself, give each a group with a name in ASCII, under [tool.archbuild.kernels]."
        # That macro is never defined, so the code under it would be lost without a word.
        if not keeper and (user := user_of(macro)):
            raise ArchbuildError(f"{user} tests {macro}, which could mean any of {locations}.\nTest {macros}. {fix}")
        summary = f"{locations} would share the macro {macro}, so the macros are {macros}."
        renaming.notes.append(Diagnostic("name-collision", "note", summary, fix=fix))
    return renaming


def _keeper_of_plain_name(alike: list[Group], planned: Container[Group]) -> Group | None:
    """The one that code which tests the shared macro must mean, if there is one."""
    in_table = [group for group in alike if group.patterns]
    in_ascii = [group for group in in_table if group.name.isascii()]
    if len(in_ascii) > 1:
        first, second = in_ascii[:2]
        raise ArchbuildError(
            f"{second.location}: this group would share the macro {second.own_macro} with {first.location}.\n"
            "Rename one."
        )
    candidates = in_ascii or in_table or [group for group in alike if group in planned]
    return candidates[0] if len(candidates) == 1 else None


def _with_own_name(group: Group, *, keeps_plain_name: bool) -> Group:
    """The ending comes from the group alone, so that it stays the same as other files come and go."""
    if group.patterns:
        return group if keeps_plain_name else replace(group, c_ending=_ending(group.name))
    # A file's twin with the other suffix, .cu or .hip, must get the same.
    stem = group.location.rpartition(".")[0]
    distinct = replace(group, name=f"{group.name}{_ending(stem)}".upper().lstrip("_"))
    # Another build of the project may compile both files. Code that is written for that one must work in this one.
    return replace(group, defines=(distinct.own_macro,)) if keeps_plain_name else distinct


def _ending(text: str) -> str:
    checksum = zlib.crc32(text.encode("utf-8", "backslashreplace"))
    return f"_{checksum:08x}"
