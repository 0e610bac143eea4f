"""Names the feature behind an instruction that ptxas or clang has refused."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from archbuild.hardware.facts import Platform
from archbuild.hardware.features import BUILTIN_FEATURES, Feature, narrowest_first
from archbuild.hardware.images import AmdImage, CudaImage, Image
from archbuild.model.project import GPU_SUFFIXES

_PTXAS = re.compile(r"(?m)^ptxas (.*?)(?:\.compute_(\w+)|-sm_(\w+)-\w+)?\.(?:ptx|s), line \d+; error +: (.*)$")
_CLANG = re.compile(
    r"(?m)^(.+?):\d+:\d+: error: (.*(?:needs target feature|not supported on this GPU).*)((?:\n.*){0,6})"
)
_CLANG_END = re.compile(r"(?m)^\d+ (?:warnings? and \d+ )?errors? generated when compiling for (\w[\w-]*)")
_COMMAND = re.compile(r"(?m)^(?=.* -c ).* (\S+\.(?:cu|hip))(?= |$)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\r")


def explain(output: str, sources: Iterable[str] = ()) -> list[str]:
    output = _COLOUR.sub("", output)
    known = [*sources, *(os.path.relpath(path) for path in _COMMAND.findall(output))]
    refused: dict[tuple[str, Platform, Image | None], list[str]] = defaultdict(list)
    for name, platform, image, text in (*_from_ptxas(output, known), *_from_clang(output)):
        refused[name, platform, image].append(text)
    lines = {}
    for (name, platform, image), texts in refused.items():
        if feature := feature_behind("\n".join(texts), platform, image):
            lacking = image or "one of its images"
            lines[name, feature] = f"{name} uses {feature.name}, which {lacking} lacks: add `// needs: {feature.name}`"
    return list(lines.values())


def feature_behind(said: str, platform: Platform, image: Image | None) -> Feature | None:
    fitting = [
        feature
        for feature in BUILTIN_FEATURES.values()
        if (
            feature.used_in(said, platform)
            or (feature.rejection_pattern and re.search(feature.rejection_pattern, said))
        )
        and not (image and feature.provided_by(image, None))
        and not feature.is_format
    ]
    return next(iter(narrowest_first(fitting, platform)), None)


def _from_ptxas(output: str, known: list[str]) -> Iterator[tuple[str, Platform, Image | None, str]]:
    for path, by_nvcc, by_clang, text in _PTXAS.findall(output):
        stem = re.sub(r"^tmpxft_\w+-\d+_", "", os.path.basename(path))
        fitting = {name for name in known if os.path.splitext(os.path.basename(name))[0] == stem}
        quoted = re.search(r"'sm_(\w+)'", text)
        name = fitting.pop() if len(fitting) == 1 else f"{stem}.cu"
        yield name, "cuda", _image(by_nvcc or by_clang or (quoted[1] if quoted else "")), text


def _from_clang(output: str) -> Iterator[tuple[str, Platform, Image | None, str]]:
    for line in re.finditer(r"(?m)^.*: error: ", output):
        if match := _CLANG.match(output, line.start()):
            end = _CLANG_END.search(output, match.start())
            # The refused line may be in a header, but a declaration belongs in the source that includes it.
            compiled = _COMMAND.findall(output, 0, match.start())
            name = match[1] if match[1].endswith(GPU_SUFFIXES) or not compiled else compiled[-1]
            image = AmdImage(end[1]) if end and end[1].startswith("gfx") else None
            yield os.path.relpath(name), "hip", image, match[2] if "__builtin" in match[2] else match[3]


def _image(architecture: str) -> Image | None:
    match = re.fullmatch(r"(\d+)([af]?)", architecture)
    return CudaImage(int(match[1]), match[2]) if match else None
