"""What a release job needs: one compile for all Pythons, and the same bytes from every clean build."""

import shutil
import sys

import pytest
from support import binaries, toolchains
from support.caches import started_cache
from support.extensions import library_in
from support.hip import HEADER
from support.plans import pyproject
from support.projects import kernel, run, write

READS_PYTHON = "#include <Python.h>\n" + kernel("version").replace("= 1;", "= 0x7000 + PY_MINOR_VERSION;")
# nvcc names a file after its process id if the file defines no external function.
WITHOUT_SYMBOLS = "namespace { __global__ void k(int *p) { *p = 1; } }\nstatic int n = (k<<<1, 1>>>(&n), 0);\n"
BACKENDS = {"setuptools": "setuptools.build_meta", "cmake": "scikit_build_core.build"}


def write_project(root, system, files, targets):
    table = f'[project]\nname = "demo"\nversion = "1"\n{pyproject({"targets": targets})}'
    extension = f"Extension('k', {list(files)}, include_dirs=[*filter(None, [os.environ.get('HEADERS')])])"
    setup = f"import os\nfrom setuptools import *\nsetup(packages=[], ext_modules=[{extension}])"
    lists = f"""
        cmake_minimum_required(VERSION 3.25)
        project(demo LANGUAGES CXX)
        find_package(archbuild REQUIRED)
        archbuild_enable_language()
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        python_add_library(k MODULE {" ".join(files)} WITH_SOABI)
        target_include_directories(k PRIVATE $ENV{{HEADERS}})
        archbuild_apply(k)
        install(TARGETS k DESTINATION .)
    """
    script = {"setup.py": setup} if system == "setuptools" else {"CMakeLists.txt": lists}
    return write(root, {"pyproject.toml": table, **script, **files})


def wheel_of(root, system, python, environ):
    code = f"import {BACKENDS[system]} as backend; print(backend.build_wheel('dist'))"
    return root / "dist" / run(python, "-c", code, cwd=root, env=environ).stdout.split()[-1]


@pytest.mark.parametrize(
    ("system", "name"),
    [
        ("setuptools", "ccache"),
        ("cmake", "ccache"),
        pytest.param("setuptools", "sccache", marks=pytest.mark.slow),
        pytest.param("cmake", "sccache", marks=pytest.mark.slow),
    ],
)
def test_only_what_reads_python_h_is_compiled_for_each_python(tmp_path, two_pythons, system, name):
    root = write_project(tmp_path / "p", system, {"plain.cu": kernel("plain"), "version.cu": READS_PYTHON}, "8.0")
    counts = []
    with started_cache(name) as cache:
        environ = cache.env | {"ARCHBUILD_LAUNCHER": cache.program, "CUDA_HOME": toolchains.cuda_home("13.0")}
        for python, minor in zip(two_pythons(), (10, 13), strict=True):
            library = library_in(wheel_of(root, system, python, environ), tmp_path / str(minor))
            assert hex(0x7000 + minor) in binaries.sass(library, "sm_80")
            counts.append(cache.hits_and_misses())
    # sccache counts each of nvcc's steps.
    assert counts == [(0, 2), (1, 1)] or (name == "sccache" and counts[1][0] and counts[1][1] <= counts[0][1] / 2)


@pytest.mark.parametrize(
    ("system", "platform"),
    [("setuptools", "cuda"), ("cmake", "cuda"), ("setuptools", "hip")],
)
def test_two_clean_builds_give_the_same_wheel(tmp_path, system, platform):
    source = '#include <lib.h>\nextern "C" const char *path() { return where(); }\n' + kernel("a")
    if platform == "cuda":
        files, targets = {"a.cu": source, "b.cu": WITHOUT_SYMBOLS}, "8.0"
        environ = {"CUDA_HOME": toolchains.cuda_home("13.0")}
    else:
        files, targets = {"a.hip": HEADER + source, "b.hip": HEADER + WITHOUT_SYMBOLS}, "gfx90a"
        environ = toolchains.new_clang_for_hip()
    root = write_project(tmp_path / "p", system, files, targets)
    wheels = []
    for isolated in ("first", "second"):
        # pip installs the build's requirements into a new directory each time.
        site = tmp_path / isolated / "site-packages"
        write(site, {"lib/include/lib.h": "inline const char *where() { return __FILE__; }", "lib-1.dist-info/x": ""})
        environ |= {"SOURCE_DATE_EPOCH": 1700000000, "HEADERS": site / "lib/include"}
        shutil.rmtree(root / "build", ignore_errors=True)
        wheels.append(wheel_of(root, system, sys.executable, environ).read_bytes())
    assert wheels[0] == wheels[1]
