"""What a binary holds, according to the vendors' own tools."""

import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from support import toolchains


def cuobjdump(path, *options, old=False, cwd=None):
    tool = toolchains.cuobjdump(old=old)
    environ = os.environ | {"PATH": f"{tool.parent}:{os.environ['PATH']}"}
    return subprocess.run([tool, *options, path], env=environ, cwd=cwd, capture_output=True, text=True).stdout


def _sections(text):
    for kind, body in re.findall(r"Fatbin (elf|ptx) code:(.*?)(?=Fatbin \w+ code:|\Z)", text, re.DOTALL):
        arch = re.search(r"arch = sm_(\w+)", body)[1]
        yield f"{'sm' if kind == 'elf' else 'compute'}_{arch}", body


def images(path):
    return {image for image, _ in _sections(cuobjdump(path))}


def image_counts(path, *, old=False):
    """By its listing, which names an `f` image as a plain one."""
    found = re.findall(r"sm_(\w+)\.(cubin|ptx)$", cuobjdump(path, "-lelf", "-lptx", old=old), re.MULTILINE)
    return Counter(f"{'sm' if kind == 'cubin' else 'compute'}_{arch}" for arch, kind in found)


def images_by_kernel(path, *kernels):
    """For each named kernel, the images that hold code for it."""
    sections = list(_sections(cuobjdump(path, "-res-usage", "-ptx")))
    return {
        kernel: {image for image, body in sections if re.search(rf"(Function|\.entry) \S*?\d{kernel}(?![a-z_])", body)}
        for kernel in kernels
    }


def amd_code(path, *, disassemble=True):
    """For each code object, its target and its disassembly."""
    objdump = toolchains.program("llvm-objdump-22")
    with tempfile.TemporaryDirectory() as directory:
        # It writes the code objects beside its input.
        copy = shutil.copy(path, Path(directory, "binary"))
        subprocess.run([objdump, "--offloading", copy], capture_output=True, check=True)
        return [
            (
                part.name.partition("--")[2],
                disassemble and subprocess.run([objdump, "-d", part], capture_output=True, text=True).stdout,
            )
            for part in sorted(Path(directory).glob("binary.*amdhsa*"))
        ]


def amd_images_by_kernel(path, *kernels):
    code = amd_code(path)
    return {kernel: {name for name, text in code if re.search(rf"\d{kernel}(?![a-z_])", text)} for kernel in kernels}


def sass_by_image(path):
    found = defaultdict(str)
    for name, body in _sections(cuobjdump(path, "-sass")):
        found[name] += body
    return found


def sass(path, image):
    return sass_by_image(path)[image]
