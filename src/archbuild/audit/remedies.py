"""The ways to make a package smaller, each with what it would save and the setting that gets it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from archbuild.audit.queries import every_gpu
from archbuild.binaries.contents import Binary, Entry, Fatbin
from archbuild.binaries.weighing import Weights
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AmdImage, Image, in_order, pick
from archbuild.hardware.releases import COMPRESS_MODE_DRIVER, COMPRESS_MODE_SINCE
from archbuild.wording import counted, series, some_files


@dataclass(frozen=True)
class StoredImage:
    """One image of one fatbin."""

    binary: Binary
    fatbin: Fatbin
    weights: Weights
    entry: Entry
    stored: int
    """Its bytes in the package."""
    saving: int
    """What leaving it out would save. That is less where it shares one compressed stream with others."""
    compressed: int | None
    """Its bytes under the strongest compression, if that could be applied."""


class Remedy(NamedTuple):
    """One way to make the package smaller. Several may count the same bytes."""

    code: str
    saving: int
    what: str
    how: str


def remedies_for(images: Sequence[StoredImage]) -> Iterator[Remedy]:
    gpus = tuple(query.gpu for query in every_gpu([each.binary for each in images], with_other_cpus=True))
    by_fatbin: dict[int, list[StoredImage]] = defaultdict(list)
    for each in images:
        if each.entry.image and not each.fatbin.bare and not each.fatbin.is_placeholder:
            by_fatbin[id(each.fatbin)].append(each)
    loaded = [each for same in by_fatbin.values() for each in same]

    def dropping(code: str, chosen: Sequence[StoredImage], what: str, how: str) -> Remedy:
        names = series(in_order({each.entry.image for each in chosen if each.entry.image}), limit=6)
        files = counted(len({id(each.fatbin) for each in chosen}), "fatbin")
        return Remedy(code, sum(each.saving for each in chosen), f"{what}: {names} in {files}", how)

    def found_by(choose: Callable[[Sequence[StoredImage], tuple[Gpu, ...]], set[Image]]) -> list[StoredImage]:
        chosen = {key: choose(same, gpus) for key, same in by_fatbin.items()}
        return [each for each in loaded if each.entry.image in chosen[id(each.fatbin)]]

    hollow = [each for each in loaded if each.entry.image in each.weights.hollow]
    largest = some_files(dict.fromkeys(each.fatbin.label for each in sorted(hollow, key=lambda each: -each.saving)))
    how = f"Give {largest} their own list, with `needs` or a -gencode of their own. `archbuild init` finds it."
    yield dropping("hollow", hollow, "Drop hollow images", how)
    how = "Those GPUs then run the same code from another image. Set `images` for those files, or shorten their list."
    yield dropping("identical", found_by(_identical), "Drop images that are identical to another", how)
    how = "Each known GPU that could run them picks another image. Take them out of those files' lists."
    yield dropping("never-picked", found_by(_never_picked), "Drop images that no GPU picks", how)
    how = "Take those GPUs out of the list for this CPU architecture, with an override on `platform-machine`."
    yield dropping("other-cpu", found_by(_for_another_cpu), "Drop GPUs that this CPU cannot have", how)
    yield from _dropping_targets(loaded)
    yield from _compressing(images)


@cache
def _pickers(image: Image, images: frozenset[Image], gpus: tuple[Gpu, ...]) -> list[Gpu]:
    """The GPUs that may pick it. AMD images that differ in their modes alone have the same rank."""
    return [gpu for gpu in gpus if image.runs_on(gpu) and (pick(images, gpu) or image).rank == image.rank]


def _never_picked(same: Sequence[StoredImage], gpus: tuple[Gpu, ...]) -> set[Image]:
    images = same[0].fatbin.images
    return {image for image in images if not image.jit and image.known and not _pickers(image, images, gpus)}


def _identical(same: Sequence[StoredImage], gpus: tuple[Gpu, ...]) -> set[Image]:
    """The images without which each GPU would still run the same instructions."""
    weights, kept = same[0].weights, list(in_order(same[0].fatbin.images))
    dropped = set()
    for image in reversed(kept):
        others = [other for other in kept if other != image]
        picks = [pick(others, gpu) for gpu in _pickers(image, frozenset(kept), gpus)]
        # An image that is tied to a mode cannot replace another.
        has_modes = any(isinstance(each, AmdImage) and each.modes for each in picks)
        digests = {weights.digests.get(each) if each else None for each in picks}
        if image in weights.digests and digests == {weights.digests[image]} and not has_modes:
            kept = others
            dropped.add(image)
    return dropped - weights.hollow


def _for_another_cpu(same: Sequence[StoredImage], gpus: tuple[Gpu, ...]) -> set[Image]:
    host, images = same[0].binary.host, same[0].fatbin.images
    pickers = {image: [gpu for gpu in _pickers(image, images, gpus) if gpu.known] for image in images if not image.jit}
    return {
        image for image, own in pickers.items() if host and own and all(gpu.cpu not in (None, host.cpu) for gpu in own)
    }


def _dropping_targets(images: Sequence[StoredImage]) -> Iterator[Remedy]:
    by_target: dict[str, list[StoredImage]] = defaultdict(list)
    for each in images:
        image = each.entry.image
        assert image
        by_target[str(image.gpu) if image.gpu and not image.jit else str(image)].append(each)
    for target, chosen in by_target.items():
        dropped = {each.entry.image for each in chosen if each.entry.image}
        image = in_order(dropped)[0]
        if image.gpu and not image.jit:
            left = {pick(each.fatbin.images - dropped, image.gpu) for each in chosen}
            how = f"Out of the list, it runs {series(sorted(str(each or 'nothing') for each in left), word='or')}."
        else:
            how = f"Take {'+PTX' if image.gpu else 'it'} out of the list. The GPUs that pick it lose that code."
        yield Remedy("target", sum(each.saving for each in chosen), f"Drop {target}", how)


def _compressing(images: Sequence[StoredImage]) -> Iterator[Remedy]:
    how = {
        "cuda": f"nvcc's `-Xfatbin=-compress-all --compress-mode=size`. It takes CUDA {COMPRESS_MODE_SINCE}, "
        f"and driver {COMPRESS_MODE_DRIVER} to load.",
        "hip": "clang's `--offload-compress`. An old ROCm cannot load the result.",
    }
    for platform, option in how.items():
        chosen = [each for each in images if each.fatbin.platform == platform]
        saving = sum(each.stored - each.compressed for each in chosen if each.compressed)
        # The estimate is not exact enough to tell a smaller gain from none.
        if saving > 0.03 * sum(each.stored for each in chosen):
            yield Remedy("compress", saving, "Compress the fatbins", f'Set `compress = "size"`, which is {option}')
