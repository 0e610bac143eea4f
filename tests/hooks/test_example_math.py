"""The example's GEMM loop on the CPU, with a mock for the tensor core. It checks indexing, edges and scales."""

import ctypes
import runpy
from pathlib import Path

import numpy as np
import pytest
from support.projects import REPOSITORY, run

EXAMPLE = REPOSITORY / "examples/ext_project"
FP8 = runpy.run_path(str(EXAMPLE / "src/ext_project/fp8.py"))


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    library = tmp_path_factory.mktemp("emulator") / "emulator.so"
    source = Path(__file__).with_name("tensor_core_mock.cpp")
    run("c++", "-std=c++17", "-O1", "-shared", "-fPIC", "-pthread", f"-I{EXAMPLE}/csrc", source, "-o", library)
    return ctypes.CDLL(str(library))


def test_fp8_codes_have_the_values_of_the_ocp_format():
    codes = np.array([[0x00, 0x01, 0x08, 0x38, 0x3C, 0x7E, 0xC0]], np.uint8)
    assert FP8["dequantize"](codes, [1]).tolist() == [[0, 2**-9, 2**-6, 1, 1.5, 448, -2]]
    assert FP8["quantize_rows"](FP8["dequantize"](codes, [4]))[0].tolist() == codes.tolist()


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (64, 8, 32), (70, 19, 75)])
def test_the_loop_computes_a_scaled_product(emulator, m, n, k):
    random = np.random.default_rng(0)
    (a, a_scale), (b, b_scale) = (FP8["quantize_rows"](random.normal(size=(rows, k))) for rows in (m, n))
    out = np.full((m, n), np.nan, np.float32)
    emulator.fp8_gemm(*(ctypes.c_void_p(array.ctypes.data) for array in (a, b, a_scale, b_scale, out)), m, n, k)
    np.testing.assert_allclose(out, FP8["dequantize"](a, a_scale) @ FP8["dequantize"](b, b_scale).T, atol=1e-4)
