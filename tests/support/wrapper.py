"""One source, compiled by `archbuild compile`: the shortest way through the compile wrapper."""

import json
import re

from support import binaries, toolchains
from support.plans import pyproject
from support.projects import archbuild, write


def per_gpu(word, condition="__CUDA_ARCH__ >= 860"):
    """A kernel that stores four letters where the condition holds. They show in machine code that is not compressed."""
    number = int.from_bytes(word.encode(), "little")
    return f"__global__ void k(int *v) {{\n#if {condition}\n*v = {number};\n#else\n*v = 1;\n#endif\n}}\n"


class OneSource:
    def __init__(self, root, files, targets="8.0;8.6", *, compiler=None, env=None, **settings):
        self.root = write(root, {"pyproject.toml": pyproject({"targets": targets, **settings}), **files})
        self.source = next(iter(files))
        self.compiler = compiler or toolchains.nvcc("13.0")
        self.env = env or {}
        self.object = root / "k.o"

    def compile(self, *options, launcher=(), env=None, ok=True):
        command = (*launcher, self.compiler, *options, "-c", self.source, "-o", "k.o")
        return archbuild("compile", *command, cwd=self.root, env=self.env | (env or {}), ok=ok)

    def afresh(self, *options, **named):
        self.object.unlink(missing_ok=True)
        return self.compile(*options, **named)

    def stored_words(self, *candidates):
        """Those of some four-letter words that the machine code stores, by the vendor's disassembler."""
        if self.source.endswith(".hip"):
            listing = "".join(text for _, text in binaries.amd_code(self.object))
        else:
            listing = binaries.cuobjdump(self.object, "-sass")
        return [word for word in candidates if hex(int.from_bytes(word.encode(), "little")) in listing]

    @property
    def record(self):
        return json.loads((self.root / "k.o.archbuild.json").read_text())


def front_ends_used(log):
    """For each image of the last compile in a debug log, the architecture whose PTX it was made from."""
    command = [line for line in log.splitlines() if "Running" in line and " -MD " in line][-1]
    return {image: int(number) for number, image in re.findall(r"arch=compute_(\d+)[af]?,code=(\w+)", command)}
