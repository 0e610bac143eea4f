"""Two kernels, of which one needs FP8 hardware."""

from setuptools_project import _kernels
from setuptools_project._C import round_to_fp8, scale

__all__ = ["can_round_to_fp8", "round_to_fp8", "scale"]


def can_round_to_fp8(gpu: str) -> bool:
    """Whether this build has that kernel for a GPU, such as "8.9" or "gfx942"."""
    return _kernels.runs_on("csrc_to_fp8", gpu)
