"""Formulas, written once in plain numpy and run in one pass on either device.

    @fused
    def diff_tanh(y, dy):
        return dy * (1 - y * y)

    dx = diff_tanh(y, dy)        # or diff_tanh(y, dy, out=dy)

The formula is traced once. On a GPU the trace becomes a CUDA kernel, and on the CPU a compiled
loop that all cores share. Small and float64 arrays are simply given to the formula.

A formula may use arithmetic, comparisons (which give 0 or 1), `tracing.UFUNCS`, `.clip` and other
formulas. Of a matrix, it may use `.sum` and `.max` with `axis=1, keepdims=True`, and return
`.sum(axis=0)`. It cannot branch on its arguments. These are arrays of one type, the first of full
size and the others broadcast to it, or numbers. A result may take the very place of an argument.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pykaldi_nnet.matrix import native
from pykaldi_nnet.matrix.blocks import row_blocks
from pykaldi_nnet.matrix.device import Array, empty, namespace
from pykaldi_nnet.matrix.native.pool import this_thread
from pykaldi_nnet.matrix.tracing import Reduction, Term, Trace, result_shape

if TYPE_CHECKING:
    from pykaldi_nnet.matrix.fusion_cuda import CudaFormula
    from pykaldi_nnet.matrix.native.formulas import NativeFormula

COMPILED_FROM = 1 << 16
"""Elements times steps. Jobs with only smaller work do not wait for the compiler to load."""

_SHARED_FROM = 1 << 17  # elements, for a plain copy


class Kernel:
    """A fused formula. `formula` is the plain function, which tests use as the reference.

    One that takes `*arguments` says how many.
    """

    def __init__(self, formula: Callable[..., Any], arguments: int = 0) -> None:
        self.formula, self.arguments = (
            formula,
            arguments or inspect.unwrap(formula).__code__.co_argcount,
        )
        self.__doc__ = formula.__doc__

    @functools.cached_property
    def trace(self) -> Trace:
        return Trace.of(self.formula, self.arguments)

    @functools.cached_property
    def cuda(self) -> "CudaFormula":
        from pykaldi_nnet.matrix.fusion_cuda import CudaFormula

        return CudaFormula(self.formula.__name__, self.trace)

    @functools.cached_property
    def _native(self) -> "NativeFormula":
        from pykaldi_nnet.matrix.native.formulas import NativeFormula

        return NativeFormula(self.trace)

    def __call__(self, *arguments: Any, out: Array | None = None) -> Array:
        """The result of a formula that has one."""
        if isinstance(arguments[0], Term):
            return self.formula(*arguments)  # type: ignore[no-any-return]
        return self.results(*arguments, out=(out,))[0]

    def results(self, *arguments: Any, out: Sequence[Array | None] = ()) -> tuple[Array, ...]:
        """The results of a formula that returns a tuple. `out` may have room for the first ones."""
        first, (terms, steps, returned) = arguments[0], self.trace
        if len(arguments) != len(terms):
            raise TypeError(f"{self.formula.__name__} takes {len(terms)} arguments")
        results = [*out, *[None] * (len(returned) - len(out))]
        arrays = [
            empty(first, *result_shape(term, first.shape)) if result is None else result
            for term, result in zip(returned, results, strict=True)
        ]
        if not isinstance(first, np.ndarray):
            self.cuda.run(arguments, arrays)
        elif not (
            (first.size * len(steps) >= COMPILED_FROM or this_thread.calls is not None)
            and native.available()
            and self._native.run(arguments, arrays)
        ):
            this_thread.calls = None
            self._evaluate(arguments, arrays)
        return tuple(arrays)

    def _evaluate(self, arguments: Sequence[Any], results: Sequence[Array]) -> None:
        """With numpy, in blocks that keep its temporaries in the cache."""
        first = arguments[0]
        blocks = row_blocks(first) or [slice(0, 0)]
        for rows in blocks:
            given = arguments
            if len(blocks) > 1:
                given = [x[rows] if np.ndim(x) == first.ndim and len(x) > 1 else x for x in given]
            values = self.formula(*given)
            values = values if isinstance(values, tuple) else (values,)
            for term, result, value in zip(self.trace.results, results, values, strict=True):
                if term.function is not Reduction.COLUMN_SUM:
                    result[rows] = value
                else:
                    result[...] = result + value if rows.start else value


fused = Kernel


# Unlike the operators, these give aligned results and use all cores on large matrices.


@fused
def add(a: Any, b: Any) -> Any:
    return a + b


@fused
def multiply(a: Any, b: Any) -> Any:
    return a * b


@fused
def plus_scaled(total: Any, term: Any, alpha: Any) -> Any:
    return total + alpha * term


@fused
def blend(a: Any, alpha: Any, b: Any, beta: Any) -> Any:
    return a * alpha + b * beta


@fused
def floored(x: Any, floor: Any) -> Any:
    return np.maximum(x, floor)


@fused
def _given(array: Any, values: Any) -> Any:
    return +values


def assign(array: Array, values: Any) -> None:
    """array[...] = values."""
    if array is values:
        return
    compiled = array.size >= _SHARED_FROM or this_thread.calls is not None
    if compiled and array.ndim <= 3 and isinstance(array, np.ndarray):
        _given(array, values, out=array)
    else:
        this_thread.calls = None
        array[...] = values


def assign_scaled(array: Array, values: Array, alpha: float) -> None:
    """array[...] = alpha values."""
    if alpha == 1:
        assign(array, values)
    elif array.size >= COMPILED_FROM or this_thread.calls is not None:
        multiply(values, alpha, out=array)
    else:
        namespace(array).multiply(values, alpha, out=array)


def accumulate(array: Array, values: Array) -> None:
    """array += values."""
    if array.size >= COMPILED_FROM or this_thread.calls is not None:
        add(array, values, out=array)
    else:
        array += values
