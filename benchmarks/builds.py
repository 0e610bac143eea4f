"""Clean builds: under CMake against one list and against hand-written flags, and under setuptools against torch."""

import re
import shutil
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from corpora import BASE, BY_HAND, ONE_LIST, TARGETS, Corpus
from measure import Job, Row, interleaved
from support import binaries, toolchains
from support.projects import write

from archbuild.hardware.gpus import nvidia_gpu
from archbuild.hardware.images import CudaImage, pick
from archbuild.machine.resources import usable_cores

_PYPROJECT = """
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "corpus"
version = "1"
[tool.scikit-build]
build-dir = "build"
"""
_TABLE = f'[tool.archbuild]\ntargets = "{TARGETS}"\n'
_WITH_ARCHBUILD = "find_package(archbuild CONFIG REQUIRED)\narchbuild_apply(k)"
_GPUS = (75, 80, 86, 89, 90, 100, 103, 120, 121)


@cache
def nvcc() -> Path:
    return toolchains.linkable_nvcc("13.0")


def _gencode(architectures: tuple[str, ...]) -> str:
    return ";".join(f"-gencode=arch=compute_{name},code=sm_{name}" for name in architectures)


def _tensor_instructions(directory: Path) -> dict[tuple[str, int], set[str]]:
    """For each file and GPU, those in the image that the GPU picks, by cuobjdump."""
    found = {}
    for compiled in directory.glob("build/**/*.cu.o"):
        code = binaries.sass_by_image(compiled)
        images = {CudaImage(int(name[3:].rstrip("af")), name.lstrip("sm_0123456789")): name for name in code}
        for gpu in _GPUS:
            picked = pick(images, nvidia_gpu(gpu))
            if picked and (instructions := set(re.findall(r"\b[A-Z]*MMA\b", code[images[picked]]))):
                found[compiled.name, gpu] = instructions
    return found


def _with_cmake(directory: Path, files: dict[str, str], corpus: Corpus, architectures: str) -> Job:
    """A clean build of a wheel. `architectures` are the lines of CMake that choose the images."""
    lists = (
        "cmake_minimum_required(VERSION 3.25)\nproject(corpus LANGUAGES CXX CUDA)\n"
        f"add_library(k MODULE {' '.join(files)})\n"
        f"target_compile_options(k PRIVATE {' '.join(corpus.options)})\n"
        # The examples are programs, and each has globals of the same names.
        "target_link_options(k PRIVATE LINKER:--allow-multiple-definition)\ninstall(TARGETS k DESTINATION .)\n"
    )
    shutil.rmtree(directory, ignore_errors=True)
    write(directory, {**files, "CMakeLists.txt": lists + architectures, "pyproject.toml": _PYPROJECT + _TABLE})
    environ = {"CUDACXX": nvcc(), "CMAKE_BUILD_PARALLEL_LEVEL": usable_cores()}
    return Job(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=directory, env=environ)


def under_cmake(corpus: Corpus, directory: Path, rounds: int, slow_peers: bool) -> Iterator[Row]:
    def per_file(flags: dict[str, tuple[str, ...]]) -> str:
        lines = (
            f'set_source_files_properties({name} PROPERTIES COMPILE_OPTIONS "{_gencode(each)}")'
            for name, each in flags.items()
        )
        return "\n".join(["set_target_properties(k PROPERTIES CUDA_ARCHITECTURES OFF)", *lines])

    sides = {
        "archbuild": _WITH_ARCHBUILD,
        "hand-written flags": per_file({name: BY_HAND[need] for name, (need, _) in corpus.files.items()}),
        "one list": per_file(dict.fromkeys(corpus.files, ONE_LIST)),
    }

    files = {name: text for name, (_, text) in corpus.files.items()}
    if not slow_peers:
        del sides["one list"]
    jobs = [partial(_with_cmake, directory / side, files, corpus, sides[side]) for side in sides]
    ours, by_hand, *slow = interleaved(rounds, jobs)
    found = [_tensor_instructions(directory / side) for side in sides]
    if any(each != found[0] for each in found) or len({name for name, _ in found[0]}) != len(corpus.special):
        sys.exit(f"The builds differ in their tensor-core instructions: {found}")
    sizes = [[next((directory / side).glob("dist/*.whl")).stat().st_size / 2**20] for side in sides]
    measure = f"Clean CMake build, {corpus.name}"
    if slow_peers:
        yield Row(measure, "One list", ours.seconds, slow[0].seconds, goal=0.5 if corpus.is_real else None)
    yield Row(measure, "Hand-written flags", ours.seconds, by_hand.seconds, goal=1.02 if corpus.is_real else 1.05)
    yield Row("The same, CPU time", "Hand-written flags", ours.cpu_seconds, by_hand.cpu_seconds)
    if slow_peers:
        yield Row(f"Wheel size, {corpus.name}", "One list", sizes[0], sizes[2], "MiB")
    yield Row(f"Wheel size, {corpus.name}", "Hand-written flags", sizes[0], sizes[1], "MiB")


def with_a_dominant_file(corpus: Corpus, directory: Path, rounds: int, slow_peers: bool) -> Iterator[Row]:
    files = {**corpus.ordinary, "z_dominant.cu": corpus.dominant}
    # torch's macros would take operators from CUTLASS's half type.
    undone = [
        f"-U__CUDA_NO_{name}__"
        for name in ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")
    ]
    # Not as options: torch drops its whole list when one of those holds the letters "arch", as a path may.
    directories = [option[2:] for option in corpus.options if option.startswith("-I")]
    options = [
        "-O3",
        "-DNDEBUG",
        "-std=c++20",
        *undone,
        *(each for each in corpus.options if each[2:] not in directories),
    ]
    extension = (
        f"('ext', {list(files)}, include_dirs={directories}, extra_compile_args={{'cxx': [], 'nvcc': {options}}})"
    )
    with_torch = f"setup(ext_modules=[CUDAExtension{extension}], cmdclass={{'build_ext': BuildExtension}})"
    imports = "from torch.utils.cpp_extension import BuildExtension, CUDAExtension\n"
    sides = {
        "torch": imports + with_torch,
        "torch hook": f"{imports}from archbuild.hooks.torch import BuildExtension\n{with_torch}",
        "setuptools hook": f"setup(ext_modules=[Extension{extension}])",
    }
    environ = {"PYTHONPATH": toolchains.torch(), "CUDA_HOME": nvcc().parents[1], "TORCH_CUDA_ARCH_LIST": TARGETS}
    environ["TORCH_NO_COMPILER_WRAPPER"] = "1"

    def with_setuptools(side: str) -> Job:
        shutil.rmtree(directory / side, ignore_errors=True)
        setup = f"from setuptools import Extension, setup\n{sides[side]}"
        write(directory / side, {**files, "setup.py": setup, "pyproject.toml": "" if side == "torch" else _TABLE})
        return Job(sys.executable, "setup.py", "build_ext", "--inplace", cwd=directory / side, env=environ)

    def build(side: str) -> Job:
        return with_setuptools(side) if side in sides else _with_cmake(directory / side, files, corpus, _WITH_ARCHBUILD)

    hooks = ["torch hook", "setuptools hook", "CMake hook"]
    names = ["torch", *hooks] if slow_peers else hooks
    results = dict(zip(names, interleaved(rounds, [partial(build, side) for side in names]), strict=True))
    for side in names:
        if binaries.image_counts(next((directory / side).rglob("*.so"))) != {f"sm_{name}": len(files) for name in BASE}:
            sys.exit(f"{side} built other images")
    for name in hooks:
        runs = results[name]
        measure = f"One dominant file, {corpus.name}, {name}"
        if slow_peers and name in sides:
            goal = 0.7 if corpus.is_real else None
            yield Row(measure, "torch's `BuildExtension`", runs.seconds, results["torch"].seconds, goal=goal)
        spread_over_cores = [seconds / usable_cores() for seconds in runs.cpu_seconds]
        goal = 1.1 if corpus.is_real else None
        yield Row(measure, "Its CPU seconds over cores", runs.seconds, spread_over_cores, goal=goal)
