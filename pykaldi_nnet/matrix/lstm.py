"""The LSTM nonlinearity of `kaldi::cu`, with peepholes, dropout masks and self-repair.

An input row is (i, f, c, o, previous cell), C columns each, and optionally three dropout scales
for the i, f and o gates. `peepholes` is 3 x C. An output row is (cell, m).

    i = σ(i + w_i c₋)    f = σ(f + w_f c₋)    cell = f c₋ + i tanh(c)
    o = σ(o + w_o cell)  m = o tanh(cell)

Statistics and self-repair have five rows: i, f, tanh(c), o and tanh(cell).
"""

import functools
from typing import Any

import numpy as np

from pykaldi_nnet.matrix.device import Array, empty
from pykaldi_nnet.matrix.fusion import Kernel, fused

_NO_MASKS = (1.0, 1.0, 1.0)


def _cell(gates: Any, before: Any, peepholes: Any, masks: Any) -> Any:
    """The cell, the five activations, those centred on zero, and the three gates after dropout."""
    centred, values, passed = {}, {}, {}

    def open_gate(name: str, number: int, state: Any) -> Any:
        centred[name] = np.tanh(0.5 * (gates[name] + peepholes[number] * state))
        values[name] = 0.5 * centred[name] + 0.5
        passed[name] = values[name] * masks[number] if masks else values[name]
        return passed[name]

    values["c"] = centred["c"] = np.tanh(gates["c"])
    cell = open_gate("i", 0, before) * values["c"] + open_gate("f", 1, before) * before
    open_gate("o", 2, cell)
    values["h"] = centred["h"] = np.tanh(cell)
    return cell, values, centred, passed


@functools.cache
def _forward_kernel(masked: bool) -> Kernel:
    def lstm(
        i: Any, f: Any, c: Any, o: Any, before: Any, w_i: Any, w_f: Any, w_o: Any,
        mask_i: Any, mask_f: Any, mask_o: Any,
    ) -> Any:  # fmt: skip
        gates, masks = {"i": i, "f": f, "c": c, "o": o}, masked and (mask_i, mask_f, mask_o)
        cell, values, _, passed = _cell(gates, before, (w_i, w_f, w_o), masks)
        return cell, passed["o"] * values["h"]

    return fused(lstm)


@functools.cache
def _backward_kernel(masked: bool, summing: bool) -> Kernel:
    """It gives the five input derivatives. When `summing`, the peepholes' gradient follows, then
    the column sums of the five activations and of their slopes."""

    def diff_lstm(
        i: Any, f: Any, c: Any, o: Any, before: Any, w_i: Any, w_f: Any, w_o: Any,
        mask_i: Any, mask_f: Any, mask_o: Any, dcell: Any, dm: Any,
        pull_i: Any, pull_f: Any, pull_c: Any, pull_o: Any, pull_h: Any,
    ) -> Any:  # fmt: skip
        gates, masks = {"i": i, "f": f, "c": c, "o": o}, masked and (mask_i, mask_f, mask_o)
        cell, values, centred, passed = _cell(gates, before, (w_i, w_f, w_o), masks)
        i, f, c, o, h = (values[name] for name in "ifcoh")

        def repaired(derivative: Any, name: str, pull: Any) -> Any:
            return derivative - centred[name] * pull

        shown = dm * passed["o"]
        through_h = shown * h
        do = repaired(through_h * (1 - o), "o", pull_o)
        dcell = repaired(dcell + (shown - through_h * h) + do * w_o, "h", pull_h)
        kept, admitted = dcell * passed["f"], dcell * passed["i"]
        through_c = admitted * c
        di = repaired(through_c * (1 - i), "i", pull_i)
        df = repaired(kept * (1 - f) * before, "f", pull_f)
        dc = repaired(admitted - through_c * c, "c", pull_c)
        derivatives = di, df, dc, do, w_i * di + w_f * df + kept
        slopes = i - i * i, f - f * f, 1 - c * c, o - o * o, 1 - h * h
        terms = (before * di, before * df, cell * do, i, f, c, o, h, *slopes) if summing else ()
        return *derivatives, *(term.sum(axis=0) for term in terms)

    return fused(diff_lstm)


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
    y = empty(x, len(x), 2 * cells) if out is None else out
    kernel = _forward_kernel(bool(_masks(x, cells)))
    kernel.results(*_arguments(x, peepholes), out=_parts(y, 2, cells))
    return y


def _arguments(x: Array, peepholes: Array) -> tuple[Any, ...]:
    cells = peepholes.shape[1]
    return *_parts(x, 5, cells), *peepholes, *(_masks(x, cells) or _NO_MASKS)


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
    cells = peepholes.shape[1]
    repaired = deriv_sum_in / (1.0 + count_in) < self_repair_config[:5, None]
    pulls = (repaired * self_repair_config[5:, None]).astype(x.dtype)
    summing = not (params_deriv is None and value_sum is None and deriv_sum is None)
    sums = empty(x, 13 * summing, cells)
    derivatives = [None] * 5 if input_deriv is None else _parts(input_deriv, 5, cells)
    _backward_kernel(bool(_masks(x, cells)), summing).results(
        *_arguments(x, peepholes), *_parts(dy, 2, cells), *pulls, out=(*derivatives, *sums)
    )
    if self_repair_sum is not None:
        self_repair_sum[...] = repaired * len(x)
    if params_deriv is not None:
        params_deriv[...] = sums[:3]
    if value_sum is not None:
        value_sum += sums[3:8]
    if deriv_sum is not None:
        deriv_sum += sums[8:]
