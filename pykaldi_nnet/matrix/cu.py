"""The row and element operations of Kaldi's `kaldi::cu`; its LSTM pair is in `lstm`.

Index arrays live on the device of the matrix that they index.
"""

import math
from typing import Any

import numpy as np

from pykaldi_nnet.matrix.device import Array, empty, namespace
from pykaldi_nnet.matrix.fusion import add, blend, fused, multiply
from pykaldi_nnet.matrix.reductions import row_dot

SQUARED_NORM_FLOOR = 2.0**-66


@fused
def _shrink(weight: Any, gradient: Any, l1: Any, rate: Any) -> Any:
    pull = np.sign(weight) * l1
    crosses = (weight - rate * gradient - pull > 0) != (weight > 0)
    keep = 1 - crosses * (weight != 0)
    return (weight - pull) * keep, gradient * keep


def regularize_l1(weight: Array, gradient: Array, l1: float, learn_rate: float) -> None:
    """Pull weights towards zero by `l1`, in place.

    One that this and the coming step would carry across zero is zeroed with its gradient.
    """
    _shrink.results(weight, gradient, l1, learn_rate, out=(weight, gradient))


def randomize(source: Array, rows: Array, out: Array | None = None) -> Array:
    """Row i of the result is row `rows[i]` of `source`. Further rows of `out` are kept."""
    chosen = source.take(rows, axis=0)
    if out is None:
        return chosen
    out[: len(rows)] = chosen
    return out


def splice(source: Array, offsets: Array) -> Array:
    """Put the rows at `offsets` from each row side by side, repeating the first and last."""
    frames, dim = source.shape
    rows = (namespace(source).arange(frames)[:, None] + offsets).clip(0, frames - 1)
    spliced: Array = source.take(rows.ravel(), axis=0)
    return spliced.reshape(frames, len(offsets) * dim)


def copy_columns(source: Array, columns: Array) -> Array:
    """Column j of the result is column `columns[j]` of `source`."""
    return source.take(columns, axis=1)


@fused
def ensure_nonzero(x: Any, epsilon: Any) -> Any:
    """Move the values of a matrix or vector that are within `epsilon` of zero out to ±epsilon."""
    return np.maximum(abs(x), epsilon) * (1 - 2 * (x < 0))


def normalize_per_row(
    x: Array, target_rms: float = 1.0, add_log_stddev: bool = False, out: Array | None = None
) -> Array:
    """Scale each row to the target root mean square. `out` may start at `x`.

    `add_log_stddev` appends a column with the logarithm of the root mean square that the row had.
    """
    xp, (rows, dim) = namespace(x), x.shape
    out = empty(x, rows, dim + add_log_stddev) if out is None else out
    squared = xp.maximum(row_dot(x, x) / (dim * target_rms**2), SQUARED_NORM_FLOOR)
    multiply(x, (1 / xp.sqrt(squared))[:, None], out=out[:, :dim])
    if add_log_stddev:
        out[:, dim] = 0.5 * xp.log(squared) + math.log(target_rms)
    return out


def diff_normalize_per_row(
    x: Array,
    dy: Array,
    target_rms: float = 1.0,
    add_log_stddev: bool = False,
    out: Array | None = None,
) -> Array:
    """The derivative of `normalize_per_row`. It is added to `out`, unless `out` is `dy`."""
    xp, dim = namespace(x), x.shape[1]
    norm, scaled_dim = row_dot(x, x), dim * target_rms**2
    scale = 1 / xp.sqrt(xp.maximum(norm / scaled_dim, SQUARED_NORM_FLOOR))
    # A floored row's scale is a constant, so nothing flows back through it.
    varying = scale * (norm / scaled_dim > SQUARED_NORM_FLOOR)
    pull = row_dot(dy[:, :dim], x) * varying**3 / -scaled_dim
    if add_log_stddev:
        pull += dy[:, dim] / xp.maximum(norm, dim * SQUARED_NORM_FLOOR)
    in_place = out is dy
    terms = dy[:, :dim], scale[:, None], x, pull[:, None]
    dx = blend(*terms, out=dy[:, :dim] if in_place else None)
    if out is None or in_place:
        return dx
    return add(out, dx, out=out)
