"""Libraries and wheels that archbuild did not build."""

import hashlib
import zipfile

from support import toolchains
from support.projects import run, write


def scaling(name, condition="1", factor="2"):
    """A kernel and its launcher. It has a body only where the condition holds."""
    body = f"#if {condition}\nv[threadIdx.x] *= {factor};\n#endif\n"
    return f"__global__ void {name}(float *v) {{\n{body}}}\nvoid launch_{name}(float *v) {{ {name}<<<1, 1>>>(v); }}\n"


class Libraries:
    """Compiles each source once for each list of images."""

    def __init__(self, directory):
        self._directory = directory

    def link(self, path, *parts, toolkit="13.0", options=(), name="k.cu"):
        """Each part is a source's text, and its images, such as "sm_80 compute_80"."""
        objects = [self._compile(text, images, toolkit, options, name) for text, images in parts]
        path.parent.mkdir(parents=True, exist_ok=True)
        run("c++", "-shared", "-Wl,--allow-multiple-definition", *objects, "-o", path)
        return path

    def _compile(self, text, images, toolkit, options, name):
        directory = self._directory / hashlib.sha256(repr([text, images, toolkit, options, name]).encode()).hexdigest()
        if not (directory / "k.o").exists():
            write(directory, {name: text})
            codes = [f"-gencode=arch=compute_{image.partition('_')[2]},code={image}" for image in images.split()]
            command = (toolchains.nvcc(toolkit), "-Xcompiler=-fPIC", *codes, *options, "-c", directory / name)
            run(*command, "-o", "k.o", cwd=directory)
        return directory / "k.o"


def pack(directory, metadata=None):
    """A wheel beside the directory, with its files and these in its `.dist-info`."""
    wheel = directory.with_name(f"{directory.name}-1-py3-none-linux_x86_64.whl")
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(each for each in directory.rglob("*") if each.is_file()):
            archive.write(path, path.relative_to(directory))
        for name, text in {"WHEEL": "Wheel-Version: 1.0\n", **(metadata or {})}.items():
            archive.writestr(f"demo-1.dist-info/{name}", text)
    return wheel
