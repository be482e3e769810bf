"""The input of an affine map, left in pieces."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from pykaldi_nnet.matrix.blas import gemm, sum_products
from pykaldi_nnet.matrix.device import Array, empty
from pykaldi_nnet.matrix.fusion import assign
from pykaldi_nnet.matrix.reductions import column_sum, row_dot


class Rows:
    """A matrix that need not be built: `parts` side by side, then a column of ones if `ones`."""

    def __init__(self, *parts: Array, ones: bool = False) -> None:
        self.parts, self.ones = parts, ones
        self.count = len(parts[0])
        self.dim = sum(part.shape[1] for part in parts) + ones

    def _beside(self, matrix: Array) -> Iterator[tuple[Array, Array]]:
        """Each part, with the columns of `matrix` that correspond to it."""
        start = 0
        for part in self.parts:
            yield part, matrix[:, start : (start := start + part.shape[1])]

    def built(self) -> Array:
        matrix = empty(self.parts[0], self.count, self.dim)
        for part, columns in self._beside(matrix):
            assign(columns, part)
        if self.ones:
            matrix[:, -1] = 1
        return matrix

    @cached_property
    def energy(self) -> Any:
        """The sum of squares, on the rows' device."""
        squares = sum(row_dot(part, part).sum(dtype=np.float64) for part in self.parts)
        return squares + float(self.count * self.ones)

    def project(self, basis: Array) -> Array:
        """X basisᵀ."""
        result = empty(basis, self.count, len(basis))
        rights = [columns.T for _, columns in self._beside(basis)]
        sum_products(self.parts, rights, result, bias=basis[:, -1].copy() if self.ones else None)
        return result

    def correlate(
        self, other: Array, out: Array | None = None, alpha: float = 1.0, beta: float = 0.0
    ) -> Array:
        """alpha otherᵀ X + beta out. An `out` without the last column leaves out the ones."""
        out = empty(other, other.shape[1], self.dim) if out is None else out
        for part, columns in self._beside(out):
            gemm(other.T, part, columns, alpha, beta)
        if self.ones and out.shape[1] == self.dim:
            sums = column_sum(other)
            out[:, -1] = alpha * sums + (beta * out[:, -1] if beta else 0)
        return out
