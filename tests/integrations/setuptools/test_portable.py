"""The route that Windows takes, forced on Linux, with real compilers and a real torch."""

import pytest
from support import binaries
from support.extensions import SetuptoolsProject, library_in
from support.projects import archbuild, guarded_kernel, kernel, write

PORTABLE = {"_ARCHBUILD_PORTABLE": "1"}
TORCH = "from torch.utils.cpp_extension import BuildExtension, CUDAExtension"
MACROS = """
#include "archbuild_kernels.h"
#if !ARCHBUILD_HAVE_FP8 || defined(ARCHBUILD_HAVE_LEFT_OUT) || !defined(MINE)
#error The macros are wrong.
#endif
"""
FILES = {
    "plain.cu": MACROS + kernel("plain"),
    "fp8.cu": kernel("rowwise", "needs: fp8_rowwise"),
    "left_out.cu": "// needs: tcgen05\n#error It must not be compiled.",
    "host.cpp": MACROS,
}


@pytest.fixture(params=["torch", "torch without ninja", "setuptools"])
def make_project(request, tmp_path):
    def make(files, settings, **options):
        arguments = f"{list(files)}, define_macros=[('MINE', '1')], **{options}"
        if request.param == "setuptools":
            project = SetuptoolsProject(tmp_path, f"ext_modules=[Extension('ext', {arguments})]", files, settings)
        else:
            command = f"BuildExtension.with_options(use_ninja={request.param == 'torch'})"
            call = f"ext_modules=[CUDAExtension('ext', {arguments})], cmdclass={{'build_ext': {command}}}"
            environ = request.getfixturevalue("with_torch")
            project = SetuptoolsProject(tmp_path, call, files, settings, preamble=TORCH, env=environ)
        project.env = project.env | PORTABLE
        return project

    return make


def test_the_same_images_and_a_wheel_that_verifies(tmp_path, make_project):
    wheel = make_project(FILES, {"targets": "8.6;9.0+PTX", "strict": True}).wheel()
    found = binaries.images_by_kernel(library_in(wheel, tmp_path / "unpacked"), "plain", "rowwise")
    assert found == {"plain": {"sm_86", "sm_90", "compute_90"}, "rowwise": {"sm_89", "sm_90a"}}
    archbuild("verify", wheel, "--require", "L4;H100")
    assert not list(tmp_path.glob("build/*/archbuild/build.ninja")), "that is the usual route's"


@pytest.mark.parametrize("make_project", ["torch"], indirect=True)
def test_a_new_list_the_audit_and_a_failure(tmp_path, make_project):
    project = make_project({"k.cu": guarded_kernel("k", "__CUDA_ARCH__ >= 800")}, {"targets": "A100", "strict": True})
    project.build()
    project.build(env={"ARCHBUILD_TARGETS": "H100"})
    assert binaries.images(project.library()) == {"sm_90"}
    assert "hollow-kernel" in project.build(env={"ARCHBUILD_TARGETS": "T4;A100"}, ok=False)
    write(tmp_path, {"k.cu": "not C++"})
    assert "a compile failed" in project.build(ok=False)


@pytest.mark.parametrize("make_project", ["torch", "setuptools"], indirect=True)
def test_a_device_link(request, make_project):
    files = {
        "a.cu": "__device__ int one();\n" + kernel("a").replace("= 1;", "= one();"),
        "b.cu": "__device__ int one() { return 1; }",
    }
    project = make_project(files, {"targets": "A100;H100"}, extra_compile_args={"cxx": [], "nvcc": ["-rdc=true"]})
    if "setuptools" in request.node.name:
        assert "Build it with CMake or with torch" in project.build(ok=False)
    else:
        project.build()
        assert binaries.images_by_kernel(project.library(), "a") == {"a": {"sm_80", "sm_90"}}
