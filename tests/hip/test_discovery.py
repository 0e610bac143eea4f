"""Finding AMD compilers and GPUs. The folders that stand in for ROCm's own layouts link to Debian's compilers."""

import os
import sys

import pytest
from support import toolchains
from support.plans import codes, message, plan_one
from support.projects import script, write

from archbuild.compilers import discovery
from archbuild.errors import ArchbuildError
from archbuild.machine import kfd


def find(**variables):
    return discovery.find_toolkit("hip", os.environ | {name: str(value) for name, value in variables.items()})


def test_a_hipcc_that_is_told_to_use_nvcc():
    toolchains.program("hipcc")
    home = toolchains.cuda_home("13.0")
    with pytest.raises(ArchbuildError, match="hands over to nvcc"):
        find(HIP_PLATFORM="nvidia", CUDA_PATH=home)


def test_debians_clang_borrows_the_paths_of_its_hipcc():
    toolkit = find(HIPCXX=toolchains.program("clang++-15"))
    assert str(toolkit.version) == "5.2"
    assert "gfx90a" in toolkit.architectures
    assert "gfx1100" in toolkit.clang.without_library


def test_rocms_folder_and_wheels(tmp_path, monkeypatch):
    clang = script(tmp_path / "_rocm_sdk_core/lib/llvm/bin/amdclang++", f'exec {toolchains.program("clang++-22")} "$@"')
    assert find(ROCM_PATH=tmp_path / "_rocm_sdk_core").compiler == clang
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    assert (find().compiler, find().origin) == (clang, "AMD's wheels")


def test_spirv_is_jit(tmp_path):
    group = {"images": "gfx90a;amdgcnspirv"}
    plan = plan_one(tmp_path, "gfx90a;gfx1100", toolchains.program("clang++-22"), group)
    assert plan.sources["k.cu"].coverage == {"gfx90a": "exact", "gfx1100": "jit"}


def test_an_older_clang_is_asked_for_code_object_6(tmp_path):
    stand_in = script(
        tmp_path / "clang++", f'{toolchains.program("clang++-22")} "$@" 2>&1 | sed "s/version 22/version 19/"'
    )
    assert "-mcode-object-version=6" in plan_one(tmp_path, "gfx11-generic", stand_in).sources["k.cu"].flags
    assert "-mcode-object-version=6" not in plan_one(tmp_path, "gfx1100", stand_in).sources["k.cu"].flags


@pytest.fixture
def stand_in_topology(tmp_path, monkeypatch):
    nodes = ["gfx_target_version 0", f"capability {1 << 26}\ngfx_target_version 90010", "gfx_target_version 110001"]
    write(tmp_path / "nodes", {f"{number}/properties": text for number, text in enumerate(nodes)})
    monkeypatch.setattr(kfd, "TOPOLOGY", tmp_path / "nodes")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")


@pytest.mark.usefixtures("stand_in_topology")
def test_local_gpus(tmp_path):
    assert list(map(str, kfd.amd_gpus({}))) == ["gfx90a:sramecc+:xnack-", "gfx1101"]
    assert list(map(str, kfd.amd_gpus({"HSA_XNACK": "1", "HIP_VISIBLE_DEVICES": "0"}))) == ["gfx90a:sramecc+:xnack+"]
    clang = toolchains.program("clang++-22")
    native = plan_one(tmp_path, "native", clang)
    assert (native.sources["k.cu"].images, codes(native, "warning")) == (("gfx90a", "gfx1101"), set())
    other_mode = plan_one(tmp_path, "gfx90a:xnack+;gfx1101", clang)
    assert "runs as gfx90a:sramecc+:xnack-" in message(other_mode, "local-gpu-uncovered")
