"""Three GPU kernels, each of which says clearly when it cannot run on this machine."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ext_project import _C, _kernels
from ext_project.fp8 import dequantize, quantize_rows

__all__ = [
    "UnsupportedGpuError",
    "axpy",
    "dequantize",
    "fp8_rowwise_gemm",
    "hopper_fp16_gemm",
    "kernels_for",
    "quantize_rows",
]

# Each kernel's group in archbuild. A file that declares for itself forms a group that is named after its path.
_GROUPS = {"axpy": "axpy", "fp8_rowwise_gemm": "csrc_rowwise", "hopper_fp16_gemm": "hopper"}


class UnsupportedGpuError(RuntimeError):
    """There is no GPU, or this build has no code for it that does the job."""


def kernels_for(architecture: str) -> list[str]:
    """The kernels that serve a GPU, such as "8.9" or "gfx942"."""
    return [name for name, group in _GROUPS.items() if _kernels.runs_on(group, architecture)]


def _kernel(name: str) -> Callable[..., None]:
    try:
        gpu, architecture = _C.current_gpu()
    except RuntimeError as error:
        raise UnsupportedGpuError(f"{name} needs a GPU, and none can be used here: {error}.") from None
    if reason := _kernels.why_not(_GROUPS[name], architecture):
        raise UnsupportedGpuError(f"{name} does not serve the {gpu} ({architecture}). {reason}")
    return getattr(_C, name)


def axpy(alpha: float, x: ArrayLike, y: ArrayLike) -> NDArray[np.float32]:
    """alpha * x + y."""
    x, out = np.asarray(x, np.float32, order="C"), np.array(y, np.float32, order="C")
    if x.shape != out.shape:
        raise ValueError(f"x is {x.shape} and y is {out.shape}; they must have one shape")
    kernel = _kernel("axpy")
    if out.size:
        kernel(alpha, x, out)
    return out


def fp8_rowwise_gemm(
    a: NDArray[np.uint8], a_scale: ArrayLike, b: NDArray[np.uint8], b_scale: ArrayLike
) -> NDArray[np.float32]:
    """dequantize(a, a_scale) @ dequantize(b, b_scale).T, for matrices from `quantize_rows`."""
    a_scale, b_scale = np.ascontiguousarray(a_scale, np.float32), np.ascontiguousarray(b_scale, np.float32)
    if a.dtype != np.uint8 or b.dtype != np.uint8 or a_scale.shape != a.shape[:1] or b_scale.shape != b.shape[:1]:
        raise ValueError("each matrix must be uint8 with one scale for each row, as quantize_rows gives")
    return _gemm("fp8_rowwise_gemm", a, b, a_scale, b_scale)


def hopper_fp16_gemm(a: ArrayLike, b: ArrayLike) -> NDArray[np.float32]:
    """a @ b.T, with the inputs rounded to FP16."""
    unscaled = np.empty(0, np.float32)
    return _gemm("hopper_fp16_gemm", np.asarray(a, np.float16), np.asarray(b, np.float16), unscaled, unscaled)


def _gemm(name: str, a: NDArray, b: NDArray, a_scale: NDArray, b_scale: NDArray) -> NDArray[np.float32]:
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ValueError(f"a is {a.shape} and b is {b.shape}; they must be (m, k) and (n, k)")
    kernel, out = _kernel(name), np.zeros((len(a), len(b)), np.float32)
    if out.size:
        row_bytes = a.shape[1] * a.itemsize
        kernel(np.ascontiguousarray(a), np.ascontiguousarray(b), a_scale, b_scale, out, len(a), len(b), row_bytes)
    return out
