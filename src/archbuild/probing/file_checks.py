"""Compares one file's compiled code with what it declares."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from archbuild.files import from_here
from archbuild.hardware.features import Feature, has
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import CudaImage, Image, in_order, pick
from archbuild.model.diagnostic import CheckCode, Diagnostic, Level
from archbuild.model.project import Recipe
from archbuild.planning.base import Base
from archbuild.planning.selection import select
from archbuild.probing.inference import Declaration, infer
from archbuild.probing.listings import Line
from archbuild.probing.probe import Probe
from archbuild.probing.survey import Survey, readable
from archbuild.wording import agree, series


class FileCheck:
    """The checks on one file. A file with no fault is compiled for little more than its planned images."""

    def __init__(self, probe: Probe, base: Base) -> None:
        self._probe = probe
        self._base = base
        self._name = probe.source.name
        self._images = readable(probe.planned.device_images)
        self._survey = Survey(probe, base)
        self._proposal = cache(lambda: infer(self._survey, base))

    def findings(self) -> list[Diagnostic]:
        if refusal := self._refusal():
            return [refusal]
        found: list[Diagnostic] = []
        for recipe in self._probe.source.recipes:
            for feature in (*recipe.needs, *recipe.wants):
                if feature not in recipe.of_project:
                    found += self._check_feature(feature, recipe)
        # The lines that a hollow kernel lacks would only be reported again.
        if not any(finding.code == "hollow-kernel" for finding in found):
            found += self._dark_code()
        return [*found, *self._redundant_images()]

    def _finding(self, code: CheckCode, level: Level, summary: str, cure: str, cost: str = "") -> Diagnostic:
        return Diagnostic(code, level, summary, (self._name,), cost=cost, cure=cure)

    def _advice(self) -> str:
        planned = self._probe.planned
        instead = ", in place of what it declares now" if planned.needs or planned.wants else ""
        return f"To mend it, {self._proposal().advice}{instead}."

    def _refusal(self) -> Diagnostic | None:
        """`missing-need`: the compiler refuses the file for one of its planned images."""
        results = self._probe.pool.map(self._probe.assembled, self._images)
        errors = {image: built.errors for image, built in zip(self._images, results, strict=True) if built.errors}
        if not errors:
            return None
        said = next(iter(errors.values()))
        first_error = re.search(r"error\s*(?:#\S+)?: .*", said)
        summary = f"{self._name} does not compile for {series(errors)}: {first_error[0] if first_error else said[:200]}"
        return self._finding("missing-need", "error", summary, self._advice())

    def _check_feature(self, feature: Feature, recipe: Recipe) -> Iterator[Diagnostic]:
        """`hollow-kernel` if some images lack a declared feature's instructions, and `unused-need` if all do."""
        given = select(recipe, self._base)
        lacking = [image for image in self._images if image in given and self._lacks(image, feature)]
        if not lacking:
            return
        having = self._survey.having(feature)
        if not having:
            if feature in recipe.needs:
                yield self._unused_need(feature)
            return
        if feature not in recipe.needs:
            # A base image that falls back to other code is what `wants` allows for.
            lacking = [image for image in lacking if image not in self._base.images or not self._survey.works(image)]
        if lacking:
            summary = f"{self._name} declares {feature.name}, but has no such instruction in {series(lacking)}."
            cost = f"It has them in {series(having, limit=6)}."
            yield self._finding("hollow-kernel", "error", summary, self._advice(), cost)

    def _lacks(self, image: Image, feature: Feature) -> bool:
        """Whether the image could have the feature's instructions, and has none."""
        toolkit = self._probe.toolkit
        listing = self._probe.listed(image).listing
        if not listing or not feature.provided_by(image, toolkit.version):
            return False
        return feature.used_in(listing.instructions, toolkit.platform) is False

    def _unused_need(self, feature: Feature) -> Diagnostic:
        lost = [gpu for gpu in sorted(self._base.wanted) if not has(gpu, [feature])]
        price = f", and goes without {series(lost)} for it" if lost else ""
        summary = f"{self._name} needs {feature.name}, but has no such instruction on any GPU{price}."
        return self._finding("unused-need", "note", summary, self._advice())

    def _dark_code(self) -> Iterator[Diagnostic]:
        """`dark-code`: lines that were written for a GPU, and that the image it picks does not have."""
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
                cure = self._advice()
            else:
                cure = self._cure_by_image(dark_on[0], line)
            yield self._finding("dark-code", "error", summary, cure)

    def _would_gain_a_feature(self, gpu: Gpu) -> bool:
        picked = pick(self._images, gpu)
        has_now = self._survey.features(picked) if picked else frozenset()
        return bool(self._survey.features(self._survey.own_images(gpu)[-1]) - has_now)

    def _cure_by_image(self, gpu: Gpu, line: Line) -> str:
        image = next(own for own in self._survey.own_images(gpu) if line in self._probe.own_lines(own))
        allowed = Declaration(images=tuple(map(str, in_order({*self._images, image}))))
        return f"To mend it, {allowed.advice}; or add {image} to the targets, for every file."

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
        # With fewer features than the pick has, its own image would be taking a fallback.
        if not listing or self._survey.features_of(listing) < self._survey.features_of(
            self._probe.listed(picked).listing
        ):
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
        """A line that an older NVIDIA GPU has was not written for this one. AMD's processors have no such order."""
        return [image for image in self._images if isinstance(image, CudaImage) and image.gpu <= gpu]

    def _redundant_images(self) -> Iterator[Diagnostic]:
        """`redundant-image`: `cover = "minimal"` would drop only images whose source is that of their replacement."""
        kept: set[Image] = set()
        for recipe in self._probe.source.recipes:
            kept |= select(replace(recipe, cover="minimal"), self._base)
        replacements = {}
        for image in self._images:
            if image not in kept and image.gpu and not image.jit:
                replacements[image] = pick(kept, image.gpu)
        if not replacements or not all(self._same_source(image, other) for image, other in replacements.items()):
            return

        results = [self._probe.assembled(image) for image in replacements]
        saving = f"{sum(built.seconds for built in results):.1f} s"
        if size := sum(built.size for built in results):
            saving += f" and {size:,} bytes"
        others = series(dict.fromkeys(replacements.values()))
        summary = f"{self._name} has the same source for {series(replacements)} as for {others}."
        cure = f'cover = "minimal" would save {saving}, at the price of tuning for those GPUs.'
        yield self._finding("redundant-image", "note", summary, cure)

    def _same_source(self, image: Image, other: Image | None) -> bool:
        if other not in self._images:
            return False
        return self._probe.preprocessed(image).digest == self._probe.preprocessed(other).digest
