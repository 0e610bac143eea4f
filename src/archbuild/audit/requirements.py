"""Holds binaries to the GPUs and the driver that they must serve, where no plan says what each fatbin is meant for."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import partial

from archbuild.audit import coverage, drivers, hollow
from archbuild.audit.drivers import Driver
from archbuild.audit.findings import Finding
from archbuild.audit.queries import GpuQuery
from archbuild.binaries.contents import Binary, Fatbin
from archbuild.hardware.facts import AMD, NVIDIA
from archbuild.hardware.images import CudaImage, Image
from archbuild.hardware.releases import DriverNeed
from archbuild.model.diagnostic import Code, Level

MISSING = "{gpus} cannot run {items}."
BY_JIT = "{gpus} would JIT-compile {items}."

_COPIED_IN = re.compile(r"\.libs/|[-.][0-9a-f]{8}\.(?:so|dll)")
"""Where auditwheel and delvewheel put the libraries that they copy into a wheel, and how they rename them."""
_LIBRARIES = "|".join(NVIDIA["libraries"] + AMD["libraries"])
_OF_A_GPU_VENDOR = re.compile(rf"(?:^|/)(?:lib)?(?:{_LIBRARIES})\w*\.(?:so\.\d|dll)")


def is_vendored(binary: Binary) -> bool:
    return bool(_COPIED_IN.search(binary.path) or _OF_A_GPU_VENDOR.search(binary.path))


def require(
    query: GpuQuery, binary: Binary, siblings: Sequence[Binary], foreign: Sequence[Fatbin] | None = None
) -> Iterator[Finding]:
    """Judges a binary among the others of its package. With a manifest, only its `foreign` fatbins are judged here."""
    # A program that brings a file for each GPU picks among them by itself.
    if binary.bare:
        return
    fatbins = [
        fatbin
        for fatbin in (binary.counted_fatbins if foreign is None else foreign)
        if fatbin.platform == query.gpu.platform and fatbin.may_have_kernels
    ]
    if fatbins and not any(map(query.has_machine_code, fatbins)) and (excuse := _why_unused(query, binary, siblings)):
        yield Finding("missing-image", "note", excuse, binary=binary.path, gpu=str(query))
        return
    # A vendor's library has kernels for each generation, and chooses among them.
    chooses = is_vendored(binary) and any(map(query.has_machine_code, fatbins))
    runs_in_part = any(map(query.pick, binary.counted_fatbins))
    for fatbin in fatbins:
        image = query.pick(fatbin)
        finding = partial(Finding, binary=binary.path, gpu=str(query), item=fatbin.label, fatbin=fatbin)
        if chooses and not query.has_machine_code(fatbin):
            template = "{gpus} has no machine code in {items}. The library has other kernels for it."
            yield finding("missing-image", "note", template)
        elif not image and runs_in_part and coverage.seems_meant_for_others(fatbin, query):
            yield finding("missing-image", "note", "{gpus} cannot run {items}, which seems meant for other GPUs.")
        elif not image:
            yield finding("missing-image", "error", MISSING)
        elif image.jit and query.needs_machine_code:
            yield finding("jit-only", "error", BY_JIT)
        elif fatbin.code.is_hollow(image):
            yield hollow_file(finding("hollow-kernel", "error", ""), image)
        elif not chooses:
            yield from (finding(code, "error", template) for code, template in lacking_images(query, fatbin))


def hollow_file(where: Finding, image: Image) -> Finding:
    """Completes a finding that has a fatbin and a GPU."""
    assert where.fatbin
    template = f"{{items}} {{are}} hollow in {image} (for {{gpus}})."
    return where.with_text(template, hollow.cost_of_hollow_file(where.fatbin.code, [image]))


def lacking_images(query: GpuQuery, fatbin: Fatbin) -> Iterator[tuple[Code, str]]:
    """The code and the template of a finding, for each image that was asked for by name and is not there."""
    picked = query.pick(fatbin)
    is_specific = isinstance(picked, CudaImage) and picked.suffixed and not picked.jit
    for image in query.images:
        if image in fatbin.images or image in fatbin.relinks:
            continue
        if not image.jit and not (is_specific and str(picked).endswith("a")):
            yield "missing-image", f"{image} is missing from {{items}}."
        # Code that is tied to one GPU can have no plain PTX.
        elif image.jit and (image.suffixed or not is_specific or _has_plain_code_for(query, fatbin)):
            yield "missing-ptx", f"{image} is missing from {{items}}."


def _has_plain_code_for(query: GpuQuery, fatbin: Fatbin) -> bool:
    return any(not image.suffixed and image.runs_on(query.gpu) for image in fatbin.images)


def _why_unused(query: GpuQuery, binary: Binary, siblings: Sequence[Binary]) -> str:
    """The template of a note, if the package plainly does not load this binary on that GPU."""
    gpus = {entry.image.gpu for entry in binary.entries if isinstance(entry.image, CudaImage)}
    # A later member of the very family was probably forgotten.
    is_of_its_family = any(gpu.major == query.gpu.major and gpu < query.gpu for gpu in gpus)
    modules = (each for each in siblings if _has_kernels_for(query, each) and not is_vendored(each))
    in_its_place = (each for each in modules if query.is_served_by(each) or not _is_for_one_family(each))
    if _is_for_one_family(binary) and not is_of_its_family and any(in_its_place):
        return "It is for one family of GPUs, and not for {gpus}."
    first = query.gpu.first_cuda.get("")
    release = binary.sass_release
    is_out_of_range = release and first and not first <= release <= (query.gpu.last_cuda or release)
    if is_out_of_range and any(map(query.is_served_by, _variants_of(binary, siblings))):
        return f"It is built with CUDA {release}, which lacks {{gpus}}. Another build of it in the package has that."
    return ""


def _has_kernels_for(query: GpuQuery, binary: Binary) -> bool:
    return any(each.platform == query.gpu.platform and each.may_have_kernels for each in binary.counted_fatbins)


def _is_for_one_family(binary: Binary) -> bool:
    """Whether all of its code is for one generation, and either has an `a` or `f` suffix or is in its name."""
    images = {image for fatbin in binary.counted_fatbins if fatbin.may_have_kernels for image in fatbin.images}
    families = {image.gpu.major if isinstance(image, CudaImage) else image.architecture for image in images}
    if len(families) != 1:
        return False
    names = "|".join(
        re.escape(image.architecture.rstrip("af") if image.suffixed else image.architecture) for image in images
    )
    is_named = re.search(rf"(?:sm|[_/-])(?:{names})(?!\d)", binary.path)
    return bool(is_named) or all(image.suffixed for image in images)


def _variants_of(binary: Binary, siblings: Sequence[Binary]) -> list[Binary]:
    """Those that differ from it by a number in their names, as one library does when it is built for several CUDAs."""

    def without_numbers(each: Binary) -> tuple[str, str]:
        return posixpath.dirname(each.path), re.sub(r"\d+", "", posixpath.basename(each.path))

    same = [each for each in siblings if without_numbers(each) == without_numbers(binary)]
    return [each for each in same if each.sass_release != binary.sass_release]


def require_something(query: GpuQuery, binaries: Sequence[Binary], fatbins: Sequence[Fatbin]) -> Iterator[Finding]:
    """What no single fatbin shows: that some of these fatbins serve the GPU at all, with the images asked for."""
    if not any(map(query.pick, fatbins)):
        yield Finding("gpu-not-served", "error", "Nothing in it runs on {gpus}.", gpu=str(query))
        return
    for image in query.images:
        if image.jit and not any(image in (*fatbin.images, *fatbin.relinks) for fatbin in fatbins):
            yield Finding("missing-ptx", "error", f"Nothing in it has {image}.")
    for binary in binaries:
        if any(map(query.pick, binary.counted_fatbins)):
            yield from _conditions(query, binary)
            yield from require_driver(query.driver, binary, binaries, query)


def _conditions(query: GpuQuery, binary: Binary) -> Iterator[Finding]:
    if coverage.is_for_another_cpu(binary, query):
        # One list of numbers often serves the builds for both CPU architectures.
        level: Level = "error" if query.product else "note"
        template = f"{{gpus}} comes only with an {query.cpu} CPU, and it is built for {binary.host}."
        yield Finding("wrong-cpu", level, template, binary=binary.path, gpu=str(query))
    for sentence in coverage.of_picks(binary, query):
        yield Finding.saying("condition", "note", sentence)


def require_driver(
    driver: Driver | None, binary: Binary, siblings: Sequence[Binary], query: GpuQuery | None = None
) -> Iterator[Finding]:
    """With no GPU to answer for, the binary's SASS must load, or its PTX if it has nothing else."""

    def need_of(each: Binary) -> DriverNeed | None:
        if query:
            return drivers.newest(query.oldest_drivers(each))
        needs = drivers.for_any_gpu(each)
        return needs.sass or needs.jit

    need = need_of(binary)
    if not driver or not need or driver.meets(need) or not any(f.may_have_kernels for f in binary.counted_fatbins):
        return
    other_needs = (need_of(each) for each in _variants_of(binary, siblings) if not query or query.is_served_by(each))
    has_another = any(other and driver.meets(other) for other in other_needs)
    wanted = f"driver {need.branch}" if need.branch else f"a driver for CUDA {need.release}"
    template = f"{'On {gpus}, it' if query else 'It'} needs {wanted} or later, and does not load with {driver}."
    template += " Another build of it in the package does." if has_another else ""
    level: Level = "note" if has_another else "error"
    yield Finding("driver-too-old", level, template, binary=binary.path, gpu=str(query or ""))
