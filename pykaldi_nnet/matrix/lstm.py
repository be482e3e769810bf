"""The LSTM nonlinearity of `kaldi::cu`, with peepholes, dropout masks and self-repair.

An input row is (i, f, c, o, previous cell), C columns each, and optionally three dropout scales
for the i, f and o gates. `peepholes` is 3 x C. An output row is (cell, m).

    i = σ(i + w_i c₋)    f = σ(f + w_f c₋)    cell = f c₋ + i tanh(c)
    o = σ(o + w_o cell)  m = o tanh(cell)

Statistics and self-repair have five rows: i, f, tanh(c), o and tanh(cell).
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from pykaldi_nnet.matrix.device import Array, empty, namespace
from pykaldi_nnet.matrix.fusion import Kernel, fused
from pykaldi_nnet.matrix.reductions import column_dot
from pykaldi_nnet.threads import blas_threads, together

T = TypeVar("T")

_BLOCK_CELLS = 1 << 15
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
def _backward_kernel(masked: bool, repairing: bool, with_values: bool) -> Kernel:
    """It gives the five input derivatives; `with_values`, also the activations and the cell."""

    def diff_lstm(
        i: Any, f: Any, c: Any, o: Any, before: Any, w_i: Any, w_f: Any, w_o: Any,
        mask_i: Any, mask_f: Any, mask_o: Any, dcell: Any, dm: Any,
        pull_i: Any, pull_f: Any, pull_c: Any, pull_o: Any, pull_h: Any,
    ) -> Any:  # fmt: skip
        gates, masks = {"i": i, "f": f, "c": c, "o": o}, masked and (mask_i, mask_f, mask_o)
        cell, values, centred, passed = _cell(gates, before, (w_i, w_f, w_o), masks)
        i, f, c, o, h = (values[name] for name in "ifcoh")

        def repaired(derivative: Any, name: str, pull: Any) -> Any:
            return derivative - centred[name] * pull if repairing else derivative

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
        return (*derivatives, i, f, c, o, h, cell) if with_values else derivatives

    return fused(diff_lstm)


def _parts(matrix: Array, count: int, width: int) -> tuple[Array, ...]:
    return tuple(matrix[:, part * width : (part + 1) * width] for part in range(count))


def _masks(x: Array, cells: int) -> tuple[Array, ...]:
    if x.shape[1] not in (5 * cells, 5 * cells + 3):
        raise ValueError(
            f"{cells} cells take {5 * cells} or {5 * cells + 3} inputs, not {x.shape[1]}"
        )
    return _parts(x[:, 5 * cells :], x.shape[1] - 5 * cells, 1)


def _in_blocks(x: Array, cells: int, work: Callable[[slice], T]) -> list[T]:
    """The formulas are long, so they want smaller blocks, and two cores sooner, than others do."""
    if namespace(x) is not np or len(x) * cells <= _BLOCK_CELLS:
        return [work(slice(None))]
    halves = min(blas_threads(), 2)
    height = -(-len(x) // (halves * max(len(x) * cells // (halves * _BLOCK_CELLS), 1)))
    blocks = [slice(start, start + height) for start in range(0, len(x), height)]
    results: list[list[T]] = [[], []]
    shares = [(results[half], map(work, blocks[half::halves])) for half in range(halves)]
    together(list.extend, shares)
    return results[0] + results[1]


def compute_lstm_nonlinearity(x: Array, peepholes: Array, out: Array | None = None) -> Array:
    cells = peepholes.shape[1]
    y = empty(x, len(x), 2 * cells) if out is None else out
    kernel = _forward_kernel(bool(_masks(x, cells)))

    def work(rows: slice) -> None:
        kernel.results(*_arguments(x[rows], peepholes), out=_parts(y[rows], 2, cells))

    _in_blocks(x, cells, work)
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
    xp, cells = namespace(x), peepholes.shape[1]
    repaired = deriv_sum_in / (1.0 + count_in) < self_repair_config[:5, None]
    pulls = (repaired * self_repair_config[5:, None]).astype(x.dtype)
    repairing = xp is not np or bool(pulls.any())  # asking a GPU would mean waiting for it
    summing = not (params_deriv is None and value_sum is None and deriv_sum is None)
    kernel = _backward_kernel(bool(_masks(x, cells)), repairing, summing)

    def work(rows: slice) -> Any:
        """When summing: the peepholes' gradient, and the activations' sums and sums of squares."""
        arguments = *_arguments(x[rows], peepholes), *_parts(dy[rows], 2, cells), *pulls
        room = empty(x, 6 * summing + 5 * (input_deriv is None), len(arguments[0]), cells)
        derivs = tuple(room[-5:]) if input_deriv is None else _parts(input_deriv[rows], 5, cells)
        kernel.results(*arguments, out=(*derivs, *room[: 6 * summing]))
        if not summing:
            return None
        pairs = (arguments[4], derivs[0]), (arguments[4], derivs[1]), (room[5], derivs[3])
        gradient = xp.stack([column_dot(*pair) for pair in pairs])
        squares = xp.einsum("kij,kij->kj", room[:5], room[:5])
        return xp.concatenate([gradient, room[:5].sum(axis=1), squares])

    found = _in_blocks(x, cells, work)
    if self_repair_sum is not None:
        self_repair_sum[...] = repaired * len(x)
    if not summing:
        return
    totals = xp.stack(found).sum(axis=0, dtype=np.float64)
    gradient, sums, squares = totals[:3], totals[3:8], totals[8:]
    if params_deriv is not None:
        params_deriv[...] = gradient
    if value_sum is not None:
        value_sum += sums
    if deriv_sum is not None:
        sums[2::2] = len(x)  # the slope of a sigmoid is v - v², and that of a tanh 1 - v²
        deriv_sum += sums - squares
