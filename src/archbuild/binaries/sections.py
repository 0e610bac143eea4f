"""Reads the sections in which a host file keeps GPU code. Linux's and Windows' files have the same ones."""

from collections.abc import Iterable
from dataclasses import replace

from archbuild.binaries import cuda_fatbin, kpack, lto, offload_bundle
from archbuild.binaries.bounded import MAX_PARTS, Damaged, Window
from archbuild.binaries.contents import Contents, Entry, Fatbin, Payload, Skipped
from archbuild.hardware.images import CudaImage, Image

_PER_TARGET = offload_bundle.MAGIC.decode()
"""A relocatable HIP object has no bundle, but a section for each target, whose name starts with this."""
NAMES = (".nv_fatbin", "__nv_relfatbin", ".hip_fatbin", ".llvm.offloading", kpack.REFERENCE, _PER_TARGET, lto.SYMBOLS)
"""How the names of those sections start."""

_MAGIC = b"\x10\xff\x10\xad"
_VERSION = 1
_MAX_STRINGS = 100
_MAX_STRING = 256
_OPENMP = 1
"""The number of OpenMP among the languages that an image may come from."""


def read_gpu_sections(sections: Iterable[tuple[str, Window]], *, linked: bool) -> Contents:
    """Takes each section's name and body. `linked` is false for an object."""
    found = Contents()
    sections = list(sections)
    # A library whose code has been moved to kpack files keeps only a stump of its bundles.
    if reference := dict(sections).get(kpack.REFERENCE):
        return Contents(skipped=kpack.read_reference(reference))
    waiting_for_lto = None
    for name, section in sections:
        if name in (".nv_fatbin", "__nv_relfatbin"):
            cuda_fatbin.read_fatbins(section, found, relocatable=name == "__nv_relfatbin")
        elif name == ".hip_fatbin":
            found.fatbins += offload_bundle.read_bundles(section)
        elif name == ".llvm.offloading":
            read_offloading(section, found)
        elif name.startswith(lto.SYMBOLS):
            waiting_for_lto = lto.hidden_code(section)
    _read_target_sections([each for each in sections if each[0].startswith(_PER_TARGET)], found)

    # An object may have ordinary sections beside those for link-time optimisation.
    if waiting_for_lto and not found.fatbins:
        found.skipped = waiting_for_lto
    if linked and found.fatbins:
        found.fatbins = _as_loaded(found.fatbins)
        if not found.fatbins:
            found.skipped = Skipped("relocatable code that has had no device link, and so cannot load")
    return found


def _read_target_sections(sections: list[tuple[str, Window]], found: Contents) -> None:
    entries = []
    for name, section in sections:
        target = name.removeprefix(_PER_TARGET)
        if image := offload_bundle.amd_image(target):
            entries.append(Entry(str(image), image, section.size, payload=Payload.filling(section)))
            extent = section  # One target's code is enough to know the object again by.
        elif target.startswith("sycl"):
            found.skipped = Skipped("SYCL code, which is not for CUDA or HIP")
        elif not target.startswith("host"):
            found.skipped = Skipped(f"the section {name}, whose format archbuild does not read")
    if entries:
        found.fatbins.append(Fatbin("hip", tuple(entries), relocatable=True, extent=extent))


def _as_loaded(fatbins: list[Fatbin]) -> list[Fatbin]:
    """Gives the fatbins of a linked file that the driver loads.

    After a device link, the relocatable parts stay in the file only so that the driver can link their PTX again.
    That PTX is credited to the linked fatbin that has the same SASS.
    """
    ptx_by_sass: dict[frozenset[Image], tuple[Image, ...]] = {}
    for fatbin in fatbins:
        ptx = tuple(image for image in fatbin.images if image.jit)
        if fatbin.relocatable and ptx:
            ptx_by_sass[fatbin.images.difference(ptx)] = ptx
    loaded = [
        replace(fatbin, relinks=ptx_by_sass.get(fatbin.images, ())) for fatbin in fatbins if not fatbin.relocatable
    ]
    # From PTX alone, a device link makes nothing, and the driver links the parts themselves.
    return loaded + [
        fatbin for fatbin in fatbins if fatbin.relocatable and fatbin.images and all(i.jit for i in fatbin.images)
    ]


def read_offloading(section: Window, found: Contents) -> None:
    """The section is a run of packages, with one image each. Together they make one relocatable fatbin."""
    entries: list[Entry] = []
    offset = section.after_padding(0)
    while offset < section.size:
        magic, version, size, entry_offset = section.unpack("<4sIQQ", offset, "an offload package")
        if magic != _MAGIC or size < 32 or len(entries) > MAX_PARTS:
            raise Damaged(f"there is no offload package at byte {section.start + offset}, where one should start")
        if version != _VERSION:
            found.skipped = Skipped(f"version {version} of clang's offload packages, which archbuild does not read")
            return
        entry = _read_package(section.part(offset, size, "an offload package"), entry_offset)
        if not entry:
            found.skipped = Skipped("offload code that is not for CUDA or HIP")
            return
        entries.append(entry)
        offset = section.after_padding(offset + size)
    if entries and entries[0].image:
        found.fatbins.append(Fatbin(entries[0].image.platform, tuple(entries), relocatable=True, extent=section))


def _read_package(package: Window, entry_offset: int) -> Entry | None:
    what = "an offload package's entry"
    language, strings_offset, count, image_offset, size = package.unpack("<2xH4xQQQQ", entry_offset, what)
    if count > _MAX_STRINGS:
        raise Damaged(f"the offload package at byte {package.start} has {count:,} properties")
    properties = {}
    for index in range(count):
        key, value = package.unpack("<QQ", strings_offset + 16 * index, what)
        properties[_string_at(package, key)] = _string_at(package, value)
    code = package.part(image_offset, size, "an image")
    image = _image(properties.get("triple", ""), properties.get("arch", ""))
    if not image or language == _OPENMP:
        return None
    # For CUDA, the package may hold a whole fat binary.
    payload = None if code.read(0, len(cuda_fatbin.MAGIC)) == cuda_fatbin.MAGIC else Payload.filling(code)
    return Entry(str(image), image, size, payload=payload)


def _string_at(package: Window, offset: int) -> str:
    return package.read(offset, _MAX_STRING).partition(b"\0")[0].decode("latin-1")


def _image(triple: str, architecture: str) -> Image | None:
    if triple.startswith("nvptx"):
        return CudaImage.named(architecture.removeprefix("sm_"))
    return offload_bundle.amd_image(f"hip-{triple}--{architecture}")
