"""Every shape of project, in one build for each CMake and generator, checked by cuobjdump."""

import ctypes

import pytest
from support import binaries
from support.cmake import CMakeProject
from support.projects import kernel, write

LISTS = r"""
add_subdirectory(sub)
add_library(main SHARED plain.cu hopper.cu $<TARGET_OBJECTS:objects> "$<$<BOOL:1>:conditional.cu;fp4_conditional.cu>")
archbuild_apply(main sub::static objects emptied)
# These come after archbuild_apply(), and must be planned all the same.
target_sources(main PRIVATE fp4.cu fp4_host.cpp host.cpp as_cuda.cpp)
set_source_files_properties(as_cuda.cpp PROPERTIES LANGUAGE CUDA COMPILE_OPTIONS -DOWN_OPTION)
add_library(handed INTERFACE)
target_sources(handed INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/handed.cu)
target_link_libraries(main PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,static>" emptied handed)

archbuild_query(generated IMAGES images BUILT built)
archbuild_query(FP4 BUILT fp4_built)
archbuild_query(optional BUILT optional_built)
message(STATUS "queried: ${images} ${built} ${fp4_built} ${optional_built}")
add_custom_command(OUTPUT gen/late.cu COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_SOURCE_DIR}/late.in gen/late.cu
                   DEPENDS late.in)
configure_file(early.in early.cu COPYONLY)
target_sources(main PRIVATE gen/late.cu ${CMAKE_CURRENT_BINARY_DIR}/early.cu)

add_library(twin SHARED hopper.cu)
add_library(unmanaged SHARED hopper.cu)
set_target_properties(unmanaged PROPERTIES CUDA_ARCHITECTURES 75-real)

add_library(callee STATIC rdc/callee.cu)
add_library(caller SHARED rdc/caller.cu)
set_target_properties(callee caller PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
target_link_libraries(caller PRIVATE callee)
archbuild_apply(twin callee caller)
"""
FILES = {
    "plain.cu": kernel("plain"),
    "hopper.cu": kernel("hopper", "needs: wgmma"),
    "conditional.cu": kernel("conditional", "needs: fp8_mma"),
    "fp4_conditional.cu": "#error this file must not be compiled",
    "fp4_host.cpp": "#error this file must not be compiled",
    "fp4.cu": kernel("four"),
    "optional.cu": "// needs: tcgen05",
    "handed.cu": kernel("handed", "needs: tma"),
    "as_cuda.cpp": "#ifndef OWN_OPTION\n#error\n#endif\n" + kernel("renamed", "needs: wgmma"),
    "late.in": kernel("late", "needs: fp8_rowwise"),
    "early.in": kernel("early", "needs: fp8_mma"),
    "host.cpp": """
        #if ARCHBUILD_HAVE_HOPPER != 1 || ENABLE_GENERATED != 1 || defined(ARCHBUILD_HAVE_FP4)
        #error wrong macros
        #endif
        #include "archbuild_kernels.h"
        extern "C" int serves(int major, int minor) {
          return archbuild_generated_runs_on(major, minor) + 2 * archbuild_optional_runs_on(major, minor);
        }
    """,
    "sub/CMakeLists.txt": """
        add_library(static STATIC plain.cu)
        add_library(sub::static ALIAS static)
        add_library(objects OBJECT objects.cu)
        add_library(emptied STATIC fp4.cu)
    """,
    "sub/plain.cu": kernel("archived", "needs: fp8_rowwise"),
    "sub/objects.cu": kernel("object", "wants: wgmma"),
    "sub/fp4.cu": "// needs: fp4_mma\n#error this file must not be compiled",
    "rdc/callee.cu": "__device__ int callee() { return 7; }",
    "rdc/caller.cu": "__device__ int callee();\n" + kernel("caller").replace("= 1", "= callee()"),
}
SETTINGS = {
    "targets": "8.6;9.0",
    "strict": True,
    "allow": ["unmanaged-target"],
    "kernels": {
        "fp4": {"sources": "fp4*", "needs": "fp4_mma"},
        "generated": {"sources": "gen/*.cu", "needs": "fp8_rowwise", "define": "ENABLE_GENERATED"},
        "rdc": {"sources": "rdc/*.cu", "needs": "fp8_rowwise"},
    },
}


@pytest.mark.parametrize(
    ("release", "generator"), [("3.25", "Ninja"), pytest.param("newest", "Unix Makefiles", marks=pytest.mark.slow)]
)
def test_each_source_gets_its_images_and_follows_its_declarations(tmp_path, release, generator):
    project = CMakeProject(tmp_path / "a project", LISTS, FILES, SETTINGS, release=release, generator=generator)
    assert "queried: sm_89;sm_90a TRUE FALSE FALSE" in project.configure()
    project.build()

    expected = {
        "plain": {"sm_86", "sm_90"},
        "hopper": {"sm_90a"},
        "conditional": {"sm_89", "sm_90"},
        "four": set(),
        "handed": {"sm_90"},
        "renamed": {"sm_90a"},
        "late": {"sm_89", "sm_90a"},
        "early": {"sm_89", "sm_90"},
        "archived": {"sm_89", "sm_90a"},
        "object": {"sm_86", "sm_90a"},
    }
    assert binaries.images_by_kernel(project.library("main"), *expected) == expected
    assert binaries.images(project.library("twin")) == {"sm_90a"}
    assert binaries.images(project.library("unmanaged")) == {"sm_75"}
    assert binaries.images_by_kernel(project.library("caller"), "caller") == {"caller": {"sm_89", "sm_90a"}}
    serves = ctypes.CDLL(str(project.library("main"))).serves
    assert [serves(8, 6), serves(8, 9), serves(9, 0), serves(10, 0)] == [0, 1, 1, 0]

    assert "Building" not in project.build()
    write(project.root, {"handed.cu": kernel("handed", "needs: wgmma")})
    rebuilt = project.build()
    assert "handed.cu.o" in rebuilt
    assert "twin.dir" not in rebuilt
    assert binaries.images_by_kernel(project.library("main"), "handed") == {"handed": {"sm_90a"}}


def test_a_change_of_list_or_a_new_declaration_plans_again(tmp_path):
    files = {"a.cu": kernel("first"), "b.cu": kernel("second")}
    project = CMakeProject(
        tmp_path / "p", "add_library(k SHARED a.cu b.cu)\narchbuild_apply(k)", files, {"targets": "8.0"}
    )
    project.configure()
    project.build()
    write(project.root, {"pyproject.toml": '[tool.archbuild]\ntargets = "8.6;9.0"'})
    project.build()
    assert binaries.images(project.library("k")) == {"sm_86", "sm_90"}
    write(project.root, {"b.cu": kernel("second", "needs: wgmma")})
    project.build()
    assert binaries.images_by_kernel(project.library("k"), "first", "second") == {
        "first": {"sm_86", "sm_90"},
        "second": {"sm_90a"},
    }


def test_a_static_library_that_device_links_itself(tmp_path):
    lists = """
        add_library(inner STATIC a.cu)
        set_target_properties(inner PROPERTIES CUDA_SEPARABLE_COMPILATION ON CUDA_RESOLVE_DEVICE_SYMBOLS ON)
        add_library(outer SHARED host.cpp)
        target_link_libraries(outer PRIVATE inner)
        archbuild_apply(inner)
    """
    host = 'extern "C" void launch_k(int *);\nvoid use() { launch_k(nullptr); }'
    files = {"a.cu": kernel("k", "needs: tcgen05"), "host.cpp": host}
    project = CMakeProject(tmp_path / "p", lists, files, {"targets": "10.0"}, release="3.25")
    project.configure()
    project.build()
    assert binaries.images_by_kernel(project.library("outer"), "k") == {"k": {"sm_100f"}}


def test_paths_and_flags_stay_text(tmp_path):
    flags = ["-Xptxas", "-O2", "-Xptxas", "-O2", '-DTEXT="a b;<c> [=[]=] #d"']
    files = {"caf\u00e9 [=] (1).cu": kernel("odd") + 'extern "C" const char *text() { return TEXT; }'}
    settings = {"targets": "9.0", "kernels": {"k*/\n${x}": {"sources": "*.cu", "flags": {"cuda": flags}}}}
    lists = "file(GLOB found *.cu)\nadd_library(k SHARED ${found})\narchbuild_apply(k)"
    project = CMakeProject(tmp_path / "p", lists, files, settings)
    project.configure()
    project.build()
    text = ctypes.CDLL(str(project.library("k"))).text
    text.restype = ctypes.c_char_p
    assert text() == b"a b;<c> [=[]=] #d"
    assert binaries.images(project.library("k")) == {"sm_90"}
