"""The product inside a time loop: a few rows, times the same matrix again and again."""

from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.device import Array, empty


class RepeatedProduct:
    """x ↦ x `matrix`, for x of `rows` rows. Each result overwrites the one before."""

    def __init__(self, matrix: Array, rows: int) -> None:
        self._matrix = matrix.copy(order="C")
        self._out = empty(matrix, rows, matrix.shape[1])

    def __call__(self, x: Array) -> Array:
        return gemm(x, self._matrix, self._out)
