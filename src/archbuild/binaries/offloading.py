"""Reads the section `.llvm.offloading`, in which clang's new offload driver keeps GPU code until it is linked."""

from archbuild.binaries import bundle, fatbin
from archbuild.binaries.units import Contents, Entry, Payload, Skipped, Unit
from archbuild.binaries.window import MAX_PARTS, Damaged, Window
from archbuild.hardware.images import CudaImage, Image

_MAGIC = b"\x10\xff\x10\xad"
_VERSION = 1
_MAX_STRINGS = 100
_MAX_STRING = 256
_OPENMP = 1
"""The number of OpenMP among the languages that an image may come from."""


def read_offloading(section: Window, found: Contents) -> None:
    """The section is a run of packages, with one image each. Together they make one relocatable unit."""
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
        found.units.append(Unit(entries[0].image.platform, tuple(entries), relocatable=True, extent=section))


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
    payload = None if code.read(0, len(fatbin.MAGIC)) == fatbin.MAGIC else Payload.filling(code)
    return Entry(str(image), image, size, payload=payload)


def _string_at(package: Window, offset: int) -> str:
    return package.read(offset, _MAX_STRING).partition(b"\0")[0].decode("latin-1")


def _image(triple: str, architecture: str) -> Image | None:
    if triple.startswith("nvptx"):
        return CudaImage.named(architecture.removeprefix("sm_"))
    return bundle.amd_image(f"hip-{triple}--{architecture}")
