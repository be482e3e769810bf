"""Sums along rows and columns, by the fastest route on each device."""

from typing import Any

import numpy as np

from pykaldi_nnet.matrix.device import Array, namespace
from pykaldi_nnet.matrix.fusion import fused

_SHARED_FROM = 1 << 18  # elements: from here on, a compiled loop on all cores is quicker


@fused
def _row_sum(a: Any) -> Any:
    return a.sum(axis=1, keepdims=True)


@fused
def _column_sum(a: Any) -> Any:
    return a.sum(axis=0)


@fused
def _row_dot(a: Any, b: Any) -> Any:
    return (a * b).sum(axis=1, keepdims=True)


@fused
def _column_dot(a: Any, b: Any) -> Any:
    return (a * b).sum(axis=0)


@fused
def _rank_of_top(a: Any, ranks: Any) -> Any:
    return ((a == a.max(axis=1, keepdims=True)) * ranks).max(axis=1, keepdims=True)


def _large(a: Array, b: Array) -> bool:
    suitable = isinstance(a, np.ndarray) and a.ndim == 2 and a.shape == b.shape
    return a.size >= _SHARED_FROM and suitable and a.dtype == b.dtype == np.float32


def row_sum(matrix: Array) -> Array:
    """One sum for each row."""
    if _large(matrix, matrix):
        return _row_sum(matrix)[:, 0]
    sums: Array = np.einsum("ij->i", matrix) if namespace(matrix) is np else matrix.sum(axis=1)
    return sums


def column_sum(matrix: Array) -> Array:
    """One sum for each column."""
    sums: Array = _column_sum(matrix) if _large(matrix, matrix) else matrix.sum(axis=0)
    return sums


def row_dot(a: Array, b: Array) -> Array:
    """The dot product of each row of `a` with the same row of `b`."""
    if _large(a, b):
        return _row_dot(a, b)[:, 0]
    sums: Array = np.vecdot(a, b) if namespace(a) is np else (a * b).sum(axis=1)
    return sums


def column_dot(a: Array, b: Array) -> Array:
    if _large(a, b):
        return _column_dot(a, b)
    sums: Array = np.einsum("ij,ij->j", a, b) if namespace(a) is np else (a * b).sum(axis=0)
    return sums


def row_argmax(matrix: Array) -> Array:
    """The first column with the largest value in each row. With a NaN, it is any column."""
    if not _large(matrix, matrix):
        columns: Array = matrix.argmax(axis=1)
    else:
        last = matrix.shape[1] - 1
        ranks = _rank_of_top(matrix, np.arange(last, -1, -1, dtype=np.float32))
        columns = last - ranks[:, 0].astype(int)
    return columns
