"""Finds where a package's bytes go, as they are stored."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import fmean

from archbuild.audit.packages import manifest_or_none, size_of, with_sources
from archbuild.audit.remedies import Remedy, StoredImage, remedies_for
from archbuild.binaries.bounded import Damaged
from archbuild.binaries.code_object import Disassembler
from archbuild.binaries.contents import Binary
from archbuild.binaries.files import Reader, is_wheel
from archbuild.binaries.storage import Storage, storage_of
from archbuild.binaries.weighing import Weights, gain_of_strongest, weigh
from archbuild.errors import ArchbuildError
from archbuild.hardware.images import CudaImage

_DRAWS = 6
"""How many images of a package get the strongest compression, of SASS and of PTX."""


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
    for binary in replace(reader, wants_digests=bool(manifest)).each(path):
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
    remedies = sorted((each for each in remedies_for(images) if each.saving > 0), key=lambda each: -each.saving)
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
        fatbin = replace(fatbin, source=weights.source, kernels=weights.kernels)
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
    by_kind = defaultdict(list)
    for number, each in enumerate(images):
        if each.compressed and isinstance(each.entry.image, CudaImage):
            by_kind[each.entry.image.ptx].append(number)
    for numbers in by_kind.values():
        sample = _sample([images[number] for number in numbers], max(2, round(_DRAWS * share)))
        alone = [replace(each.fatbin, entries=(each.entry,)) for each in sample]
        ratio = fmean(reader.workers.map(gain_of_strongest, alone))
        for number in numbers:
            images[number] = replace(images[number], compressed=round(ratio * (images[number].compressed or 0)))
    return images


def _sample(images: Sequence[StoredImage], draws: int) -> list[StoredImage]:
    """Draws at even steps through the bytes, so that an image's chance goes by its size."""
    ordered = sorted(images, key=lambda each: each.compressed or 0)
    ends = list(accumulate(each.compressed or 0 for each in ordered))
    return [ordered[bisect(ends, (draw + 0.5) * ends[-1] / draws)] for draw in range(draws)]
