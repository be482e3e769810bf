"""Several sums over the rows of a large matrix, for the price of reading it once."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.threads import blas_threads, one_blas_thread, together

_BLOCK_ELEMENTS = 1 << 18
_SPLIT_FROM = 1 << 20  # elements; smaller matrices stay in the cache anyway
_PRODUCT_ROWS = 256  # with fewer, products are slow


def sum_blocks(
    matrix: Array, work: Callable[[slice], Sequence[Any]], multiplies: bool = False
) -> Sequence[Any]:
    """Add up, term by term, what `work` gives for each block of rows; two cores share them.

    Work that mostly `multiplies` matrices is left whole if BLAS has more cores than that.
    """
    rows = len(matrix)
    large = matrix.size >= _SPLIT_FROM and rows > 1 and isinstance(matrix, np.ndarray)
    if not large or (multiplies and blas_threads() > 2):
        return work(slice(0, rows))
    height = max(_BLOCK_ELEMENTS * rows // matrix.size, _PRODUCT_ROWS if multiplies else 1)
    totals: dict[int, Sequence[Any]] = {}

    def add_up(start: int, end: int) -> None:
        terms = (work(slice(row, min(row + height, end))) for row in range(start, end, height))
        total = next(terms)
        for more in terms:
            total = list(map(operator.iadd, total, more))
        totals[start] = total

    if blas_threads() == 1:
        add_up(0, rows)
        return totals[0]
    with one_blas_thread():
        together(add_up, [(0, rows // 2), (rows // 2, rows)])
    return list(map(operator.iadd, totals[0], totals[rows // 2]))
