"""Holding a matrix as small integers between the forward and the backward pass."""

import numpy as np

from pykaldi_nnet.matrix.device import Array, namespace
from pykaldi_nnet.nnet3.computation import Compression


def integer_type(compression: int) -> np.dtype[np.integer]:
    return np.dtype(Compression(compression).name.lower())


def _codes(store: Array, matrix: Array, compression: int) -> Array:
    return store.view(integer_type(compression))[: matrix.size].reshape(matrix.shape)


def compress(store: Array, matrix: Array, compression: int, extent: float) -> None:
    """The largest integer stands for `extent`. With extent 0, only "is it positive" is kept."""
    codes, limits = _codes(store, matrix, compression), np.iinfo(integer_type(compression))
    if extent == 0:
        codes[...] = matrix > 0
    else:
        matrix *= limits.max / extent
        codes[...] = namespace(matrix).rint(matrix, out=matrix).clip(limits.min, limits.max)


def decompress(matrix: Array, store: Array, compression: int, extent: float) -> None:
    matrix[...] = _codes(store, matrix, compression)
    if extent != 0:
        matrix *= extent / np.iinfo(integer_type(compression)).max
