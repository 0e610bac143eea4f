"""The oldest NVIDIA driver on which a binary's code loads, and whether a given driver is new enough."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from archbuild.binaries.contents import Binary, Fatbin
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import Release
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import CudaImage, Image
from archbuild.hardware.releases import (
    CUDA_RELEASES,
    ZSTD_DRIVER,
    DriverNeed,
    driver_needed,
    driver_that_knows,
    release_of_driver,
)


class Driver(NamedTuple):
    """One that a user has, or wants to support."""

    release: Release
    """The newest CUDA release that it supports."""
    version: str = ""
    """Its own number, in whole or in part, if that is known."""

    @classmethod
    def parse(cls, text: str, location: str) -> "Driver":
        """Takes a version such as 550.54.14, a branch such as R550, or the CUDA release that nvidia-smi shows."""
        match = re.fullmatch(r"(?i)(?:r|cuda[ -]?)?(\d{1,4}(?:\.\d{1,3}){0,2})", text.strip(), re.ASCII)
        first, second, *_ = [*_numbers(match[1]), 0] if match else (0, 0)
        if match and first >= 100:
            return cls(release_of_driver(first), match[1])
        if CUDA_RELEASES[0].major <= first <= CUDA_RELEASES[-1].major + 1:
            return cls(Release(first, second))
        fix = "Write it like 550 or 550.54.14, or as the CUDA release that it supports, like 12.4."
        raise ArchbuildError(f"{location}: '{text}' is no version of NVIDIA's driver.\n{fix}")

    def meets(self, need: DriverNeed) -> bool:
        """A branch alone stands for its latest release."""
        if self.version and need.branch:
            own = _numbers(self.version)
            return own >= _numbers(need.branch)[: len(own)]
        return self.release >= need.release

    def __str__(self) -> str:
        return f"driver {self.version}" if self.version else f"a driver for CUDA {self.release}"


def name_of(need: DriverNeed) -> str:
    return need.branch or f"CUDA {need.release}"


def newest(needs: Iterable[DriverNeed | None]) -> DriverNeed | None:
    return max(filter(None, needs), key=lambda need: (need.release, _numbers(need.branch or "0")), default=None)


def need_of(binary: Binary, fatbin: Fatbin, image: Image, gpu: Gpu | None = None) -> DriverNeed | None:
    """What it takes to load one image: on that GPU, or else on the oldest that runs it."""
    if not isinstance(image, CudaImage):
        return None
    entries = [entry for entry in fatbin.entries if entry.image == image]
    # The PTX of a device link's parts has no entry, and comes from the same toolkit as the SASS.
    release = max((entry.release for entry in entries if entry.release), default=binary.sass_release)
    return newest(
        [
            driver_needed(release, jit=image.jit) if release else None,
            ZSTD_DRIVER if any(entry.compression == "zstd" for entry in entries) else None,
            driver_that_knows(gpu or image.gpu),
        ]
    )


class OldestDrivers(NamedTuple):
    """The oldest driver for each kind of a binary's code."""

    sass: DriverNeed | None
    jit: DriverNeed | None

    def to_json(self) -> dict[str, str | None]:
        return {use: name_of(need) if need else None for use, need in self._asdict().items()}

    def in_words(self) -> Iterator[str]:
        uses = (("its SASS", self.sass), ("JIT", self.jit))
        return (f"{name_of(need)} for {use}" for use, need in uses if need)


def for_any_gpu(binary: Binary) -> OldestDrivers:
    """On an older driver, some fatbin has no SASS that loads, or some PTX does not compile."""
    sass, jit = [], []
    # A large library has hundreds of fatbins, and few kinds of them.
    kinds = {tuple((e.name, e.release, e.compression) for e in each.entries): each for each in binary.counted_fatbins}
    for fatbin in kinds.values():
        jit += [need_of(binary, fatbin, image) for image in fatbin.images if image.jit]
        needs = filter(None, (need_of(binary, fatbin, image) for image in fatbin.images if not image.jit))
        sass.append(min(needs, key=lambda need: need.release, default=None))
    return OldestDrivers(newest(sass), newest(jit))


def for_picks(binary: Binary, picks: Iterable[tuple[Fatbin, Image]], gpu: Gpu) -> OldestDrivers:
    needs = [(image.jit, need_of(binary, fatbin, image, gpu)) for fatbin, image in picks]
    return OldestDrivers(newest(need for jit, need in needs if not jit), newest(need for jit, need in needs if jit))


def _numbers(version: str) -> list[int]:
    return list(map(int, version.split(".")))
