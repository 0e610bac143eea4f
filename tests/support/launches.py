"""What a launch would run on a GPU, by a mock runtime and the vendors' disassemblers. It imports no archbuild."""

import re
import struct
import sys
from functools import cache
from pathlib import Path

from support import binaries, toolchains
from support.projects import run

MOCK_RUNTIME = Path(__file__).with_name("mock_runtime.cpp").read_text()
_CALL_EACH = """import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
for name in sys.argv[2:]:
    print("call", name, flush=True)
    getattr(library, name)(None, 4)
"""


def pick(images, gpu):
    """NVIDIA's GPUs are numbers such as 89, and AMD's are names."""
    if isinstance(gpu, str):
        return gpu if gpu in images else None
    running = []
    for image in images:
        number, suffix = re.fullmatch(r"sm_(\d+)([af]?)", image).groups()
        if int(number) == gpu or (suffix != "a" and gpu // 10 * 10 <= int(number) < gpu):
            running.append((int(number), ("", "f", "a").index(suffix), image))
    return max(running)[2] if running else None


class Launches:
    """Calls C functions of a library that has the mock runtime. Each takes a pointer and an int, and launches once."""

    def __init__(self, library, functions):
        self.library = Path(library)
        result = run(sys.executable, "-c", _CALL_EACH, library, *functions, ok=None)
        self.load_error = result.stderr if result.returncode else ""
        self.reached = {name: rest.split() for name, rest in re.findall(r"call (\w+)\nlaunch(.*)", result.stdout)}
        self._code = cache(self._disassemble)

    def stores(self, function, gpu, markers):
        """Whether every fatbin that could answer the launch gives the GPU a kernel with one of these numbers."""
        for answer in self.reached.get(function) or [None]:
            if not answer:
                return False
            offset, kernel = answer.split(":")
            code = self._code(int(offset))
            text = code.get(pick(code, gpu), {}).get(kernel, "")
            # A listing may show the number as a pair of halves, but the instruction's encoding has its digits.
            if not any(f"{marker:x}" in text for marker in markers):
                return False
        return True

    def _disassemble(self, offset):
        """The text of each kernel, by image."""
        content = self.library.read_bytes()[offset:]
        part = self.library.with_name("part.fatbin")
        if not content.startswith(b"__CLANG_OFFLOAD_BUNDLE__"):
            part.write_bytes(content[: 16 + struct.unpack_from("<Q", content, 8)[0]])
            by_image = binaries.sass_by_image(part)
            return {image: _split(r"Function : (\S+)", text) for image, text in by_image.items() if image[:2] == "sm"}
        code = {}
        position = 32
        for _ in range(struct.unpack_from("<Q", content, 24)[0]):
            start, size, length = struct.unpack_from("<QQQ", content, position)
            position += 24 + length
            if target := re.search(r"gfx\w+", content[position - length : position].decode()):
                part.write_bytes(content[start : start + size])
                listing = run(toolchains.program("llvm-objdump-22"), "-d", part).stdout
                code[target[0]] = _split(r"(?m)^[0-9a-f]+ <(.+)>:$", listing)
        return code


def _split(heading, text):
    pieces = re.split(heading, text)
    return dict(zip(pieces[1::2], pieces[2::2], strict=True))
