"""What a CMake build does with the project's own variables and conditions, and `archbuild_query(TARGETS)`."""

import sys

from support import binaries
from support.cmake import CMakeProject
from support.projects import kernel, run, script, write


def test_a_generator_gets_the_list_and_one_that_is_skipped_is_no_fault(tmp_path):
    lists = """
        archbuild_query(TARGETS list)
        message(STATUS "the list is <${list}>")
        archbuild_query(generated BUILT wanted)
        if(wanted)
          message(FATAL_ERROR "No target has wgmma.")
        endif()
        add_library(k SHARED machete/entry.cu)
        archbuild_apply(k)
    """
    kernels = {"generated": {"sources": "machete/gen/*.cu", "needs": "wgmma"}}
    settings = {"targets": "A100;86+PTX;gfx942", "strict": True, "kernels": kernels}
    output = CMakeProject(tmp_path / "p", lists, {"machete/entry.cu": kernel("entry")}, settings).configure()
    assert ("the list is <8.0;8.6+PTX>" in output, "unmatched-sources" in output) == (True, False)


def test_the_projects_variables_count_and_are_kept_when_ninja_configures_again(tmp_path):
    settings = {
        "targets": "7.5",
        "target-variables": "COMPUTE_CAPABILITY",
        "python-module": "pkg._kernels",
        "kernels": {"extra": {"sources": "extra.cu"}},
        "overrides": [{"if": {"env": {"NO_EXTRA": True}}, "kernels": {"extra": {"enabled": False}}}],
    }
    lists = "add_library(k SHARED k.cu extra.cu)\narchbuild_apply(k)\ninstall(TARGETS k DESTINATION pkg)"
    project = CMakeProject(tmp_path / "p", lists, {"k.cu": kernel("k"), "extra.cu": "syntax error"}, settings)
    output = project.configure("-DCOMPUTE_CAPABILITY=80;90", env={"NO_EXTRA": "1", "TORCH_CUDA_ARCH_LIST": "8.6"})
    assert "from COMPUTE_CAPABILITY" in output
    assert "(NO_EXTRA is true) applies" in output

    write(project.root, {"k.cu": kernel("k", "needs: wgmma")})
    project.build()
    assert binaries.images(project.out / "prefix/pkg/libk.so") == {"sm_90a"}
    code = "from pkg._kernels import why_not; print(why_not('extra', '9.0'))"
    assert "`enabled` is false" in run(sys.executable, "-S", "-c", code, cwd=project.out / "prefix").stdout


def test_the_pool_gives_threads(tmp_path):
    launcher = script(tmp_path / "launcher", f'echo "$NVCC_APPEND_FLAGS" > {tmp_path}/seen; exec "$@"')
    lists = "add_library(k SHARED k.cu)\narchbuild_apply(k)"
    project = CMakeProject(tmp_path / "p", lists, {"k.cu": kernel("k")}, {"targets": "8.0"})
    project.configure(f"-DCMAKE_CUDA_COMPILER_LAUNCHER={launcher}", env={"NVCC_THREADS": 3})
    project.build(install=False)
    assert (tmp_path / "seen").read_text().startswith("--threads=3 ")
