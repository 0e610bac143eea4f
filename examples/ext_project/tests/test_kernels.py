"""Each kernel against NumPy. A test is skipped where its kernel does not serve this machine."""

import ext_project
import numpy as np
import pytest

SHAPES = [(1, 1, 1), (64, 8, 32), (70, 19, 75), (256, 128, 1024)]


def launch(kernel, *arguments):
    try:
        return kernel(*arguments)
    except ext_project.UnsupportedGpuError as error:
        pytest.skip(str(error))


def assert_product(out, a, b):
    """Tensor cores keep about 13 bits as they add, so the bound follows the size of the terms."""
    assert np.all(np.abs(out - a @ b.T) <= 2**-9 * (np.abs(a) @ np.abs(b).T))


def test_axpy():
    x, y = np.random.default_rng(0).normal(size=(2, 1000)).astype(np.float32)
    np.testing.assert_allclose(launch(ext_project.axpy, 2.5, x, y), 2.5 * x + y, atol=1e-5)


@pytest.mark.parametrize(("m", "n", "k"), SHAPES)
def test_fp8_rowwise_gemm(m, n, k):
    random = np.random.default_rng(0)
    a, b = (
        ext_project.quantize_rows(random.normal(size=(rows, k)) * random.uniform(1, 9, (rows, 1))) for rows in (m, n)
    )
    assert_product(launch(ext_project.fp8_rowwise_gemm, *a, *b), ext_project.dequantize(*a), ext_project.dequantize(*b))


@pytest.mark.parametrize(("m", "n", "k"), SHAPES)
def test_hopper_fp16_gemm(m, n, k):
    random = np.random.default_rng(0)
    a, b = (random.normal(size=(rows, k)).astype(np.float16) for rows in (m, n))
    assert_product(launch(ext_project.hopper_fp16_gemm, a, b), a.astype(float), b.astype(float))
