"""Which list and which compiler a CMake build follows."""

import re

import pytest
from support import binaries, toolchains
from support.cmake import CMakeProject
from support.projects import kernel, write

LISTS = "add_library(k SHARED k.cu)\narchbuild_apply(k)"
ENABLES_CUDA_ITSELF = """
cmake_minimum_required(VERSION 3.25)
project(test LANGUAGES CXX CUDA)
find_package(archbuild CONFIG REQUIRED)
"""


def simple(tmp_path, lists=LISTS, targets="9.0", **options):
    return CMakeProject(tmp_path / "p", lists, {"k.cu": kernel("k")}, {"targets": targets}, **options)


def targets(output):
    return re.search(r"archbuild: .*; targets (.*)", output)[1]


@pytest.mark.parametrize("release", ["3.25", "newest"])
def test_order_of_lists(tmp_path, release):
    project = simple(tmp_path, release=release)
    assert targets(project.configure()) == "9.0, from pyproject.toml"
    assert targets(project.configure(env={"CUDAARCHS": "86"})) == "8.6+PTX, from CUDAARCHS"
    assert targets(project.configure("-DTORCH_CUDA_ARCH_LIST=8.9")) == "8.9, from TORCH_CUDA_ARCH_LIST"
    given = project.configure("-DCMAKE_CUDA_ARCHITECTURES=80-real;90")
    assert targets(given) == "8.0 9.0+PTX, from CMAKE_CUDA_ARCHITECTURES"
    assert targets(project.configure(env={"ARCHBUILD_TARGETS": "12.0"})) == "12.0, from ARCHBUILD_TARGETS"
    assert targets(project.configure("-DARCHBUILD_TARGETS=A100;B200")) == "8.0 10.0, from -DARCHBUILD_TARGETS"


@pytest.mark.parametrize(
    ("lists", "options"), [("", ["-DCMAKE_CUDA_ARCHITECTURES=75"]), ("set(CMAKE_CUDA_ARCHITECTURES 75)\n", [])]
)
def test_the_users_choice_counts_even_where_it_equals_the_default(tmp_path, lists, options):
    start = ENABLES_CUDA_ITSELF.replace("project(", f"{lists}project(")
    project = simple(tmp_path, start=start, env={"CUDACXX": toolchains.nvcc("newest")})
    assert targets(project.configure(*options)) == "7.5+PTX, from CMAKE_CUDA_ARCHITECTURES"


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_variable_outlives_only_a_configure_that_the_build_tool_starts(tmp_path, generator):
    project = simple(tmp_path, generator=generator)
    project.configure(env={"CUDAARCHS": "80-real"})
    assert targets(project.configure(env={"CUDAARCHS": "86-real"})) == "8.6, from CUDAARCHS"
    write(project.root, {"k.cu": kernel("edited")})
    project.build()
    assert binaries.images(project.library("k")) == {"sm_86"}
    # By hand, it is forgotten. And where the directory's own pyproject.toml has no table, that of its package counts.
    package = 'tool.scikit-build.cmake.source-dir = ".."\ntool.archbuild.targets = "8.9"'
    write(project.root, {"pyproject.toml": "[tool.ruff]", "python/pyproject.toml": package})
    assert targets(project.configure()) == "8.9, from pyproject.toml"


def test_the_compiler_that_cmake_has_is_the_one_asked(tmp_path):
    environ = {"CUDA_HOME": toolchains.cuda_home("13.0")}
    project = simple(tmp_path, targets="12.0", start=ENABLES_CUDA_ITSELF, env=environ)
    output = project.configure(f"-DCMAKE_CUDA_COMPILER={toolchains.nvcc('12.4')}")
    assert output.count("warning[jit-fallback]: CUDA 12.4") == 1
    assert f"set CUDACXX={toolchains.nvcc('13.0')}" in output
    project.build()
    assert binaries.images(project.library("k")) == {"compute_90"}
    assert "Strict mode" in project.configure("-DARCHBUILD_STRICT=ON", ok=False)


def test_findcudatoolkit_works_with_nvidias_wheels(tmp_path):
    project = simple(
        tmp_path, f"{LISTS}\nfind_package(CUDAToolkit REQUIRED)\ntarget_link_libraries(k PRIVATE CUDA::cudart)"
    )
    project.configure()
    project.build()
    cudart = re.search(r"CUDA_cudart_LIBRARY:FILEPATH=(.*)", (project.out / "CMakeCache.txt").read_text())[1]
    assert (project.out / cudart).resolve().is_relative_to(toolchains.cuda_home("13.0").resolve())
