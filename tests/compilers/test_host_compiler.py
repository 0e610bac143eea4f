"""Which C++ compiler nvcc is given, in its dry run, in builds, in `check` and in `doctor`."""

import json
import os
import sys

import pytest
from support import binaries, hosts, toolchains
from support.cmake import CMakeProject
from support.extensions import SetuptoolsProject, library_in
from support.plans import plan_one, pyproject
from support.projects import archbuild, kernel, run, write

from archbuild import ArchbuildError

RELOCATABLE = {
    "a.cu": "__device__ int b();\n" + kernel("a").replace("= 1", "= b()"),
    "b.cu": "__device__ int b() { return 2; }",
}
SEPARABLE = "set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)\nadd_library(k SHARED a.cu b.cu)\narchbuild_apply(k)"
STRONGEST_FIRST = {
    "NVCC_APPEND_FLAGS": "--compiler-bindir={}",
    "flags": "-ccbin {}",
    "CUDAFLAGS": "--compiler-bindir {}",
    "CUDACXX": "{nvcc} -ccbin={}",
    "CUDAHOSTCXX": "{}",
    "NVCC_PREPEND_FLAGS": "-ccbin {}",
    "NVCC_CCBIN": "{}",
    "CXX": "ccache {} -pthread",
    "CC": "{}",
}


@pytest.fixture
def without_gcc(tmp_path):
    """A machine whose only compiler on offer, CC and CXX, is no use to nvcc."""
    unfit = hosts.unfit_for_nvcc(tmp_path)
    path = hosts.path_without_plain_gcc(tmp_path / "bin")
    return {"CUDA_HOME": toolchains.cuda_home("13.0"), "PATH": path, "CC": unfit, "CXX": unfit}


@pytest.mark.parametrize("strongest", STRONGEST_FIRST)
def test_the_strongest_setting_reaches_the_dry_run(tmp_path, monkeypatch, strongest):
    monkeypatch.setenv("CUDA_HOME", str(toolchains.cuda_home("13.0")))
    locations = list(STRONGEST_FIRST)[list(STRONGEST_FIRST).index(strongest) :]
    compilers = {location: hosts.marked(tmp_path, location) for location in locations}
    settings = {
        location: STRONGEST_FIRST[location].format(compilers[location], nvcc=toolchains.nvcc("13.0"))
        for location in locations
    }
    group = {"flags": {"cuda": settings.pop("flags", [])}}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    plan_one(tmp_path, "8.0", None, group)
    assert [location for location in locations if hosts.was_started(compilers[location])] == [strongest]


def test_a_dry_run_that_fails_is_an_error_that_shows_what_nvcc_said(tmp_path, monkeypatch, without_gcc):
    monkeypatch.setenv("PATH", str(without_gcc["PATH"]))
    with pytest.raises(ArchbuildError, match=r"(?s)fails a dry run with its default host compiler.*CUDAHOSTCXX"):
        plan_one(tmp_path, "8.0", toolchains.nvcc("13.0"))
    monkeypatch.setenv("CXX", str(without_gcc["CXX"]))
    with pytest.raises(ArchbuildError, match=r"(?s)unfit\+\+ \(from CXX\).*unsupported GNU version"):
        plan_one(tmp_path, "8.0", toolchains.nvcc("13.0"))


@pytest.mark.parametrize("location", ["flags", "extra_compile_args", "NVCC_PREPEND_FLAGS"])
def test_setuptools_compiles_and_device_links_with_the_users(tmp_path, without_gcc, location):
    choice = {location: ["-ccbin", str(hosts.marked(tmp_path, "chosen++"))]}
    own = {"nvcc": ["-rdc=true", *choice.get("extra_compile_args", [])]}
    arguments = f"ext_modules=[Extension('ext', ['module.cpp', 'a.cu', 'b.cu'], extra_compile_args={own})]"
    settings = {"targets": "8.0", "kernels": {"k": {"sources": "*.cu", "flags": choice.get("flags", [])}}}
    environ = without_gcc | {"NVCC_PREPEND_FLAGS": " ".join(choice.get("NVCC_PREPEND_FLAGS", []))}
    project = SetuptoolsProject(tmp_path / "p", arguments, RELOCATABLE, settings, env=environ)
    assert "Device link of ext" in project.build()
    assert binaries.images_by_kernel(project.library(), "a") == {"a": {"sm_80"}}
    if location == "extra_compile_args":
        # Only the build's compile_commands.json can tell `check` of a choice that is made in setup.py.
        archbuild("check", cwd=project.root, env=environ | {"CC": "", "CXX": ""})


def test_torch_gives_way_to_the_users_and_takes_the_variables(tmp_path, with_torch):
    needs_both = "#if !defined(FROM_CUDAFLAGS) || !defined(APPENDED)\n#error a variable is lost\n#endif\n"
    files = RELOCATABLE | {"b.cu": needs_both + RELOCATABLE["b.cu"]}
    environ = with_torch | {
        "CC": hosts.unfit_for_nvcc(tmp_path),
        "CUDAHOSTCXX": hosts.marked(tmp_path, "chosen++"),
        "CUDAFLAGS": "-DFROM_CUDAFLAGS",
        "NVCC_APPEND_FLAGS": "-DAPPENDED",
    }
    preamble = "from torch.utils.cpp_extension import BuildExtension, CUDAExtension"
    extension = "CUDAExtension('ext', ['a.cu', 'b.cu'], dlink=True, extra_compile_args={'nvcc': ['-rdc=true']})"
    arguments = f"ext_modules=[{extension}], cmdclass={{'build_ext': BuildExtension}}"
    project = SetuptoolsProject(tmp_path / "p", arguments, files, {"targets": "8.0"}, preamble=preamble, env=environ)
    project.build()
    assert binaries.images_by_kernel(project.library(), "a") == {"a": {"sm_80"}}
    assert "link.stub" in (tmp_path / "chosen++.log").read_text()


@pytest.mark.parametrize(
    "location",
    ["CUDAHOSTCXX", pytest.param("CUDAFLAGS", marks=pytest.mark.slow), pytest.param("CXX", marks=pytest.mark.slow)],
)
def test_cmake_keeps_its_list_on_a_machine_without_plain_gcc(tmp_path, without_gcc, location):
    chosen = hosts.marked(tmp_path, "chosen++")
    environ = without_gcc | {location: STRONGEST_FIRST[location].format(chosen) if location != "CXX" else chosen}
    project = CMakeProject(tmp_path / "p", SEPARABLE, RELOCATABLE, {"targets": "8.0;9.0", "strict": True}, env=environ)
    assert "targets 8.0 9.0, from pyproject.toml" in project.configure()
    project.build()
    assert binaries.images_by_kernel(project.library("k"), "a") == {"a": {"sm_80", "sm_90"}}


def test_check_and_doctor_take_the_builds(tmp_path, without_gcc):
    write(tmp_path, {"pyproject.toml": pyproject({"targets": "8.0"}), "my inc/one.h": "", "other/two.h": ""})
    write(tmp_path, {"k.cu": '#include "one.h"\n#include "two.h"\n' + kernel("k")})
    report = json.loads(archbuild("doctor", "--json", cwd=tmp_path, env=without_gcc).stdout)
    assert report["build"] is None
    assert "unsupported GNU version" in report["problems"][0]

    chosen = hosts.marked(tmp_path, "chosen++")
    environ = without_gcc | {"CUDAFLAGS": f'-I"my inc" -ccbin {chosen}', "NVCC_APPEND_FLAGS": "-Iother"}
    report = json.loads(archbuild("doctor", "--json", cwd=tmp_path, env=environ).stdout)
    assert (report["build"]["host-compiler"], report["problems"]) == (os.fspath(chosen), [])
    assert json.loads(archbuild("check", "--json", cwd=tmp_path, env=environ).stdout)["checked"] == ["k.cu"]


def test_cmakes_device_link_takes_a_groups_choice(tmp_path):
    chosen = hosts.marked(tmp_path, "chosen++")
    settings = {"targets": "8.0", "kernels": {"k": {"sources": "*.cu", "flags": f"-ccbin {chosen}"}}}
    project = CMakeProject(tmp_path / "p", SEPARABLE, RELOCATABLE, settings)
    project.configure()
    project.build()
    assert binaries.images_by_kernel(project.library("k"), "a") == {"a": {"sm_80"}}
    assert "link.stub" in (tmp_path / "chosen++.log").read_text()


def test_the_wrapper_leaves_a_project_that_enables_cuda_itself_its_own_choice(tmp_path, without_gcc):
    start = "cmake_minimum_required(VERSION 3.25)\nproject(k LANGUAGES CUDA)\nfind_package(archbuild CONFIG REQUIRED)\n"
    table = '[project]\nname = "k"\nversion = "1"\n' + pyproject({"targets": "8.0;9.0", "strict": True})
    lists = f"{start}{SEPARABLE}\ninstall(TARGETS k DESTINATION k)"
    write(tmp_path / "p", {"CMakeLists.txt": lists, "pyproject.toml": table, **RELOCATABLE})
    (tmp_path / "temporary").mkdir()
    environ = without_gcc | {
        "CMAKE_ARGS": f"-DCMAKE_CUDA_HOST_COMPILER={hosts.marked(tmp_path, 'chosen++')}",
        "XDG_CACHE_HOME": tmp_path / "my cache",
        "TMPDIR": tmp_path / "temporary",
    }
    build = "from archbuild.hooks.scikit_build import build_wheel; build_wheel('dist')"
    run(sys.executable, "-c", build, cwd=tmp_path / "p", env=environ)
    assert binaries.images(library_in(next(tmp_path.glob("p/dist/*.whl")), tmp_path)) == {"sm_80", "sm_90"}
    assert [*(tmp_path / "temporary").iterdir(), *tmp_path.glob("my cache")] == []
