"""The one-line summary of an array that nnet-info and the training logs print."""

import math
from typing import Any

import numpy as np

from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.matrix.fusion import fused


@fused
def _extent(x: Any) -> Any:
    """Each row's largest value, its smallest negated, and its sum."""
    return *(each.max(axis=1, keepdims=True) for each in (x, -x)), x.sum(axis=1, keepdims=True)


@fused
def _powers(x: Any, mean: Any, scale: Any) -> Any:
    centred = (x - mean) * scale
    square = centred * centred
    return tuple(p.sum(axis=1, keepdims=True) for p in (square, square * centred, square * square))


def moments(array: Array) -> str:
    if not array.size:
        return " ( empty ) "
    rows = array.reshape(-1, array.shape[-1])
    highs, lows, sums = _extent.results(rows)
    low, high = -float(lows.max()), float(highs.max())
    mean = float(sums.sum(dtype=np.float64)) / array.size
    shape = "stddev 0, skewness -nan, kurtosis -nan"  # as Kaldi prints 0 / 0
    if (unit := high - low) > 1e-35 and math.isfinite(unit + mean):
        powers = _powers.results(rows, mean, 1 / unit)  # keeps them inside float32's range
        second, third, fourth = (float(p.sum(dtype=np.float64)) / array.size for p in powers)
        shape = (
            f"stddev {unit * math.sqrt(second):g}, skewness {third / second**1.5:g}, "
            f"kurtosis {fourth / second**2 - 3:g}"
        )
    return f" ( min {low:g}, max {high:g}, mean {mean:g}, {shape} ) "
