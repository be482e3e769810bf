"""Sums along rows and columns, by the fastest route on each device."""

import numpy as np

from pykaldi_nnet.matrix.device import Array, namespace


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
