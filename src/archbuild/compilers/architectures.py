"""Works out the images that somebody else's compile command asks for."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from archbuild.compilers.database import Entry
from archbuild.compilers.launcher import split_launcher
from archbuild.compilers.options import Options, Role
from archbuild.compilers.syntax import CLANG, NVCC
from archbuild.hardware.images import AMD_NAME, AmdImage, CudaImage, Image
from archbuild.model.project import GPU_SUFFIXES, HOST_SUFFIXES

_CUDA_NAME = re.compile(r"\b(sm|compute|lto)_([1-9][0-9]{1,2})([af]?)\b")


@dataclass(frozen=True)
class GpuEntry:
    """An entry of a compile_commands.json that compiles CUDA or HIP."""

    entry: Entry
    options: Options

    @classmethod
    def of(cls, entry: Entry) -> "GpuEntry | None":
        """A database also has host compiles, and may have links and nvcc's own steps."""
        if not entry.command or not entry.file.endswith((*GPU_SUFFIXES, *HOST_SUFFIXES, ".cuh")):
            return None
        program, *arguments = split_launcher(entry.command).arguments
        is_nvcc = "nvcc" in os.path.basename(program)
        options = (NVCC if is_nvcc else CLANG).parse(arguments, entry.directory)
        if language := options.last(Role.LANGUAGE):
            return cls(entry, options) if language.value in ("cu", "cuda", "hip") else None
        names_a_gpu = any(re.search("sm_|compute_|gfx", option.value) for option in options.find(Role.ARCHITECTURE))
        return cls(entry, options) if entry.file.endswith(GPU_SUFFIXES) or (names_a_gpu and not is_nvcc) else None

    @property
    def is_for_amd(self) -> bool:
        return any("gfx" in option.value for option in self.options.find(Role.ARCHITECTURE))

    def images(self, of_keyword: Callable[[str], Iterable[Image]]) -> frozenset[Image]:
        """Empty if it leaves the choice to the compiler. `of_keyword` answers for any other value, such as `all`."""
        return _images_of(self.options, of_keyword)


def _images_of(options: Options, of_keyword: Callable[[str], Iterable[Image]]) -> frozenset[Image]:
    """https://docs.nvidia.com/cuda/cuda-compiler-driver-nvcc/#options-for-steering-gpu-code-generation"""
    images: set[Image] = set()
    architecture = ""
    codes: list[str] = []
    for option in options.find(Role.ARCHITECTURE):
        name = option.arguments[0].partition("=")[0].lstrip("-")
        if name in ("generate-code", "gencode"):
            virtual = re.search(r"arch=(\w+)", option.value)
            images.update(_codes(re.sub(r"arch=\w+", "", option.value), virtual[1] if virtual else ""))
        elif name in ("gpu-architecture", "arch"):
            architecture = option.value
        elif name in ("gpu-code", "code"):
            codes.append(option.value)
        elif name.startswith("no-"):
            images = set() if option.value == "all" else images.difference(_clangs(option.value, of_keyword))
        else:
            images.update(_clangs(option.value, of_keyword))

    if codes:
        images.update(_codes(",".join(codes), architecture))
    elif named := list(_codes(architecture)):
        # nvcc's shorthand adds the image's PTX, and to an `a` or `f` image the plain PTX too.
        images.update([named[0], replace(named[0], ptx=True)])
        images.update([] if named[0].ptx else [CudaImage(named[0].number, ptx=True)])
    elif architecture:
        images.update(of_keyword(architecture))

    ptx_of = [each.partition("=")[2] for each in options.expanded().arguments if each.startswith("--cuda-include-ptx=")]
    with_ptx = [image for image in images if isinstance(image, CudaImage) and {"all", str(image)}.intersection(ptx_of)]
    return frozenset(images.union(replace(image, ptx=True) for image in with_ptx))


def _codes(text: str, virtual: str = "") -> Iterator[CudaImage]:
    """SASS that is made from `compute_100f` has that suffix, even where it is spelt `sm_100`."""
    inherited = "f" if virtual.endswith("f") else ""
    for kind, number, suffix in _CUDA_NAME.findall(text):
        yield CudaImage(int(number), suffix or inherited, ptx=kind == "compute")


def _clangs(text: str, of_keyword: Callable[[str], Iterable[Image]]) -> Iterator[Image]:
    for entry in text.split(","):
        gpu_target, *modes = entry.split(":")
        if re.fullmatch(AMD_NAME, gpu_target):
            yield AmdImage(gpu_target, tuple(sorted(modes)))
        else:
            yield from list(_codes(entry)) or of_keyword(entry)
