"""Parses a target list in every spelling that users and other tools have, and says what a bad entry was meant to be."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import get_args

from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import NVIDIA
from archbuild.hardware.gpus import find_product, product_names, products_with_words_of
from archbuild.hardware.images import AMD_FAMILIES, AMD_FAMILY_NAMES, AMD_MODES, AMD_NAME, AmdImage, CudaImage
from archbuild.model.target import Keyword, Target
from archbuild.near_misses import corrections, did_you_mean
from archbuild.wording import series

MAX_LENGTH = 20_000
_MAX_PRODUCT_WORDS = 12

_TRADEMARKS = re.compile(r"(?i)[\u2122\u00ae]|\((?:tm|r|nvgpu)\)")
"""Drivers print these within a product's name."""
_STRAY_MARKS = re.compile(r"[\"'`\u2018\u2019\u201c\u201d\[\]()\\]")
"""Quotes, brackets and backslashes, which come along when a list is copied from a script or a web page."""
_PTX = "+PTX"
_KEYWORDS: dict[str, Keyword] = {keyword: keyword for keyword in get_args(Keyword)}
_TORCH_NAMES: dict[str, str] = {name.casefold(): spelt for name, spelt in NVIDIA["torch-names"].items()}
_CUDA = re.compile(
    r"(?P<prefix>sm|compute|)[_-]?(?P<major>[1-9][0-9]?)(?P<dot>\.?)(?P<minor>[0-9])(?P<suffix>[af]?)"
    r"(?P<tail>\+ptx|-real|-virtual|)"
)
_AMD = re.compile(rf"(?P<gpu_target>{AMD_NAME})(?P<modes>(?::[^:]*)*)")
_MODE_IN_FILE_NAME = re.compile(r"[-_](?=(?:xnack|sramecc)[+-])")
"""ROCm's own files and packages say gfx90a-xnack-, since a colon cannot stand in their names."""

_APPLE = re.compile(r"apple.*|metal[0-9.]*|mps|m[1-9](?:[-_]?(?:pro|max|ultra))?")
_TOOLKIT_VERSION = re.compile(r"(?P<toolkit>cuda|cu|rocm)[ _-]?[0-9][0-9.]*")
_WORDS_OF_ARCHITECTURES = "compute gfx PTX real virtual generic amdgcnspirv native all major dgpu dcgpu igpu"
_MOST_WORDS = 4
_MOST_CHARACTERS = 80


def parse_list(text: str, location: str, *, bare_has_ptx: bool = False) -> tuple[Target | Keyword, ...]:
    """Parses a target list. `location` names it in errors. `bare_has_ptx` reads `90` as SASS and PTX, like CMake."""
    if len(text) > MAX_LENGTH:
        raise ArchbuildError(
            f"{location}: the list is longer than {MAX_LENGTH} characters, the most that archbuild takes."
        )
    entries: list[Target | Keyword] = []
    # Spaces part entries too, but they also stand within a product's name.
    for part in re.split(r"[;,/\n]", _tidied(text)):
        entries += _parse_words(part.split(), location, bare_has_ptx)
    _check_modes_agree(entry for entry in entries if isinstance(entry, Target))
    return tuple(entries)


def parse_targets(text: str, location: str) -> tuple[Target, ...]:
    """Parses a list in one of the settings where `native` and `all` would mean nothing."""
    targets = []
    for entry in parse_list(text, location):
        if not isinstance(entry, Target):
            raise ArchbuildError(f"{location}: '{entry}' is for the target list alone.\nName each architecture here.")
        targets.append(entry)
    return tuple(targets)


def as_written(entries: Iterable[Target | Keyword]) -> list[str]:
    """A list for a user to keep. A name stays a name: A100 wants one GPU, and its number would want others too."""
    texts = []
    for entry in entries:
        is_named = isinstance(entry, Target) and (not entry.reaches or entry.text.casefold() in AMD_FAMILIES)
        if isinstance(entry, Target) and is_named and _is_target(entry.text):
            texts.append(entry.text)
        else:
            texts.append(str(entry))
    return list(dict.fromkeys(texts))


def _tidied(text: str) -> str:
    """The list without what changes nothing of its meaning."""
    text = _STRAY_MARKS.sub(" ", unicodedata.normalize("NFKC", _TRADEMARKS.sub(" ", text)))
    for long_name, name in NVIDIA["long-names"].items():
        pattern = long_name.replace(" ", "[ _-]?")
        text = re.sub(rf"(?i)\b{pattern}\b", name, text)
    return re.sub(r"(?i)(?<=\w) *\+ *ptx", _PTX, text)


def _parse_words(words: list[str], location: str, bare_has_ptx: bool) -> Iterator[Target | Keyword]:
    while words:
        if product := _product_at_start(words, location):
            yield product
            words = words[len(product.text.split()) :]
        elif entries := _parse_word(words[0], location, bare_has_ptx):
            yield from entries
            words = words[1:]
        else:
            raise not_a_target(words, location, _is_target)


def _product_at_start(words: list[str], location: str) -> Target | None:
    """The longest product name that the words begin with, so that "RTX 6000 Ada" does not leave an "Ada" over."""
    if _CUDA.fullmatch(words[0].casefold()):
        return None
    for length in range(min(len(words), _MAX_PRODUCT_WORDS), 0, -1):
        name = " ".join(words[:length])
        gpu = find_product(name.removesuffix(_PTX))
        if gpu and not name.endswith(_PTX):
            return Target.for_gpu(gpu, name, location)
        if gpu and gpu.platform == "cuda":
            return _with_ptx(Target.for_gpu(gpu, name, location))
    return None


def _parse_word(word: str, location: str, bare_has_ptx: bool) -> list[Target | Keyword]:
    """A family's name gives several entries, and a word that means nothing gives none."""
    folded = word.casefold()
    if keyword := _KEYWORDS.get(folded.replace("_", "-")):
        return [keyword]
    if spelt := _TORCH_NAMES.get(folded.removesuffix("+ptx")):
        *older, newest = parse_targets(spelt, location)
        return [*older, _with_ptx(newest) if folded.endswith("+ptx") else replace(newest, ptx_is_implied=True)]
    if members := AMD_FAMILIES.get(folded):
        return [Target(AmdImage(gpu_target), text=word, location=location) for gpu_target in members]
    if match := _AMD.fullmatch(_MODE_IN_FILE_NAME.sub(":", folded)):
        return [_amd_target(match, word, location)]
    match = _CUDA.fullmatch(folded)
    # "compute_90-real" would be both PTX alone and SASS alone.
    if match and (match["prefix"], match["tail"]) != ("compute", "-real"):
        return [_cuda_target(match, word, location, bare_has_ptx)]
    return []


def _with_ptx(target: Target) -> Target:
    assert isinstance(target.sass, CudaImage)
    return replace(target, ptx=replace(target.sass, ptx=True))


def _cuda_target(match: re.Match[str], word: str, location: str, bare_has_ptx: bool) -> Target:
    number = int(match["major"] + match["minor"])
    sass = CudaImage(number, match["suffix"])
    ptx = CudaImage(number, match["suffix"], ptx=True)
    if match["prefix"] == "compute" or match["tail"] == "-virtual":
        return Target(None, ptx, text=word, location=location)
    bare = not (match["prefix"] or match["dot"] or match["tail"])
    if match["tail"] == "+ptx" or (bare and bare_has_ptx):
        return Target(sass, ptx, text=word, location=location)
    return Target(sass, text=word, location=location)


def _amd_target(match: re.Match[str], word: str, location: str) -> Target:
    gpu_target = match["gpu_target"]
    modes = match["modes"].split(":")[1:]
    # A GPU target that the data lacks may have either mode. The compiler will judge it.
    available = AMD_MODES.get(gpu_target, ("sramecc", "xnack"))
    forms = [name + sign for name in available for sign in "+-"]
    for mode in modes:
        if mode not in forms:
            fix = f"It takes {series(forms, word='or')}." if forms else f"It has no modes: write '{gpu_target}'."
            raise ArchbuildError(f"{location}: '{word}' gives {gpu_target} the mode '{mode}', which it lacks.\n{fix}")
    if len(set(_mode_names(modes))) < len(modes):
        raise ArchbuildError(f"{location}: '{word}' sets one mode twice.\nList the GPU target once for each setting.")

    image = AmdImage(gpu_target, tuple(sorted(modes)))
    if image.jit:
        return Target(None, image, text=word, location=location)
    return Target(image, text=word, location=location)


def _mode_names(modes: Iterable[str]) -> list[str]:
    return [mode.rstrip("+-") for mode in modes]


def _check_modes_agree(targets: Iterable[Target]) -> None:
    """Clang refuses a GPU target that is listed both with and without a mode."""
    first_seen: dict[str, tuple[Target, list[str]]] = {}
    for target in targets:
        image = target.sass
        if not isinstance(image, AmdImage):
            continue
        first, first_modes = first_seen.setdefault(image.gpu_target, (target, _mode_names(image.modes)))
        if _mode_names(image.modes) != first_modes:
            raise ArchbuildError(
                f"{target.location}: '{first.text}' and '{target.text}' give {image.gpu_target} "
                "different sets of modes.\nState the same modes in both, or keep only one."
            )


def _is_target(text: str) -> bool:
    """Whether a whole text means something, with no word left over."""
    words = text.split()
    if product := _product_at_start(words, ""):
        return product.text == text
    with suppress(ArchbuildError):
        return len(words) == 1 and bool(_parse_word(text, "", bare_has_ptx=False))
    return False


def not_a_target(words: list[str], location: str, is_target: Callable[[str], bool]) -> ArchbuildError:
    """The error for a list that cannot be parsed.

    `words` starts at the entry that means nothing. `is_target` tells whether a correction would be taken.
    """
    if _APPLE.fullmatch(words[0].casefold()):
        return ArchbuildError(
            f"{location}: '{words[0]}' is an Apple GPU, and Metal has no nvcc or hipcc target.\n"
            "Take it off the list, and build Metal kernels with Apple's tools."
        )
    entry = _entry_at_start(words)
    if version := _TOOLKIT_VERSION.fullmatch(entry.casefold()):
        toolkit = "ROCm" if version["toolkit"] == "rocm" else "CUDA"
        return ArchbuildError(
            f"{location}: '{entry}' is a {toolkit} version, not a GPU.\n"
            "List the GPUs that the code must run on, such as 8.9, H100 or gfx942. `archbuild gpus` lists them."
        )
    return ArchbuildError(
        f"{location}: '{entry}' is not a target.\n{_hint(entry, is_target)} `archbuild gpus` lists the GPUs."
    )


def _entry_at_start(words: list[str]) -> str:
    """A misspelt product usually runs on to the word with its number."""
    length = 1
    for count, word in enumerate(words[:_MOST_WORDS], 1):
        if any(char.isdigit() for char in word):
            length = count
            break
    return " ".join(words[:length])[:_MOST_CHARACTERS]


def _hint(entry: str, is_target: Callable[[str], bool]) -> str:
    for corrected in _corrected(entry):
        if corrected != entry and is_target(corrected):
            return did_you_mean([corrected])
    if products := products_with_words_of(entry):
        return f"Give the product's full name, such as {series(products, limit=4, word='or')}."
    return "Write an architecture (8.9, 9.0a, 8.6+PTX, gfx942) or a product (H100)."


def _corrected(entry: str) -> Iterator[str]:
    """What the entry may have been meant as. Its number says which GPU it is, so none of these has another."""
    respelt = re.sub("[A-Za-z]{3,}", _respelt_word, entry)
    yield respelt
    yield re.sub(r"(?i)(?<=[0-9af])[ _.-]?ptx$", "+PTX", respelt)
    yield re.sub(r"(?<=[A-Za-z])[ _.-]+(?=[0-9])", "", respelt)
    yield from (name for name in AMD_FAMILY_NAMES if name.casefold().partition("-")[0] == respelt.casefold())
    # A suffix that does not exist, as in "9.0b".
    yield re.sub(r"(?i)^((?:sm_?|compute_?)?[0-9]{1,2}\.?[0-9])[a-z+]$", r"\1", respelt)
    # The first two digits of a GeForce name its series, and the whole series is one GPU to a compiler.
    yield re.sub(r"(?i)([RG]TX ?[0-9]{2})([0-9])([0-9])$", r"\1\3\2", respelt)


def _respelt_word(word: re.Match[str]) -> str:
    options = corrections(word[0], _vocabulary())
    return options[0] if len(options) == 1 else word[0]


@cache
def _vocabulary() -> list[str]:
    text = " ".join([_WORDS_OF_ARCHITECTURES, *NVIDIA["torch-names"], *NVIDIA["brands"], *product_names()])
    by_folded = {word.casefold(): word for word in re.findall("[A-Za-z]{3,}", text)}
    return list(by_folded.values())
