"""Parses a list of targets, in every spelling that users and other tools have for them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import get_args

from archbuild.errors import ArchbuildError, suggestion
from archbuild.hardware.facts import NVIDIA
from archbuild.hardware.gpus import known_gpus
from archbuild.hardware.images import AMD_MODES, SPIRV, AmdImage, CudaImage
from archbuild.hardware.products import find_product, product_names
from archbuild.model.target import Keyword, Target
from archbuild.wording import series

MAX_LENGTH = 20_000
_MAX_PRODUCT_WORDS = 9

_KEYWORDS: dict[str, Keyword] = {keyword: keyword for keyword in get_args(Keyword)}
_TORCH_NAMES: dict[str, str] = {name.casefold(): spelt for name, spelt in NVIDIA["torch-names"].items()}
_CUDA = re.compile(
    r"(?P<prefix>sm|compute|)[_-]?(?P<major>[1-9][0-9]?)(?P<dot>\.?)(?P<minor>[0-9])(?P<suffix>[af]?)"
    r"(?P<tail>\+ptx|-real|-virtual|)"
)
_AMD = re.compile(rf"(gfx[1-9][0-9]{{1,2}}[0-9a-f]|gfx[0-9]+(?:-[0-9]+)?-generic|{SPIRV})((?::[^:]*)*)")
_APPLE = re.compile(r"apple.*|metal[0-9.]*|mps|m[1-9](?:[-_]?(?:pro|max|ultra))?")


def parse_list(text: str, place: str, *, bare_has_ptx: bool = False) -> tuple[Target | Keyword, ...]:
    """`bare_has_ptx` reads `90` as CMake does: SASS and PTX."""
    if len(text) > MAX_LENGTH:
        raise ArchbuildError(
            f"{place}: the list is longer than {MAX_LENGTH} characters, the most that archbuild takes."
        )
    text = unicodedata.normalize("NFKC", text).translate(dict.fromkeys(map(ord, "\"'`\u2018\u2019\u201c\u201d[]"), " "))
    text = re.sub(r"(?i)(?<=[0-9af]) *\+ *ptx", "+PTX", text)
    entries = tuple(
        entry for part in re.split(r"[;,\n]", text) for entry in _parse_words(part.split(), place, bare_has_ptx)
    )
    check_modes_agree(entry for entry in entries if isinstance(entry, Target))
    return entries


def parse_targets(text: str, place: str) -> tuple[Target, ...]:
    """For the settings in which `native` and `all` would mean nothing."""
    entries = parse_list(text, place)
    for entry in entries:
        if not isinstance(entry, Target):
            raise ArchbuildError(f"{place}: '{entry}' is for the target list alone.\nName each architecture here.")
    return tuple(entry for entry in entries if isinstance(entry, Target))


def _parse_words(words: list[str], place: str, bare_has_ptx: bool) -> Iterator[Target | Keyword]:
    start = 0
    while start < len(words):
        for end in range(min(len(words), start + _MAX_PRODUCT_WORDS), start, -1):
            name = " ".join(words[start:end])
            if not _CUDA.fullmatch(words[start].casefold()) and (gpu := find_product(name)):
                yield Target.for_gpu(gpu, name, place)
                break
        else:
            end = start + 1
            yield from _parse_word(words[start], place, bare_has_ptx) or _refuse(words[start:], place)
        start = end


def _parse_word(word: str, place: str, bare_has_ptx: bool) -> list[Target | Keyword]:
    folded = word.casefold()
    if keyword := _KEYWORDS.get(folded.replace("_", "-")):
        return [keyword]
    if spelt := _TORCH_NAMES.get(folded):
        return list(parse_list(spelt, place))
    if match := _AMD.fullmatch(folded):
        image = AmdImage(match[1], _parse_modes(match[1], match[2], word, place))
        return [Target(None, image, text=word, place=place) if image.jit else Target(image, text=word, place=place)]
    match = _CUDA.fullmatch(folded)
    if not match or (match["prefix"] == "compute" and match["tail"] == "-real"):
        return []
    number, suffix = int(match["major"] + match["minor"]), match["suffix"]
    ptx_only = match["prefix"] == "compute" or match["tail"] == "-virtual"
    bare = not (match["prefix"] or match["dot"] or match["tail"])
    has_ptx = ptx_only or match["tail"] == "+ptx" or (bare and bare_has_ptx)
    sass = None if ptx_only else CudaImage(number, suffix)
    return [Target(sass, CudaImage(number, suffix, ptx=True) if has_ptx else None, text=word, place=place)]


def _parse_modes(processor: str, text: str, word: str, place: str) -> tuple[str, ...]:
    modes = text.split(":")[1:]
    available = AMD_MODES.get(processor, ("sramecc", "xnack"))
    for mode in modes:
        if not mode.endswith(("+", "-")) or mode[:-1] not in available:
            forms = series((name + sign for name in available for sign in "+-"), word="or")
            cure = f"It takes {forms}." if forms else f"It has no modes: write '{processor}'."
            raise ArchbuildError(f"{place}: '{word}' gives {processor} the mode '{mode}', which it lacks.\n{cure}")
    if len({mode[:-1] for mode in modes}) < len(modes):
        raise ArchbuildError(f"{place}: '{word}' sets one mode twice.\nList the processor once for each setting.")
    return tuple(sorted(modes))


def check_modes_agree(targets: Iterable[Target]) -> None:
    """Clang refuses a processor that is listed both with and without a mode."""
    first_seen: dict[str, tuple[list[str], Target]] = {}
    for target in targets:
        if isinstance(target.sass, AmdImage):
            names = [mode[:-1] for mode in target.sass.modes]
            first_names, first = first_seen.setdefault(target.sass.processor, (names, target))
            if names != first_names:
                raise ArchbuildError(
                    f"{target.place}: '{first.text}' and '{target.text}' give {target.sass.processor} "
                    "different sets of modes.\nState the same modes in both, or keep only one."
                )


def _refuse(words: list[str], place: str) -> list[Target | Keyword]:
    """`words` starts at the entry that means nothing."""
    if _APPLE.fullmatch(words[0].casefold()):
        raise ArchbuildError(
            f"{place}: '{words[0]}' is an Apple GPU, and Metal has no nvcc or hipcc target.\n"
            "Take it off the list, and build Metal kernels with Apple's tools."
        )
    # A misspelt product usually runs on to the word with its number.
    length = next((n for n, word in enumerate(words[:4], 1) if any(map(str.isdigit, word))), 1)
    entry = " ".join(words[:length])[:80]
    architectures = [f"{gpu}{suffix}" for gpu in known_gpus("cuda") for suffix in (*gpu.first_cuda, "+PTX")]
    images = [f"{kind}_{gpu.number}" for gpu in known_gpus("cuda") for kind in ("sm", "compute")]
    known = [*architectures, *images, *AMD_MODES, *product_names(), *NVIDIA["torch-names"], *_KEYWORDS]
    hint = suggestion(entry, known, "Write an architecture (8.9, 9.0a, 8.6+PTX, gfx942) or a product (H100).")
    raise ArchbuildError(f"{place}: '{entry}' is not a target.\n{hint} `archbuild gpus` lists the GPUs.")
