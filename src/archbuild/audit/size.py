"""Finds where a package's bytes go, as they are stored, and what each way of making it smaller would save."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from archbuild.audit.packages import manifest_or_none, size_of, with_sources
from archbuild.audit.queries import every_gpu
from archbuild.binaries.bounded import Damaged
from archbuild.binaries.code_object import Disassembler
from archbuild.binaries.contents import Binary, Entry, Fatbin
from archbuild.binaries.files import Reader, is_wheel
from archbuild.binaries.storage import Storage, storage_of
from archbuild.binaries.weighing import Weights, gain_of_strongest, weigh
from archbuild.errors import ArchbuildError
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AmdImage, Image, in_order, pick
from archbuild.hardware.releases import COMPRESS_MODE_DRIVER, COMPRESS_MODE_SINCE
from archbuild.wording import counted, series, some_files

_DRAWS = 12
"""How many images of a package get the strongest compression, of SASS and of PTX."""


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


@dataclass(frozen=True)
class Sizes:
    """All figures are bytes as stored."""

    parts: dict[str, int]
    """They add up to the package's size."""
    by_image: Counter[str]
    by_source: Counter[str]
    by_kernel: Counter[str]
    remedies: list[Remedy]
    """The largest first."""
    skipped: list[Binary]


def measure(path: Path, reader: Reader, disassembler: Disassembler) -> Sizes:
    storage = storage_of(path)
    manifest = manifest_or_none(path)
    images: list[StoredImage] = []
    binaries = []
    for binary in replace(reader, wants_names=list, wants_digests=bool(manifest)).each(path):
        # A wheel in a directory is one more file there.
        if is_wheel(path) or ".whl/" not in binary.path:
            binary = with_sources([binary], manifest)[0] if manifest and binary.path in manifest.binaries else binary
            binaries.append(binary)
            try:
                images += _weighed(binary, storage, reader, disassembler)
            except Damaged as fault:
                raise ArchbuildError(f"{binary.path} is damaged: {fault}.\nFetch or build it again.") from None

    total = size_of(path)
    with_code = sum(storage.size_of(binary) for binary in binaries if binary.fatbins)
    parts = Counter[str]()
    by_image, by_source, by_kernel = Counter[str](), Counter[str](), Counter[str]()
    for each in images:
        image = each.entry.image
        parts["Machine code" if image and not image.jit else "PTX and other portable code"] += each.stored
        by_image[each.entry.name] += each.stored
        by_source[each.fatbin.label] += each.stored
        # An image's tables and names are shared out among its kernels, by the size of their code.
        code = each.weights.code_by_kernel.get(each.entry.name) or {"(no kernel)": 1}
        by_kernel.update(dict(zip(code, _shares(each.stored, list(code.values())), strict=True)))
    parts["The rest of those binaries"] = with_code - parts.total()
    parts["Other files"] = total - with_code - storage.overhead
    parts["Zip headers"] = storage.overhead
    remedies = sorted((each for each in _remedies(images) if each.saving > 0), key=lambda each: -each.saving)
    return Sizes(dict(+parts), by_image, by_source, by_kernel, remedies, [each for each in binaries if each.skipped])


def _shares(total: int, weights: Sequence[int]) -> list[int]:
    """Whole numbers that add up to the total."""
    whole = sum(weights) or 1
    shares = [total * weight // whole for weight in weights]
    shares[0] += total - sum(shares)
    return shares


def _weighed(binary: Binary, storage: Storage, reader: Reader, disassembler: Disassembler) -> list[StoredImage]:
    all_weights: list[Weights] = []
    for weights in reader.workers.map(partial(weigh, disassembler=disassembler), binary.fatbins):
        reader.progress(binary.path, len(all_weights) / len(binary.fatbins))
        all_weights.append(weights)
    stored_at = storage.sizes_within(binary)
    images = []
    for fatbin, weights in zip(binary.fatbins, all_weights, strict=True):
        for number, entry in enumerate(fatbin.entries):
            # For an image that is not located, the whole file's rate is the best guess.
            location = entry.location
            rate = stored_at[location.start] / (location.size or 1) if location else storage.rate_of(binary)
            stored = int(rate * min(entry.size, location.size if location else entry.size))
            saving = int(rate * weights.marginal[number]) if number in weights.marginal else stored
            images.append(StoredImage(binary, fatbin, weights, entry, stored, saving, weights.quick.get(number)))
    return _with_strongest_compression(images, reader, storage.size_of(binary) / size_of(storage.path))


def _with_strongest_compression(images: list[StoredImage], reader: Reader, share: float) -> list[StoredImage]:
    """That takes a second for each megabyte. So it is tried on a sample, which scales the quick results."""
    for is_ptx in (False, True):
        numbers = [
            number
            for number, each in enumerate(images)
            if each.compressed
            and each.fatbin.platform == "cuda"
            and each.entry.image
            and each.entry.image.jit == is_ptx
        ]
        sample = _sample([images[number] for number in numbers], max(2, round(_DRAWS * share)))
        alone = [replace(each.fatbin, entries=(each.entry,)) for each in sample]
        ratio = fmean(reader.workers.map(gain_of_strongest, alone)) if sample else 1
        for number in numbers:
            images[number] = replace(images[number], compressed=round(ratio * (images[number].compressed or 0)))
    return images


def _sample(images: Sequence[StoredImage], draws: int) -> list[StoredImage]:
    """Draws at even steps through the bytes, so that an image's chance goes by its size."""
    ordered = sorted(images, key=lambda each: each.compressed or 0)
    ends = list(accumulate(each.compressed or 0 for each in ordered))
    return [ordered[bisect(ends, (draw + 0.5) * ends[-1] / draws)] for draw in range(draws if ordered else 0)]


def _remedies(images: Sequence[StoredImage]) -> Iterator[Remedy]:
    gpus = [query.gpu for query in every_gpu([each.binary for each in images], with_other_cpus=True)]
    by_fatbin: dict[int, list[StoredImage]] = defaultdict(list)
    for each in images:
        if each.entry.image and not each.fatbin.bare and not each.fatbin.from_link_step:
            by_fatbin[id(each.fatbin)].append(each)
    loaded = [each for same in by_fatbin.values() for each in same]

    def dropping(code: str, chosen: Sequence[StoredImage], what: str, how: str) -> Remedy:
        names = series(in_order({each.entry.image for each in chosen if each.entry.image}), limit=6)
        files = counted(len({id(each.fatbin) for each in chosen}), "fatbin")
        return Remedy(code, sum(each.saving for each in chosen), f"{what}: {names} in {files}", how)

    def found_by(choose: Callable[[Sequence[StoredImage], Sequence[Gpu]], set[Image]]) -> list[StoredImage]:
        return [
            each
            for same in by_fatbin.values()
            for chosen in [choose(same, gpus)]
            for each in same
            if each.entry.image in chosen
        ]

    hollow = [each for each in loaded if each.entry.image in each.weights.hollow]
    largest = some_files(dict.fromkeys(each.fatbin.label for each in sorted(hollow, key=lambda each: -each.saving)))
    how = f"Give {largest} their own list, with `needs` or a -gencode of their own. `archbuild init` finds it."
    yield dropping("hollow", hollow, "Drop hollow images", how)
    how = "Those GPUs then run the same code from another image. Set `images` for those files, or shorten their list."
    yield dropping("identical", found_by(_identical), "Drop images that are identical to another", how)
    how = "Each GPU that could run them picks another image. Take them out of those files' lists."
    yield dropping("never-picked", found_by(_never_picked), "Drop images that no GPU picks", how)
    how = "Take those GPUs out of the list for this CPU architecture, with an override on `platform-machine`."
    yield dropping("other-cpu", found_by(_for_another_cpu), "Drop GPUs that this CPU cannot have", how)
    yield from _dropping_targets(loaded)
    yield from _compressing(images)


def _pickers(image: Image, images: Sequence[Image], gpus: Sequence[Gpu]) -> list[Gpu]:
    """The GPUs that may pick it. AMD images that differ in their modes alone have the same rank."""
    return [gpu for gpu in gpus if image.runs_on(gpu) and (pick(images, gpu) or image).rank == image.rank]


def _never_picked(same: Sequence[StoredImage], gpus: Sequence[Gpu]) -> set[Image]:
    images = list(same[0].fatbin.images)
    return {image for image in images if not image.jit and image.known and not _pickers(image, images, gpus)}


def _identical(same: Sequence[StoredImage], gpus: Sequence[Gpu]) -> set[Image]:
    """The images without which each GPU would still run the same instructions."""
    weights, kept = same[0].weights, list(in_order(same[0].fatbin.images))
    dropped = set()
    for image in reversed(kept):
        others = [other for other in kept if other != image]
        picks = [pick(others, gpu) for gpu in _pickers(image, kept, gpus)]
        has_modes = any(isinstance(each, AmdImage) and each.modes for each in picks)
        if (
            picks
            and not has_modes
            and all(each and weights.digests.get(each, b"") == weights.digests.get(image) for each in picks)
        ):
            kept = others
            dropped.add(image)
    return dropped - weights.hollow


def _for_another_cpu(same: Sequence[StoredImage], gpus: Sequence[Gpu]) -> set[Image]:
    host, images = same[0].binary.host, list(same[0].fatbin.images)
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
