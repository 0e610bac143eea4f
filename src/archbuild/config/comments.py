"""Finds the `needs:` and `wants:` lines in a source's comments."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from archbuild.config.features import feature_key, look_up
from archbuild.errors import ArchbuildError, closest, suggestion
from archbuild.hardware.features import Feature
from archbuild.model.diagnostic import Diagnostic
from archbuild.wording import series

_ARCH_MACRO = "__CUDA_ARCH_FEAT_SM1"
_KEYWORDS = ("needs", "wants")
_MAY_DECLARE = re.compile(r"(?:needs|wants|archbuild)\s*[:\uff1a]")
# Literals are matched only so that what they hold is passed over. Unclosed ones run to the end of their line or file.
_TOKEN = re.compile(
    r"""(?P<comment>//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z))
      | R"(?P<delimiter>[^\s()\\]{0,16})\(.*?(?:\)(?P=delimiter)"|\Z)
      | "(?:\\.|[^"\\\n])*"?
      | (?<![\w.])[0-9](?:'?[\w.])*
      | '(?:\\.|[^'\\\n])*'?""",
    re.VERBOSE | re.DOTALL,
)
_DECLARATION = re.compile(
    r"(?P<prefix>archbuild\s*:\s*)?(?P<keyword>[^\s:]*)\s*(?P<colon>:?)(?P<words>.*)", re.IGNORECASE
)


@dataclass(frozen=True)
class Declarations:
    needs: tuple[Feature, ...] = ()
    wants: tuple[Feature, ...] = ()
    tests_arch_macro: bool = False
    diagnostics: tuple[Diagnostic, ...] = ()


def read_declarations(text: str, name: str, features: Mapping[str, Feature]) -> Declarations:
    declared: dict[str, list[Feature]] = {keyword: [] for keyword in _KEYWORDS}
    diagnostics = []
    for number, line, alone in _comment_lines(text) if _MAY_DECLARE.search(text.lower()) else ():
        match = _DECLARATION.fullmatch(line.replace("\uff1a", ":"))
        assert match
        place, keyword = f"{name}:{number}", match["keyword"].casefold()
        words = re.findall(r"[^\s,;\uff0c\uff1b`'\"\[\]]+", match["words"].rstrip(". "))
        if match["prefix"] and not line[len(match["prefix"]) :].startswith(":"):
            _check_form(keyword, bool(match["colon"] and words), place)
            declared[keyword] += look_up(words, features, place)
        elif keyword in _KEYWORDS and match["colon"] and words:
            problem = _why_not(words, features, alone)
            if problem is None:
                declared[keyword] += look_up(words, features, place)
            elif problem:
                headline = f"{place}: '{line}' looks like a declaration, but does not count as one."
                cost = "The file is built as if the line were not there."
                diagnostics.append(
                    Diagnostic.of("warning", "unknown-declaration", headline, cost, problem, sources=(name,))
                )
    return Declarations(
        needs=tuple(dict.fromkeys(declared["needs"])),
        wants=tuple(dict.fromkeys(declared["wants"])),
        tests_arch_macro=_ARCH_MACRO in text and _ARCH_MACRO in _TOKEN.sub(" ", text),
        diagnostics=tuple(diagnostics),
    )


def _comment_lines(text: str) -> Iterator[tuple[int, str, bool]]:
    """Each line of each comment that might declare: its number, its text, and whether no code stands before it."""
    number, position, alone = 1, 0, True
    for token in _TOKEN.finditer(text):
        if not (comment := token["comment"]):
            continue
        before = text[position : token.start()]
        number += before.count("\n")
        alone = (alone or "\n" in before) and not before.rpartition("\n")[2].strip()
        if _MAY_DECLARE.search(comment.lower()):
            for offset, line in enumerate(comment.removesuffix("*/").split("\n")):
                yield number + offset, line.strip().lstrip("/*!<").rstrip("*").strip(), alone or offset > 0
        number, position, alone = number + comment.count("\n"), token.end(), alone or "\n" in comment


def _check_form(keyword: str, complete: bool, place: str) -> None:
    form = "Write 'archbuild: needs: FEATURE' or 'archbuild: wants: FEATURE'."
    if keyword not in _KEYWORDS:
        raise ArchbuildError(f"{place}: unknown declaration '{keyword}'.\n{suggestion(keyword, _KEYWORDS, form)}")
    if not complete:
        raise ArchbuildError(f"{place}: '{keyword}' is not followed by a colon and a feature.\n{form}")


def _why_not(words: list[str], features: Mapping[str, Feature], alone: bool) -> str | None:
    """None for a declaration, an empty string for prose, and otherwise the cure."""
    guesses = []
    for word in map(feature_key, words):
        if word in features:
            continue
        # A bare "fp8" is as good as a near miss.
        begun = [name for name in features if name.startswith(f"{word}_") and any(map(str.isdigit, word))]
        guess = begun or [near for near in [closest(word, features, cutoff=0.75)] if near]
        if not guess:
            return ""
        guesses.append(series((f"'{name}'" for name in guess), word="or"))
    if guesses:
        return f"Did you mean {series(guesses)}?"
    return None if alone else "Move it to a line of its own, or reword it."
