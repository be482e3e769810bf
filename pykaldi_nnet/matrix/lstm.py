"""The LSTM nonlinearity of `kaldi::cu`, with peepholes, dropout masks and self-repair.

An input row is (i, f, c, o, previous cell), C columns each, and optionally three dropout scales
for the i, f and o gates. `peepholes` is 3 x C. An output row is (cell, m).

    i = σ(i + w_i c₋)    f = σ(f + w_f c₋)    cell = f c₋ + i tanh(c)
    o = σ(o + w_o cell)  m = o tanh(cell)

Statistics and self-repair have five rows: i, f, tanh(c), o and tanh(cell).
"""

from typing import Any

import numpy as np

from pykaldi_nnet.matrix.activations import gate
from pykaldi_nnet.matrix.device import Array, empty, namespace
from pykaldi_nnet.matrix.fusion import fused
from pykaldi_nnet.matrix.reductions import column_dot, column_sum


def _scaled(value: Any, scale: Any) -> Any:
    return value if scale is None else value * scale


def _cell(
    i: Any, f: Any, c: Any, o: Any, before: Any, w_i: Any, w_f: Any, w_o: Any, *scales: Any
) -> Any:
    """The cell, m, and the five activations."""
    i_scale, f_scale, o_scale = scales or (None, None, None)
    i, f, c = gate(i + w_i * before), gate(f + w_f * before), np.tanh(c)
    cell = _scaled(f, f_scale) * before + _scaled(i, i_scale) * c
    o, h = gate(o + w_o * cell), np.tanh(cell)
    return cell, _scaled(o, o_scale) * h, (i, f, c, o, h)


@fused
def _forward(i: Any, f: Any, c: Any, o: Any, before: Any, w_i: Any, w_f: Any, w_o: Any) -> Any:
    return _cell(i, f, c, o, before, w_i, w_f, w_o)[:2]


@fused
def _forward_masked(
    i: Any, f: Any, c: Any, o: Any, before: Any, w_i: Any, w_f: Any, w_o: Any,
    i_scale: Any, f_scale: Any, o_scale: Any,
) -> Any:  # fmt: skip
    return _cell(i, f, c, o, before, w_i, w_f, w_o, i_scale, f_scale, o_scale)[:2]


@fused
def _backward(
    i: Any, f: Any, c: Any, o: Any, before: Any, w_i: Any, w_f: Any, w_o: Any,
    i_scale: Any, f_scale: Any, o_scale: Any, dcell: Any, dm: Any,
    repair_i: Any, repair_f: Any, repair_c: Any, repair_o: Any, repair_h: Any,
) -> Any:  # fmt: skip
    """The five input derivatives, the five activations, and the cell."""
    cell, _, values = _cell(i, f, c, o, before, w_i, w_f, w_o, i_scale, f_scale, o_scale)
    i, f, c, o, h = values
    dm = dm * o_scale
    do = o * (1 - o) * h * dm - (2 * o - 1) * repair_o
    dcell = dcell + (1 - h * h) * o * dm + do * w_o - h * repair_h
    kept, admitted = dcell * f_scale * f, dcell * i_scale * i
    df = kept * (1 - f) * before - (2 * f - 1) * repair_f
    di = admitted * (1 - i) * c - (2 * i - 1) * repair_i
    dc = admitted * (1 - c * c) - c * repair_c
    return di, df, dc, do, w_i * di + w_f * df + kept, *values, cell


def _parts(matrix: Array, count: int, width: int) -> tuple[Array, ...]:
    return tuple(matrix[:, part * width : (part + 1) * width] for part in range(count))


def _masks(x: Array, cells: int) -> tuple[Array, ...]:
    if x.shape[1] not in (5 * cells, 5 * cells + 3):
        raise ValueError(
            f"{cells} cells take {5 * cells} or {5 * cells + 3} inputs, not {x.shape[1]}"
        )
    return _parts(x[:, 5 * cells :], x.shape[1] - 5 * cells, 1)


def compute_lstm_nonlinearity(x: Array, peepholes: Array, out: Array | None = None) -> Array:
    cells = peepholes.shape[1]
    out = empty(x, len(x), 2 * cells) if out is None else out
    masks = _masks(x, cells)
    kernel = _forward_masked if masks else _forward
    kernel.results(*_parts(x, 5, cells), *peepholes, *masks, out=_parts(out, 2, cells))
    return out


def backprop_lstm_nonlinearity(
    x: Array,
    peepholes: Array,
    dy: Array,
    deriv_sum_in: Array,
    self_repair_config: Array,
    count_in: float,
    *,
    input_deriv: Array | None = None,
    params_deriv: Array | None = None,
    value_sum: Array | None = None,
    deriv_sum: Array | None = None,
    self_repair_sum: Array | None = None,
) -> None:
    """Fill the outputs that are given: the value and derivative sums are added to, the rest set.

    A unit is repaired if `deriv_sum_in / (1 + count_in)` is below its threshold;
    `self_repair_config` holds the five thresholds, then the five strengths. The derivatives of
    the dropout scales are left untouched.
    """
    xp, rows, cells = namespace(x), len(x), peepholes.shape[1]
    repaired = deriv_sum_in / (1.0 + count_in) < self_repair_config[:5, None]
    repair = (repaired * self_repair_config[5:, None]).astype(x.dtype)
    inputs = _parts(x, 5, cells)
    derivs = _parts(empty(x, rows, 5 * cells) if input_deriv is None else input_deriv, 5, cells)
    values = empty(x, 6, rows, cells)
    masks = _masks(x, cells) or (1.0, 1.0, 1.0)
    _backward.results(
        *inputs, *peepholes, *masks, *_parts(dy, 2, cells), *repair, out=(*derivs, *values)
    )

    if params_deriv is not None:
        pairs = (inputs[4], derivs[0]), (inputs[4], derivs[1]), (values[5], derivs[3])
        params_deriv[...] = xp.stack([column_dot(*pair) for pair in pairs])
    if value_sum is not None:
        value_sum += values[:5].sum(axis=1)
    if deriv_sum is not None:
        for row, value in enumerate(values[:5]):
            is_tanh = row in (2, 4)
            deriv_sum[row] += column_sum(1 - value * value if is_tanh else value * (1 - value))
    if self_repair_sum is not None:
        self_repair_sum[...] = repaired * rows
