"""Nonlinearities and their derivatives. None overflows, whatever the input."""

from typing import Any

import numpy as np

from pykaldi_nnet.matrix.blocks import for_row_blocks
from pykaldi_nnet.matrix.device import Array, empty, namespace
from pykaldi_nnet.matrix.fusion import fused
from pykaldi_nnet.matrix.reductions import row_dot, row_sum

# exp(-60) is 9e-27: nothing beside the 1e-20 that Kaldi adds before a logarithm, yet far from the
# subnormal numbers that slow a processor's multiplications a hundredfold.
_EXP_LIMIT = 60.0


@fused
def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-np.clip(x, -_EXP_LIMIT, _EXP_LIMIT)))


@fused
def gate(x: Any) -> Any:
    """A faster sigmoid for gates: as close in absolute terms, but not relatively so near 0."""
    return 0.5 * np.tanh(0.5 * x) + 0.5


@fused
def tanh(x: Any) -> Any:
    return np.tanh(x)


@fused
def diff_sigmoid(y: Any, dy: Any) -> Any:
    return (1 - y) * y * dy


@fused
def diff_tanh(y: Any, dy: Any) -> Any:
    return (1 - y * y) * dy


@fused
def _exp_below(x: Any, top: Any) -> Any:
    return np.exp(np.clip(x - top, -_EXP_LIMIT, 0.0))


def softmax(x: Array, out: Array | None = None) -> Array:
    """Of each row. `out` may be `x`."""
    result = empty(x, *x.shape) if out is None else out

    def block(rows: slice) -> None:
        y = _exp_below(x[rows], x[rows].max(axis=1, keepdims=True), out=result[rows])
        y *= (1 / row_sum(y))[:, None]

    for_row_blocks(x, block)
    return result


def log_softmax(x: Array, out: Array | None = None) -> Array:
    """Of each row. `out` may be `x`."""
    xp, result = namespace(x), empty(x, *x.shape) if out is None else out

    def block(rows: slice) -> None:
        top = x[rows].max(axis=1, keepdims=True)
        total = row_sum(_exp_below(x[rows], top))[:, None]
        xp.subtract(x[rows], top + xp.log(total), out=result[rows])

    for_row_blocks(x, block)
    return result


@fused
def _scaled_difference(y: Any, dy: Any, mean: Any) -> Any:
    return (dy - mean) * y


def diff_softmax(y: Array, dy: Array, out: Array | None = None) -> Array:
    return _scaled_difference(y, dy, row_dot(y, dy)[:, None], out=out)
