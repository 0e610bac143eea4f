"""Looks into the patterns that match no file: what they may have been meant for, and whether that may be fine."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from archbuild.model.build import Build
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import GPU_SUFFIXES, Group, Unmatched, identifier
from archbuild.near_misses import most_similar, similar_name
from archbuild.sources.globs import Tree

_LIKENESS_OF_A_TYPO = 0.8


def describe_unmatched(
    group: Group, pattern: str, build: Build, tree: Tree, in_no_group: list[str], *, others_match: bool
) -> Unmatched:
    """Gathers what the planner must know of a pattern that matches nothing.

    `in_no_group` names the files that are built as if they declared nothing, as one that a typo has missed is.
    """
    was_queried = identifier(group.name) in map(identifier, build.queried)
    may_be_a_typo = os.path.isdir(tree.root / pattern) or _has_look_alike(pattern, in_no_group)
    return Unmatched(
        group,
        pattern,
        _fix(group, pattern, tree),
        may_be_hipified=pattern.endswith(".hip") and others_match,
        may_be_generated=was_queried or not may_be_a_typo,
    )


def note_idle_negation(group: Group, pattern: str) -> Diagnostic:
    """Reports a ! pattern that leaves nothing out. That is only a note, since the file may simply not exist."""
    summary = f"{group.location}: the pattern '!{pattern}' leaves none of the group's files out."
    return Diagnostic("unmatched-sources", "note", summary, fix="Patterns start from the directory of pyproject.toml.")


def note_shallow_wildcards(group: Group, matching_patterns: list[str]) -> Iterator[Diagnostic]:
    """Notes each `**` that spans no directories.

    In some tools, `csrc/**.cu` reaches into every directory. A pattern that matches nothing gets a warning instead.
    """
    for pattern in (*matching_patterns, *(f"!{pattern}" for pattern in group.negated_patterns)):
        if deep := _reaching_into_dirs(pattern):
            summary = f"{group.location}: the pattern '{pattern}' stays within one directory."
            fix = f"** spans directories only where it stands alone. For the files below too, write '{deep}'."
            yield Diagnostic("unmatched-sources", "note", summary, fix=fix)


def _reaching_into_dirs(pattern: str) -> str | None:
    """What a pattern was likely meant as, if it has a ** that is only a *."""
    deep = re.sub(r"\*{2,}(?=[^*/\\])", "**/*", pattern)
    deep = re.sub(r"(?<=[^*/\\!])\*{2,}(?=[/\\])", "*/**", deep)
    return deep if deep != pattern else None


def _fix(group: Group, pattern: str, tree: Tree) -> str:
    if deep := _reaching_into_dirs(pattern):
        return f"** spans directories only where it stands alone. Did you mean '{deep}'?"
    if os.path.isdir(tree.root / pattern):
        return f"That is a directory. Did you mean '{pattern.rstrip('/')}/*.cu'?"
    near = similar_name(pattern, _patterns_for(tree.under().all))
    if near == pattern or (group.negated_patterns and not near):
        return "See whether `exclude`, or a pattern that starts with !, leaves its files out."
    return f"Did you mean '{near}'?" if near else "Patterns start from the directory of pyproject.toml."


def _patterns_for(names: Iterable[str]) -> set[str]:
    """The likeliest ways to name these GPU sources: each by itself, or all in its directory."""
    patterns = set()
    for name in names:
        if name.endswith(GPU_SUFFIXES):
            patterns.add(name)
            patterns.add(posixpath.join(posixpath.dirname(name), "*.cu"))
    return patterns


def _has_look_alike(pattern: str, names: list[str]) -> bool:
    """Whether one of the files has nearly the pattern's path, or has its name in another directory."""
    last_part = posixpath.basename(pattern)
    takes_any_name = re.fullmatch(r"\*+(\.\S*)?", last_part)
    if not takes_any_name and any(fnmatchcase(posixpath.basename(name), last_part) for name in names):
        return True
    return bool(most_similar(pattern, _patterns_for(names), cutoff=_LIKENESS_OF_A_TYPO))
