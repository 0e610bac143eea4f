"""Finds out which of a plan's ARCHBUILD_HAVE_ macros a source can see the effect of.

Every source gets all of those macros, from one header. A build could simply recompile everything when that header
changes, but then one new comment would cost a whole build. So a source that is understood here depends only on the
macros that it or its headers name.
"""

from bisect import bisect_left
from collections.abc import Iterable
from functools import cache

from archbuild.compilers import cxx
from archbuild.config.includes import IncludeFinder
from archbuild.model.project import OWN_MACRO_PREFIX


def may_bring_macros_in(options: str) -> bool:
    """Whether a source with these options could meet the macros in some text that is not its own, nor its headers'."""
    return OWN_MACRO_PREFIX in options or cxx.may_pre_include(options)


class MacroUse:
    """The macros that each source names, for one plan and one way of finding headers."""

    def __init__(self, defined: Iterable[str], finder: IncludeFinder) -> None:
        self._defined = sorted(defined)
        self._finder = finder
        self._words_under = cache(lambda header: self._words_in(finder.closure(header)))

    def of(self, source: str) -> list[str] | None:
        """All that the source's meaning takes from those macros. None if a file hides what it includes.

        That is each word in its text which may name a macro, followed by the defined macros that start with the word.
        A prefix counts since the preprocessor can paste a name together, as in `ARCHBUILD_HAVE_##group`.
        """
        words: set[str] = set()
        for found in (self._words_in([source]), *map(self._words_under, self._finder.includes_of(source))):
            if found is None:
                return None
            words |= found
        use = []
        for word in sorted(words):
            # In sorted order, the names that start with the word follow it, and "~" follows all of them.
            first, end = bisect_left(self._defined, word), bisect_left(self._defined, f"{word}~")
            use += [word, *(f"{macro}=1" for macro in self._defined[first:end])]
        return use

    def _words_in(self, paths: Iterable[str]) -> set[str] | None:
        words: set[str] = set()
        for scan in map(self._finder.scan, paths):
            if scan.hides_includes:
                return None
            words |= scan.archbuild_names
        return words
