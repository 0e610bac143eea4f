"""The commands that compile: what `init` takes, and what `tune` costs and saves on a real torch extension."""

import re
import shutil
import sys
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from builds import nvcc
from corpora import TARGETS
from measure import Cost, Row, in_turn, run
from support import binaries, toolchains
from support.projects import REPOSITORY, write

from archbuild.machine.resources import usable_cores

_LAST_RELEASE = "6d2fddd"
_ARCHBUILD = (sys.executable, "-m", "archbuild")
_GSPLAT_GPUS = ("7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "12.0")
_GSPLAT_FILES = 10
_GSPLAT_SETUP = """
import os
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
{hook}
directories = [os.path.abspath(f"gsplat/cuda/{{name}}") for name in ("include", "csrc/third_party/glm")]
extension = CUDAExtension("ext", {sources}, include_dirs=directories,
    extra_compile_args={{"cxx": [], "nvcc": {options}}})
setup(name="bench", py_modules=[], ext_modules=[extension], cmdclass={{"build_ext": BuildExtension}})
"""


def inferring(directory: Path) -> Iterator[Row]:
    source, includes = toolchains.cutlass()
    project = write(directory / "project", {"pyproject.toml": ""})
    shutil.copy(source / "examples/58_ada_fp8_gemm/ada_fp8_gemm.cu", project)
    run("git", "-C", REPOSITORY, "archive", "--output", directory / "release.zip", _LAST_RELEASE, "src")
    shutil.unpack_archive(directory / "release.zip", directory / "release")

    def init(name: str, **more: Path) -> Cost:
        write(project, {"pyproject.toml": ""})
        environ = {"CUDACXX": nvcc(), "XDG_CACHE_HOME": directory / "cache", **more}
        cost = run(*_ARCHBUILD, "init", "--write", "--targets", TARGETS, *includes, cwd=project, env=environ)
        if 'needs = ["fp8_mma"]' not in (project / "pyproject.toml").read_text():
            sys.exit(f"{name} proposed another declaration")
        return cost

    sides = [partial(init, "The last release", PYTHONPATH=directory / "release/src")]
    theirs, first, second = in_turn(1, [*sides, partial(init, "The first run"), partial(init, "The second run")])
    yield Row("`init`, CUTLASS's example 58", "The last release", first.seconds, theirs.seconds, goal=0.5)
    yield Row("`init`, the same again", "The last release", second.seconds, theirs.seconds, goal=0.1)


def tuning(directory: Path) -> Iterator[Row]:
    cores = usable_cores()
    options = ["-O3", "--use_fast_math"]
    by_hand = [
        f"-gencode=arch=compute_{name},code=sm_{name}" for name in (gpu.replace(".", "") for gpu in _GSPLAT_GPUS)
    ]
    _write_gsplat(directory / "hand", "", [*options, *by_hand, f"--threads={cores}"])
    _write_gsplat(directory / "tuned", "from archbuild.hooks.torch import BuildExtension", options)
    write(directory / "tuned", {"pyproject.toml": f"[tool.archbuild]\ntargets = {list(_GSPLAT_GPUS)}\n"})
    environ = {"PYTHONPATH": toolchains.torch(), "CUDA_HOME": nvcc().parents[1], "TORCH_NO_COMPILER_WRAPPER": 1}
    environ |= {"MAX_JOBS": cores, "NVCC_THREADS": cores, "XDG_CACHE_HOME": directory / "cache"}

    def build(side: str, **more: str) -> Cost:
        shutil.rmtree(directory / side / "build", ignore_errors=True)
        return run(sys.executable, "setup.py", "build_ext", "--inplace", cwd=directory / side, env=environ | more)

    tune = run(*_ARCHBUILD, "tune", "--write", cwd=directory / "tuned", env=environ)
    without_huge_pages = partial(build, "tuned", GLIBC_TUNABLES="glibc.malloc.hugetlb=0")
    sharing_alone, theirs, ours = in_turn(1, [without_huge_pages, partial(build, "hand"), partial(build, "tuned")])
    code = [_sass_by_image(next((directory / side).glob("*.so"))) for side in ("tuned", "hand")]
    if code[0] != code[1] or len(code[0]) != len(_GSPLAT_GPUS):
        sys.exit("The tuned build has other SASS than the one with hand-written flags")
    yield Row("Clean torch build, gsplat, tuned", "Hand-written flags", ours.seconds, theirs.seconds, goal=0.55)
    yield Row("The same", "Its CPU seconds over cores", ours.seconds, [ours.cpu_seconds[0] / cores])
    yield Row("The same, without huge pages", "Hand-written flags", sharing_alone.seconds, theirs.seconds)
    saved = [theirs.seconds[0] - sharing_alone.seconds[0]]
    yield Row("`tune`, gsplat", "What sharing saves of one clean build", [tune.seconds], saved)


def _write_gsplat(directory: Path, hook: str, options: list[str]) -> None:
    """An extension of gsplat's smallest CUDA files."""
    with zipfile.ZipFile(toolchains.gsplat_wheel()) as wheel:
        files = [file for file in wheel.infolist() if file.filename.startswith("gsplat/cuda/")]
        by_size = [file.filename for file in sorted(files, key=lambda file: file.file_size)]
        sources = [name for name in by_size if name.endswith(".cu")][:_GSPLAT_FILES]
        wheel.extractall(directory, [name for name in by_size if name in sources or not name.endswith(".cu")])
    write(directory, {"setup.py": _GSPLAT_SETUP.format(hook=hook, sources=sorted(sources), options=options)})


def _sass_by_image(library: Path) -> dict[str, list[list[str]]]:
    """The encoded instructions of each function, by cuobjdump. Names are left out, since some hold a file's path."""
    return {
        image: sorted(re.findall(r"/\* (0x[0-9a-f]{16}) \*/", function) for function in text.split("Function : ")[1:])
        for image, text in binaries.sass_by_image(library).items()
    }
