"""The ways in which a CMake project could ship a missing or hollow kernel, each of which must be loud."""

import sys

import pytest
from support import toolchains
from support.cmake import START, CMakeProject
from support.projects import kernel, run, write

FILES = {"plain.cu": kernel("plain"), "hopper.cu": kernel("hopper", "needs: wgmma"), "fp4.cu": "// needs: fp4_mma"}
SEPARABLE = "set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)\n"


@pytest.fixture(scope="module")
def configured(tmp_path_factory):
    """One build directory for all the cases, since CMake takes seconds to examine a compiler."""
    return CMakeProject(tmp_path_factory.mktemp("refusals") / "p", "", FILES, {"targets": "8.0;9.0", "strict": True})


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ("add_library(k MODULE fp4.cu)\narchbuild_apply(k)", ["'k' would hold no GPU code", "no target has fp4_mma"]),
        (
            SEPARABLE + "add_library(k SHARED plain.cu hopper.cu)\narchbuild_apply(k)",
            ["error[mixed-device-link]", "hopper.cu: sm_90a", "plain.cu: sm_80 sm_90"],
        ),
        (
            SEPARABLE + "add_library(s STATIC hopper.cu)\nadd_library(k SHARED plain.cu)\n"
            "target_link_libraries(k s)\narchbuild_apply(k s)",
            ["error[mixed-device-link]", "images differ"],
        ),
        (
            SEPARABLE + "add_library(s STATIC hopper.cu)\nadd_library(k SHARED plain.cu)\n"
            "target_link_libraries(k s)\narchbuild_apply(s)",
            ["error[mixed-device-link]", "archbuild_apply(k)"],
        ),
        (
            "add_library(s STATIC hopper.cu)\nadd_library(k SHARED plain.cu)\narchbuild_apply(k)",
            ["'s' compiles hopper.cu without archbuild"],
        ),
        (
            "add_library(k SHARED plain.cu)\narchbuild_apply(k)\n"
            "set_target_properties(k PROPERTIES CUDA_ARCHITECTURES 86)",
            ["stray-arch-flag", "CUDA_ARCHITECTURES of its own"],
        ),
        (
            "add_library(k SHARED plain.cu)\narchbuild_apply(k)\n"
            "target_compile_options(k PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-arch=sm_86>)",
            ["stray-arch-flag", "COMPILE_OPTIONS of the target 'k' holds -arch=sm_86"],
        ),
        (
            'add_library(k SHARED plain.cu)\narchbuild_apply(k)\nstring(APPEND CMAKE_CUDA_FLAGS " -arch sm_86")',
            ["stray-arch-flag", "CMAKE_CUDA_FLAGS holds -arch sm_86"],
        ),
        (
            "add_library(k SHARED plain.cu)\narchbuild_apply(k)\n"
            "set_source_files_properties(plain.cu PROPERTIES COMPILE_OPTIONS $<$<COMPILE_LANGUAGE:CUDA>:-dlto>)",
            ["A compile property of plain.cu holds -dlto"],
        ),
        ("archbuild_query(hoper BUILT built)", ["no group 'hoper'", "Did you mean 'HOPPER'?"]),
        ("archbuild_query(hopper)", ["Usage: archbuild_query"]),
        ("archbuild_apply(nothing)", ["'nothing' is not a target"]),
    ],
    ids=lambda value: value[-1][:30] if isinstance(value, list) else "",
)
def test_configure_fails(configured, lists, expected):
    write(configured.root, {"CMakeLists.txt": START + lists})
    output = configured.configure(ok=False)
    assert [text for text in expected if text not in output] == [], output
    assert "Traceback" not in output


def test_a_source_that_the_plan_cannot_see_does_not_compile(configured):
    lists = 'add_library(k SHARED plain.cu "$<LOWER_CASE:PLAIN2.CU>")\narchbuild_apply(k)'
    write(configured.root, {"CMakeLists.txt": START + lists, "plain2.cu": kernel("hidden")})
    configured.configure()
    assert "archbuild did not see this source" in configured.build(ok=False)


def test_a_declaration_in_a_source_generated_later_fails_the_build(configured):
    lists = """
        add_custom_command(OUTPUT late.cu COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_SOURCE_DIR}/hopper.cu late.cu)
        add_library(k SHARED late.cu)
        archbuild_apply(k)
    """
    write(configured.root, {"CMakeLists.txt": START + lists})
    configured.configure()
    assert 'sources = "late.cu" and needs = "wgmma"' in configured.build(ok=False)
    write(configured.root, {"near.cu": "// requires: wgmma", "CMakeLists.txt": START + lists.replace("hopper", "near")})
    configured.configure()
    assert "Strict mode makes warnings fatal: unknown-declaration" in configured.build(ok=False)


def test_a_device_link_under_the_old_policy(tmp_path):
    start = START.replace("VERSION 3.25", "VERSION 3.17")
    lists = SEPARABLE + "add_library(k SHARED plain.cu)\narchbuild_apply(k)"
    project = CMakeProject(tmp_path / "p", lists, FILES, {"targets": "9.0"}, start=start, release="3.25")
    assert "old policy CMP0105" in project.configure(ok=False)


def test_no_language_and_no_compiler(tmp_path):
    start = START.replace("archbuild_enable_language()", "")
    project = CMakeProject(tmp_path / "p", "archbuild_query(k BUILT built)", {}, {"targets": "9.0"}, start=start)
    assert "Call archbuild_enable_language()" in project.configure(ok=False)
    write(project.root, {"CMakeLists.txt": START})
    assert "holds no bin/nvcc" in project.configure(env={"CUDA_HOME": toolchains.cmake("3.25").parent}, ok=False)


def test_a_python_that_lacks_archbuilds_dependencies(tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    lists = "add_library(k SHARED plain.cu)\narchbuild_apply(k)"
    project = CMakeProject(tmp_path / "p", lists, FILES, {"targets": "8.0", "compress": "size"})
    said = project.configure(f"-DARCHBUILD_PYTHON={tmp_path / 'bare/bin/python'}", ok=None) + project.build(ok=False)
    assert "-DARCHBUILD_PYTHON=" in said
    assert "Traceback" not in said
