"""Products that add into their result, on views, which numpy and CuPy do not offer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pykaldi_nnet.matrix import cublas, native
from pykaldi_nnet.matrix.device import Array, empty, namespace
from pykaldi_nnet.matrix.fusion import add, plus_scaled
from pykaldi_nnet.matrix.symbols import COLUMN_MAJOR, NO_TRANSPOSE, cblas

TILED_FROM = 1 << 23
"""Multiplications. Jobs with only smaller products do not wait for the compiler to load."""

_PACKED_SHARE = 1 / 512  # of TILED_FROM: the size from which a fixed matrix is laid out
_MIN_ROWS, _MIN_COLUMNS, _MAX_STRIDED_ROWS = 12, 16, 128  # where tiles beat BLAS's own method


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


def _check(lefts: Sequence[Array], shapes: Sequence[tuple[int, ...]], out: Array) -> None:
    for a, (inner, columns) in zip(lefts, shapes, strict=True):
        if a.shape[1] != inner or out.shape != (len(a), columns) or a.dtype != out.dtype:
            left, result = (f"{matrix.dtype}{list(matrix.shape)}" for matrix in (a, out))
            raise ValueError(f"cannot multiply {left} by {[inner, columns]} into {result}")


def _tileable(rights: Sequence[Array], bias: Array | None) -> bool:
    columns = rights[0].shape[1]
    return (
        isinstance(rights[0], np.ndarray)
        and columns >= _MIN_COLUMNS
        and all(b.dtype == np.float32 and b.shape[1] == columns and len(b) > 1 for b in rights)
        and all(map(_layout, rights))
        and (bias is None or (bias.shape, bias.strides, bias.dtype.char) == ((columns,), (4,), "f"))
        and native.has_small_kernels()
    )


def _by_rows(matrix: Array) -> bool:
    down, across = matrix.strides
    return across == matrix.itemsize and (down >= matrix.shape[1] * across or len(matrix) == 1)


def _takes_tiles(out: Array) -> bool:
    return _by_rows(out) and out.flags.writeable and out.dtype == np.float32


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
) -> None:
    """As `gemm`, with the sum of the products of several pairs."""
    _check(lefts, [b.shape for b in rights], out)
    rows = len(out)
    if (
        rows * sum([b.size for b in rights]) >= TILED_FROM
        and rows >= _MIN_ROWS
        and _tileable(rights, bias)
        and _takes_tiles(out)
        and all(_by_rows(a) or (rows <= _MAX_STRIDED_ROWS and _by_rows(a.T)) for a in lefts)
    ):
        from pykaldi_nnet.matrix.native import tiles

        tiles.multiply(lefts, rights, out, bias, alpha, beta)
        return
    for number, (a, b) in enumerate(zip(lefts, rights, strict=True)):
        if b.dtype != out.dtype:
            raise ValueError(f"cannot multiply {a.dtype} by {b.dtype}")
        _gemm(a, b, out, alpha, 1.0 if number else beta)
    if bias is not None:
        add(out, bias, out=out)


class FixedProduct:
    """x ↦ Σ x[i] `rights[i]` + `bias`, for matrices that do not change while it is in use.

    BLAS would repack them for every product, which for a few rows costs as much as the arithmetic.
    """

    def __init__(self, *rights: Array, bias: Array | None = None, uses: float = np.inf) -> None:
        self._rights, self._shapes, self._bias = rights, [b.shape for b in rights], bias
        self._panels = None
        large = sum(b.size for b in rights) >= _PACKED_SHARE * TILED_FROM
        if large and uses > 3 and _tileable(rights, bias):
            from pykaldi_nnet.matrix.native.tiles import Panels

            self._panels, self._rights = Panels(rights), ()

    def __call__(self, lefts: Sequence[Array], out: Array, add: bool = False) -> None:
        if self._panels is None:
            sum_products(lefts, self._rights, out, 1.0, float(add), self._bias)
            return
        _check(lefts, self._shapes, out)
        if not len(out):
            return
        if not _takes_tiles(out):
            raise ValueError("the result must be writable float32, stored by rows")
        lefts = [a if _by_rows(a) else a.copy(order="C") for a in lefts]
        self._panels.multiply(lefts, out, self._bias, 1.0, float(add))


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
    large = plain and 4096 < out.size < 2**31 and (x.shape, x.dtype) == (out.shape, out.dtype)
    if large and (axpy := cblas("axpy", out.dtype.char)):
        axpy(out.size, alpha, x.ctypes.data, 1, out.ctypes.data, 1)
    else:
        out += x if alpha == 1 else out.dtype.type(alpha) * x
