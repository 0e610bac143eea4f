"""Finds *dark code*: lines that were written for a GPU, and that are not in the image which that GPU picks.

For example, a file has `#if __CUDA_ARCH__ >= 890` and is built as sm_86. An RTX 4090 runs that image, without those
lines. `check` and `init` search every file, and a build those that raise a suspicion.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from archbuild.compilers.listings import Listing
from archbuild.compilers.preprocessed import Line
from archbuild.files import from_here
from archbuild.hardware.features import architecture_feature
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import CudaImage, Image, in_order, pick
from archbuild.wording import agree, series

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Compiles(Protocol):
    """Compiles one source for any image."""

    def lines_only_in(self, image: Image, others: Sequence[Image]) -> list[Line]:
        """The lines of the project's own code that the preprocessor keeps for one image, and for none of the others."""

    def listing_with_lines(self, image: Image) -> Listing | None:
        """None if the compiler refuses it."""

    def is_own(self, path: str) -> bool:
        """Whether a file is neither the toolkit's nor the system's."""

    def map(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """Does the work for all items at once."""


@dataclass(frozen=True)
class DarkCode:
    """One line, with all the GPUs for which it is the first dark one."""

    line: Line
    gpus: Sequence[Gpu]
    picked: Sequence[Image]
    having: Sequence[Image]
    """The least specific images of those GPUs that have it."""

    @property
    def summary(self) -> str:
        return (
            f"{from_here(os.path.realpath(self.line.path))}:{self.line.number} is compiled for {series(self.having)}, "
            f"but {series(self.gpus)} {agree(len(self.gpus), 'runs', 'run')} {series(self.picked)}, without it."
        )

    def fix(self, *, may_declare: bool) -> str:
        """A comment cannot change the images of a file that lists its own, or that is in a device link."""
        if may_declare and all(architecture_feature(str(image)) for image in self.having):
            return f"To fix it, add `// wants: {', '.join(map(str, self.having))}` to the file."
        return f"To fix it, add {series(self.having)} to the targets, for every file."


def find_dark_code(
    compiles: Compiles, source: str, images: Sequence[Image], own_images: Mapping[Gpu, Sequence[Image]]
) -> list[DarkCode]:
    """`images` are the source's. `own_images` has each GPU's own machine code, the most capable last."""

    def search(gpu: Gpu) -> tuple[Line, Image] | None:
        picked = pick(images, gpu)
        if not picked or not own_images[gpu] or picked.machine_code == own_images[gpu][-1]:
            return None
        # A line that an older NVIDIA GPU has was not written for this one. AMD's GPU targets have no such order.
        others = [picked, *(image for image in images if isinstance(image, CudaImage) and image.gpu <= gpu)]
        *lesser, best = own_images[gpu]
        lines = compiles.lines_only_in(best, others)
        dark = _that_become_code(compiles, source, lines, best, picked) if lines else []
        if not dark:
            return None
        lesser = [image for image in lesser if image != picked.machine_code]
        return dark[0], next((each for each in lesser if set(lines) <= set(compiles.lines_only_in(each, others))), best)

    by_line: dict[Line, dict[Gpu, Image]] = defaultdict(dict)
    for gpu, found in zip(own_images, compiles.map(search, own_images), strict=True):
        if found:
            by_line[found[0]][gpu] = found[1]
    dark_code = []
    for line, having in by_line.items():
        picks = in_order({image for gpu in having if (image := pick(images, gpu))})
        dark_code.append(DarkCode(line, list(having), picks, in_order(set(having.values()))))
    return dark_code


def _that_become_code(compiles: Compiles, source: str, lines: list[Line], best: Image, picked: Image) -> list[Line]:
    """Headers are full of paths that nothing calls, so there only the lines that became code count."""
    listing = compiles.listing_with_lines(best)
    if not listing:
        return []
    emitted = {(os.path.basename(line.path), line.number) for line in listing.emitted}
    source = os.path.realpath(source)
    dark = [line for line in lines if (os.path.basename(line.path), line.number) in emitted]
    dark += [line for line in lines if os.path.realpath(line.path) == source]
    differs_by_suffix_alone = isinstance(best, CudaImage) and best.gpu == picked.gpu
    of_pick = compiles.listing_with_lines(picked) if dark or differs_by_suffix_alone else None
    # With fewer features than the pick has, its own image would be taking a fallback.
    if not of_pick or of_pick.digest == listing.digest or listing.features < of_pick.features:
        return []
    if dark:
        return sorted(set(dark), key=lines.index)
    # A header may only set a constant, which a condition elsewhere tests.
    return sorted(line for line in listing.emitted - of_pick.emitted if line.number and compiles.is_own(line.path))
