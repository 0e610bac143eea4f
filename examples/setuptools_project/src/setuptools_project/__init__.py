"""Two kernels, of which one needs FP8 hardware."""

from setuptools_project._C import round_to_fp8, scale

__all__ = ["round_to_fp8", "scale"]
