"""What `tune` costs and saves on real torch extensions, and what a compile cache saves over five Pythons."""

import re
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import corpora
from builds import nvcc
from measure import Job, Row, Runs, interleaved, run
from support import binaries, toolchains
from support.caches import started_cache
from support.extensions import MODULE, library_in
from support.installs import Environment
from support.projects import REPOSITORY, archbuild, write

from archbuild.machine.resources import usable_cores

_GPUS = ("7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "12.0")
_PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
_GSPLAT_FILES = 10
_SETUP = """
import os
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
{hook}
extension = CUDAExtension("ext", {sources}, include_dirs=list(map(os.path.abspath, {directories})),
    extra_compile_args={{"cxx": [], "nvcc": {options}}})
setup(name="bench", py_modules=[], ext_modules=[extension], cmdclass={{"build_ext": BuildExtension}})
"""
_HAND = "Hand-written flags"


class _Extension:
    """Copies of a torch extension: `hand` has a -gencode for each GPU, and `tuned` has archbuild."""

    def __init__(self, directory: Path, sources: list[str], directories: list[str], options: list[str]) -> None:
        """Its files are in the subdirectory `hand` already."""
        self.directory = directory
        shutil.copytree(directory / "hand", directory / "tuned")
        numbers = [gpu.replace(".", "") for gpu in _GPUS]
        by_hand = [*(f"-gencode=arch=compute_{n},code=sm_{n}" for n in numbers), f"--threads={usable_cores()}"]
        # torch's own wheels of the toolkit have the headers of cuBLAS and cuSPARSE.
        directories = [*directories, str(toolchains.torch() / "nvidia/cu13/include")]
        setup = partial(_SETUP.format, sources=sorted(sources), directories=directories)
        write(directory / "hand", {"setup.py": setup(hook="", options=[*options, *by_hand])})
        hook = "from archbuild.hooks.torch import BuildExtension"
        table = f"[tool.archbuild]\ntargets = {list(_GPUS)}\n"
        write(directory / "tuned", {"setup.py": setup(hook=hook, options=options), "pyproject.toml": table})
        self._environ = {"PYTHONPATH": toolchains.torch(), "CUDA_HOME": nvcc().parents[1]}
        self._environ |= {"TORCH_NO_COMPILER_WRAPPER": 1, "XDG_CACHE_HOME": directory / "cache"}

    def tuning(self, *options: str) -> Callable[[], Job]:
        command = (sys.executable, "-m", "archbuild", "tune", *options)
        return partial(Job, *command, cwd=self.directory / "tuned", env=self._environ)

    def building(self, side: str) -> Callable[[], Job]:
        jobs = {} if side == "tuned" else {"MAX_JOBS": usable_cores()}
        command = (sys.executable, "setup.py", "build_ext", "--inplace")
        return partial(Job, *command, cwd=self.directory / side, env=self._environ | jobs)

    def compare(self, *sides: str) -> None:
        _stop_unless_same([next((self.directory / side).glob("*.so")) for side in sides])
        # The steps that set the floor.
        print(archbuild("timings", cwd=self.directory / "tuned").stdout, file=sys.stderr)


def _alone(job: Callable[[], Job]) -> Runs:
    return Runs([job().finish()])


def torch_cluster(directory: Path, most_files: int | None) -> Iterator[Row]:
    run("tar", "-xf", toolchains.torch_cluster_sdist(), "--one-top-level=sdist", cwd=directory)
    (csrc,) = directory.glob("sdist/*/csrc")
    names = sorted(path.name for path in csrc.glob("cuda/*.cu"))
    sources = [f"csrc/cuda/{name}" for name in names[:most_files]]
    left_out = shutil.ignore_patterns("*.cpp", *names[len(sources) :])
    shutil.copytree(csrc, directory / "hand/csrc", ignore=left_out)
    extension = _Extension(directory, sources, ["csrc"], ["-O2", "--expt-relaxed-constexpr"])
    # Not interleaved, since a stopped compile of torch/torch.h keeps its gigabytes.
    search = _alone(extension.tuning("--fix"))
    sharing = _alone(extension.tuning("--write"))
    shutil.copytree(directory / "tuned/csrc", directory / "headers/csrc")
    shutil.copy(directory / "hand/setup.py", directory / "headers")
    ours, headers, theirs = (_alone(extension.building(side)) for side in ("tuned", "headers", "hand"))
    extension.compare("tuned", "headers", "hand")
    yield Row("Clean build, torch-cluster, lighter headers and sharing", _HAND, ours.seconds, theirs.seconds, goal=0.25)
    yield Row("Lighter headers alone, with hand-written flags", _HAND, headers.seconds, theirs.seconds)
    yield Row("Sharing, on top of that", "Lighter headers alone", ours.seconds, headers.seconds)
    yield Row("`tune --fix`, torch-cluster", "One untuned build", search.seconds, theirs.seconds)
    yield Row("`tune --write` after it", "One untuned build", sharing.seconds, theirs.seconds)


def gsplat(directory: Path, most_files: int | None) -> Iterator[Row]:
    """Its smallest CUDA files. They have light headers already, so all that they gain is from sharing."""
    with zipfile.ZipFile(toolchains.gsplat_wheel()) as wheel:
        files = [file for file in wheel.infolist() if file.filename.startswith("gsplat/cuda/")]
        by_size = [file.filename for file in sorted(files, key=lambda file: file.file_size)]
        sources = [name for name in by_size if name.endswith(".cu")][:_GSPLAT_FILES][:most_files]
        wheel.extractall(directory / "hand", [name for name in by_size if name in sources or not name.endswith(".cu")])
    directories = [f"gsplat/cuda/{name}" for name in ("include", "csrc/third_party/glm")]
    extension = _Extension(directory, sources, directories, ["-O3", "--use_fast_math"])
    shutil.copytree(directory / "hand", directory / "untuned")
    tune, untuned = interleaved(1, [extension.tuning("--write"), extension.building("untuned")])
    ours, theirs = interleaved(1, [extension.building("tuned"), extension.building("hand")])
    extension.compare("tuned", "hand")
    yield Row("Clean build, gsplat, sharing", _HAND, ours.seconds, theirs.seconds, goal=0.5)
    yield Row("`tune --write`, gsplat", "One untuned build", tune.seconds, untuned.seconds, goal=1.2)


def five_pythons(directory: Path) -> Iterator[Row]:
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", directory, cwd=REPOSITORY)
    url = next(directory.glob("*.whl")).as_uri()
    pythons = [
        Environment(directory / version, url, f"archbuild @ {url}", "setuptools", python=toolchains.python(version))
        for version in _PYTHONS
    ]
    files = {name: text for name, (_, text) in corpora.generated().files.items()} | {"module.cpp": MODULE}
    files["setup.py"] = f"from setuptools import *\nsetup(name='k', ext_modules=[Extension('ext', {list(files)})])"
    files["pyproject.toml"] = f"[tool.archbuild]\ntargets = {list(_GPUS)}\n"
    each = 'for python; do "$python" -c "import setuptools.build_meta as b; b.build_wheel(\'dist\')" || exit; done'

    def job(side: str, environ: dict[str, object]) -> Job:
        project = write(directory / side, files)
        interpreters = (environment.python for environment in pythons)
        return Job("sh", "-c", each, "sh", *interpreters, cwd=project, env=environ | {"CUDACXX": nvcc()})

    with started_cache("ccache") as cache:
        cached = cache.env | {"ARCHBUILD_LAUNCHER": cache.program}
        ours, theirs = interleaved(1, [partial(job, "cached", cached), partial(job, "uncached", {})])
    wheels = list(directory.glob("*cached/dist/*.whl"))
    _stop_unless_same([library_in(wheel, directory / f"unpacked-{number}") for number, wheel in enumerate(wheels)])
    yield Row("Wheels for five Pythons, with an empty ccache", "No cache", ours.seconds, theirs.seconds, goal=0.3)


def _stop_unless_same(libraries: Sequence[Path]) -> None:
    first, *others = map(_sass_by_image, libraries)
    if len(first) < len(_GPUS) or not others or any(other != first for other in others):
        sys.exit(f"These differ in their SASS: {libraries}")


def _sass_by_image(library: Path) -> dict[str, list[list[str]]]:
    """The encoded instructions of each function, by cuobjdump. Names are left out, since some hold a file's path."""
    return {
        image: sorted(re.findall(r"/\* (0x[0-9a-f]{16}) \*/", function) for function in text.split("Function : ")[1:])
        for image, text in binaries.sass_by_image(library).items()
    }
