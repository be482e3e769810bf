"""The one-line summary of an array that nnet-info and the training logs print."""

import math

from pykaldi_nnet.matrix.blocks import row_blocks
from pykaldi_nnet.matrix.device import Array


def moments(array: Array) -> str:
    values = array.reshape(-1, 1)
    blocks = [values[rows, 0] for rows in row_blocks(values)]
    if not blocks:
        return " ( empty ) "
    lows, highs, sums = zip(*((b.min(), b.max(), b.sum()) for b in blocks), strict=True)
    low, high = min(map(float, lows)), max(map(float, highs))
    mean = sum(map(float, sums)) / array.size
    shape = "stddev 0, skewness -nan, kurtosis -nan"  # as Kaldi prints 0 / 0
    if (unit := high - low) > 1e-35 and math.isfinite(unit + mean):
        second = third = fourth = 0.0
        for block in blocks:
            centred = block - mean
            centred *= 1 / unit  # keeps fourth powers inside float32's range
            squared = centred * centred
            second += float(squared.sum()) / array.size
            third += float(squared @ centred) / array.size
            fourth += float(squared @ squared) / array.size
        shape = (
            f"stddev {unit * math.sqrt(second):g}, skewness {third / second**1.5:g}, "
            f"kurtosis {fourth / second**2 - 3:g}"
        )
    return f" ( min {low:g}, max {high:g}, mean {mean:g}, {shape} ) "
