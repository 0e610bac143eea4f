"""Judges the code that one source has brought into a binary: does each of its kernels work on each wanted GPU?"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from archbuild.audit import hollow
from archbuild.audit.block_sizes import SmallerBlock, smaller_blocks
from archbuild.audit.matching import wanted_picks
from archbuild.audit.promises import Promises
from archbuild.audit.suspicions import Mentions
from archbuild.audit.tracing import Found
from archbuild.binaries.kernels import FatbinCode, Kernels, stands_in_for_work
from archbuild.binaries.launchers import Launchers
from archbuild.binaries.mangling import plain_name
from archbuild.binaries.resources import Resources
from archbuild.hardware.gpus import Gpu, gpu_named
from archbuild.hardware.images import Image, in_order
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.records import ObjectRecord
from archbuild.wording import series
from archbuild.wrapper.workspace import command_of

if TYPE_CHECKING:
    from archbuild.audit.recompiling import Variants

_FAILS_ALWAYS = re.compile(r'__assert_fail\s*\((?:\s*#.*\n)*\s*"[\s(]*(?:false|0|!\s*\\")')
"""An assertion after preprocessing. Line markers may stand before its text."""


class Verdict(NamedTuple):
    """On one source."""

    hollow: set[Image]
    """The images in which it does no work."""
    findings: list[Diagnostic]
    picked: list[tuple[FatbinCode, Image]]
    """What a wanted GPU would run."""
    smaller_blocks: list[SmallerBlock]


@dataclass
class SourceAudit:
    """It compiles nothing unless the code, or the text that the compiler read, raises a suspicion."""

    promises: Promises
    found: Found
    record: ObjectRecord | None
    mentions: Mentions

    def __post_init__(self) -> None:
        self._name = self.found.source
        self._source = self.promises.manifest.sources[self._name]
        self._picks = wanted_picks(self._source, self.found.fatbin)

    def verdict(self) -> Verdict:
        code = self._with_assertions(self._as_registered(self.found.code))
        images = hollow.hollow_images(code, needs_tensor_cores=self._source.needs_tensor_cores)
        findings = list(hollow.report_source(self._name, code, self._picks, images))
        if "missing-kernel" in self._allowed:
            # `verify` could not tell these from hollow ones.
            images = {image for image in images if not code.missing_kernels(image)}
        elif templates := self._mismatched_templates():
            others = code.only(symbol for symbol in code.symbols if plain_name(symbol) not in templates)
            others = replace(others, registered=frozenset())
            useless = {image for image, kernels in others.judged.items() if not kernels or others.is_hollow(image)}
            images |= useless
            findings.append(self._report_mismatch(templates, is_all=not useless.isdisjoint(self._picks)))
        findings += self._dark_code(code)
        # With no machine code at all, no GPU need be listed.
        picked = self._picks if code.judged else self.found.fatbin.images
        return Verdict(images, findings, [(code, image) for image in picked], self._smaller_blocks(code))

    def _smaller_blocks(self, code: FatbinCode) -> list[SmallerBlock]:
        by_gpu: dict[Gpu, dict[str, Resources]] = {}
        for image, names in self._picks.items() if "smaller-block" not in self._allowed else ():
            working = code.symbols - code.hollow_kernels(image)
            kernels = {symbol: each for symbol, each in code.resources.get(image, {}).items() if symbol in working}
            by_gpu |= dict.fromkeys(filter(None, map(gpu_named, names)), kernels)
        return smaller_blocks(self._name, by_gpu)

    @property
    def _allowed(self) -> frozenset[str]:
        return self.promises.manifest.allow | self._source.allow

    @cached_property
    def _variants(self) -> "Variants | None":
        """Without the wrapper, nothing knows the command."""
        from archbuild.audit.recompiling import Variants

        promises = self.promises
        if not self.record or not promises.wrapper:
            return None
        return Variants(promises.recompiler, self.record, promises.image_options, promises.foreign_dirs)

    def _as_registered(self, code: FatbinCode) -> FatbinCode:
        launchers = self.found.object.launchers
        if not launchers:
            return code
        registered = launchers.registered(code.symbols)
        if len(self.found.object.fatbins) > 1:
            # Tile kernels have a fatbin of their own, in which only SASS shows their names.
            all_code = [fatbin.code for fatbin in self.found.object.named_fatbins]
            known = frozenset[str]().union(*(each.symbols for each in all_code))
            registered = registered - (known - code.symbols) if all(each.judged for each in all_code) else code.symbols
        # A device link drops the kernels that nothing launches.
        return code.as_registered(registered & code.symbols if self.found.device_linked else registered)

    def _mismatched_templates(self) -> set[str]:
        """The kernel templates of which the host has an instantiation that nvcc has given no stub."""
        launchers = self.found.object.launchers
        if not (launchers and launchers.may_launch_null() and self._variants):
            return set()
        host = self._variants.without_inlining()
        return set(Launchers(host).placeholders()) if host else set()

    def _report_mismatch(self, templates: set[str], *, is_all: bool) -> Diagnostic:
        return Diagnostic(
            "missing-kernel",
            "warning" if is_all else "note",
            f"In {self._name}, host and device code instantiate {series(sorted(templates), limit=5)} differently.",
            (self._name,),
            cost="A launch fails on every GPU, or runs another instantiation than the host's code names.",
            fix=hollow.FIX_FOR_MISSING_KERNEL,
        )

    def _with_assertions(self, code: FatbinCode) -> FatbinCode:
        """NDEBUG removes an `assert(false)` that replaces code, and leaves a kernel that stores nonsense."""
        if not self.record or "hollow-kernel" in self._allowed or not command_of(self.record).disables_assertions:
            return code
        suspects = [image for image in self._picks if image in code.judged and not code.is_hollow(image)]
        if not self.mentions.may_assert_in_place_of_code(self.record):
            suspects = [image for image in suspects if _has_lost_tensor_cores(code, image)]
        if not suspects or not self._variants:
            return code
        settled = self._variants.map(lambda image: self._asserting(image, code.judged[image]), suspects)
        return replace(code, judged={**code.judged, **dict(zip(suspects, settled, strict=True))})

    def _asserting(self, image: Image, kernels: Kernels) -> Kernels:
        from archbuild.compilers.listings import comparable

        assert self._variants
        if not _FAILS_ALWAYS.search(self._variants.preprocessed(image, with_assertions=True)):
            return kernels
        listing = self._variants.listing_with_lines(image, with_assertions=True)
        changed = dict(kernels)
        for symbol, kernel in kernels.items() if listing else ():
            other = listing.kernels.get(comparable(symbol)) if listing else None
            if other and stands_in_for_work(other):
                changed[symbol] = kernel._replace(
                    traps=True,
                    always_traps=other.always_traps,
                    traps_in_a_loop=other.traps_in_a_loop,
                    loops=other.loops,
                )
        return changed

    def _dark_code(self, code: FatbinCode) -> Iterator[Diagnostic]:
        if not self.record or "dark-code" in self._allowed or self._name in self.promises.with_own_images:
            return
        suspects = self._dark_code_suspects(code, self.record)
        if not suspects or not self._variants:
            return
        from archbuild.audit.dark_code import find_dark_code

        images = in_order(self.found.fatbin.images)
        for dark in find_dark_code(self._variants, self.record.source, images, suspects):
            fix = dark.fix(may_declare=not self.found.device_linked)
            fix += " If the other path is meant, add `dark-code` to its group's `allow`."
            yield Diagnostic("dark-code", "warning", dark.summary, (self._name,), fix=fix)
        # A source may well refuse another image, but not one that it has just been compiled for.
        if errors := [self._variants.errors[image] for image in images if image in self._variants.errors]:
            summary = f"It is not known whether {self._name} has code for more specific images: {errors[0]}"
            yield Diagnostic("dark-code", "note", summary, (self._name,), fix="Run `archbuild check`.")

    def _dark_code_suspects(self, code: FatbinCode, record: ObjectRecord) -> Mapping[Gpu, Sequence[Image]]:
        """The GPUs that could have a more specific image, and for which there is a reason to try that."""
        picks = {gpu: image for image, names in self._picks.items() for name in names if (gpu := gpu_named(name))}
        own = {gpu: self.promises.own_images(gpu) for gpu in sorted(picks)}
        own = {gpu: images for gpu, images in own.items() if images and images[-1] != picks[gpu].machine_code}
        with_suffix = {gpu: picks[gpu] for gpu, images in own.items() if images[-1].suffixed}
        # A library's headers test every suffix. A file that needs tensor cores has said which of their paths it takes.
        in_headers = not self._source.needs_tensor_cores
        tested = self.mentions.tests_a_suffix(record, with_suffix, in_headers=in_headers) if with_suffix else set()
        return {gpu: images for gpu, images in own.items() if gpu in tested or _falls_short(code, picks[gpu])}


def _has_lost_tensor_cores(code: FatbinCode, image: Image) -> bool:
    without = [symbol for symbol, kernel in code.judged[image].items() if not kernel.tensor_instructions]
    others = code.judged.values()
    return any(symbol in kernels and kernels[symbol].tensor_instructions for kernels in others for symbol in without)


def _falls_short(code: FatbinCode, image: Image) -> bool:
    return bool(code.hollow_kernels(image)) or any(map(stands_in_for_work, code.judged.get(image, {}).values()))
