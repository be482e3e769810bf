"""Passes that make operations on listed rows smaller, or turn them into plain matrix operations.

They take additions only: the compiler makes no other row operations, and `convert_addition` runs
after them.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from pykaldi_nnet.nnet3.computation import Command, Computation, Ints, Op
from pykaldi_nnet.nnet3.passes.editing import Draft, table_of

_MOST_PIECES = 2
_MULTI = (Op.ADD_ROWS_MULTI, Op.ADD_TO_ROWS_MULTI)

Rewrite = Callable[[Draft, Command, Ints], list[Command] | None]


def _each(computation: Computation, ops: tuple[Op, ...], rewrite: Rewrite) -> Computation:
    draft, changes = Draft(computation), {}
    for position, command in enumerate(computation.commands):
        if command[0] in ops:
            new = rewrite(draft, command, table_of(computation, command))
            if new is not None:
                changes[position] = new
    return draft.rewritten(changes)


def _snip(draft: Draft, command: Command, table: Ints) -> list[Command] | None:
    entries = table if table.ndim == 1 else table[:, 0]
    if entries[0] >= 0 and entries[-1] >= 0:
        return None
    if not len(used := np.flatnonzero(entries >= 0)):
        return []
    start, stop = int(used[0]), int(used[-1]) + 1
    return [draft.with_table(command, table[start:stop], draft.rows(command.arg1, start, stop))]


def snip_row_ops(computation: Computation) -> Computation:
    """Rows at either end to which nothing happens need not be part of the operation."""
    return _each(computation, (Op.ADD_ROWS, Op.ADD_ROW_RANGES, *_MULTI), _snip)


def _split(draft: Draft, command: Command, table: Ints) -> list[Command] | None:
    cuts = np.flatnonzero(np.diff(table[:, 0])) + 1
    if len(cuts) >= _MOST_PIECES or table[:, 0].min() < 0:
        return None
    pieces = []
    for start, stop in pairwise([0, *cuts.tolist(), len(table)]):
        rows = table[start:stop, 1]
        low, high = int(rows.min()), int(rows.max()) + 1
        own, other = (
            draft.rows(command.arg1, start, stop),
            draft.rows(int(table[start, 0]), low, high),
        )
        if command.op == Op.ADD_ROWS_MULTI:
            sources = rows - low
        else:
            own, other, sources = other, own, np.full(high - low, -1, np.int32)
            sources[rows - low] = np.arange(len(rows))
            if np.count_nonzero(sources >= 0) < len(rows) or high - low > 2 * len(rows):
                return None
        pieces.append(
            draft.with_table(Command(Op.ADD_ROWS, own, other, alpha=command.alpha), sources)
        )
    return pieces


def split_row_ops(computation: Computation) -> Computation:
    """An operation on rows of one or two other submatrices is one or two simpler ones."""
    return _each(computation, _MULTI, _split)


def _as_matrix_op(draft: Draft, command: Command, table: Ints) -> list[Command] | None:
    first, stop = int(table[0]), int(table[-1]) + 1
    if first < 0 or stop - first != len(table):
        return None
    if len(table) > 2 and (table[1:] - table[:-1] != 1).any():
        return None
    source = draft.rows(command.source, first, stop)
    return [Command(Op.MATRIX_ADD, command.destination, source, alpha=command.alpha)]


def replace_row_ops(computation: Computation) -> Computation:
    """Adding consecutive rows is adding a submatrix."""
    return _each(computation, (Op.ADD_ROWS,), _as_matrix_op)
