"""HIP through every hook, with real hipcc 5.2 and clang 22, read back by llvm-objdump."""

import json
import re
import sys

import pytest
from support import binaries, mocks, toolchains
from support.cmake import CMakeProject
from support.extensions import MODULE, SetuptoolsProject, compiled, library_in
from support.hip import HEADER, RELOCATABLE_SOURCES
from support.installs import installed_manifest
from support.projects import archbuild, copy_example, kernel, run, write

FILES = {"plain.cu": HEADER + kernel("plain"), "matrix.hip": HEADER + kernel("matrix", "needs: mfma")}
EXPECTED = {"plain": {"gfx90a", "gfx1030"}, "matrix": {"gfx90a"}}
EXTENSION = "ext_modules=[Extension('ext', ['module.cpp', 'plain.cu', 'matrix.hip'])]"


@pytest.fixture(autouse=True)
def _hipcc():
    toolchains.program("hipcc")


def test_setuptools_with_hipcc_and_no_variable(tmp_path):
    project = SetuptoolsProject(
        tmp_path / "a b", EXTENSION, FILES, {"targets": "gfx90a;gfx942;gfx1030;gfx1100"}, env={}
    )
    output = project.build()
    assert output.count("warning[target-dropped]") == 2
    assert "ROCm 6.0 and later support it" in output
    assert "has no device library for it" in output
    assert "invalid target ID" not in output
    assert binaries.amd_images_by_kernel(project.library(), *EXPECTED) == EXPECTED
    assert project.evaluate("import ext; print('loaded')") == "loaded"
    assert compiled(project.build()) == []


@pytest.mark.parametrize("compiler", ["hipcc", "clang 22"])
def test_cmake(tmp_path, compiler):
    lists = """
        find_package(Python REQUIRED COMPONENTS Development.Module)
        add_library(ext MODULE module.cpp plain.cu matrix.hip)
        target_link_libraries(ext PRIVATE Python::Module)
        archbuild_apply(ext)
    """.replace("find_package(Python", f"set(Python_ROOT_DIR {sys.base_prefix})\nfind_package(Python")
    environ = {} if compiler == "hipcc" else toolchains.new_clang_for_hip()
    files = FILES | {"module.cpp": MODULE}
    project = CMakeProject(tmp_path / "p", lists, files, {"targets": "gfx90a;gfx1030"}, env=environ)
    assert "(HIP 5.2)" in project.configure()
    project.build()
    assert binaries.amd_images_by_kernel(project.library("ext"), *EXPECTED) == EXPECTED
    project.configure()
    assert "no work to do" in project.build()
    project.library("ext").rename(tmp_path / "ext.so")
    run(sys.executable, "-c", "import ext", cwd=tmp_path)


def test_modes_generic_targets_and_compression(tmp_path):
    settings = {"targets": "gfx90a:xnack+;gfx90a:xnack-;gfx9-4-generic;gfx11-generic", "compress": "size"}
    files = FILES | {"matrix.hip": HEADER + kernel("matrix", "needs: fp8_mma")}
    project = SetuptoolsProject(tmp_path, EXTENSION, files, settings, env=toolchains.new_clang_for_hip())
    project.build()
    assert b"CCOB" in project.library().read_bytes()
    # llvm-objdump names the parts of a compressed bundle, but does not unpack them.
    found = {path.name: {name for name, _ in binaries.amd_code(path)} for path in tmp_path.glob("build/**/[pm][la]*.o")}
    assert found == {
        "plain.cu.o": {"gfx90a:xnack+", "gfx90a:xnack-", "gfx9-4-generic", "gfx11-generic"},
        "matrix.hip.o": {"gfx942", "gfx950"},
    }


def test_spirv(tmp_path):
    settings = {
        "targets": "gfx90a;amdgcnspirv",
        "kernels": {"k": {"sources": "*.hip", "flags": {"hip": ["-nogpuinc", "-nogpulib"]}}},
    }
    files = {"k.hip": "__attribute__((device)) int value = 1;"}
    environ = toolchains.new_clang_for_hip()
    project = SetuptoolsProject(tmp_path, "ext_modules=[Extension('ext', ['k.hip'])]", files, settings, env=environ)
    project.build()
    assert {name for name, _ in binaries.amd_code(project.library())} == {"gfx90a", "amdgcnspirv"}


def test_spirv_with_hips_headers_asks_for_the_translator_before_it_compiles(tmp_path):
    settings, environ = {"targets": "gfx90a;amdgcnspirv"}, toolchains.new_clang_for_hip()
    output = SetuptoolsProject(tmp_path, EXTENSION, FILES, settings, env=environ).build(ok=False)
    assert "error[spirv-translator-missing]" in output
    assert compiled(output) == []


@pytest.fixture(params=["hipcc 5.2", pytest.param("mock for hipcc 7", marks=pytest.mark.slow)])
def each_compiler(request, tmp_path):
    """Either way, the link is left to the bare clang behind it: 15 or 22."""
    return {} if request.param == "hipcc 5.2" else mocks.hipcc_7(tmp_path / "rocm")


def test_relocatable_code_under_setuptools(tmp_path, each_compiler):
    settings = {"targets": "gfx90a;gfx1030", "kernels": {"k": {"sources": "*.hip", "flags": {"hip": "-fgpu-rdc"}}}}
    extension = "ext_modules=[Extension('ext', ['module.cpp', 'caller.hip', 'callee.hip'])]"
    project = SetuptoolsProject(tmp_path / "p", extension, RELOCATABLE_SOURCES, settings, env=each_compiler)
    project.build()
    assert binaries.amd_images_by_kernel(project.library(), "caller") == {"caller": {"gfx90a", "gfx1030"}}
    assert re.search(r"GNU_STACK.* RW ", run("readelf", "--wide", "--segments", project.library()).stdout)
    assert project.evaluate("import ext; print('loaded')") == "loaded"


def test_relocatable_code_under_cmake(tmp_path, each_compiler):
    lists = """
        add_library(k SHARED caller.hip callee.hip)
        target_compile_options(k PRIVATE $<$<COMPILE_LANGUAGE:HIP>:-fgpu-rdc>)
        archbuild_apply(k)
    """
    project = CMakeProject(tmp_path / "p", lists, RELOCATABLE_SOURCES, {"targets": "gfx90a;gfx1030"}, env=each_compiler)
    project.configure()
    project.build()
    assert binaries.amd_images_by_kernel(project.library("k"), "caller") == {"caller": {"gfx90a", "gfx1030"}}


def test_the_setuptools_example_and_check_with_a_mock_for_hipcc_7(tmp_path):
    example, targets = copy_example("setuptools_project", tmp_path / "example"), "gfx90a;gfx942;gfx950;gfx1201"
    environ = mocks.hipcc_7(tmp_path / "rocm") | {"ARCHBUILD_TARGETS": targets}
    assert json.loads(archbuild("check", "--json", cwd=example, env=environ).stdout)["findings"] == []
    run(sys.executable, "-c", "from setuptools import build_meta as b; b.build_wheel('dist')", cwd=example, env=environ)
    (wheel,) = example.glob("dist/*.whl")
    archbuild("verify", wheel, "--require", targets)
    assert binaries.amd_images_by_kernel(library_in(wheel, tmp_path), "scale", "round_to_fp8") == {
        "scale": {"gfx90a", "gfx942", "gfx950", "gfx1201"},
        "round_to_fp8": {"gfx942", "gfx950", "gfx1201"},
    }


def test_cmakes_own_default_is_no_list_but_one_from_an_initial_cache_is(tmp_path):
    lists = "add_library(k SHARED plain.cu)\narchbuild_apply(k)"
    project = CMakeProject(tmp_path / "p", lists, FILES, {"targets": "gfx90a"}, env={})
    for _ in range(2):
        assert "targets gfx90a, from pyproject.toml" in project.configure()
    default = re.search(r"CMAKE_HIP_ARCHITECTURES:STRING=(.+)", (project.out / "CMakeCache.txt").read_text())[1]

    # Even CMake's own value and help text count, since they were there before CMake could have put them.
    for number, (value, help_text) in enumerate([("gfx1030", "My GPUs"), (default, "HIP architectures")]):
        project.out = tmp_path / f"out{number}"
        write(tmp_path, {"initial.cmake": f'set(CMAKE_HIP_ARCHITECTURES {value} CACHE STRING "{help_text}")'})
        assert f"targets {value}, from CMAKE_HIP_ARCHITECTURES" in project.configure("-C", tmp_path / "initial.cmake")


def test_a_clang_without_device_libraries(tmp_path):
    project = SetuptoolsProject(tmp_path, EXTENSION, FILES, {"targets": "gfx90a"}, env={"HIPCXX": "clang++-22"})
    assert "finds no ROCm device libraries" in project.build(ok=False)


def test_torch_renames_sources_as_it_hipifies(tmp_path):
    """A CUDA build of torch stands in for a ROCm one: its real hipify and builder, told that they are on ROCm."""
    preamble = """
import torch
from torch.utils import cpp_extension as theirs
from archbuild.hooks.torch import BuildExtension
torch.version.hip = "5.2"
theirs.IS_HIP_EXTENSION, theirs.ROCM_HOME, theirs.HIP_HOME, theirs.ROCM_VERSION = True, "/usr", "/usr", (5, 2)
extension = theirs.CUDAExtension("ext", ["plain.cu", "cuda/matrix_cuda.cu"], extra_compile_args=["-std=c++17"])
extension.libraries, extension.include_dirs = [], []
"""
    header = "#include <cuda_runtime.h>\n"
    files = {"plain.cu": header + kernel("plain"), "cuda/matrix_cuda.cu": header + kernel("matrix")}
    settings = {"targets": "9.0", "kernels": {"matrix": {"sources": "cuda/*.cu", "needs": "mfma"}}}
    environ = {"PYTHONPATH": toolchains.torch(), "PYTORCH_ROCM_ARCH": "gfx90a;gfx1030"}
    arguments = "ext_modules=[extension], cmdclass={'build_ext': BuildExtension}"
    project = SetuptoolsProject(tmp_path, arguments, files, settings, preamble=preamble, env=environ)
    assert sorted(compiled(project.build())) == ["hip/matrix_hip.hip", "plain.hip"]
    assert binaries.amd_images_by_kernel(project.library(), *EXPECTED) == EXPECTED


def test_the_example(tmp_path, environment):
    venv, example = environment("numpy"), copy_example("ext_project", tmp_path / "example")
    venv.install(".", "-C", "archbuild.platform=hip", cwd=example, env=toolchains.new_clang_for_hip())
    extension = venv.extension("ext_project")
    assert binaries.amd_images_by_kernel(extension, "axpy", "fp8_rowwise_gemm", "hopper_fp16_gemm") == {
        "axpy": {"gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"},
        "fp8_rowwise_gemm": {"gfx942", "gfx950", "gfx1201"},
        "hopper_fp16_gemm": set(),
    }
    assert [len(fatbins) for fatbins in installed_manifest(extension)["binaries"].values()] == [2]
    code = binaries.amd_code(extension)
    assert any(name == "gfx942" and "v_mfma_f32_16x16x32_fp8_fp8" in text for name, text in code)
    assert any(name == "gfx1201" and "v_wmma_f32_16x16x16_fp8_fp8" in text for name, text in code)
    ask = "import ext_project as p; print(p.kernels_for('gfx942:sramecc+:xnack-'), p.kernels_for('gfx90a'))"
    assert venv.evaluate(ask).stdout == "['axpy', 'fp8_rowwise_gemm'] ['axpy']\n"
