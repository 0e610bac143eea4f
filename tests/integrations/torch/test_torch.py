"""A real CUDA build of torch, with no GPU."""

import sys

import pytest
from support import binaries, toolchains
from support.cmake import CMakeProject
from support.extensions import SetuptoolsProject, compiled
from support.installs import installed_manifest
from support.projects import copy_example, kernel, run

LIST = "8.6;9.0;10.0f;12.0+PTX"
FILES = {"plain.cu": kernel("plain"), "fp8.cu": kernel("rowwise", "needs: fp8_rowwise")}
EXPECTED = {
    "plain": {"sm_86", "sm_90", "sm_100f", "sm_120", "compute_120"},
    "rowwise": {"sm_89", "sm_90a", "sm_100f", "sm_120f"},
}
TORCH_FLAGS = """
#if !defined(__CUDA_NO_HALF_OPERATORS__) || !defined(TORCH_EXTENSION_NAME) || !defined(MINE) || __cplusplus < 202002
#error one of torch's flags is lost
#endif
"""
IMPORTS = "from torch.utils import cpp_extension as theirs\nfrom archbuild.hooks.torch import BuildExtension\n"
SUBCLASS = """
class Project(theirs.BuildExtension):
    def build_extensions(self):
        self.extensions[0].extra_compile_args["nvcc"].append("-DMINE")
        super().build_extensions()
class Mixed(BuildExtension, Project): pass
"""


def test_the_example_registers_its_operator(tmp_path, with_torch):
    example = copy_example("torch_project", tmp_path / "example")
    install = ("install", "--no-build-isolation", "--no-deps", "--target", tmp_path / "site", ".")
    run(sys.executable, "-m", "pip", *install, cwd=example, env=with_torch | {"ARCHBUILD_STRICT": "1"})
    (library,) = tmp_path.glob("site/torch_project/*.so")
    found = binaries.images_by_kernel(library, "scale", "round_to_fp8")
    assert found == {"scale": {"sm_80", "sm_86", "sm_90"}, "round_to_fp8": {"sm_89", "sm_90"}}
    assert list(installed_manifest(library)["binaries"]) == [f"torch_project/{library.name}"]
    code = "import torch, torch_project; print(torch.ops.torch_project.scaled_fp8_round.default._schema)"
    code += "; print(torch_project.has_fast_path((8, 6)), torch_project.has_fast_path((8, 9)))"
    printed = run(sys.executable, "-c", code, cwd=tmp_path / "site", env=with_torch).stdout
    assert "(Tensor x, float factor)" in printed
    assert printed.endswith("False True\n")


@pytest.mark.parametrize(
    ("command", "own"),
    [("BuildExtension.with_options(use_ninja=False)", ["-DMINE"]), ("Mixed", []), ("Project", [])],
)
def test_each_way_to_use_it(tmp_path, with_torch, command, own):
    extension = f"theirs.CUDAExtension('ext', ['plain.cu', 'fp8.cu'], extra_compile_args={{'nvcc': {own}}})"
    files = FILES | {"plain.cu": FILES["plain.cu"] + TORCH_FLAGS}
    arguments = f"ext_modules=[{extension}], cmdclass={{'build_ext': {command}}}"
    project = SetuptoolsProject(tmp_path, arguments, files, {}, preamble=IMPORTS + SUBCLASS, env=with_torch)
    project.build(env={"TORCH_CUDA_ARCH_LIST": LIST})
    assert binaries.images_by_kernel(project.library(), *EXPECTED) == EXPECTED
    assert bool(list(tmp_path.rglob("build.ninja"))) == ("use_ninja" not in command)
    if command == "Mixed":
        assert compiled(project.build(env={"TORCH_CUDA_ARCH_LIST": LIST})) == []


def test_plain_setuptools_gives_the_same_images(tmp_path):
    project = SetuptoolsProject(
        tmp_path, "ext_modules=[Extension('ext', ['plain.cu', 'fp8.cu'])]", FILES, {"targets": LIST}
    )
    project.build()
    assert binaries.images_by_kernel(project.library(), *EXPECTED) == EXPECTED


def test_torchs_device_link(tmp_path, with_torch):
    files = {
        "a.cu": "__device__ int b();\n" + kernel("a").replace("= 1", "= b()"),
        "b.cu": "__device__ int b() { return 2; }",
    }
    extension = "theirs.CUDAExtension('ext', ['a.cu', 'b.cu'], dlink=True, extra_compile_args={'nvcc': ['-rdc=true']})"
    arguments = f"ext_modules=[{extension}], cmdclass={{'build_ext': BuildExtension}}"
    project = SetuptoolsProject(tmp_path, arguments, files, {"targets": "8.0;9.0a"}, preamble=IMPORTS, env=with_torch)
    assert project.build().count("Device link of") == 1
    assert binaries.images_by_kernel(project.library(), "a") == {"a": {"sm_80", "sm_90a"}}


def test_cmake_gives_the_same_images_and_torchs_flags_stay_with_other_targets(tmp_path, with_torch):
    lists = """
        find_package(Torch REQUIRED)
        add_library(managed SHARED plain.cu fp8.cu)
        add_library(other SHARED other.cu)
        archbuild_apply(managed)
    """
    # torch's package wants cuBLAS and the like beside the compiler, as they are when the wheels share a directory.
    site = toolchains.torch()
    environ = {"CUDA_HOME": site / "nvidia/cu13", "TORCH_CUDA_ARCH_LIST": "7.5"}
    project = CMakeProject(tmp_path / "p", lists, FILES | {"other.cu": kernel("other")}, {}, env=environ)
    users_list = "-DCMAKE_CUDA_ARCHITECTURES=86-real;90-real;100f-real;120"
    assert "stray-arch-flag" not in project.configure(f"-DTorch_ROOT={site / 'torch'}", users_list)
    project.build()
    assert binaries.images_by_kernel(project.library("managed"), *EXPECTED) == EXPECTED
    assert binaries.images(project.library("other")) == {"sm_75"}
