"""FP8 E4M3 (OCP) on the host: a sign, four bits of exponent and three of mantissa, with no infinity."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_EXPONENT, _MANTISSA = np.divmod(np.arange(127), 8)
_MAGNITUDES = np.where(_EXPONENT, (8 + _MANTISSA) * 2.0 ** (_EXPONENT - 10), _MANTISSA * 2.0**-9)
_VALUES = np.concatenate([_MAGNITUDES, [np.nan], -_MAGNITUDES, [np.nan]])


def quantize_rows(matrix: ArrayLike) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """The nearest FP8 codes, and the scales that stretch each row over the format's range."""
    matrix = np.asarray(matrix, np.float64)
    largest = np.abs(matrix).max(axis=1, initial=0)
    scales = np.where(largest > 0, largest / _MAGNITUDES[-1], 1).astype(np.float32)
    codes = np.searchsorted((_MAGNITUDES[:-1] + _MAGNITUDES[1:]) / 2, np.abs(matrix) / scales[:, None])
    return (codes + 128 * (matrix < 0)).astype(np.uint8), scales


def dequantize(codes: NDArray[np.uint8], scales: ArrayLike) -> NDArray[np.float64]:
    return _VALUES[codes] * np.asarray(scales)[:, None]
