"""CMake evaluates generator expressions for the plan. What is switched off raises nothing, and is not planned."""

import pytest
from support import binaries
from support.cmake import CMakeProject
from support.projects import kernel

OFF = [
    "$<BOOL:${NOT_SET}>",
    "$<CONFIG:Debug>",
    "$<AND:$<COMPILE_LANGUAGE:CUDA>,$<CUDA_COMPILER_ID:Clang>>",
    "$<COMPILE_LANG_AND_ID:CXX,GNU>",
    "$<VERSION_LESS:$<CUDA_COMPILER_VERSION>,12>",
    "$<TARGET_EXISTS:nothing>",
    "$<BOOL:$<TARGET_PROPERTY:SWITCH>>",
    "$<STREQUAL:$<TARGET_FILE_NAME:k>,other>",
]


@pytest.mark.parametrize("release", ["3.25", "newest"])
def test_what_is_switched_off_and_what_is_switched_on(tmp_path, release):
    options = " ".join(f'"$<{condition}:-rdc=true;-arch=sm_75;-dlto;-ccbin=nowhere>"' for condition in OFF)
    lists = f"""
        add_library(relocatable INTERFACE)
        target_compile_options(relocatable INTERFACE -rdc=true)
        add_library(k SHARED plain.cu hopper.cu "$<$<TARGET_EXISTS:relocatable>:on.cu>"
                    "$<$<BOOL:$<TARGET_PROPERTY:k,SWITCH>>:off.cu;also_off.cu>")
        set_property(TARGET k PROPERTY SWITCH OFF)
        target_compile_options(k PRIVATE {options} ${{MORE}})
        target_link_libraries(k PRIVATE $<$<BOOL:${{NOT_SET}}>:relocatable>)
        archbuild_apply(k)
    """
    macros = "#if !ARCHBUILD_HAVE_ON || ARCHBUILD_HAVE_OFF || ARCHBUILD_HAVE_ALSO_OFF\n#error wrong macros\n#endif\n"
    files = {f"{name}.cu": kernel(name, "needs: wgmma") for name in ("hopper", "on", "off", "also_off")}
    files["plain.cu"] = macros + kernel("plain")
    project = CMakeProject(tmp_path / "p", lists, files, {"targets": "9.0", "strict": True}, release=release)
    project.configure("-DCMAKE_BUILD_TYPE=Release")
    if release == "newest":
        project.build(install=False)
        assert binaries.images_by_kernel(project.library("k"), "on", "off") == {"on": {"sm_90a"}, "off": set()}
    assert "ARCHBUILD_HAVE_OFF" not in (project.out / "archbuild/include/archbuild_macros.h").read_text()

    on = "$<$<AND:$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>,$<CONFIG:Release>,$<PLATFORM_ID:Linux>>:-rdc=true>"
    assert "error[mixed-device-link]" in project.configure(f"-DMORE={on}", ok=False)


def test_what_only_the_generator_can_decide_shows_in_the_audit(tmp_path):
    condition = "$<STREQUAL:$<TARGET_FILE_NAME:tool>,${NAME}>"
    lists = f"""
        add_executable(tool EXCLUDE_FROM_ALL tool.cpp)
        add_library(k SHARED plain.cu $<$<NOT:{condition}>:maybe.cu>)
        target_compile_options(k PRIVATE $<{condition}:${{OPTION}}>)
        archbuild_apply(k)
    """
    files = {"plain.cu": kernel("plain"), "maybe.cu": kernel("maybe", "needs: cp_async"), "tool.cpp": ""}
    project = CMakeProject(tmp_path / "p", lists, files, {"targets": "8.0"})
    project.configure("-DNAME=tool")
    assert "warning[not-shipped]: The code of maybe.cu is not shipped" in project.build(install=False)
    project.configure("-DOPTION=-arch=sm_75")
    assert "The command of plain.cu has -arch=sm_75" in project.build(ok=False)
