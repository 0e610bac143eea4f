"""Finds the `needs:` and `wants:` lines in a source's comments."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from archbuild.config.features import feature_key, find_feature, look_up
from archbuild.errors import ArchbuildError, closest, suggestion
from archbuild.hardware.features import Feature
from archbuild.model.diagnostic import Diagnostic
from archbuild.wording import series

_ARCH_MACRO = "__CUDA_ARCH_FEAT_SM1"
_KEYWORDS = ("needs", "wants")
_MAY_DECLARE = re.compile(r"(?:needs|wants|archbuild)\s*[:\uff1a]")
# Literals are matched only so that what they hold is passed over. Unclosed ones run to the end of their line or file.
# Nothing here repeats a group for each character, since Python keeps some fifty bytes for each such repeat.
_TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*(?:(?<=\\)\n[^\n]*)*|/\*.*?(?:\*/|\Z))
      | R"(?P<delimiter>[^\s()\\]{0,16})\(.*?(?:\)(?P=delimiter)"|\Z)   # a raw string
      | ".*?(?:(?<!\\)(?:\\\\)*(?:"|(?=\n))|\Z)                         # a string, up to a quote that is not escaped
      | (?<![\w.])[0-9][\w.]*(?:'[\w.]+)+                               # a number that holds a quote: 1'000
      | '.*?(?:(?<!\\)(?:\\\\)*(?:'|(?=\n))|\Z)                         # a character
    """,
    re.VERBOSE | re.DOTALL,
)
DIRECTIVE = re.compile(r"(?m)^[ \t]*#[ \t]*(?P<keyword>\w*)(?P<rest>[^\n]*(?:(?<=\\)\n[^\n]*)*)")
"""A line for the preprocessor, with the lines that backslashes join to it."""
_DECLARATION = re.compile(
    r"(?P<prefix>archbuild\s*:\s*)?(?P<keyword>[^\s:]*)\s*(?P<colon>:?)(?P<words>.*)", re.IGNORECASE
)
_WORD = re.compile(r"[^\s,;\uff0c\uff1b`'\"\[\]]+")


@dataclass(frozen=True)
class Declarations:
    """What one source says about itself."""

    needs: tuple[Feature, ...] = ()
    wants: tuple[Feature, ...] = ()
    tests_arch_macro: bool = False
    """Whether its code mentions `__CUDA_ARCH_FEAT_SM1…`, which an `f` image leaves undefined."""
    diagnostics: tuple[Diagnostic, ...] = ()


class _CommentLine(NamedTuple):
    """One line of a comment, without the comment's marks."""

    number: int
    text: str
    follows_code: bool


class _Statement(NamedTuple):
    """A comment line that has the form of a declaration."""

    keyword: str
    words: list[str]
    prefixed: bool
    """Whether it starts with `archbuild:`, and so cannot be prose."""


def read_declarations(text: str, name: str, features: Mapping[str, Feature]) -> Declarations:
    """Reads a source's text. `name` is how messages call the file."""
    declared: dict[str, list[Feature]] = {keyword: [] for keyword in _KEYWORDS}
    diagnostics = []
    for line in _comment_lines(text):
        place = f"{name}:{line.number}"
        statement = _parse(line.text, place)
        if not statement:
            continue
        unknown = [word for word in map(feature_key, statement.words) if not find_feature(word, features)]
        if statement.prefixed or not (unknown or line.follows_code):
            declared[statement.keyword] += look_up(statement.words, features, place)
        elif cure := _cure_for_near_miss(unknown, features):
            summary = f"{place}: '{line.text}' looks like a declaration, but does not count as one."
            cost = "The file is built as if the line were not there."
            diagnostics.append(Diagnostic("unknown-declaration", "warning", summary, (name,), cost=cost, cure=cure))
    return Declarations(
        needs=tuple(dict.fromkeys(declared["needs"])),
        wants=tuple(dict.fromkeys(declared["wants"])),
        # The first test is quick. The second makes sure that the macro is not just in a comment.
        tests_arch_macro=_ARCH_MACRO in text and _ARCH_MACRO in without_comments_and_strings(text),
        diagnostics=tuple(diagnostics),
    )


def without_comments(text: str) -> str:
    """The lines stay where they are."""
    return _TOKEN.sub(lambda token: " " + "\n" * token[0].count("\n") if token["comment"] else token[0], text)


def without_comments_and_strings(text: str) -> str:
    """Characters go too."""
    return _TOKEN.sub(" ", text)


def _comment_lines(text: str) -> Iterator[_CommentLine]:
    """The lines of each comment that might declare something."""
    # Most files have no declaration, and are not worth splitting into tokens.
    if not _MAY_DECLARE.search(text.lower()):
        return
    number = 1
    position = 0
    follows_code = False
    for token in _TOKEN.finditer(text):
        comment = token["comment"]
        if not comment:
            continue
        since_last_comment = text[position : token.start()]
        number += since_last_comment.count("\n")
        if "\n" in since_last_comment:
            follows_code = False
        if since_last_comment.rpartition("\n")[2].strip():
            follows_code = True

        if _MAY_DECLARE.search(comment.lower()):
            for offset, line in enumerate(comment.removesuffix("*/").split("\n")):
                bare = line.strip().lstrip("/*!<").rstrip("*").strip()
                yield _CommentLine(number + offset, bare, follows_code and offset == 0)

        number += comment.count("\n")
        position = token.end()
        if "\n" in comment:
            follows_code = False


def _parse(line: str, place: str) -> _Statement | None:
    """None for a line that does not start like a declaration."""
    match = _DECLARATION.fullmatch(line.replace("\uff1a", ":"))
    assert match
    keyword = match["keyword"].casefold()
    words = _WORD.findall(match["words"].rstrip(". "))
    complete = bool(match["colon"] and words)
    # A C++ name such as archbuild::plan is no prefix.
    prefixed = bool(match["prefix"]) and not line[match.end("prefix") :].startswith(":")
    if keyword in _KEYWORDS and complete:
        return _Statement(keyword, words, prefixed)
    if not prefixed:
        return None
    form = "Write 'archbuild: needs: FEATURE' or 'archbuild: wants: FEATURE'."
    if keyword not in _KEYWORDS:
        raise ArchbuildError(f"{place}: unknown declaration '{keyword}'.\n{suggestion(keyword, _KEYWORDS, form)}")
    raise ArchbuildError(f"{place}: '{keyword}' is not followed by a colon and a feature.\n{form}")


def _cure_for_near_miss(unknown_words: list[str], features: Mapping[str, Feature]) -> str | None:
    """What would make a line count. None if a word is like no feature at all, which makes the line prose."""
    if not unknown_words:
        return "Move it to a line of its own, or reword it."
    guesses = []
    for word in unknown_words:
        similar = _similar_features(word, features)
        if not similar:
            return None
        guesses.append(series((f"'{name}'" for name in similar), word="or"))
    return f"Did you mean {series(guesses)}?"


def _similar_features(word: str, features: Mapping[str, Feature]) -> list[str]:
    # A bare "fp8" is as good as a near miss. A word with no digit, such as "warp", is too likely to be prose.
    has_digit = any(char.isdigit() for char in word)
    begun = [name for name in features if name.startswith(f"{word}_")]
    if has_digit and begun:
        return begun
    near = closest(word, features, cutoff=0.75)
    return [near] if near else []
