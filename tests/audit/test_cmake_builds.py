"""Under CMake, a build that succeeds gives a wheel that works."""

import json
import os
import re
import subprocess
import sys

import pytest
from support import binaries, toolchains
from support.cmake import START, CMakeProject
from support.extensions import library_in
from support.hip import RELOCATABLE_SOURCES
from support.plans import pyproject
from support.projects import archbuild, guarded_kernel, kernel, run, script, write
from support.wheels import STRICT, build_wheel, failures, member, verify

from archbuild.errors import ArchbuildError
from archbuild.integrations.cmake.after_build import check_prefix
from archbuild.integrations.lock import locking_source_tree

PACKAGE = 'project = { name = "demo", version = "1" }\ntool.scikit-build.build-dir = "build"\n'


def wheel_of(root, env=None, ok=True):
    environ = {"CUDA_HOME": toolchains.cuda_home("newest"), "CMAKE_EXECUTABLE": toolchains.cmake("newest")}
    return build_wheel(root, "scikit_build_core.build", environ | (env or {}), ok=ok)


def warnings_in(output):
    return re.findall(r"(?m)^(?:warning|error)\[.*", output)


def test_every_source_is_accounted_for(tmp_path):
    lists = """
        add_library(parts STATIC unused.cu host_only.cu)
        add_library(k SHARED hollow.cu $<$<STREQUAL:$<TARGET_FILE_NAME:tool>,other>:undecided.cu>)
        target_link_libraries(k PRIVATE parts)
        add_library(forgotten MODULE forgotten.cu)
        add_library(other MODULE other.cu)
        set_target_properties(other PROPERTIES CUDA_ARCHITECTURES 75-real)
        add_executable(tool EXCLUDE_FROM_ALL tool.cu)
        archbuild_apply(parts k forgotten tool)
        install(FILES $<TARGET_FILE:k> DESTINATION demo RENAME renamed.so)
        install(TARGETS other DESTINATION demo)
    """
    files = {f"{name}.cu": kernel(name) for name in ("unused", "forgotten", "other", "tool")}
    files |= {"hollow.cu": guarded_kernel("gone", "__CUDA_ARCH__ >= 800"), "host_only.cu": "int f() { return 1; }"}
    files |= {"undecided.cu": kernel("undecided", "wants: cp_async"), "CMakeLists.txt": START + lists}
    write(tmp_path, files | {"pyproject.toml": PACKAGE + pyproject({"targets": "T4;A100"})})
    wheel, output = wheel_of(tmp_path)
    undecided = "a generator expression that CMake could not yet evaluate for the plan"
    not_shipped = "warning[not-shipped]: The code of {}.cu is not shipped, since {}."
    assert sorted(warnings_in(output)) == [
        "warning[hollow-kernel]: hollow.cu is hollow in sm_75 (for 7.5).",
        not_shipped.format("forgotten", "the target 'forgotten' is not installed"),
        not_shipped.format("undecided", f"{undecided} has left it out"),
        not_shipped.format("unused", "the linker left it out of libk.so"),
        "warning[unmanaged-target]: The target 'other' is built without archbuild, and has no machine code for 8.0.",
    ]
    assert b"unused" not in member(wheel, "renamed.so")
    missing = [re.search(r"code of (\w+)", text)[1] for text in failures(wheel)]
    assert sorted(missing) == ["forgotten", "undecided", "unused"]
    assert "demo/libother.so: A100 (8.0) cannot run the fatbin with other. [missing-image]" in failures(
        wheel, "--require", "A100"
    )
    assert "Strict mode makes warnings fatal" in wheel_of(tmp_path, STRICT, ok=False)[1]

    # With components, a later one might install the module, so only `verify` can tell.
    wheel, output = wheel_of(tmp_path, {"SKBUILD_INSTALL_COMPONENTS": "Unspecified"})
    assert "forgotten.cu is not shipped" not in output
    assert any("forgotten.cu is missing" in text for text in failures(wheel))

    allow = ["not-shipped", "unmanaged-target", "hollow-kernel"]
    write(tmp_path, {"pyproject.toml": PACKAGE + pyproject({"targets": "T4;A100", "allow": allow})})
    verify(wheel_of(tmp_path, STRICT)[0], "--require", "T4", status=0)


def test_short_names_file_sets_concat_and_host_lto_pass_when_right_and_fail_when_wrong(tmp_path):
    lists = """
        add_library(k SHARED lto.cu $<$<BOOL:OFF>:off.cu$<SEMICOLON>> "$<$<CONFIG:Debug>:x.cu;debug.cu;y.cu>")
        set_source_files_properties(lto.cu PROPERTIES COMPILE_OPTIONS -Xcompiler=-flto)
        set_source_files_properties(in_set.cu PROPERTIES COMPILE_OPTIONS --concat)
        target_link_options(k PRIVATE -flto)
        target_sources(k PRIVATE FILE_SET SOURCES FILES in_set.cu hopper.cu)
        archbuild_apply(k)
        install(TARGETS k DESTINATION demo)
    """
    no_macro = "#if defined(ARCHBUILD_HAVE_OFF) || defined(ARCHBUILD_HAVE_DEBUG)\n#error not compiled\n#endif\n"
    asks = '#include "archbuild_kernels.h"\nint ask() { return archbuild_off_runs_on(8, 0); }\n'
    files = {"lto.cu": kernel("lto"), "in_set.cu": no_macro + asks + kernel("in_set"), "x.cu": "", "y.cu": ""}
    files |= {"hopper.cu": "// needs: wgmma\n#error", "off.cu": "// needs: cp_async", "debug.cu": "// needs: cp_async"}
    table = PACKAGE + 'tool.scikit-build.cmake.define.CMAKE_INTERMEDIATE_DIR_STRATEGY = "SHORT"\n'
    write(
        tmp_path, files | {"CMakeLists.txt": START + lists, "pyproject.toml": table + pyproject({"targets": "A100;L4"})}
    )
    wheel, _ = wheel_of(tmp_path, STRICT)
    assert not list(tmp_path.glob("build/**/in_set.cu.o"))
    verify(wheel, "--require", "A100", status=0)
    assert binaries.images_by_kernel(library_in(wheel, tmp_path), "lto", "in_set") == {
        "lto": {"sm_80", "sm_89"},
        "in_set": {"sm_80", "sm_89"},
    }
    fatbins = json.loads(member(wheel, "archbuild.json"))["binaries"]["demo/libk.so"]
    assert {fatbin["sources"][0]: fatbin["kernels"] for fatbin in fatbins} == {
        "lto.cu": ["lto"],
        "in_set.cu": ["in_set"],
    }

    for name in ("in_set", "lto"):
        rewrite = f'case "$*" in *{name}.cu*) set -- $(echo "$@" | sed s/_80/_75/g);; esac\nexec "$@"'
        wrong = {"ARCHBUILD_LAUNCHER": script(tmp_path / f"wrong-{name}", rewrite)}
        assert f"{name}.cu lacks sm_80, and holds sm_75" in wheel_of(tmp_path, wrong, ok=False)[1]


def test_clangs_new_driver_and_an_object_that_cannot_be_read(tmp_path):
    lists = """
        add_library(k SHARED caller.hip callee.hip)
        target_compile_options(k PRIVATE --offload-new-driver -fgpu-rdc)
        archbuild_apply(k)
    """
    settings = {"targets": "gfx90a", "strict": True}
    project = CMakeProject(tmp_path / "p", lists, RELOCATABLE_SOURCES, settings, env=toolchains.new_clang_for_hip())
    project.configure()
    project.build()
    assert binaries.amd_images_by_kernel(project.library("k"), "caller") == {"caller": {"gfx90a"}}
    (caller,) = project.out.rglob("caller.hip.o")
    caller.write_bytes(caller.read_bytes().replace(b"\0gfx90a\0", b"\0gfx908\0"))
    assert "caller.hip lacks gfx90a, and holds gfx908" in project.install(ok=False)
    caller.write_text("A mock for an object in a format that archbuild has never seen.")
    assert "warning[unchecked]: The code of caller.hip could not be checked" in project.install(ok=False)


def test_the_wrapper_waits_for_a_build_that_has_the_same_directory(tmp_path):
    write(tmp_path, {"pyproject.toml": PACKAGE + pyproject({"targets": "8.0"})})
    code = "from archbuild.integrations.pep517 import around_scikit_build as hook\nwith hook(None): print('my turn')"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environ = dict(os.environ)
    with locking_source_tree(tmp_path):
        second = subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, env=environ, **pipes)
        assert "waiting for another build" in second.stderr.readline()
        # A build that this one starts does not wait for it.
        assert run(sys.executable, "-c", code, cwd=tmp_path).stdout == "my turn\n"
        assert second.poll() is None
    assert second.communicate()[0] == "my turn\n"


def test_a_module_that_calls_what_a_library_has_lost(tmp_path):
    lists = """
        add_library(k SHARED a.cu hopper.cu)
        add_library(module MODULE module.cpp)
        target_link_libraries(module PRIVATE k)
        target_include_directories(k PRIVATE $<BUILD_INTERFACE:${CMAKE_SOURCE_DIR}/include>)
        archbuild_apply(k)
    """
    files = {
        "a.cu": "#include <fp8.cuh>\n" + kernel("a"),
        "include/fp8.cuh": "// needs: fp8_convert",
        "hopper.cu": kernel("hopper", "needs: wgmma"),
        "module.cpp": 'extern "C" void launch_a(), launch_hopper();\nvoid f() { launch_a(), launch_hopper(); }',
    }
    project = CMakeProject(
        tmp_path / "p", lists, files, {"targets": "A100"}, release="3.25", generator="Unix Makefiles"
    )
    assert "a.cu includes include/fp8.cuh, which needs fp8_convert" in project.configure()
    for _ in range(2):
        (error,) = warnings_in(project.build(ok=False))
        assert error.startswith("error[dropped-but-called]: libmodule.so refers to launch_hopper, from hopper.cu")


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_each_link_is_audited_and_a_failure_stays_one(tmp_path, generator):
    lists = "add_library(k SHARED a.cu)\nadd_library(archive STATIC a.cu)\narchbuild_apply(k archive)"
    files = {"a.cu": guarded_kernel("a", "__CUDA_ARCH__ >= 800")}
    project = CMakeProject(tmp_path / "p", lists, files, {"targets": "7.5;8.0"}, generator=generator)
    project.configure()
    assert project.build().count("warning[hollow-kernel]") == 2
    assert not re.search("Building|Linking|hollow", project.build(install=False))

    project.configure("-DARCHBUILD_STRICT=1")
    for target in ("k", "k", "all"):
        output = run(project.cmake, "--build", project.out, "--target", target, ok=False).output
        assert ("fatal: hollow-kernel" in output, "Building" in output) == (True, False)
        assert not list(project.out.glob("*.so"))


def test_a_project_with_the_table_that_never_calls_archbuild(tmp_path):
    lists = "cmake_minimum_required(VERSION 3.25)\nproject(demo LANGUAGES CUDA)\n# No archbuild here.\n"
    lists += "add_library(k MODULE a.cu)\ninstall(TARGETS k DESTINATION demo)"
    table = PACKAGE + 'build-system.build-backend = "archbuild.hooks.scikit_build"\n' + pyproject({"targets": "9.0"})
    write(tmp_path, {"CMakeLists.txt": lists, "a.cu": kernel("a"), "pyproject.toml": table})
    environ = {"CUDA_HOME": toolchains.cuda_home("13.0"), **STRICT}
    _, output = build_wheel(tmp_path, "archbuild.hooks.scikit_build", environ, ok=False)
    assert "warning[unmanaged-project]: The project has [tool.archbuild] and the wheel ships" in output
    assert not list(tmp_path.glob("dist/*.whl"))
    assert "never calls archbuild" in archbuild("doctor", cwd=tmp_path, env=environ).stdout


def test_a_monorepo_whose_library_never_calls_archbuild_apply(tmp_path):
    lists = "set(CMAKE_CUDA_ARCHITECTURES OFF)\nadd_library(k SHARED a.cu)\ninstall(TARGETS k DESTINATION demo)"
    lists += "\nunset(CMAKE_CUDA_ARCHITECTURES)"
    package = PACKAGE + 'tool.scikit-build.cmake.source-dir = ".."\n' + pyproject({"targets": "9.0"})
    files = {"CMakeLists.txt": START + lists, "a.cu": kernel("a"), "python/pyproject.toml": package}
    write(tmp_path, files | {"pyproject.toml": pyproject({"targets": "7.5"})})
    wheel, output = wheel_of(tmp_path / "python")
    assert warnings_in(output) == [
        "warning[unmanaged-target]: The target 'k' is built without archbuild, and has no machine code for 9.0."
    ]
    verify(wheel, "--require", "7.5", status=0)
    verify(wheel, "--require", "9.0", status=1)


def test_a_build_directory_that_another_build_has_taken_over():
    check_prefix("/tmp/first/wheel/platlib/demo", ["/tmp/first/wheel/platlib"])
    check_prefix("/usr/local", ["/tmp/first/wheel/platlib"])
    with pytest.raises(ArchbuildError, match="Another build has configured"):
        check_prefix("/tmp/second/wheel/platlib", ["/tmp/first/wheel/platlib"])
