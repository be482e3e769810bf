"""Products that add into their result, on views, which numpy and CuPy do not offer.

On the CPU they call the very BLAS that numpy is linked to. A second BLAS (scipy's) would bring a
second pool of spinning threads, which costs more than half of the speed.
"""

import ctypes
import functools
import importlib
from typing import Any

import numpy as np

from pykaldi_nnet.matrix import cublas
from pykaldi_nnet.matrix.device import Array, empty, namespace
from pykaldi_nnet.matrix.fusion import fused

_COLUMN_MAJOR, _NO_TRANSPOSE = 102, 111  # CBLAS's constants; 112 transposes
_TYPES = {"f": ("s", ctypes.c_float), "d": ("d", ctypes.c_double)}
# How numpy's builds name the routines, with their integer type: wheels, Accelerate, the rest.
_SPELLINGS = (
    ("scipy_cblas_{}64_", ctypes.c_int64),
    ("cblas_{}$NEWLAPACK$ILP64", ctypes.c_int64),
    ("cblas_{}", ctypes.c_int32),
)
_SIGNATURES = {"gemm": "eeeiiixpipixpi", "axpy": "ixpipi"}  # enum, integer, real, pointer


@functools.cache
def _routine(name: str, type_code: str) -> Any:
    """A CBLAS routine, or None for a numpy built without BLAS."""
    library = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
    letter, real = _TYPES[type_code]
    for spelling, integer in _SPELLINGS:
        if routine := getattr(library, spelling.format(letter + name), None):
            types = {"e": ctypes.c_int, "i": integer, "x": real, "p": ctypes.c_void_p}
            routine.argtypes, routine.restype = [types[code] for code in _SIGNATURES[name]], None
            return routine
    return None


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


def gemm(
    a: Array, b: Array, out: Array | None = None, alpha: float = 1.0, beta: float = 0.0
) -> Array:
    """out = alpha a b + beta out. Any of the three may be a slice or a transpose (`w.T`).

    With beta zero, what `out` held does not matter. It must not overlap `a` or `b`.
    """
    (rows, inner), columns = a.shape, b.shape[1]
    if out is None:
        out, beta = empty(a, rows, columns), 0.0
    if inner != b.shape[0] or out.shape != (rows, columns) or not a.dtype == b.dtype == out.dtype:
        operands = (f"{matrix.dtype}{list(matrix.shape)}" for matrix in (a, b, out))
        raise ValueError("cannot multiply {} by {} into {}".format(*operands))
    on_cpu, target = isinstance(out, np.ndarray), _layout(out)
    if on_cpu and alpha == 1 and beta == 0:
        product: Array = np.matmul(a, b, out=out)
        return product
    routine: Any = _routine("gemm", out.dtype.char) if on_cpu else _cublas_gemm
    if not (routine and target and inner and out.size):
        product = a @ b if on_cpu else gemm(a, b) if inner and out.size else 0
        out[...] = alpha * product + (beta * out if beta else 0)
    elif target[0]:
        gemm(b.T, a.T, out.T, alpha, beta)
    else:
        # BLAS thinks by columns, so to it this is outᵀ = bᵀ aᵀ.
        (a, flip_a, lda), (b, flip_b, ldb) = _operand(a), _operand(b)
        if not on_cpu:
            routine(
                flip_b, flip_a, columns, rows, inner, alpha, b, ldb, a, lda, beta, out, target[1]
            )
        elif out.flags.writeable:
            routine(
                _COLUMN_MAJOR, _NO_TRANSPOSE + flip_b, _NO_TRANSPOSE + flip_a, columns, rows, inner,
                alpha, b.ctypes.data, ldb, a.ctypes.data, lda, beta, out.ctypes.data, target[1],
            )  # fmt: skip
        else:
            raise ValueError("the result is read-only")
    return out


def _cublas_gemm(
    flip_a: int, flip_b: int, m: int, n: int, k: int,
    alpha: float, a: Any, lda: int, b: Any, ldb: int, beta: float, c: Any, ldc: int,
) -> None:  # fmt: skip
    scalars = np.array([alpha, beta], c.dtype)  # cuBLAS reads them through host pointers
    address = scalars.ctypes.data
    cublas.gemm(
        namespace(c).cuda, _TYPES[c.dtype.char][0], flip_a, flip_b, m, n, k,
        address, a.data.ptr, lda, b.data.ptr, ldb, address + c.itemsize, c.data.ptr, ldc,
    )  # fmt: skip


@fused
def plus_scaled(total: Any, term: Any, alpha: Any) -> Any:
    return total + alpha * term


def add_scaled(out: Array, x: Array, alpha: Any) -> None:
    """out += alpha x. On a GPU, `alpha` may be there too, as an array without axes."""
    if (xp := namespace(out)) is not np:
        factor = alpha if np.isscalar(alpha) else xp.asarray(alpha, out.dtype)
        plus_scaled(out, xp.asarray(x, out.dtype), factor, out=out)
        return
    plain = out.flags.carray and x.flags.c_contiguous
    large = plain and 4096 < out.size < 2**31 and (x.shape, x.dtype) == (out.shape, out.dtype)
    if large and (axpy := _routine("axpy", out.dtype.char)):
        axpy(out.size, alpha, x.ctypes.data, 1, out.ctypes.data, 1)
    else:
        out += x if alpha == 1 else out.dtype.type(alpha) * x
