"""An nvcc that is a script around NVIDIA's wheels is either run, or skipped with a note."""

import os

import pytest
from support import binaries, toolchains
from support.cmake import CMakeProject
from support.extensions import SetuptoolsProject, library_in
from support.plans import pyproject
from support.projects import kernel, script, write
from support.wheels import build_wheel

SKIPPED = "nothing that the script adds takes effect"
LAUNCH_FROM_THE_GPU = """
__global__ void child(float* v) { v[0] = FROM_THE_SCRIPT; }
__global__ void parent(float* v) { child<<<1, 1>>>(v); }
void launch(float* v) { parent<<<1, 1>>>(v); }
"""


@pytest.fixture
def nvcc(tmp_path):
    return script(tmp_path / "tools/nvcc", f'exec {toolchains.nvcc("13.0")} -DFROM_THE_SCRIPT=1 "$@"')


def test_setuptools_compiles_and_links_with_the_script(tmp_path, nvcc):
    """A kernel that launches another needs a library of the toolkit in the device link."""
    settings = {"targets": "8.0", "kernels": {"k": {"sources": "k.cu", "flags": "-rdc=true"}}}
    setup = "ext_modules=[Extension('ext', ['k.cu'])]"
    project = SetuptoolsProject(tmp_path / "p", setup, {"k.cu": LAUNCH_FROM_THE_GPU}, settings, env={"CUDACXX": nvcc})
    assert SKIPPED not in project.build()
    assert binaries.images_by_kernel(project.library(), "parent") == {"parent": {"sm_80"}}


def test_torchs_hook_compiles_with_the_script(tmp_path, nvcc, with_torch):
    preamble = "from torch.utils.cpp_extension import BuildExtension, CUDAExtension"
    setup = "ext_modules=[CUDAExtension('ext', ['k.cu'])], cmdclass={'build_ext': BuildExtension}"
    files = {"k.cu": "static_assert(FROM_THE_SCRIPT);\n" + kernel("k")}
    environ = with_torch | {"PYTORCH_NVCC": nvcc}
    project = SetuptoolsProject(tmp_path / "p", setup, files, {"targets": "8.0"}, preamble=preamble, env=environ)
    project.build()
    assert binaries.images(project.library()) == {"sm_80"}


def test_cmake_says_that_it_passes_the_script_over(tmp_path, nvcc):
    lists = "add_library(k SHARED k.cu)\narchbuild_apply(k)"
    project = CMakeProject(tmp_path / "p", lists, {"k.cu": kernel("k")}, {"targets": "8.0"})
    assert SKIPPED in " ".join(project.configure(env={"CUDACXX": nvcc}).split())
    project.build()
    assert binaries.images(project.library("k")) == {"sm_80"}


def test_the_wrapper_backend_says_so_too(tmp_path, nvcc):
    lists = "cmake_minimum_required(VERSION 3.25)\nproject(k LANGUAGES CUDA)\nfind_package(archbuild CONFIG REQUIRED)\n"
    lists += "add_library(k SHARED k.cu)\narchbuild_apply(k)\ninstall(TARGETS k DESTINATION k)"
    table = '[project]\nname = "k"\nversion = "1"\n' + pyproject({"targets": "8.0"})
    write(tmp_path / "p", {"CMakeLists.txt": lists, "pyproject.toml": table, "k.cu": kernel("k")})
    environ = {"PATH": f"{nvcc.parent}{os.pathsep}{os.environ['PATH']}"}
    wheel, output = build_wheel(tmp_path / "p", "archbuild.hooks.scikit_build", environ)
    assert SKIPPED in output
    assert binaries.images(library_in(wheel, tmp_path)) == {"sm_80"}
