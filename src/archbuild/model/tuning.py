"""What `archbuild tune` finds out about a source, and what a build makes of that.

nvcc makes an image in two steps. cicc, the CUDA front end, translates the source into PTX for one GPU, which takes
most of the time, and ptxas assembles that PTX into SASS. Where several architectures get the same PTX, one run of cicc
can serve them all.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from archbuild.hardware.images import CudaImage, Image

FILE_NAME = "archbuild-tuning.json"
READS_PTX_VERSION = re.compile(r"[.>]\s*ptxVersion\b")
"""A kernel's `ptxVersion` is the architecture that cicc ran for, so it is one thing that sharing always changes."""


class Shared(NamedTuple):
    """SASS that is assembled from the PTX of an older architecture."""

    image: CudaImage
    front_end: CudaImage


Sharing = tuple[Shared, ...]
Classes = tuple[tuple[CudaImage, ...], ...]
"""Sets of plain SASS images, within each of which the code is the same whichever member's PTX it is made from."""


@dataclass(frozen=True)
class Basis:
    """All that a proof rests on. The compile wrapper holds each compile to it."""

    compiled_for: tuple[CudaImage, ...]
    listed_with: tuple[CudaImage, ...]
    """Those of them whose passes, between them, read every file."""
    steps: str
    """A digest of the arguments of nvcc's steps."""
    inputs: str
    """A digest of every file that was read, the system's and the toolkit's too."""
    options: Sequence[str]
    """The command's options, by which a message can say what has changed."""
    unread_macros: Sequence[str]
    """Macros that no pass has used. To set them otherwise changes nothing."""
    kernels: Sequence[str]
    project_files: Mapping[str, str]
    """A digest of each file of the project's that was read."""


@dataclass(frozen=True)
class Record:
    """What was proved for one source."""

    toolkit: str
    """The CUDA release."""
    images: tuple[CudaImage, ...]
    """The plain SASS images that were compared."""
    classes: Classes
    basis: Basis | None
    """None in a record of schema 1, which therefore cannot be checked."""
    obstacle: str = ""
    """Why nothing is shared, if that is so."""
    seconds: float = 0
    """What a compile took without sharing."""
    seconds_saved: float = 0


def plain_sass(images: Iterable[Image]) -> tuple[CudaImage, ...]:
    """The images that may share, oldest first. One with a suffix has instructions that no other's PTX could hold."""
    plain = [image for image in images if isinstance(image, CudaImage) and not image.ptx and not image.suffix]
    return tuple(sorted(plain, key=lambda image: image.number))


def might_share(images: Iterable[Image]) -> bool:
    """Whether a source with these images has two that one run of cicc could serve."""
    return len(plain_sass(images)) > 1


def classes_among(images: Sequence[Image], classes: Classes) -> Classes:
    """The parts of the classes that a file with these images can share. The first of each gives the PTX."""
    parts: list[list[CudaImage]] = []
    for members in classes:
        previous: CudaImage | None = None
        for image in plain_sass(set(members).intersection(images)):
            # A GPU runs the same SASS differently if that is marked as coming from the PTX of the other kind.
            is_another_kind = previous and previous.gpu.schedules_threads_apart != image.gpu.schedules_threads_apart
            # PTX that ships must be the architecture's own, so cicc runs for it in any case.
            if not previous or is_another_kind or replace(image, ptx=True) in images:
                parts.append([])
            parts[-1].append(image)
            previous = image
    return tuple(tuple(part) for part in parts if len(part) > 1)


def sharing_for(images: Sequence[Image], classes: Classes) -> Sharing:
    shared = []
    for first, *others in classes_among(images, classes):
        shared += [Shared(image, replace(first, ptx=True)) for image in others]
    return tuple(shared)
