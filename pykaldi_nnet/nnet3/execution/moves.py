"""Copying and adding matrices and their rows.

A row command pairs destination rows with source rows. Where both lie on a regular grid, as with
splicing, subsampling and i-vectors, the move is one operation on strided views and needs no
index arrays.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.matrix.blocks import row_blocks
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.matrix.fusion import accumulate, assign, assign_scaled, blend, plus_scaled
from pykaldi_nnet.matrix.row_lists import run_sums
from pykaldi_nnet.nnet3.execution.memory import View

Rows = NDArray[np.integer[Any]]

_LARGE = 1 << 16  # elements: from here on, two moves are worth merging


class Action(NamedTuple):
    """A call that writes its first argument. Views and index arrays are bound to the device.

    On a GPU it is replayed, so it must only launch kernels.
    """

    function: Callable[..., None]
    arguments: tuple[Any, ...]


def _add_scaled(destination: Array, source: Array, alpha: float) -> None:
    plus_scaled(destination, source, alpha, out=destination)


def _copy_sum(destination: Array, *terms: Any) -> None:
    blend(*terms, out=destination)


_COPIES, _ADDITIONS = (assign, assign_scaled), (accumulate, _add_scaled)
RECORDABLE = {*_COPIES, *_ADDITIONS, _copy_sum}


def _add_sums(destination: Array, source: Array, alpha: float) -> None:
    _add_scaled(destination, source.sum(axis=-2), alpha)


def _clear_rows(destination: Array, rows: Array) -> None:
    destination[rows] = 0


def _move_rows(
    destination: Array, source: Array, targets: Array, rows: Array, alpha: float, add: bool
) -> None:
    for block in row_blocks(destination[: len(targets)]):
        values = source[rows[block]]
        if alpha != 1:
            values *= alpha
        if add:
            values += destination[targets[block]]
        destination[targets[block]] = values


def _add_groups(
    destination: Array, source: Array, targets: Array, rows: Array, starts: Array, alpha: float
) -> None:
    destination[targets] += alpha * run_sums(source[rows], starts, axis=0)


def fill(destination: View, value: float) -> Action:
    return Action(assign, (destination, value))


def clear_rows(destination: View, rows: Rows) -> Action:
    if grid := _grid(rows[None]):
        return fill(destination.rows(int(rows[0]), grid.counts, grid.steps[0]), 0)
    return Action(_clear_rows, (destination, rows))


def move(destination: View, source: View, alpha: float, add: bool) -> Action:
    """destination = alpha * source, or += with `add`."""
    if alpha == 1:
        return Action(accumulate if add else assign, (destination, source))
    return Action(_add_scaled if add else assign_scaled, (destination, source, alpha))


def merged(first: Action, second: Action) -> Action | None:
    """One pass for a large copy and the addition to it, if that is what they are."""
    if first.function not in _COPIES or second.function not in _ADDITIONS:
        return None
    destination, a, alpha, *_ = *first.arguments, 1.0
    target, b, beta, *_ = *second.arguments, 1.0
    apart = isinstance(a, View) and (a == destination or a.buffer is not destination.buffer)
    apart = apart and b.buffer is not destination.buffer
    if target != destination or not apart or math.prod(target.shape) < _LARGE:
        return None
    return Action(_copy_sum, (destination, a, alpha, b, beta))


class _Grid(NamedTuple):
    counts: list[int]
    steps: list[list[int]]


def _grid(lists: Rows) -> _Grid | None:
    """Nested loops that step forward through all the lists of rows together, outermost first."""
    counts: list[int] = []
    steps: list[Rows] = []
    while (length := lists.shape[1]) > 1:
        jumps = lists[:, 1:] - lists[:, :-1]
        regular = (jumps == jumps[:, :1]).all(axis=0)
        run = length if regular.all() else int(regular.argmin()) + 1
        regular[run - 1 :: run] = True  # from one run to the next, the outer loops decide
        if length % run or not regular.all() or jumps[:, 0].min() < 0:
            return None
        counts.insert(0, run)
        steps.insert(0, jumps[:, 0])
        lists = lists[:, ::run]
    return _Grid(counts, np.array(steps).T.tolist()) if counts else _Grid([1], [[1]] * len(lists))


def move_rows(
    destination: View, source: View, targets: Rows, rows: Rows, alpha: float, add: bool
) -> Action:
    """destination[targets] = alpha * source[rows], or += with `add`, where targets may repeat."""
    pairs = np.array([targets, rows], np.intp)
    if not (targets[1:] > targets[:-1]).all():
        pairs = pairs[:, np.argsort(targets, kind="stable")]
        distinct, starts = np.unique(pairs[0], return_index=True)
        if not add:
            pairs = pairs[:, np.append(starts[1:], len(targets)) - 1]  # the last copy wins
        elif len(distinct) < len(targets):
            return _sum_rows(destination, source, pairs, starts, alpha)
    if grid := _grid(pairs):
        destination = destination.rows(int(pairs[0, 0]), grid.counts, grid.steps[0])
        return move(
            destination, source.rows(int(pairs[1, 0]), grid.counts, grid.steps[1]), alpha, add
        )
    return Action(_move_rows, (destination, source, pairs[0], pairs[1], alpha, add))


def _sum_rows(destination: View, source: View, pairs: Rows, starts: Rows, alpha: float) -> Action:
    """Each run of `pairs`, from one of `starts` to the next, adds into one row."""
    grid = _grid(pairs)
    if grid and grid.steps[0][-1] == 0 and grid.counts[-1] * len(starts) == pairs.shape[1]:
        destination = destination.rows(int(pairs[0, 0]), grid.counts[:-1], grid.steps[0][:-1])
        source = source.rows(int(pairs[1, 0]), grid.counts, grid.steps[1])
        return Action(_add_sums, (destination, source, alpha))
    return Action(_add_groups, (destination, source, pairs[0, starts], pairs[1], starts, alpha))


def carry(*arrays: Array) -> None:
    """Copy the second half of `arrays` to the first, all at once: they may overlap."""
    half = len(arrays) // 2
    for destination, values in zip(arrays[:half], [a.copy() for a in arrays[half:]], strict=True):
        destination[...] = values
