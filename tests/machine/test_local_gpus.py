"""This machine's GPUs, through a mock driver library."""

import os

import pytest
from support import mocks, toolchains
from support.plans import codes, message, plan_one

from archbuild.machine import gpus as local


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return lambda *gpus, **options: monkeypatch.setenv("LD_LIBRARY_PATH", mocks.driver(tmp_path, gpus, **options))


@pytest.mark.parametrize("init", ["return 100", "abort()", "sleep(600)"])
def test_a_driver_that_fails_crashes_or_hangs_means_no_gpu(machine, monkeypatch, init):
    monkeypatch.setattr(local, "TIMEOUT_SECONDS", 1)
    machine(89, init=init)
    assert local.local_gpus("cuda", os.environ).gpus == ()


def test_native_lists_the_gpus_and_reaches_no_other(tmp_path, machine):
    machine(86, 101)
    assert plan_one(tmp_path, "native").sources["k.cu"].coverage == {"8.6": "exact", "11.0": "exact"}


def test_the_driver_is_started_once_and_not_for_a_release(tmp_path, machine, monkeypatch):
    starts = tmp_path / "starts"
    machine(89, init=f'system("echo >>{starts}")')
    plan_one(tmp_path, "8.9", toolchains.nvcc("13.0"))
    monkeypatch.setenv("CIBUILDWHEEL", "1")
    plan_one(tmp_path, "8.9", toolchains.nvcc("13.0"))
    assert starts.read_text() == "\n"


def test_an_uncovered_gpu_is_a_warning_outside_ci(tmp_path, machine, monkeypatch):
    nvcc = toolchains.nvcc("13.0")
    machine(89)
    assert not plan_one(tmp_path, "8.0", nvcc, {"needs": "fp8_mma"}).diagnostics
    assert codes(plan_one(tmp_path, "A100", nvcc, {"needs": "fp8_mma"}), "warning") == {"local-gpu-uncovered"}
    assert not plan_one(tmp_path, "9.0", nvcc, {"needs": "wgmma"}).diagnostics
    assert "8.9 (L4" in message(plan_one(tmp_path, "9.0", nvcc), "local-gpu-uncovered")
    monkeypatch.setenv("CI", "true")
    assert not plan_one(tmp_path, "9.0", nvcc).diagnostics


def test_an_old_driver_is_a_warning_in_ci_too(tmp_path, machine, monkeypatch):
    machine(89, version=12080)
    monkeypatch.setenv("CI", "true")
    assert codes(plan_one(tmp_path, "8.0", toolchains.nvcc("13.0")), "warning") == {"driver-too-old"}
    assert not plan_one(tmp_path, "9.0", toolchains.nvcc("13.0")).diagnostics


def test_sass_needs_the_major_release_of_driver_and_jit_the_very_release(tmp_path, machine):
    machine(90, version=12020)
    assert not plan_one(tmp_path, "9.0", toolchains.nvcc("12.8")).diagnostics
    assert "driver 570" in message(plan_one(tmp_path, "8.0+PTX", toolchains.nvcc("12.8")), "driver-too-old")
    assert "driver 580" in message(plan_one(tmp_path, "9.0", toolchains.nvcc("13.0")), "driver-too-old")
