"""What a binary holds, according to NVIDIA's own tools."""

import os
import re
import subprocess

from support import toolchains


def cuobjdump(path, *options):
    tool = toolchains.cuobjdump()
    environ = os.environ | {"PATH": f"{tool.parent}:{os.environ['PATH']}"}
    return subprocess.run([tool, *options, path], env=environ, capture_output=True, text=True).stdout


def _sections(text):
    for kind, body in re.findall(r"Fatbin (elf|ptx) code:(.*?)(?=Fatbin \w+ code:|\Z)", text, re.DOTALL):
        arch = re.search(r"arch = sm_(\w+)", body)[1]
        yield f"{'sm' if kind == 'elf' else 'compute'}_{arch}", body


def images(path):
    return {image for image, _ in _sections(cuobjdump(path))}


def images_by_kernel(path, *kernels):
    """For each named kernel, the images that hold code for it."""
    sections = list(_sections(cuobjdump(path, "-res-usage", "-ptx")))
    return {
        kernel: {image for image, body in sections if re.search(rf"(Function|\.entry) \S*?\d{kernel}(?![a-z_])", body)}
        for kernel in kernels
    }


def sass(path, image):
    return "".join(body for name, body in _sections(cuobjdump(path, "-sass")) if name == image)
