"""Parses a comment line that starts like a declaration, and tells one that fails to declare from prose."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from archbuild.config.features import feature_key, features_like, find_feature
from archbuild.config.targets import parse_targets
from archbuild.errors import ArchbuildError
from archbuild.hardware.features import Feature, architecture_feature
from archbuild.hardware.images import CudaImage, Image
from archbuild.near_misses import corrections, did_you_mean
from archbuild.wording import series

Keyword = Literal["needs", "wants"]
KEYWORDS: tuple[Keyword, ...] = ("needs", "wants")

_SYNONYMS: dict[str, Keyword] = {
    **dict.fromkeys(("needs", "need", "require", "requires"), "needs"),
    **dict.fromkeys(("wants", "want"), "wants"),
}
_SYNONYMS_BEFORE_A_COLON: dict[str, Keyword] = {
    **dict.fromkeys(("needed", "required", "requirement", "requirements", "uses", "depends"), "needs"),
    **dict.fromkeys(("wanted", "prefers"), "wants"),
}
"""Without a colon, these start too many ordinary sentences."""

_LIKELY_WORD = (
    # The first lookahead changes no match. It ends most attempts sooner, and every line of every source has some.
    r"[^\w\n/]{0,200}(?=[anwrudp][a-z])"
    r"(?P<word>archbuild|(?:need|want|require)s?\b|[nwrudp][a-z]{2,11}(?=[* \t]{0,200}[:\uff1a]))"
)
_LIKELY_STARTS = [re.compile(first + _LIKELY_WORD, re.IGNORECASE) for first in "\n/"]
"""Two searches for one character each are quicker than one for either."""
_PREFIX = re.compile(r"archbuild\s*:(?!:)\s*", re.IGNORECASE)
"""With one colon, since archbuild::plan is a C++ name."""
_START = re.compile(
    r"(?P<before>\W*(?:archbuild[\s._-]+)?)(?P<keyword>\w*)(?P<mark>[\s*`]*[:=]?)(?P<body>.*)",
    re.IGNORECASE | re.DOTALL,
)
_BRACKETED_REMARK = re.compile(r"\(([^()]*)\)")
_START_OF_REMARK = re.compile(
    r"\(|//|/\*|#|[\u2013\u2014]|--|<-|\s-(?=\s|>)|[.:!](?=\s)|\s(?:for|because|since|see|NOLINT\w*)\b"
    r"|\s(?:or|and)\s(?:newer|later|above|higher|better|up)\b",
    re.IGNORECASE,
)
_WORD = re.compile(r"[/|]|[^\s,;\uff0c\uff1b`'\"\[\]()&+/|*:]+")

_MOST_WORDS = 40
_ALTERNATIVES = {"or", "/", "|", "either"}
_NEGATIONS = {"no", "not", "without", "except", "never", "below", "before", "older", "earlier"}
_FILLERS = {
    *("a", "an", "the", "at", "least", "newer", "later", "better"),
    *("support", "hardware", "instructions", "tensor", "core", "cores", "gpu", "gpus"),
    *_ALTERNATIVES,
}
_BEFORE_A_GPUS_NUMBER = {"capability", "cc", "sm", "compute", "arch", "architecture", "rtx", "gtx"}


class Statement(NamedTuple):
    """A comment line that may be meant as a declaration."""

    keyword: Keyword | None
    """The one that it has, or seems to mean. Only a line with the prefix can be without."""
    written_keyword: str
    words: list[str]
    remark: list[str]
    """The words that are in brackets, or come after a dash or the like."""
    has_prefix: bool
    """Whether it starts with `archbuild:`, and so cannot be prose."""
    has_colon: bool
    is_well_formed: bool
    """Whether it starts with a keyword and a colon, exactly."""


def likely_declarations(text: str) -> Iterator[int]:
    """The positions in a source that are worth a closer look. Most sources have none."""
    matches = [match for pattern in _LIKELY_STARTS for match in pattern.finditer(text)]
    for match in sorted(matches, key=re.Match.start):
        word = match["word"].casefold()
        if word == "archbuild" or _keyword_meant(word, has_colon=True):
            yield match.start("word")


def parse_statement(line: str) -> Statement | None:
    """Parses one line of a comment. It gives None if the line does not start like a declaration."""
    line = line.replace("\uff1a", ":")
    prefix = _PREFIX.match(line)
    match = _START.fullmatch(line, prefix.end() if prefix else 0)
    assert match  # Every part of the pattern may be empty.
    written = match["keyword"].casefold()
    has_colon = match["mark"].endswith((":", "=")) and not match["body"].startswith(":")
    keyword = _keyword_meant(written, has_colon=has_colon)
    if not keyword and not prefix:
        return None
    is_well_formed = written in KEYWORDS and not match["before"] and match["mark"].strip() == ":" and has_colon
    words, remark = _split_off_remarks(match["body"])
    return Statement(keyword, written, words, remark, bool(prefix), has_colon, is_well_formed)


def words_of(text: str) -> list[str]:
    """Splits a text into words. It drops "and", and any full stop or dash beside a word."""
    spelt_out = re.sub(r"(?<!\w)[!~](?=\w)", "not ", text)
    words = (word.strip(".!\\-") for word in _WORD.findall(spelt_out))
    return [word for word in words if word and word.casefold() != "and"]


@lru_cache(maxsize=1000)
def _keyword_meant(word: str, *, has_colon: bool) -> Keyword | None:
    if word in _SYNONYMS or not has_colon:
        return _SYNONYMS.get(word)
    if word in _SYNONYMS_BEFORE_A_COLON:
        return _SYNONYMS_BEFORE_A_COLON[word]
    # Comparing is slow, and a typo seldom changes the first letter.
    meant = corrections(word, (keyword for keyword in _SYNONYMS if keyword[0] == word[:1]))
    return _SYNONYMS[meant[0]] if meant else None


def _split_off_remarks(body: str) -> tuple[list[str], list[str]]:
    remarks = _BRACKETED_REMARK.findall(body)
    body = _BRACKETED_REMARK.sub(" ", body)
    if start := _START_OF_REMARK.search(body):
        remarks.append(body[start.start() :])
        body = body[: start.start()]
    return words_of(body), words_of(" ".join(remarks))


def fix_for(statement: Statement, features: Mapping[str, Feature]) -> str | None:
    """What would make a line count that does not. None if it names no feature and no GPU, and so is prose."""
    words = statement.words[:_MOST_WORDS]
    all_words = [*words, *statement.remark[:_MOST_WORDS]]
    named = [feature.name for word in all_words if (feature := find_feature(word, features))]
    gpus = _gpus_among(all_words, features)
    misspelt = _misspelt_among(words, features, is_surely_meant=bool(named))
    if not (named or gpus or misspelt):
        return None
    # Many a sentence starts with "needs" or "requires". It is taken for a declaration only if the name comes next.
    if not statement.has_colon and not _starts_with_a_name(words or all_words, features):
        return None

    folded = {word.casefold() for word in all_words}
    if folded & _NEGATIONS:
        return "A declaration names only what the code uses. To rule a GPU out, use `exclude-gpus`."
    if folded.intersection(KEYWORDS) - {statement.keyword}:
        return "Give `needs:` and `wants:` a line each."
    if folded & _ALTERNATIVES and len({*named, *misspelt}) > 1:
        return (
            "For one of several features, define your own with `any-of` under [tool.archbuild.features], and name it."
        )
    if misspelt:
        return " ".join(map(did_you_mean, misspelt.values()))
    if named:
        return f"Write '{statement.keyword}: {', '.join(dict.fromkeys(named))}' on a line of its own."
    return _fix_for_gpus(statement, gpus)


def _fix_for_gpus(statement: Statement, images: list[Image]) -> str:
    fix = "Name the features that the code uses, which `archbuild features` lists"
    if nvidia := [image for image in images if isinstance(image, CudaImage)]:
        oldest = min(nvidia, key=lambda image: image.gpu)
        reach = "that GPU's own instructions" if oldest.suffix else f"{oldest.gpu} and every later GPU"
        return f"{fix}. Or write '{statement.keyword}: sm_{oldest.architecture}', for {reach}."
    return f"{fix}. To build for {series(images)} alone, put the file in a group with `images`."


def _starts_with_a_name(words: list[str], features: Mapping[str, Feature]) -> bool:
    first = [word for word in words if word.casefold() not in _FILLERS][:3]
    if not first:
        return False
    # "Compute capability 8.0" takes three words, and "RTX 4090" two.
    name = first if first[0].casefold() in _BEFORE_A_GPUS_NUMBER else first[:1]
    is_a_typo = "_" in first[0] and bool(features_like(first[0], features))
    is_a_bare_number = len(name) == 1 and not re.search("[A-Za-z]", name[0])
    return bool(find_feature(first[0], features) or is_a_typo or (_gpus_among(name, features) and not is_a_bare_number))


def _misspelt_among(
    words: list[str], features: Mapping[str, Feature], *, is_surely_meant: bool
) -> dict[str, list[str]]:
    """The features that each word may stand for. Prose has such words too, as in "needs: fp16 inputs"."""
    unknown = [word for word in words if not find_feature(word, features) and word.casefold() not in _FILLERS]
    alike = {word: names for word in unknown if (names := features_like(word, features))}
    if is_surely_meant or all(word in alike for word in unknown):
        return alike
    return {word: names for word, names in alike.items() if "_" in feature_key(word)}


def _gpus_among(words: list[str], features: Mapping[str, Feature]) -> list[Image]:
    """The images of the GPUs that the words name. A number names one only alone, or after a word such as "sm"."""
    telling = [word.lstrip("<>=\u2265") for word in words if word.casefold() not in _FILLERS]
    telling = [word for word in telling if word and not find_feature(word, features)]
    images: list[Image] = []
    for before, word in pairwise(["", *telling]):
        is_a_number = not re.search("[A-Za-z]{2}|^[A-Za-z]", word)
        if not is_a_number or len(telling) == 1 or before.casefold() in _BEFORE_A_GPUS_NUMBER:
            images += _images_named_by(word)
    return images


def _images_named_by(word: str) -> Iterable[Image]:
    with suppress(ArchbuildError):
        images = [target.images[0].machine_code for target in parse_targets(word[:80], "")]
        return [image for image in images if image.known and (not image.suffixed or architecture_feature(str(image)))]
    return []
