"""Compares one file's compiled code with what it declares."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from archbuild.generated.stable_paths import from_here
from archbuild.hardware.features import Feature, has
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import CudaImage, Image, in_order, pick
from archbuild.planning.base import Base
from archbuild.planning.selection import select
from archbuild.probing.findings import Finding, Kind
from archbuild.probing.inference import Declaration, infer, survey_for
from archbuild.probing.listings import Line
from archbuild.probing.probe import Probe, machine_code
from archbuild.probing.survey import variants
from archbuild.wording import agree, series


class FileCheck:
    def __init__(self, probe: Probe, base: Base) -> None:
        self._probe, self._base, self._name = probe, base, probe.source.name
        self._planned = probe.shop.plan.sources[self._name]
        # SPIR-V has no instructions to read until the driver compiles it.
        self._images = [image for image in self._planned.code if isinstance(image, CudaImage) or not image.jit]
        self._survey = survey_for(probe, base)

    @cached_property
    def _proposal(self) -> Declaration:
        return infer(self._survey, self._base)

    def findings(self) -> list[Finding]:
        results = self._probe.shop.each(self._probe.assembled, self._images)
        if failed := {
            image: result.errors for image, result in zip(self._images, results, strict=True) if result.errors
        }:
            said = next(iter(failed.values()))
            first = re.search(r"error\s*(?:#\S+)?: .*", said)
            headline = f"{self._name} does not compile for {series(failed)}: {first[0] if first else said[:200]}"
            return [self._finding("missing-need", headline, self._advice())]
        faults = list(self._declared_features())
        if not any(finding.code == "hollow-kernel" for finding in faults):
            faults += self._dark_code()
        return [*faults, *self._redundant_images()]

    def _finding(self, code: Kind, message: str, cure: str) -> Finding:
        return Finding(code, (self._name,), message, cure)

    def _advice(self) -> str:
        declares = self._planned.needs or self._planned.wants
        return f"To mend it, {self._proposal}{', in place of what it declares now' if declares else ''}."

    def _declared_features(self) -> Iterator[Finding]:
        for _, recipe in self._probe.source.memberships:
            given = [image for image in self._images if image in select(recipe, self._base)]
            for feature in (*recipe.needs, *recipe.wants):
                if not (lacking := [image for image in given if self._lacks(image, feature)]):
                    continue
                if not (having := self._survey.having(feature)):
                    yield from self._unused(feature) if feature in recipe.needs else ()
                    continue
                if feature not in recipe.needs:
                    # A base image that falls back to other code is what `wants` allows for.
                    lacking = [i for i in lacking if i not in self._base.images or not self._survey.works(i)]
                if lacking:
                    yield self._finding(
                        "hollow-kernel",
                        f"{self._name} declares {feature.name}, but has no such instruction in {series(lacking)}.\n"
                        f"It has them in {series(having, limit=6)}.",
                        self._advice(),
                    )

    def _lacks(self, image: Image, feature: Feature) -> bool:
        code, toolkit = self._probe.generated(image).code, self._probe.toolkit
        provided = feature.provided_by(image, toolkit.version)
        return bool(code and provided and feature.used_in(code.instructions, toolkit.platform) is False)

    def _unused(self, feature: Feature) -> Iterator[Finding]:
        lost = [gpu for gpu in sorted(self._base.wanted) if not has(gpu, [feature])]
        cost = f", and goes without {series(lost)} for it" if lost else ""
        headline = f"{self._name} needs {feature.name}, but has no such instruction on any GPU{cost}."
        yield self._finding("unused-need", headline, self._advice())

    def _dark_code(self) -> Iterator[Finding]:
        gpus = [gpu for gpu in sorted(self._base.wanted) if gpu in self._planned.meant_for]
        found: dict[Line, list[Gpu]] = defaultdict(list)
        for gpu, lines in zip(gpus, self._probe.shop.each(self._dark_lines, gpus), strict=True):
            if lines:
                found[lines[0]].append(gpu)
        for (path, number), dark_on in found.items():
            picks = series(dict.fromkeys(pick(self._images, gpu) for gpu in dark_on))
            own = [variants(gpu, self._probe)[-1] for gpu in dark_on]
            gains = any(
                self._survey.features(image) - self._picked_features(gpu)
                for gpu, image in zip(dark_on, own, strict=True)
            )
            cure = self._advice() if gains and self._proposal else self._cure_by_target(dark_on, (path, number))
            headline = (
                f"{from_here(os.path.abspath(path))}:{number} is compiled for {series(own)}, but {series(dark_on)} "
            )
            yield self._finding(
                "dark-code", f"{headline}{agree(len(dark_on), 'runs', 'run')} {picks}, without it.", cure
            )

    def _picked_features(self, gpu: Gpu) -> frozenset[Feature]:
        picked = pick(self._images, gpu)
        return self._survey.features(picked) if picked else frozenset()

    def _cure_by_target(self, gpus: list[Gpu], line: Line) -> str:
        texts = ((image, self._probe.preprocessed(image)) for image in variants(gpus[0], self._probe))
        image = next(image for image, text in texts if not isinstance(text, str) and line in text.lines)
        allowed = Declaration(images=tuple(map(str, in_order({*self._images, image}))))
        return f"To mend it, {allowed}; or add {image} to the targets, for every file."

    def _dark_lines(self, gpu: Gpu) -> list[Line]:
        """The lines that the GPU's own image would compile, and that neither its pick nor an older image does."""
        picked, own = pick(self._images, gpu), variants(gpu, self._probe)
        if (
            not picked
            or not own
            or machine_code(picked) == own[-1]
            or isinstance(text := self._probe.preprocessed(own[-1]), str)
        ):
            return []
        older = (
            image
            for image in self._images
            if image == picked or (image.gpu and image.gpu <= gpu and image.platform == "cuda")
        )
        seen = [found.lines for found in map(self._probe.preprocessed, older) if not isinstance(found, str)]
        lines = [line for line, content in text.lines.items() if all(each.get(line) != content for each in seen)]
        if not lines or not (code := self._probe.generated(own[-1]).code):
            return []
        if self._survey.features(own[-1]) < self._survey.features(picked):
            return []  # Its own image would take a fallback.
        # Headers are full of paths that nothing calls.
        emitted = {(os.path.basename(path), number) for path, number in code.emitted}
        source = os.path.realpath(self._probe.source.path)
        return [(p, n) for p, n in lines if (os.path.basename(p), n) in emitted or os.path.realpath(p) == source]

    def _redundant_images(self) -> Iterator[Finding]:
        kept = {
            image
            for _, recipe in self._probe.source.memberships
            for image in select(replace(recipe, cover="minimal"), self._base)
        }
        heirs = {
            image: pick(kept, image.gpu) for image in self._images if image not in kept and image.gpu and not image.jit
        }
        digests = {image: getattr(self._probe.preprocessed(image), "digest", image) for image in self._images}
        if heirs and all(heir in digests and digests[heir] == digests[image] for image, heir in heirs.items()):
            results = list(map(self._probe.assembled, heirs))
            seconds, size = sum(result.seconds for result in results), sum(result.size for result in results)
            saving = f"{seconds:.1f} s and {size:,} bytes" if size else f"{seconds:.1f} s"
            yield self._finding(
                "redundant-image",
                f"{self._name} has the same source for {series(heirs)} as for {series(dict.fromkeys(heirs.values()))}.",
                f'cover = "minimal" would save {saving}, at the price of tuning for those GPUs.',
            )
