"""Several passes over a large matrix are quickest a block of rows at a time."""

import numpy as np

from pykaldi_nnet.matrix.device import Array

BLOCK_ELEMENTS = 1 << 17


def rounded_up(size: int, unit: int) -> int:
    return size + -size % unit


def row_blocks(matrix: Array) -> list[slice]:
    """Runs of rows of at most BLOCK_ELEMENTS, or single rows; on a GPU, all rows at once."""
    rows = len(matrix)
    if matrix.size <= BLOCK_ELEMENTS or not isinstance(matrix, np.ndarray):
        return [slice(0, rows)] if rows else []
    height = max(BLOCK_ELEMENTS * rows // matrix.size, 1)
    return [slice(start, start + height) for start in range(0, rows, height)]
