"""Products that add into their result, on views, which numpy and CuPy do not offer."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from pykaldi_nnet.matrix import cublas, fusion, native
from pykaldi_nnet.matrix.device import Array, empty, namespace
from pykaldi_nnet.matrix.fusion import add, floored, plus_scaled
from pykaldi_nnet.matrix.native import pool
from pykaldi_nnet.matrix.symbols import COLUMN_MAJOR, NO_TRANSPOSE, cblas

TILED_FROM = 1 << 23
"""Multiplications. Jobs with only smaller products do not wait for the compiler to load."""

_MIN_ROWS, _MIN_COLUMNS = 12, 16  # with fewer, BLAS is quicker
_USUAL_ROWS, _USUAL_USES = 120, 8


def _layout(matrix: Array) -> tuple[int, int] | None:
    """Whether `matrix` is stored by columns, and its leading dimension; None if BLAS cannot."""
    (rows, columns), (down, across), item = matrix.shape, matrix.strides, matrix.itemsize
    if (across == item or columns == 1) and (down >= columns * item or rows == 1):
        return 0, down // item if rows > 1 else columns
    if (down == item or rows == 1) and (across >= rows * item or columns == 1):
        return 1, across // item if columns > 1 else rows
    return None


def _operand(matrix: Array) -> tuple[Array, int, int]:
    if layout := _layout(matrix):
        return matrix, *layout
    return matrix.copy(order="C"), 0, matrix.shape[1]


def _check(lefts: Sequence[Array], rights: Sequence[Array], out: Array) -> None:
    for a, b in zip(lefts, rights, strict=True):
        fits = a.shape[1] == b.shape[0] and out.shape == (len(a), b.shape[1])
        if not (fits and a.dtype == b.dtype == out.dtype):
            sizes = (f"{matrix.dtype}{list(matrix.shape)}" for matrix in (a, b, out))
            raise ValueError("cannot multiply {} by {} into {}".format(*sizes))


def _tiles(rights: Sequence[Array], rows: int) -> Any:
    """The module of compiled products, if so many rows are worth it."""
    first = rights[0]
    large = rows * len(rights) * first.size >= TILED_FROM and first.shape[1] >= _MIN_COLUMNS
    return _products() if large and isinstance(first, np.ndarray) else None


@functools.cache
def _products() -> Any:
    return native.available() and importlib.import_module("pykaldi_nnet.matrix.native.products")


def gemm(
    a: Array,
    b: Array,
    out: Array | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    bias: Array | None = None,
) -> Array:
    """out = alpha a b + bias + beta out. Any matrix may be a slice or a transpose (`w.T`).

    With beta zero, what `out` held does not matter. It must not overlap `a` or `b`.
    """
    if out is None:
        out, beta = empty(a, len(a), b.shape[1]), 0.0
    sum_products([a], [b], out, alpha, beta, bias)
    return out


def sum_products(
    lefts: Sequence[Array],
    rights: Sequence[Array],
    out: Array,
    alpha: float = 1.0,
    beta: float = 0.0,
    bias: Array | None = None,
    floor: Array | None = None,
) -> None:
    """As `gemm`, with the sum of the products of several pairs, and a floor for each column."""
    tiles = len(out) >= _MIN_ROWS and _tiles(rights, len(out))
    if tiles and tiles.multiply(lefts, rights, out, alpha, beta, bias, floor):
        return
    _check(lefts, rights, out)
    pool.this_thread.calls = None
    for number, (a, b) in enumerate(zip(lefts, rights, strict=True)):
        _gemm(a, b, out, alpha, 1.0 if number else beta)
    if bias is not None:
        add(out, bias, out=out)
    if floor is not None:
        floored(out, floor, out=out)


class FixedProduct:
    """x ↦ max(Σ x[i] `rights[i]` + `bias`, `floor`), for matrices that do not change meanwhile.

    They are laid out once, which for a few rows costs as much as a product. It is meant for so
    many `uses`, of about so many `rows` each.
    """

    def __init__(
        self,
        *rights: Array,
        bias: Array | None = None,
        floor: Array | None = None,
        rows: int = _USUAL_ROWS,
        uses: int = _USUAL_USES,
    ) -> None:
        self._rights: Sequence[Any] = rights
        self._ending, tiles = (bias, floor), _tiles(rights, rows * uses * (uses > 2))
        self._tiles = tiles if tiles and all(map(tiles.suits, rights)) else None
        if self._tiles:
            self._rights = [tiles.laid_out(b, rows) for b in rights]

    def __call__(self, lefts: Sequence[Array], out: Array, add: bool = False) -> None:
        if not self._tiles:
            sum_products(lefts, self._rights, out, 1.0, float(add), *self._ending)
        elif not self._tiles.multiply(lefts, self._rights, out, 1.0, add, *self._ending):
            _check(lefts, self._rights, out)
            pool.this_thread.calls = None
            plain, result = [a.copy(order="C") for a in lefts], out.copy(order="C")
            done = self._tiles.multiply(plain, self._rights, result, 1.0, add, *self._ending)
            assert done or not len(out)
            out[...] = result


def _gemm(a: Array, b: Array, out: Array, alpha: float, beta: float) -> None:
    (rows, inner), columns = a.shape, b.shape[1]
    on_cpu, target = isinstance(out, np.ndarray), _layout(out)
    if on_cpu and alpha == 1 and beta == 0:
        np.matmul(a, b, out=out)
        return
    routine: Any = cblas("gemm", out.dtype.char) if on_cpu else _cublas_gemm
    if not (routine and target and inner and out.size):
        product = a @ b if on_cpu else gemm(a, b) if inner and out.size else 0
        out[...] = alpha * product + (beta * out if beta else 0)
    elif target[0]:
        _gemm(b.T, a.T, out.T, alpha, beta)
    else:
        # BLAS thinks by columns, so to it this is outᵀ = bᵀ aᵀ.
        (a, flip_a, lda), (b, flip_b, ldb) = _operand(a), _operand(b)
        if not on_cpu:
            routine(
                flip_b, flip_a, columns, rows, inner, alpha, b, ldb, a, lda, beta, out, target[1]
            )
        elif out.flags.writeable:
            routine(
                COLUMN_MAJOR, NO_TRANSPOSE + flip_b, NO_TRANSPOSE + flip_a, columns, rows, inner,
                alpha, b.ctypes.data, ldb, a.ctypes.data, lda, beta, out.ctypes.data, target[1],
            )  # fmt: skip
        else:
            raise ValueError("the result is read-only")


def _cublas_gemm(
    flip_a: int, flip_b: int, m: int, n: int, k: int,
    alpha: float, a: Any, lda: int, b: Any, ldb: int, beta: float, c: Any, ldc: int,
) -> None:  # fmt: skip
    scalars = np.array([alpha, beta], c.dtype)  # cuBLAS reads them through host pointers
    address = scalars.ctypes.data
    cublas.gemm(
        namespace(c).cuda, "d" if c.dtype == np.float64 else "s", flip_a, flip_b, m, n, k,
        address, a.data.ptr, lda, b.data.ptr, ldb, address + c.itemsize, c.data.ptr, ldc,
    )  # fmt: skip


def add_scaled(out: Array, x: Array, alpha: Any) -> None:
    """out += alpha x. On a GPU, `alpha` may be there too, as an array without axes."""
    if (xp := namespace(out)) is not np:
        factor = alpha if np.isscalar(alpha) else xp.asarray(alpha, out.dtype)
        plus_scaled(out, xp.asarray(x, out.dtype), factor, out=out)
        return
    plain = out.flags.carray and x.flags.c_contiguous
    alike = (x.shape, x.dtype) == (out.shape, out.dtype)
    if alike and out.size >= fusion.COMPILED_FROM and (native.in_use() or not plain):
        plus_scaled(out, x, float(alpha), out=out)
    elif alike and plain and 4096 < out.size < 2**31 and (axpy := cblas("axpy", out.dtype.char)):
        axpy(out.size, alpha, x.ctypes.data, 1, out.ctypes.data, 1)
    else:
        out += x if alpha == 1 else out.dtype.type(alpha) * x
