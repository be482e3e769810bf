"""Several sums over the rows of a large matrix, for the price of reading it once."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.threads import blas_threads, parallel_map

_BLOCK_ELEMENTS = 1 << 17
_SPLIT_FROM = 1 << 20  # elements; smaller matrices stay in the cache anyway


def sum_blocks(
    matrix: Array, work: Callable[[slice], Sequence[Any]], least_rows: int = 1
) -> Sequence[Any]:
    """Add up, term by term, what `work` gives for each block of rows. Cores share the blocks."""
    rows = len(matrix)
    if matrix.size < _SPLIT_FROM or not isinstance(matrix, np.ndarray):
        return work(slice(0, rows))
    height, cores = max(_BLOCK_ELEMENTS * rows // matrix.size, least_rows), blas_threads()
    share = -(-rows // cores)

    def added(terms: Any) -> Sequence[Any]:
        totals: Sequence[Any] = next(terms)
        for more in terms:
            totals = list(map(operator.iadd, totals, more))
        return totals

    def one_share(start: int) -> Sequence[Any]:
        end = min(start + share, rows)
        return added(work(slice(s, min(s + height, end))) for s in range(start, end, height))

    return added(parallel_map(one_share, range(0, rows, share)))
