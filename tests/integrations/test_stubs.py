"""if-empty = "stub": the functions of a left-out file link, and throw when they are called."""

import runpy
import sys

import pytest
from support import toolchains
from support.cmake import CMakeProject
from support.extensions import SetuptoolsProject
from support.hip import HEADER
from support.plans import pyproject
from support.projects import archbuild, kernel, run, write
from support.wheels import STRICT

DECLARATIONS = """
void plain(float *);
namespace ns {
template <int N> int gemm(float *);
struct Runner { void run(); };
}
// Every file that uses it has a copy, and no stub may take their place.
template <class T> __attribute__((noinline)) T twice(T value) { return value + value; }
"""
HOPPER = """
#include "h.h"
__global__ void h(float *v) { *v = 1; }
void plain(float *v) { h<<<1, 1>>>(v); }
template <int N> int ns::gemm(float *v) { return twice(int(*v) + N); }
template int ns::gemm<64>(float *);
void ns::Runner::run() {}
extern "C" void for_ctypes() {}
"""
CALLER = """
#include <cstdio>
#include <stdexcept>
#include "h.h"
#define TRY(call) try { call; } catch (const std::runtime_error &error) { std::puts(error.what()); }
extern "C" void run(int one) {
  TRY(plain(nullptr)) TRY(ns::gemm<64>(nullptr)) TRY(ns::Runner().run())
  std::printf("%d\\n", twice(one));
}
"""
FILES = {"h.h": DECLARATIONS, "h.cu": HOPPER, "z.cpp": CALLER}
NAME = 'h "%s" \\ ??/'
TABLE = {"targets": "8.0", "kernels": {NAME: {"sources": "h.cu", "needs": "wgmma", "if-empty": "stub"}}}
THROWN = [f"The {NAME} kernels were not built, since no target has wgmma."] * 3 + ["2"]


def call(library):
    return run(sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1]).run(1)", library).stdout.splitlines()


def extension(root, files, settings=TABLE, **options):
    sources = [name for name in files if not name.endswith(".h")]
    return SetuptoolsProject(root, f"ext_modules=[Extension('ext', {sources})]", files, settings, **options)


def test_under_setuptools(tmp_path):
    project = extension(tmp_path, FILES | {"a.cu": kernel("a")}, TABLE | {"python-module": "served"})
    project.build(env=STRICT)
    assert call(project.library()) == THROWN
    assert runpy.run_path(str(tmp_path / "served.py"))["why_not"](NAME, "8.0") == THROWN[0]
    assert "for_ctypes" in run("nm", "-D", "--defined-only", project.library()).stdout

    write(tmp_path, {"h.cu": HOPPER + "int calls;", "z.cpp": CALLER + "extern int calls;\nint get() { return calls; }"})
    output = project.build(ok=False)
    assert "refers to calls, from h.cu" in output
    assert "that symbol is data" in output
    assert not list(tmp_path.glob("build/lib*/*.so"))


def test_a_toolkit_that_cannot_compile_the_file_and_an_extension_with_no_other(tmp_path):
    """The file also names a function of the C library, which must stay the real one."""
    hopper = f'#error this takes a newer CUDA\n{HOPPER}void say() {{ puts(""); }}'
    project = extension(tmp_path, FILES | {"h.cu": hopper})
    project.build(env=STRICT)
    assert call(project.library()) == THROWN

    write(
        tmp_path, {"h.cu": f"{hopper}\nint calls;", "z.cpp": CALLER + "extern int calls;\nint get() { return calls; }"}
    )
    assert "that symbol may be data" in project.build(ok=False)


def test_on_hip(tmp_path):
    files = FILES | {"a.cu": HEADER + kernel("a"), "h.cu": HEADER + HOPPER}
    project = extension(tmp_path, files, TABLE | {"targets": "gfx90a"}, env=toolchains.new_clang_for_hip())
    project.build(env=STRICT)
    assert call(project.library()) == THROWN


@pytest.mark.parametrize("generator", ["Ninja", pytest.param("Unix Makefiles", marks=pytest.mark.slow)])
def test_under_cmake_from_an_archive_into_a_library_and_a_program(tmp_path, generator):
    lists = """
add_library(kernels STATIC a.cu h.cu)
archbuild_apply(kernels)
add_library(ext SHARED z.cpp)
target_link_libraries(ext PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,kernels>")
target_link_options(ext PRIVATE LINKER:--no-undefined)
add_executable(program z.cpp main.cpp)
target_link_libraries(program PRIVATE kernels)
"""
    files = FILES | {"a.cu": kernel("a"), "main.cpp": 'extern "C" void run(int);\nint main() { run(1); }'}
    project = CMakeProject(tmp_path / "my project", lists, files, TABLE | {"strict": True}, generator=generator)
    project.configure()
    project.build(install=False)
    assert call(project.library("ext")) == THROWN
    assert run(project.out / "program").stdout.splitlines() == THROWN
    assert "Linking" not in project.build(install=False)


def test_compiling_on_first_use(tmp_path, with_torch):
    write(tmp_path, {**FILES, "a.cu": kernel("a"), "pyproject.toml": pyproject(TABLE)})
    code = "from archbuild.hooks.torch import load; load('ext', ['a.cu', 'h.cu', 'z.cpp'], is_python_module=False)"
    code += "; import ctypes; ctypes.CDLL('built/ext/ext.so').run(1)"
    environ = with_torch | {"TORCH_EXTENSIONS_DIR": tmp_path / "built"}
    assert run(sys.executable, "-c", code, cwd=tmp_path, env=environ).stdout.splitlines() == THROWN


def test_a_build_whose_link_archbuild_cannot_reach_is_refused(tmp_path):
    project = extension(tmp_path, FILES | {"a.cu": kernel("a")})
    assert 'if-empty = "stub" needs Linux' in project.build(env={"_ARCHBUILD_PORTABLE": "1"}, ok=False)
    result = archbuild("compile", toolchains.nvcc("13.0"), "-c", "h.cu", "-o", "h.o", cwd=tmp_path, ok=False)
    assert "never sees" in result.stderr
