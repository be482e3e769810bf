"""Sums along rows and columns, by the fastest route on each device."""

from collections.abc import Iterator

import numpy as np

from pykaldi_nnet.matrix.device import Array, namespace

_CACHE_ELEMENTS = 1 << 16


def row_blocks(matrix: Array) -> Iterator[slice]:
    """Runs of rows that stay in the CPU's cache over several passes; on a GPU, all rows."""
    rows = max(len(matrix), 1)
    height = (
        rows if namespace(matrix) is not np else _CACHE_ELEMENTS * rows // (matrix.size + 1) + 1
    )
    return (slice(start, start + height) for start in range(0, len(matrix), height))


def row_sum(matrix: Array) -> Array:
    """One sum for each row."""
    sums: Array = np.einsum("ij->i", matrix) if namespace(matrix) is np else matrix.sum(axis=1)
    return sums


def column_sum(matrix: Array) -> Array:
    """One sum for each column."""
    sums: Array = matrix.sum(axis=0)
    return sums


def row_dot(a: Array, b: Array) -> Array:
    """The dot product of each row of `a` with the same row of `b`."""
    sums: Array = np.vecdot(a, b) if namespace(a) is np else (a * b).sum(axis=1)
    return sums


def column_dot(a: Array, b: Array) -> Array:
    sums: Array = np.einsum("ij,ij->j", a, b) if namespace(a) is np else (a * b).sum(axis=0)
    return sums
