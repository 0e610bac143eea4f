"""Finds the `needs:` and `wants:` lines in a source's comments."""

from collections.abc import Mapping
from dataclasses import dataclass

from archbuild.config.features import feature_key, find_feature, look_up
from archbuild.errors import ArchbuildError
from archbuild.hardware.features import Feature
from archbuild.model.diagnostic import Diagnostic, Level
from archbuild.model.project import ConditionalNeed
from archbuild.model.toolkit import MOJO, language_of_file
from archbuild.near_misses import suggestion
from archbuild.sources.lexer import (
    CommentLine,
    comment_lines,
    with_conditions,
    with_cxx_comments,
    without_comments_and_strings,
)
from archbuild.sources.statements import KEYWORDS, Statement, fix_for, likely_declarations, parse_statement, words_of

_ARCH_MACRO = "__CUDA_ARCH_FEAT_SM1"
_MOST_CHARACTERS_SHOWN = 100


@dataclass(frozen=True)
class Declarations:
    """What one source says about itself."""

    needs: tuple[Feature, ...] = ()
    wants: tuple[Feature, ...] = ()
    tests_arch_macro: bool = False
    """Whether its code mentions `__CUDA_ARCH_FEAT_SM1…`, which an `f` image leaves undefined."""
    diagnostics: tuple[Diagnostic, ...] = ()
    conditional_needs: tuple[ConditionalNeed, ...] = ()
    """Those of its needs that it declares only under an #if."""


def read_declarations(
    text: str, name: str, features: Mapping[str, Feature], *, is_in_group: bool = False
) -> Declarations:
    """Reads a source's text. `name` is how messages call the file."""
    if language_of_file(name) == MOJO:
        text = with_cxx_comments(text)
    # The first test is quick. The second makes sure that the macro is not just in a comment.
    tests_arch_macro = _ARCH_MACRO in text and _ARCH_MACRO in without_comments_and_strings(text)
    positions = list(likely_declarations(text))
    if not positions:
        return Declarations(tests_arch_macro=tests_arch_macro)
    reader = _Reader(name, features)
    statements = {line: found for line in comment_lines(text, positions) if (found := parse_statement(line.text))}
    for line, conditions in with_conditions(text, list(statements)):
        if not conditions.are_off:
            reader.read(statements[line], line, is_conditional=bool(conditions.tests))
    return Declarations(
        needs=tuple(reader.declared["needs"]),
        wants=tuple(reader.declared["wants"]),
        tests_arch_macro=tests_arch_macro,
        diagnostics=reader.diagnostics(is_in_group=is_in_group),
        conditional_needs=tuple(need for need in reader.conditional if need.feature not in reader.certain),
    )


class _Reader:
    """Collects what one source's lines declare, and the lines that only look as if they did."""

    def __init__(self, name: str, features: Mapping[str, Feature]) -> None:
        self._name = name
        self._features = features
        self.declared: dict[str, dict[Feature, None]] = {keyword: {} for keyword in KEYWORDS}
        self.conditional: list[ConditionalNeed] = []
        self.certain: set[Feature] = set()
        self._near_misses: list[tuple[CommentLine, Statement, str]] = []
        """Each with its fix."""
        self._perhaps_prose: set[CommentLine] = set()

    def read(self, statement: Statement, line: CommentLine, *, is_conditional: bool) -> None:
        location = f"{self._name}:{line.number}"
        if statement.has_prefix:
            _refuse_if_incomplete(statement, location)
            if self._added_by_remark(statement):
                raise ArchbuildError(
                    f"{location}: the remark names another feature, so it is not clear what is declared.\n"
                    "Declare that feature too, or move the remark to a line of its own."
                )
            found = look_up(statement.words, self._features, location)
        else:
            found = self._features_of(statement, line)
        if found and statement.keyword:
            self.declared[statement.keyword].update(dict.fromkeys(found))
        if statement.keyword == "needs" and is_conditional:
            self.conditional += [ConditionalNeed(feature, location) for feature in found]
        elif statement.keyword == "needs":
            self.certain.update(found)
        self._check_next_line(statement, line)

    def diagnostics(self, *, is_in_group: bool) -> tuple[Diagnostic, ...]:
        is_declared_for = is_in_group or any(self.declared.values())
        diagnostics = []
        for line, statement, fix in self._near_misses:
            # In a file that has its declarations, "Requires sm_80" most likely tells a reader of them.
            is_harmless = (is_declared_for and not statement.has_colon) or line in self._perhaps_prose
            level: Level = "note" if is_harmless else "warning"
            shown = line.text[:_MOST_CHARACTERS_SHOWN]
            summary = f"{self._name}:{line.number}: '{shown}' looks like a declaration, but does not count as one."
            cost = "The file is built as if the line were not there."
            fix += " If it is only a remark, start it with another word."
            diagnostics.append(Diagnostic("unknown-declaration", level, summary, (self._name,), cost=cost, fix=fix))
        return tuple(diagnostics)

    def _features_of(self, statement: Statement, line: CommentLine) -> tuple[Feature, ...]:
        """What a line without the prefix declares. It counts whole or not at all."""
        is_clear = statement.is_well_formed and not line.follows_code and not self._added_by_remark(statement)
        if is_clear and statement.words and all(find_feature(word, self._features) for word in statement.words):
            return look_up(statement.words, self._features, self._name)
        is_about_its_line = line.follows_code and not statement.has_colon
        if not is_about_its_line and (fix := fix_for(statement, self._features)):
            self._near_misses.append((line, statement, fix))
        elif statement.is_well_formed and len(statement.words) == 1 and not line.follows_code:
            (word,) = statement.words
            self._near_misses.append((line, statement, f"'{word}' is no feature. `archbuild features` lists them."))
            # Such as "needs: cleanup".
            if not any(char.isdigit() or char == "_" for char in word):
                self._perhaps_prose.add(line)
        return ()

    def _added_by_remark(self, statement: Statement) -> list[str]:
        """The words with which a remark may change the meaning, as in "wgmma (or tcgen05)"."""
        declared = set(map(feature_key, statement.words))
        remark = list(map(feature_key, statement.remark))
        offers_another = remark[:1] == ["or"] and any(find_feature(word, self._features) for word in remark[1:2])
        # An architecture, as in "fp8_mma (sm_89)", only tells where the feature is had.
        names_another = any(word in self._features and word not in declared for word in remark)
        return statement.remark if offers_another or names_another else []

    def _check_next_line(self, statement: Statement, line: CommentLine) -> None:
        """A declaration ends with its line, so the features of a list that runs on would be lost."""
        runs_on = line.text.endswith((":", ",", " and", " or", "\\"))
        words = words_of(line.next_text)
        if runs_on and statement.has_colon and words and find_feature(words[0], self._features):
            next_line = line._replace(number=line.number + 1, text=line.next_text)
            self._near_misses.append((next_line, statement, f"Start this line with '{statement.keyword}:' too."))


def _refuse_if_incomplete(statement: Statement, location: str) -> None:
    form = "Write 'archbuild: needs: FEATURE' or 'archbuild: wants: FEATURE'."
    written = statement.written_keyword
    if written not in KEYWORDS:
        raise ArchbuildError(f"{location}: unknown declaration '{written}'.\n{suggestion(written, KEYWORDS, form)}")
    if not statement.is_well_formed or not statement.words:
        raise ArchbuildError(f"{location}: '{written}' is not followed by a colon and a feature.\n{form}")
