"""Reads the sections in which a host file keeps GPU code. Linux's and Windows' files have the same ones."""

from collections.abc import Iterable
from dataclasses import replace

from archbuild.binaries import bundle, fatbin, lto, offloading
from archbuild.binaries.units import Contents, Entry, Payload, Skipped, Unit
from archbuild.binaries.window import Window
from archbuild.hardware.images import Image

KPACK = Skipped("AMD's kpack format, which archbuild does not read", "hip")

_PER_TARGET = bundle.MAGIC.decode()
"""A relocatable HIP object has no bundle, but a section for each target, whose name starts with this."""
_KPACK_REFERENCE = ".rocm_kpack_ref"
NAMES = (".nv_fatbin", "__nv_relfatbin", ".hip_fatbin", ".llvm.offloading", _KPACK_REFERENCE, _PER_TARGET, lto.SYMBOLS)
"""How the names of those sections start."""


def read_gpu_sections(sections: Iterable[tuple[str, Window]], *, linked: bool) -> Contents:
    """Takes each section's name and body. `linked` is false for an object."""
    found = Contents()
    sections = list(sections)
    # A library whose code has been moved to kpack files keeps only a stump of its bundles.
    if any(name == _KPACK_REFERENCE for name, _ in sections):
        return Contents(skipped=Skipped(f"code that is kept in other files, in {KPACK.reason}", KPACK.platform))
    waiting_for_lto = None
    for name, section in sections:
        if name in (".nv_fatbin", "__nv_relfatbin"):
            fatbin.read_fatbins(section, found, relocatable=name == "__nv_relfatbin")
        elif name == ".hip_fatbin":
            found.units += bundle.read_bundles(section)
        elif name == ".llvm.offloading":
            offloading.read_offloading(section, found)
        elif name.startswith(lto.SYMBOLS):
            waiting_for_lto = lto.hidden_code(section)
    _read_target_sections([each for each in sections if each[0].startswith(_PER_TARGET)], found)

    # An object may have ordinary sections beside those for link-time optimisation.
    if waiting_for_lto and not found.units:
        found.skipped = waiting_for_lto
    if linked and found.units:
        found.units = _as_loaded(found.units)
        if not found.units:
            found.skipped = Skipped("relocatable code that has had no device link, and so cannot load")
    return found


def _read_target_sections(sections: list[tuple[str, Window]], found: Contents) -> None:
    entries = []
    for name, section in sections:
        target = name.removeprefix(_PER_TARGET)
        if image := bundle.amd_image(target):
            entries.append(Entry(str(image), image, section.size, payload=Payload.filling(section)))
            extent = section  # One target's code is enough to know the object again by.
        elif target.startswith("sycl"):
            found.skipped = Skipped("SYCL code, which is not for CUDA or HIP")
        elif not target.startswith("host"):
            found.skipped = Skipped(f"the section {name}, whose format archbuild does not read")
    if entries:
        found.units.append(Unit("hip", tuple(entries), relocatable=True, extent=extent))


def _as_loaded(units: list[Unit]) -> list[Unit]:
    """Gives the units of a linked file that the driver loads.

    After a device link, the relocatable parts stay in the file only so that the driver can link their PTX again.
    That PTX is credited to the linked unit that has the same SASS.
    """
    ptx_by_sass: dict[frozenset[Image], tuple[Image, ...]] = {}
    for unit in units:
        ptx = tuple(image for image in unit.images if image.jit)
        if unit.relocatable and ptx:
            ptx_by_sass[unit.images.difference(ptx)] = ptx
    loaded = [replace(unit, relinks=ptx_by_sass.get(unit.images, ())) for unit in units if not unit.relocatable]
    # From PTX alone, a device link makes nothing, and the driver links the parts themselves.
    return loaded + [unit for unit in units if unit.relocatable and unit.images and all(i.jit for i in unit.images)]
