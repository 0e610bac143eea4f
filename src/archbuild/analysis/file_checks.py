"""Compares one file's compiled code with what it declares."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

from archbuild.analysis.inference import Declaration, dark_code_of, infer
from archbuild.analysis.probe import Probe
from archbuild.analysis.survey import Survey, readable
from archbuild.audit.block_sizes import SmallerBlock, smaller_blocks
from archbuild.binaries.kernels import Kernels, is_hollow_file, lost_kernels, stands_in_for_work
from archbuild.binaries.mangling import kernel_label
from archbuild.binaries.resources import Resources
from archbuild.compilers.preprocessed import read_output
from archbuild.hardware.features import Feature, has
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import Image, in_order, pick
from archbuild.model.diagnostic import CheckCode, Diagnostic, Level
from archbuild.model.project import Recipe
from archbuild.planning.base import Base
from archbuild.planning.selection import select, without_conflicts
from archbuild.wording import agree, series

_ASKS_FOR_THE_GPU = re.compile(r"__CUDA_ARCH|__(?:gfx|GFX|AMDGCN|amdgcn)|__has_builtin|\bNV_(?:IF|DISPATCH)_")
_IF_COMPILED_OUT = (
    "If an #if keeps code for a newer toolkit, build with that one, and name it in the group's `min-toolkit`. "
    "If the code depends on a macro, define that in the build, and here with -D."
)


def _has_error(findings: list[Diagnostic]) -> bool:
    return any(finding.level == "error" for finding in findings)


class FileCheck:
    """The checks on one file. A file with no fault is compiled for little more than its planned images."""

    def __init__(self, probe: Probe, base: Base) -> None:
        self._probe = probe
        self._base = base
        self._language = probe.toolkit.language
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
        # Each of these checks would only report again what the one before it has found.
        if not _has_error(found):
            found += self._hollow_images()
        if not _has_error(found):
            found += [*self._dark_code(), *self._idle_kernels()]
        return [*found, *self._redundant_images()]

    def smaller_blocks(self) -> list[SmallerBlock]:
        """The machine code that is at hand raises the suspicion, and a compile with the real options settles it."""
        probe = self._probe
        picks = {gpu: pick(self._images, gpu) for gpu in self._base.wanted.intersection(probe.planned.meant_for)}
        sass = {gpu: image for gpu, image in picks.items() if image and not image.jit}
        images = list(set(sass.values()))
        lost = {
            image: {*chain(*(lost_kernels(self._kernels(image), self._kernels(o)) for o in images))} for image in images
        }

        def by(resources_of: Callable[[Image], Mapping[str, Resources]]) -> list[SmallerBlock]:
            working = {}
            for image, taken in zip(images, probe.map(resources_of, images), strict=True):
                working[image] = {symbol: each for symbol, each in taken.items() if symbol not in lost[image]}
            return smaller_blocks(self._name, {gpu: working[image] for gpu, image in sass.items()})

        return by(probe.exact_resources) if by(lambda image: probe.assembled(image).resources) else []

    def _finding(self, code: CheckCode, level: Level, summary: str, fix: str, cost: str = "") -> Diagnostic:
        return Diagnostic(code, level, summary, (self._name,), cost=cost, fix=fix)

    def _refusal(self) -> Diagnostic | None:
        """`missing-need`: the compiler refuses the file for one of its planned images."""
        results = self._probe.pool.map(self._probe.assembled, self._images)
        errors = {image: built.errors for image, built in zip(self._images, results, strict=True) if built.errors}
        if not errors:
            return None
        said = next(iter(errors.values()))
        first_error = re.search(r"error\s*(?:#\S+)?: .*", said)
        summary = f"{self._name} does not compile for {series(errors)}: {first_error[0] if first_error else said[:200]}"
        return self._finding("missing-need", "error", summary, self._proposal().fix_for(self._probe))

    def _check_feature(self, feature: Feature, recipe: Recipe) -> Iterator[Diagnostic]:
        """`hollow-kernel` if some images lack a declared feature's instructions, and `unused-need` if all do."""
        given = select(recipe, self._base)
        lacking = [image for image in self._images if image in given and self._lacks(image, feature)]
        if not lacking:
            return
        having = self._survey.having(feature)
        if not having:
            if giving_up := [image for image in lacking if self._gives_up(image)]:
                yield self._feature_never_compiled(feature, giving_up)
            elif feature in recipe.needs:
                yield self._unused_need(feature)
            return
        if feature not in recipe.needs:
            # A base image that falls back to other code is what `wants` allows for.
            lacking = [image for image in lacking if image not in self._base.images]
        if lacking:
            summary = f"{self._name} declares {feature.name}, but has no such instruction in {series(lacking)}."
            cost = f"It has them in {series(having, limit=6)}."
            yield self._finding("hollow-kernel", "error", summary, self._proposal().fix_for(self._probe), cost)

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
        instead = self._proposal().advice(self._language)
        fix = f"{_IF_COMPILED_OUT} If there is no such code, {instead} in place of that need."
        return self._finding("unused-need", "note", summary, fix)

    def _kernels(self, image: Image) -> Kernels:
        listing = self._probe.listed(image).listing
        return listing.kernels if listing else {}

    def _gives_up(self, image: Image) -> bool:
        """Whether code that lacks a feature looks like the stub that libraries leave where they cannot have it."""
        kernels = self._kernels(image)
        return is_hollow_file(kernels) or any(map(stands_in_for_work, kernels.values()))

    def _feature_never_compiled(self, feature: Feature, images: list[Image]) -> Diagnostic:
        summary = (
            f"{self._name} declares {feature.name}, "
            f"but {series(images)} {agree(len(images), 'has', 'have')} traps or empty kernels in its place."
        )
        cost = f"No image of {self._probe.toolkit} has its instructions, so those kernels would fail on every GPU."
        return self._finding("hollow-kernel", "error", summary, _IF_COMPILED_OUT, cost)

    def _hollow_images(self) -> Iterator[Diagnostic]:
        """`hollow-kernel` for the planned images in which no kernel works, whatever the file declares."""
        suspects = list(filter(self._may_be_hollow, self._images))
        if hollow := [image for image in suspects if self._survey.is_hollow(image)]:
            summary = f"No kernel of {self._name} works in {series(hollow)}: each is empty there, or traps."
            gpus = [gpu for gpu in sorted(self._base.wanted) if pick(self._images, gpu) in hollow]
            cost = f"On {series(gpus) or 'the GPUs that run that code'}, a launch would do nothing, or fail."
            yield self._finding("hollow-kernel", "error", summary, self._proposal().fix_for(self._probe), cost)
            return

        # No other image does better than these.
        if idle := [image for image in suspects if is_hollow_file(self._kernels(image))]:
            summary = (
                f"The kernels of {self._name} are empty or trap in {series(idle)}, and work for no other GPU either."
            )
            yield self._finding("hollow-kernel", "error", summary, _IF_COMPILED_OUT)

    def _dark_code(self) -> Iterator[Diagnostic]:
        gpus = self._base.wanted.intersection(self._probe.planned.meant_for)
        has_own_images = any(recipe.images for recipe in self._probe.source.recipes)
        for dark in dark_code_of(self._survey, self._images, gpus):
            # A feature says why an image is wanted, and an architecture does not.
            if any(map(self._would_gain_a_feature, dark.gpus)) and self._proposal():
                fix = self._proposal().fix_for(self._probe)
            else:
                allowed = Declaration(
                    images=tuple(map(str, in_order(without_conflicts({*self._images, *dark.having}))))
                )
                fix = dark.fix(may_declare=not has_own_images)
                fix += f" Or {allowed.advice(self._language)}, which must then grow with the targets."
            yield self._finding("dark-code", "error", dark.summary, fix)

    def _would_gain_a_feature(self, gpu: Gpu) -> bool:
        picked = pick(self._images, gpu)
        has_now = self._survey.features(picked) if picked else frozenset()
        return bool(self._survey.features(self._survey.own_images(gpu)[-1]) - has_now)

    def _may_be_hollow(self, image: Image) -> bool:
        """A quick test, which for most files saves looking at every other GPU."""
        if kernels := self._kernels(image):
            return not any(kernel.stores and not kernel.traps for kernel in kernels.values())
        # A file of host code has no kernel either. Another GPU could get one only where the code asks which it is for.
        paths = [path for path in map(Path, self._probe.own_files(image)) if path.is_file()]
        return not paths or any(_ASKS_FOR_THE_GPU.search(read_output(path)) for path in paths)

    def _idle_kernels(self) -> Iterator[Diagnostic]:
        """A note of the kernels that are hollow in some planned images alone, as where each GPU has its own."""
        listings = {image: listing for image in self._images if (listing := self._probe.listed(image).listing)}
        images_by_kernel: dict[str, dict[Image, None]] = defaultdict(dict)
        for image, listing in listings.items():
            for elsewhere in listings.values():
                for name in map(kernel_label, sorted(lost_kernels(listing.kernels, elsewhere.kernels))):
                    images_by_kernel[name][image] = None
        if images_by_kernel:
            where = series((f"{name} in {series(images)}" for name, images in images_by_kernel.items()), limit=4)
            summary = f"{self._name} has working kernels in every image, but these are hollow: {where}."
            fix = "That is fine if host code never launches them there. A file of their own could declare their needs."
            yield self._finding("hollow-kernel", "note", summary, fix)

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
        fix = f'cover = "minimal" would save {saving}, at the price of tuning for those GPUs.'
        yield self._finding("redundant-image", "note", summary, fix)

    def _same_source(self, image: Image, other: Image | None) -> bool:
        if other not in self._images:
            return False
        return self._probe.preprocessed(image).digest == self._probe.preprocessed(other).digest
