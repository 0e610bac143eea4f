"""The dispatcher of a build for the targets in pyproject.toml. These tests need no GPU."""

import os
import subprocess
import sys

import ext_project
import pytest


@pytest.mark.parametrize(
    ("architecture", "kernels"),
    [
        ("7.5", []),
        ("8.6", ["axpy"]),
        ("8.7", []),
        ("8.9", ["axpy", "fp8_rowwise_gemm"]),
        ("9.0", ["axpy", "fp8_rowwise_gemm", "hopper_fp16_gemm"]),
        ("12.0", []),
    ],
)
def test_which_kernels_serve_a_gpu(architecture, kernels):
    assert ext_project.kernels_for(architecture) == kernels


def test_a_gpu_that_a_kernel_does_not_serve(monkeypatch):
    monkeypatch.setattr(ext_project._C, "current_gpu", lambda: ("mock RTX 3090", "8.6"))
    matrix = ext_project.quantize_rows([[1.0]])
    with pytest.raises(ext_project.UnsupportedGpuError, match=r"fp8_rowwise_gemm does not serve the .*3090 \(8.6\)"):
        ext_project.fp8_rowwise_gemm(*matrix, *matrix)


def test_no_gpu():
    command = [sys.executable, "-c", "import ext_project; ext_project.axpy(2, [1], [1])"]
    result = subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True)
    assert "UnsupportedGpuError: axpy needs a GPU" in result.stderr
