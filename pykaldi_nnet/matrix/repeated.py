"""The product inside a time loop: a few rows, times the same matrix again and again.

BLAS repacks the matrix for every large product, which for a few rows costs as much as the
arithmetic. OpenBLAS skips that for small products, so the matrix is cut once into tiles that are
each small enough, and one batched call multiplies by them all. A matrix too large for one core's
cache is shared between two cores.
"""

import functools
from collections.abc import Sequence

import numpy as np

from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.device import Array, empty
from pykaldi_nnet.matrix.frozen import SMALL_PRODUCT
from pykaldi_nnet.threads import blas_threads, together

_WIDTHS = (64, 96, 48, 80, *range(127, 39, -1))  # best first: whole vector registers
_MAX_ROWS = 32
_MIN_REPEATS = 8
_CACHE_BYTES = 1 << 20


@functools.cache
def _tile_size(size: int, choices: Sequence[int]) -> int:
    """The first choice that divides `size`; else `size` if it is below them all, else 0."""
    return next((n for n in choices if size % n == 0), size if size < min(choices) else 0)


class RepeatedProduct:
    """x ↦ x `matrix`, for about `repeats` x of `rows` rows. Each result overwrites the last."""

    def __init__(self, matrix: Array, rows: int, repeats: int) -> None:
        inner, columns = matrix.shape
        self._matrix, self._out = matrix, empty(matrix, rows, columns)
        self._products: list[tuple[Array, ...]] = []
        if not (
            isinstance(matrix, np.ndarray) and 1 < rows <= _MAX_ROWS and repeats >= _MIN_REPEATS
        ):
            return
        width = _tile_size(columns, _WIDTHS)
        depth = width and _tile_size(
            inner, range(min(SMALL_PRODUCT // (rows * width), 512), 63, -1)
        )
        if not depth:
            return
        layers, panels = inner // depth, columns // width
        shares: list[tuple[slice, slice]] = [np.s_[:, :]]
        if matrix.nbytes > _CACHE_BYTES and blas_threads() > 1:
            cut = max(layers, panels) // 2
            by_layer, by_panel = [np.s_[:cut, :], np.s_[cut:, :]], [np.s_[:, :cut], np.s_[:, cut:]]
            shares = by_layer if layers > panels else by_panel

        source = matrix.reshape(layers, depth, panels, width).swapaxes(1, 2)
        tiles = empty(matrix, *source.shape)
        together(np.copyto, [(tiles[share], source[share]) for share in shares])
        self._x = empty(matrix, rows, inner)
        self._partial = empty(matrix, layers, rows, columns)
        pieces = self._x.reshape(rows, layers, 1, depth).transpose(1, 2, 0, 3)
        targets = self._partial.reshape(layers, rows, panels, width).swapaxes(1, 2)
        self._products = [(pieces[share[0]], tiles[share], targets[share]) for share in shares]

    def __call__(self, x: Array) -> Array:
        if not self._products:
            return gemm(x, self._matrix, self._out)
        self._x[...] = x
        together(np.matmul, self._products)
        partial = self._partial
        result: Array = partial[0] if len(partial) == 1 else np.add.reduce(partial, out=self._out)
        return result
