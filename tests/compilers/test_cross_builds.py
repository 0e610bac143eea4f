"""Builds for aarch64 on this machine, with a real cross compiler and NVIDIA's real runtime for that CPU."""

import platform

import pytest
from support import binaries, toolchains
from support.cmake import CMakeProject
from support.extensions import SetuptoolsProject
from support.plans import plan_one
from support.projects import kernel, run

from archbuild import ArchbuildError

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the toolkit is put together for x86-64")

FILES = {"k.cu": kernel("k")}
EXTENSION = "ext_modules=[Extension('ext', ['k.cu'])]"


@pytest.fixture
def cross(tmp_path):
    return {
        "CC": toolchains.program("aarch64-linux-gnu-gcc"),
        "CXX": toolchains.program("aarch64-linux-gnu-g++"),
        "CUDA_HOME": toolchains.cuda_for_cross_builds(tmp_path / "cuda"),
    }


def assert_whole_and_for_arm(library):
    assert "AArch64" in run("aarch64-linux-gnu-readelf", "--file-header", library).stdout
    assert " __cudaRegisterFatBinary\n" in run("aarch64-linux-gnu-nm", "--defined-only", library).stdout
    assert binaries.images(library) == {"sm_87"}


@pytest.mark.parametrize(("keyword", "tegra"), [("all", {"sm_87", "sm_110"}), ("all-major", {"sm_110"})])
def test_the_lists_gain_the_tegra_gpus(tmp_path, monkeypatch, cross, keyword, tegra):
    here = plan_one(tmp_path, keyword, cross["CUDA_HOME"]).sources["k.cu"].images
    monkeypatch.setenv("CUDAHOSTCXX", str(cross["CXX"]))
    for toolkit in (cross["CUDA_HOME"], toolchains.cuda_home("13.0")):
        assert set(plan_one(tmp_path, keyword, toolkit).sources["k.cu"].images).difference(here) == tegra


def test_setuptools_links_that_cpus_runtime(tmp_path, cross):
    project = SetuptoolsProject(tmp_path / "p", EXTENSION, FILES, {"targets": "8.7"}, env=cross)
    project.build()
    assert_whole_and_for_arm(project.library())


def test_cmake_gives_nvcc_the_cross_compiler(tmp_path, cross):
    lists = "add_library(k SHARED k.cu)\narchbuild_apply(k)"
    project = CMakeProject(tmp_path / "p", lists, FILES, {"targets": "8.7"}, env={"CUDA_HOME": cross["CUDA_HOME"]})
    project.configure(
        "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64", f"-DCMAKE_CXX_COMPILER={cross['CXX']}"
    )
    project.build()
    assert_whole_and_for_arm(project.library("k"))


def test_a_toolkit_with_nothing_for_that_cpu(tmp_path, monkeypatch, cross):
    environ = cross | {"CUDA_HOME": toolchains.cuda_home("13.0")}
    project = SetuptoolsProject(tmp_path / "p", EXTENSION, FILES, {"targets": "8.7"}, env=environ)
    assert "has no CUDA runtime for that" in project.build(ok=False)
    monkeypatch.setenv("CXX", str(cross["CXX"]))
    with pytest.raises(ArchbuildError, match="has no parts for aarch64"):
        plan_one(tmp_path, "8.7", toolchains.cuda_home("12.4"))
