"""Filters along time with fewer products, by the method of Toom, Cook and Winograd.

A filter with r taps gives m neighbouring outputs from m + r - 1 products instead of m r: inputs
and weights are evaluated as polynomials at that many points, multiplied, and interpolated.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pykaldi_nnet.matrix.blas import FixedProduct
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.matrix.fusion import Kernel, fused
from pykaldi_nnet.matrix.native import pool

OUTPUTS = {2: 3, 3: 4}
"""m for each r. More would save more products, but round worse and spill from the cache."""

_POINTS = 0, 1, -1, 2, -0.5  # and infinity
_PRODUCT_ROWS = 96


def _powers(points: int, terms: int) -> Array:
    """Evaluates a polynomial at each point; at infinity, it takes the leading coefficient."""
    return np.vstack([np.vander(_POINTS[: points - 1], terms, increasing=True), np.eye(terms)[-1]])


def _mix(matrix: Array, values: Sequence[Any]) -> list[Any]:
    def weighted(row: list[float]) -> Any:
        terms = [x if w == 1 else w * x for w, x in zip(row, values, strict=True) if abs(w) > 1e-9]
        return sum(terms[1:], terms[0])

    return [weighted(row) for row in matrix.tolist()]


@functools.cache
def _transforms(taps: int, floored: bool) -> tuple[Kernel, Kernel, Kernel]:
    """Of the inputs, of the weights, and of the products with a bias and a floor."""
    points = OUTPUTS[taps] + taps - 1

    def spread_inputs(*inputs: Any) -> Any:
        return tuple(_mix(np.linalg.inv(_powers(points, points)).T.round(12), inputs))

    def spread_weights(*weights: Any) -> Any:
        return tuple(+each for each in _mix(_powers(points, taps), weights))

    def gather(*arguments: Any) -> Any:
        *products, bias, floor = arguments
        outputs = (y + bias for y in _mix(_powers(points, OUTPUTS[taps]).T, products))
        return tuple(np.maximum(y, floor) if floored else y for y in outputs)

    return fused(spread_inputs, points), fused(spread_weights, taps), fused(gather, points + 2)


class FastFilter:
    """y[t] = max(Σₖ x[t + k gap] `weights[k]`ᵀ + `bias`, `floor`), for rows t."""

    def __init__(self, weights: Sequence[Array], bias: Array | None, floor: Array | None) -> None:
        self._outputs = OUTPUTS[len(weights)]
        self._spread, spread_weights, self._gather = _transforms(len(weights), floor is not None)
        self._products = [FixedProduct(w.T) for w in spread_weights.results(*weights)]
        self._ending = [0.0 if each is None else each for each in (bias, floor)]

    def __call__(self, x: Array, y: Array, gap: int) -> None:
        """`y` has at least m `gap` rows, and `x` the rows that those need."""
        span = self._outputs * gap  # the rows of one group of outputs
        groups = len(y) // span
        height = -(-groups // -(-groups * gap // _PRODUCT_ROWS))
        for first in range(0, groups, height):
            self._groups(x[first * span :], y[first * span :], gap, min(height, groups - first))
        if groups * span < len(y):  # one more group, which overlaps the last
            self._groups(x[len(y) - span :], y[len(y) - span :], gap, 1)

    def _groups(self, x: Array, y: Array, gap: int, count: int) -> None:
        points = len(self._products)

        def phases(matrix: Array, number: int) -> list[Array]:
            down, across = matrix.strides
            shape = number, count, gap, matrix.shape[1]
            strides = gap * down, self._outputs * gap * down, down, across
            return list(np.lib.stride_tricks.as_strided(matrix, shape, strides))

        inputs, products = (
            pool.room(name, points * count * gap * m.shape[1]).reshape(points, count * gap, -1)
            for name, m in (("spread", x), ("products", y))
        )
        self._spread.results(*phases(x, points), out=list(inputs.reshape(points, count, gap, -1)))
        for product, rows, out in zip(self._products, inputs, products, strict=True):
            product([rows], out)
        results = phases(y, self._outputs)
        self._gather.results(*products.reshape(points, count, gap, -1), *self._ending, out=results)
