"""archbuild's own time and memory: planning, configuring and inspecting."""

import os
import random
import shutil
import sys
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from builds import nvcc
from corpora import BY_HAND, TARGETS
from measure import Cost, Job, Row, Runs, in_turn, interleaved, run
from support import toolchains
from support.projects import kernel, script, write

import archbuild
from archbuild.binaries.bounded import Window
from archbuild.binaries.elf import read_elf

_ARCHBUILD = (sys.executable, "-m", "archbuild")


def _project(directory: Path, count: int, *, all_declare: bool = False) -> Path:
    """Each file is about 4 kB. One in ten is in a group, and one in five declares by comment, unless all do."""
    needs = [*filter(None, BY_HAND)] * 5 if all_declare else [*BY_HAND, *[""] * 15]
    files = {
        f"csrc/d{n % 10}/k{n}.cu": "// A line of a licence header, to be skipped.\n" * 80
        + kernel(f"k{n}", needs[n % 20] and f"needs: {needs[n % 20]}")
        for n in range(count)
    }
    table = f'[tool.archbuild]\ntargets = "{TARGETS}"\n'
    table += 'kernels.copies = { sources = "csrc/d9/*.cu", needs = "cp_async" }\n'
    lists = (
        "cmake_minimum_required(VERSION 3.25)\nproject(k LANGUAGES CUDA)\nfind_package(archbuild CONFIG REQUIRED)\n"
        "file(GLOB_RECURSE sources csrc/*.cu)\nadd_library(k SHARED ${sources})\narchbuild_apply(k)\n"
    )
    setup = (
        "import glob, setuptools\nsetuptools.setup(ext_modules=[setuptools.Extension('k', glob.glob('csrc/*/*.cu'))])"
    )
    return write(directory / str(count), {**files, "pyproject.toml": table, "CMakeLists.txt": lists, "setup.py": setup})


def planning(directory: Path) -> Iterator[Row]:
    small, large = _project(directory, 1000), _project(directory, 10_000)
    write(directory, {"empty.cu": "__global__ void k() {}\n"})
    environ = {"CUDACXX": nvcc()}

    def plan(project: Path, *options: str) -> Cost:
        return run(*_ARCHBUILD, "plan", *options, cwd=project, env=environ)

    empty = partial(run, nvcc(), "-c", "empty.cu", cwd=directory)
    table, as_json, compiled, many = in_turn(
        15, [partial(plan, small), partial(plan, small, "--json"), empty, partial(plan, large)]
    )
    yield Row("`plan`, 1,000 files", "`nvcc -c` of an empty kernel", table.seconds, compiled.seconds, goal=0.4)
    yield Row("`plan --json`, 1,000 files", "`nvcc -c` of an empty kernel", as_json.seconds, compiled.seconds, goal=0.4)
    yield Row("`plan`, 10,000 files", "1,000 files", many.seconds, table.seconds, goal=10)
    yield Row("`plan`, 10,000 files, memory", "1,000 files", many.mebibytes, table.mebibytes, "MiB", goal=10)


def generating(directory: Path) -> Iterator[Row]:
    """Everything up to the first compile, for projects in which every file declares."""
    large, small = (_project(directory, count, all_declare=True) for count in (5000, 500))
    environ = {"CUDACXX": nvcc()}
    # The build stops as soon as it has written its ninja file.
    mock = script(directory / "bin/ninja", "exit 1").parent

    def with_cmake(project: Path) -> Cost:
        shutil.rmtree(project / "build", ignore_errors=True)
        found = (f"-Darchbuild_ROOT={Path(archbuild.__file__).parent}", f"-DARCHBUILD_PYTHON={sys.executable}")
        return run(toolchains.cmake("newest"), "-GNinja", "-Bbuild", *found, cwd=project, env=environ)

    def with_setuptools(project: Path) -> Cost:
        shutil.rmtree(project / "build", ignore_errors=True)
        until_ninja = '! "$0" setup.py build_ext && ls build/*/archbuild/build.ninja'
        path = {"PATH": f"{mock}{os.pathsep}{os.environ['PATH']}"}
        return run("sh", "-c", until_ninja, sys.executable, cwd=project, env=environ | path)

    for name, generate in {"CMake": with_cmake, "setuptools": with_setuptools}.items():
        more, fewer = in_turn(5, [partial(generate, large), partial(generate, small)])
        measure = f"Generating the build of 5,000 declaring files, {name}"
        yield Row(measure, "500 files", more.seconds, fewer.seconds, goal=12)
        yield Row(f"{measure}, memory", "500 files", more.mebibytes, fewer.mebibytes, "MiB", goal=12)


def inspecting(directory: Path) -> Iterator[Row]:
    library = toolchains.torch() / "torch/lib/libtorch_cuda.so"
    sides = [
        partial(run, *_ARCHBUILD, "inspect", "--json", library),
        partial(run, toolchains.cuobjdump(), "-lelf", "-lptx", library),
    ]
    ours, theirs = in_turn(5, sides)
    yield Row("`inspect`, libtorch_cuda.so", "`cuobjdump -lelf -lptx`", ours.seconds, theirs.seconds, goal=1 / 25)
    yield Row("`inspect`, libtorch_cuda.so, memory", "The allowance", ours.mebibytes, [200], "MiB", goal=1)

    yield from _reading_kernels(library, directory / "cubins")

    wheel = toolchains.torch_wheel()
    with zipfile.ZipFile(wheel) as archive:
        libraries = [name for name in archive.namelist() if ".so" in Path(name).suffixes]
    unzip = "import sys, zipfile; zipfile.ZipFile(sys.argv[1]).extractall(sys.argv[2], sys.argv[3:])"
    sides = [
        partial(run, *_ARCHBUILD, "inspect", "--json", wheel),
        partial(run, sys.executable, "-c", unzip, wheel, directory, *libraries),
    ]
    ours, theirs = in_turn(5, sides)
    yield Row("`inspect`, torch's wheel", "Unzipping its libraries", ours.seconds, theirs.seconds, goal=1.3)
    yield Row("`inspect`, torch's wheel, memory", "The allowance", ours.mebibytes, [200], "MiB", goal=1)


def _reading_kernels(library: Path, directory: Path) -> Iterator[Row]:
    """nvdisasm would take an hour over the whole library, so the two are compared on a sample of its cubins."""
    directory.mkdir()
    with library.open("rb") as file:
        entries = [
            entry for fatbin in read_elf(Window(file, 0, library.stat().st_size)).fatbins for entry in fatbin.entries
        ]
        for number, entry in enumerate(random.Random(0).sample(entries, 50)):
            assert entry.payload
            (directory / f"{number}.cubin").write_bytes(entry.payload.whole())
    each_in_turn = 'for cubin in "$1"/*; do "$0" --print-code --no-dataflow "$cubin" >/dev/null || exit; done'
    (ours,) = in_turn(5, [partial(run, *_ARCHBUILD, "inspect", "--kernels", "--json", directory)])
    theirs = Runs([run("sh", "-c", each_in_turn, toolchains.nvdisasm(), directory)])
    yield Row("`inspect --kernels`, 50 of its cubins", "nvdisasm", ours.seconds, theirs.seconds, goal=1 / 50)


def comparing(directory: Path) -> Iterator[Row]:
    """`diff` reads both sides in full even if they are equal, so one library serves as both."""
    library = toolchains.torch() / "torch/lib/libtorch_cuda.so"
    peer = {"PYTHONPATH": toolchains.from_pypi("cubloaty", "cubloaty==0.2.0b1")}
    peer["PATH"] = f"{toolchains.cuobjdump().parent}:{os.environ['PATH']}"
    sides = [
        partial(Job, *_ARCHBUILD, "size", library),
        partial(Job, peer["PYTHONPATH"] / "bin/cubloaty", library, cwd=directory, env=peer),
        partial(Job, *_ARCHBUILD, "inspect", "--kernels", library),
        partial(Job, *_ARCHBUILD, "diff", library, library),
    ]
    size, cubloaty, kernels, diff = interleaved(3, sides)
    yield Row("`size`, libtorch_cuda.so", "cubloaty 0.2.0b1", size.seconds, cubloaty.seconds, goal=0.6)
    yield Row("`diff`, libtorch_cuda.so", "`inspect --kernels` of it", diff.seconds, kernels.seconds, goal=2.2)
    for name, runs in {"size": size, "inspect --kernels": kernels}.items():
        yield Row(f"`{name}`, libtorch_cuda.so, memory", "The allowance", runs.mebibytes, [500], "MiB", goal=1)
