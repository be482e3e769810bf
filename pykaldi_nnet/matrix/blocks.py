"""Several passes over a large matrix are quickest a block of rows at a time."""

from collections.abc import Callable

import numpy as np

from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.threads import blas_threads, together

# Small enough for the cache, and long enough that two threads seldom wait for the GIL.
BLOCK_ELEMENTS = 1 << 17
_TWO_THREADS_FROM = 1 << 21


def row_blocks(matrix: Array) -> list[slice]:
    """Runs of rows of at most BLOCK_ELEMENTS, or single rows; on a GPU, all rows at once."""
    rows = len(matrix)
    if matrix.size <= BLOCK_ELEMENTS or not isinstance(matrix, np.ndarray):
        return [slice(0, rows)] if rows else []
    height = max(BLOCK_ELEMENTS * rows // matrix.size, 1)
    return [slice(start, start + height) for start in range(0, rows, height)]


def for_row_blocks(matrix: Array, work: Callable[[slice], object]) -> None:
    """Call `work` with each of the `row_blocks`, on two cores if the matrix is large."""

    def run(blocks: list[slice]) -> None:
        for rows in blocks:
            work(rows)

    blocks = row_blocks(matrix)
    half = len(blocks) // 2
    if half and matrix.size >= _TWO_THREADS_FROM and blas_threads() > 1:
        together(run, [(blocks[:half],), (blocks[half:],)])
    else:
        run(blocks)
