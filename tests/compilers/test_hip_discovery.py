"""Finding AMD compilers and GPUs. The directories that stand in for ROCm's own layouts link to Debian's compilers."""

import os
import sys

import pytest
from support import toolchains
from support.plans import codes, message, plan_one
from support.projects import script, write

from archbuild.compilers import discovery
from archbuild.compilers.request import Setup
from archbuild.errors import ArchbuildError
from archbuild.machine import gpus
from archbuild.model.build import BuildSystem, Purpose


def find_compiler(**variables):
    environ = os.environ | {name: str(value) for name, value in variables.items()}
    return discovery.find_compiler("hip", Setup.under(BuildSystem.SETUPTOOLS, environ))


def find(**variables):
    return find_compiler(**variables).toolkit


def test_a_hipcc_that_is_told_to_use_nvcc():
    toolchains.program("hipcc")
    home = toolchains.cuda_home("13.0")
    with pytest.raises(ArchbuildError, match="hands over to nvcc"):
        find(HIP_PLATFORM="nvidia", CUDA_PATH=home)


def test_debians_clang_borrows_the_paths_of_its_hipcc():
    toolkit = find(HIPCXX=toolchains.program("clang++-15"))
    assert str(toolkit.version) == "5.2"
    assert "gfx90a" in toolkit.architectures
    assert "gfx1100" in dict(toolkit.withheld)


def test_rocms_directory_and_wheels(tmp_path, monkeypatch):
    clang = script(tmp_path / "_rocm_sdk_core/lib/llvm/bin/amdclang++", f'exec {toolchains.program("clang++-22")} "$@"')
    assert find(ROCM_PATH=tmp_path / "_rocm_sdk_core").program == clang
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    assert (find().program, str(find().origin)) == (clang, "AMD's wheels")


def test_spirv_is_jit(tmp_path):
    group = {"images": "gfx90a;amdgcnspirv"}
    plan = plan_one(tmp_path, "gfx90a;gfx1100", toolchains.program("clang++-22"), group)
    assert plan.sources["k.cu"].coverage == {"gfx90a": "exact", "gfx1100": "jit"}


def test_a_clang_that_writes_code_object_5_is_asked_for_6(tmp_path):
    clang = toolchains.program("clang++-22")
    mock = script(tmp_path / "clang++", f'exec {clang} -mcode-object-version=5 "$@"')
    assert "-mcode-object-version=6" in plan_one(tmp_path, "gfx11-generic", mock).sources["k.cu"].flags
    assert "-mcode-object-version=6" not in plan_one(tmp_path, "gfx1100", mock).sources["k.cu"].flags
    assert "-mcode-object-version=6" not in plan_one(tmp_path, "gfx11-generic", clang).sources["k.cu"].flags


@pytest.mark.parametrize("location", ["HIPFLAGS", "`flags` of"])
def test_a_generic_target_beside_an_old_code_object_version(tmp_path, monkeypatch, location):
    clang, option = toolchains.program("clang++-22"), "-mcode-object-version=5"
    group = {} if location == "HIPFLAGS" else {"flags": {"hip": option}}
    monkeypatch.setenv("HIPFLAGS", option if location == "HIPFLAGS" else "")
    assert plan_one(tmp_path, "gfx1100", clang, group).ok
    with pytest.raises(ArchbuildError, match=f"{location}.* holds {option}, but k.cu is built for gfx11-generic"):
        plan_one(tmp_path, "gfx11-generic", clang, group)


@pytest.mark.parametrize(("bundle_version", "release"), [("2", "6.2"), ("3", "7.0")])
def test_the_release_that_compression_needs_follows_what_clang_writes(tmp_path, monkeypatch, bundle_version, release):
    monkeypatch.setenv("COMPRESSED_BUNDLE_FORMAT_VERSION", bundle_version)
    plan = plan_one(tmp_path, "gfx11-generic", toolchains.program("clang++-22"), compress="size")
    assert f"needs ROCm {release} or later" in message(plan, "compression")
    assert "needs ROCm 6.4 or later" in message(plan, "generic-target")


def test_spirv_goes_through_the_translator_where_there_is_one(tmp_path, monkeypatch):
    clang = toolchains.program("clang++-22")
    without = plan_one(tmp_path, "amdgcnspirv", clang)
    assert "llvm-spirv" in message(without, "spirv-translator-missing")
    assert without.sources["k.cu"].flags == ("--offload-arch=amdgcnspirv",)

    mock = script(tmp_path / "bin/llvm-spirv", "exit 1")
    monkeypatch.setenv("PATH", f"{mock.parent}:{os.environ['PATH']}")
    translated = plan_one(tmp_path, "amdgcnspirv", clang)
    assert (translated.sources["k.cu"].flags, translated.diagnostics) == (("--offload-arch=amdgcnspirv",), ())


def test_wheels_that_are_not_expanded_never_link_the_systems_runtime(tmp_path):
    environ = toolchains.new_clang_for_hip()
    core, devel = tmp_path / "_rocm_sdk_core", tmp_path / "_rocm_sdk_devel"
    script(core / "lib/llvm/bin/amdclang++", f'exec {environ.pop("HIPCXX")} "$@"')
    environ["ROCM_PATH"] = core
    compiler = find_compiler(**environ)
    compiler.ready_for(Purpose.COMPILE)
    with pytest.raises(ArchbuildError, match="run `rocm-sdk init`"):
        compiler.ready_for(Purpose.LINK)

    write(devel, {"lib/libamdhip64.so": ""})
    assert find_compiler(**environ).ready_for(Purpose.LINK).runtime.directories == (devel / "lib",)


@pytest.fixture
def mock_topology(tmp_path, monkeypatch):
    nodes = ["gfx_target_version 0", f"capability {1 << 26}\ngfx_target_version 90010", "gfx_target_version 110001"]
    write(tmp_path / "nodes", {f"{number}/properties": text for number, text in enumerate(nodes)})
    monkeypatch.setattr(gpus, "TOPOLOGY", tmp_path / "nodes")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")


@pytest.mark.usefixtures("mock_topology")
def test_local_gpus(tmp_path):
    assert list(map(str, gpus.amd_gpus({}))) == ["gfx90a:sramecc+:xnack-", "gfx1101"]
    assert list(map(str, gpus.amd_gpus({"HSA_XNACK": "1", "HIP_VISIBLE_DEVICES": "0"}))) == ["gfx90a:sramecc+:xnack+"]
    clang = toolchains.program("clang++-22")
    native = plan_one(tmp_path, "native", clang)
    assert (native.sources["k.cu"].images, codes(native, "warning")) == (("gfx90a", "gfx1101"), set())
    other_mode = plan_one(tmp_path, "gfx90a:xnack+;gfx1101", clang)
    assert "runs as gfx90a:sramecc+:xnack-" in message(other_mode, "local-gpu-uncovered")


@pytest.mark.usefixtures("mock_topology")
@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_native_follows_the_override_of_the_gpus_version(tmp_path, monkeypatch):
    for_one_node = gpus.amd_gpus({"HSA_OVERRIDE_GFX_VERSION_2": "11.0.0"})
    assert list(map(str, for_one_node)) == ["gfx90a:sramecc+:xnack-", "gfx1100"]
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "gfx1030")
    with pytest.raises(ArchbuildError, match="HSA_OVERRIDE_GFX_VERSION is 'gfx1030'"):
        plan_one(tmp_path, "gfx90a", toolchains.program("clang++-22"))
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    assert plan_one(tmp_path, "native", toolchains.program("clang++-22")).sources["k.cu"].images == ("gfx1030",)
