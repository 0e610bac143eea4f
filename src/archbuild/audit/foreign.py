"""Holds code that no manifest plans to the required GPUs: another library's, or that of a wheel with no manifest."""

from collections.abc import Iterator, Sequence

from archbuild.audit import hollow
from archbuild.audit.queries import GpuQuery
from archbuild.binaries.units import Binary, Unit
from archbuild.hardware.images import CudaImage
from archbuild.model.diagnostic import Diagnostic
from archbuild.wording import some_files


def not_served(summary: str) -> Diagnostic:
    return Diagnostic("gpu-not-served", "error", summary)


def require(query: GpuQuery, binary: Binary, units: Sequence[Unit]) -> Iterator[Diagnostic]:
    """Judges these units of the binary by their images and kernels alone."""
    # A program that brings a file for each GPU picks among them by itself.
    if binary.bare:
        return
    units = [unit for unit in units if unit.platform == query.gpu.platform and not unit.from_link_step]
    # A unit with no kernel is never asked for one, so it does no harm by not loading.
    units = list(filter(_may_have_kernels, units))
    runs_in_part = any(query.coverage(unit) != "none" for unit in binary.counted_units)
    by_jit = []
    missing = []
    for_others = []
    for unit in units:
        image = query.pick(unit)
        if not image and runs_in_part and _seems_meant_for_others(unit, query):
            for_others.append(unit.label)
        elif not image:
            missing.append(unit.label)
        elif image.jit:
            by_jit.append(unit.label)
        elif unit.code.is_hollow(image):
            yield hollow.report_hollow_file(f"{binary.path}: {unit.label}", unit.code, {image: [str(query)]}, "error")

    if by_jit:
        yield not_served(f"{binary.path}: {query} would JIT-compile {some_files(by_jit)}.")
    if missing:
        yield not_served(f"{binary.path}: {query} is missing from {some_files(missing)}.")
    if for_others:
        summary = f"{binary.path}: {query} cannot run {some_files(for_others)}, which seems meant for other GPUs."
        yield Diagnostic("gpu-not-served", "note", summary)


def _may_have_kernels(unit: Unit) -> bool:
    was_read = not unit.relocatable and all(entry.payload for entry in unit.entries)
    return bool(unit.code.symbols) or not was_read


def _seems_meant_for_others(unit: Unit, query: GpuQuery) -> bool:
    """With no plan to tell, a unit is taken as deliberate unless it has ordinary code for an older NVIDIA GPU."""
    ordinary = [image for image in unit.images if isinstance(image, CudaImage) and not image.suffixed]
    return not any(image.gpu < query.gpu for image in ordinary)
