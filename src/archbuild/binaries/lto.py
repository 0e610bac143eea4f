"""Looks into objects that are compiled with host `-flto`.

Such an object holds the host compiler's own notation, and its GPU code becomes a section only when it is linked.
Until then, only the names that it mentions can be read.
"""

import io
import re
import zlib
from contextlib import suppress

from archbuild.binaries import bounded
from archbuild.binaries.bounded import Window
from archbuild.binaries.contents import Skipped
from archbuild.hardware.facts import Platform

SYMBOLS = ".gnu.lto_.symtab"
"""The start of the name of the section in which GCC lists such an object's symbols. Clang's object is all bitcode."""

_WITH_NAMES = re.compile(r"\.gnu\.lto_(?:\.decls|\w*Register)")
"""The sections of GCC's declarations, and of the functions that register the kernels by name."""
_MAX_BYTES = 2**28
_SIGNS_OF_GPU_CODE: dict[bytes, Platform] = {
    b"__cudaRegisterFatBinary": "cuda",
    b"__cudaRegisterLinkedBinary": "cuda",
    b"__hipRegisterFatBinary": "hip",
}
"""Host code that comes with GPU code hands it to the runtime through one of these."""
_NEW_DRIVERS_CODE = b"llvm.embedded.object"


def hidden_code(symbols: Window) -> Skipped | None:
    """Whether an object's symbols show that it has GPU code."""
    text = symbols.read(0, _MAX_BYTES)
    reason = "code that waits for the host's link-time optimisation, and can be read only once it is linked"
    for sign, platform in _SIGNS_OF_GPU_CODE.items():
        if sign in text:
            return Skipped(reason, platform)
    return Skipped(reason) if _NEW_DRIVERS_CODE in text else None


def unpacked_names(content: bytes) -> bytes:
    """The compressed parts of GCC's object that name its kernels, static ones too. Nothing for any other object.

    It reads an object that a compiler has just written, and so trusts it.
    """
    from elftools.elf.elffile import ELFFile

    if not content.startswith(b"\x7fELF") or SYMBOLS.encode() not in content:
        return b""
    parts = []
    for section in ELFFile(io.BytesIO(content)).iter_sections():
        if _WITH_NAMES.match(section.name):
            # Which method GCC uses depends on how it was built.
            zstd = bounded.zstd_module()
            with suppress(zstd.ZstdError):
                parts.append(zstd.decompress(section.data()))
            with suppress(zlib.error):
                parts.append(zlib.decompress(section.data()))
    return b"\0".join(parts)
