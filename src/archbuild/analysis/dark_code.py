"""Finds *dark code*: lines that were written for a GPU, and that are not in the image which that GPU picks.

For example, a file has `#if __CUDA_ARCH__ >= 890` and is built as sm_86. An RTX 4090 runs that image, without those
lines.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator

from archbuild.analysis.inference import Declaration
from archbuild.analysis.listings import Line
from archbuild.analysis.survey import Survey, readable
from archbuild.files import from_here
from archbuild.hardware.features import architecture_feature
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import CudaImage, Image, in_order, pick
from archbuild.model.diagnostic import Diagnostic
from archbuild.planning.base import Base
from archbuild.wording import agree, series


class DarkCodeCheck:
    """The search in one file."""

    def __init__(self, survey: Survey, base: Base, proposal: Callable[[], Declaration]) -> None:
        """`proposal` works out the file's best declaration. It takes many compiles, so it is seldom called."""
        self._survey = survey
        self._probe = survey.probe
        self._base = base
        self._proposal = proposal
        self._images = readable(survey.probe.planned.device_images)

    def findings(self) -> Iterator[Diagnostic]:
        """One finding for each first dark line, with all the GPUs that it is dark on."""
        gpus = [gpu for gpu in sorted(self._base.wanted) if gpu in self._probe.planned.meant_for]
        gpus_by_line: dict[Line, list[Gpu]] = defaultdict(list)
        for gpu, dark in zip(gpus, self._probe.pool.map(self._dark_lines, gpus), strict=True):
            if dark:
                gpus_by_line[dark[0]].append(gpu)

        for line, dark_on in gpus_by_line.items():
            own = [self._survey.own_images(gpu)[-1] for gpu in dark_on]
            picked = dict.fromkeys(pick(self._images, gpu) for gpu in dark_on)
            summary = (
                f"{from_here(os.path.abspath(line.path))}:{line.number} is compiled for {series(own)}, "
                f"but {series(dark_on)} {agree(len(dark_on), 'runs', 'run')} {series(picked)}, without it."
            )
            # A declaration can ask for the image only if some feature tells it apart.
            if any(map(self._would_gain_a_feature, dark_on)) and self._proposal():
                fix = self._proposal().fix_for(self._probe)
            else:
                fix = self._fix_by_image(dark_on[0], line)
            yield Diagnostic("dark-code", "error", summary, (self._probe.source.name,), fix=fix)

    def _would_gain_a_feature(self, gpu: Gpu) -> bool:
        picked = pick(self._images, gpu)
        has_now = self._survey.features(picked) if picked else frozenset()
        return bool(self._survey.features(self._survey.own_images(gpu)[-1]) - has_now)

    def _fix_by_image(self, gpu: Gpu, line: Line) -> str:
        image = next(own for own in self._survey.own_images(gpu) if line in self._probe.own_lines(own))
        allowed = Declaration(images=tuple(map(str, in_order({*self._images, image}))))
        fix = f"To fix it, add {image} to the targets, for every file."
        if architecture_feature(str(image)) and not any(recipe.images for recipe in self._probe.source.recipes):
            fix = f"To fix it, add `// wants: {image}` to the file."
        return f"{fix} Or {allowed.advice(self._probe.toolkit.language)}, which must then grow with the targets."

    def _dark_lines(self, gpu: Gpu) -> list[Line]:
        """The lines that the GPU's own image would compile, and that neither its pick nor an older image does."""
        picked = pick(self._images, gpu)
        own_images = self._survey.own_images(gpu)
        if not picked or not own_images or picked.machine_code == own_images[-1]:
            return []
        best = own_images[-1]
        lines = self._probe.lines_only_in(best, [picked, *self._older_images(gpu)])
        if not lines:
            return []
        listing = self._probe.listed_with_lines(best).listing
        of_pick = self._probe.listed(picked).listing
        # With fewer features than the pick has, its own image would be taking a fallback.
        if not listing or self._survey.features_of(listing) < self._survey.features_of(of_pick):
            return []

        # Headers are full of paths that nothing calls, so there only the lines that became code count.
        emitted = {(os.path.basename(line.path), line.number) for line in listing.emitted}
        source = os.path.realpath(self._probe.source.path)
        dark = []
        for line in lines:
            if (os.path.basename(line.path), line.number) in emitted or os.path.realpath(line.path) == source:
                dark.append(line)
        return dark

    def _older_images(self, gpu: Gpu) -> list[Image]:
        """A line that an older NVIDIA GPU has was not written for this one. AMD's GPU targets have no such order."""
        return [image for image in self._images if isinstance(image, CudaImage) and image.gpu <= gpu]
