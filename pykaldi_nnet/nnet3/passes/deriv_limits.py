"""Derivatives outside a range of frames are taken to be zero, and are not computed."""

from dataclasses import replace

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.nnet3.component import Property
from pykaldi_nnet.nnet3.computation import Command, Computation, DebugInfo, Ints, Op, Submatrix
from pykaldi_nnet.nnet3.indexes import T
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.analysis import (
    BACKPROPS,
    Accesses,
    Flags,
    as_array,
    greatest,
    least,
    runs,
)
from pykaldi_nnet.nnet3.passes.editing import TABLE_OPERAND, Draft, as_tuples, table_of
from pykaldi_nnet.nnet3.passes.options import LATEST, OptimizeOptions


class _Limiter:
    """A submatrix's *window* runs from its matrix's first row within the limits to the last."""

    def __init__(self, computation: Computation, nnet: Nnet, earliest: int, latest: int) -> None:
        self.draft, self.nnet = Draft(computation), nnet
        infos = computation.debug_info
        self.is_deriv = np.array([info.is_deriv for info in infos])
        times = np.concatenate([info.indexes[:, T] for info in infos]).astype(np.int64)
        inside = (times >= earliest) & (times <= latest)
        origins, owners, rows = runs(as_array(computation.matrices, 3)[:, 0])
        self.bottoms = greatest(owners[inside], rows[inside], len(infos)) + 1
        self.tops = np.minimum(least(owners[inside], rows[inside], len(infos)), self.bottoms)

        matrix, top, size = as_array(computation.submatrices, 5)[:, :3].T
        windows = (np.stack([self.tops[matrix], self.bottoms[matrix]]) - top).clip(0, size)
        self.windows: list[list[int]] = windows.T.tolist()
        # Only derivatives are cut short where they are added together; values are all needed.
        self.spans = np.where(self.is_deriv[matrix], windows, [0 * size, size]).T
        self.kept, self.origins = inside | ~self.is_deriv[owners], origins[matrix] + top

    def limited(self, command: Command) -> list[Command]:
        if command.op == Op.PROPAGATE:
            start, stop = self.windows[command.output]
            return [command if start < stop else command.replace(store_stats=0)]
        if command.op in BACKPROPS:
            return self._backprop(command)
        if command.op in (Op.MATRIX_ADD, Op.MATRIX_COPY):
            (start, stop), (low, high) = self.spans[command.submatrices].tolist()
            return self._on_rows(command, max(start, low), min(stop, high))
        return self._row_op(command) if command.op in TABLE_OPERAND else [command]

    def _on_rows(self, command: Command, start: int, stop: int) -> list[Command]:
        if start >= stop:
            return []
        parts = {s: s and self.draft.rows(s, start, stop) for s in command.submatrices}
        return [command.renumbered(parts)]

    def _backprop(self, command: Command) -> list[Command]:
        properties = self.nnet.components[command.component].properties
        start, stop = self.windows[command.output_deriv]
        if not properties & Property.SIMPLE or (properties & Property.USES_MEMO and start < stop):
            return [command]
        return self._on_rows(command, start, stop)

    def _window(self, submatrix: int) -> int:
        return self.draft.rows(submatrix, *self.spans[submatrix].tolist())

    def _row_op(self, command: Command) -> list[Command]:
        start, stop = self.spans[command.arg1].tolist()
        table = table_of(self.draft.original, command)[start:stop].copy()
        operand = TABLE_OPERAND[command.op]
        used = table.reshape(len(table), -1 if len(table) else 1)[:, 0] >= 0
        used &= self.kept[self.origins[command.arg1] + np.arange(start, stop)]
        if operand == "ranges":
            used &= self._narrow_ranges(table, command.source)
        else:
            others, rows = table.T if operand == "locations" else (command.source, table)
            used &= self.kept[np.where(used, self.origins[others] + rows, 0)]
            rows -= self.spans[others, 0]
        if not used.any():
            return []
        table[~used] = -1
        if operand == "locations":
            listed, places = np.unique(table[used, 0], return_inverse=True)
            table[used, 0] = np.array([self._window(s) for s in listed.tolist()])[places]
        else:
            command = command.replace(source=self._window(command.source))
        return [self.draft.with_table(command, table, self._window(command.arg1))]

    def _narrow_ranges(self, ranges: Ints, source: int) -> Flags:
        """Move the ends of each range in to rows that are kept; tell which ranges have any."""
        start, stop = self.spans[source].tolist()
        kept = start + np.flatnonzero(self.kept[self.origins[source] + np.arange(start, stop)])
        low, high = np.searchsorted(kept, ranges).T
        left: Flags = low < high
        ranges[left] = np.stack([kept[low[left]], kept[high[left] - 1] + 1], axis=1) - start
        return left


def _without_unused_memos(commands: list[Command]) -> list[Command]:
    wanted = {0} | {command.memo for command in commands if command[0] in BACKPROPS}
    return [
        c.replace(memo=0) if c[0] == Op.PROPAGATE and c.memo not in wanted else c for c in commands
    ]


def _shrunk(computation: Computation, nnet: Nnet, limiter: _Limiter) -> Computation:
    """Cut each derivative matrix down to its window, or drop it, if no use strays outside."""
    accesses, tops, bottoms = Accesses.of(computation, nnet), limiter.tops, limiter.bottoms
    matrix, top, rows = accesses.parts[:, :3].T
    strays = (top < tops[matrix]) | (top + rows > bottoms[matrix])
    shrinks = limiter.is_deriv & (bottoms - tops < accesses.shapes[:, 0])
    shrinks[accesses.matrix[accesses.is_use & strays[accesses.submatrix]]] = False

    parts, moved = accesses.parts.copy(), shrinks[matrix]
    parts[moved, 1] = np.where(strays, 0, top - tops[matrix])[moved]
    parts[moved, 2] = np.where(strays, (bottoms - tops)[matrix], rows)[moved]
    draft = Draft(replace(computation, submatrices=as_tuples(Submatrix, parts.tolist())))
    for m in np.flatnonzero(shrinks).tolist():
        info, kept = draft.debug_info[m], slice(int(tops[m]), int(bottoms[m]))
        draft.matrices[m] = draft.matrices[m]._replace(rows=kept.stop - kept.start)
        draft.debug_info[m] = DebugInfo(True, info.nodes[kept], info.indexes[kept])
    sizing = accesses.commands.where(Op.ALLOC_MATRIX, Op.SET_CONST, Op.DEALLOC_MATRIX)
    dropped = set(sizing[parts[accesses.commands.arguments[sizing, 0], 2] == 0].tolist())
    return draft.finish(c for at, c in enumerate(computation.commands) if at not in dropped)


def _last_output_time(computation: Computation) -> int:
    provided = (c.source for c in computation.commands if c[0] == Op.PROVIDE_OUTPUT)
    infos = (computation.debug_info[computation.submatrices[s].matrix] for s in provided)
    return max(int(info.indexes[:, T].max()) for info in infos if not info.is_deriv)


def limit_derivatives(
    computation: Computation, nnet: Nnet, options: OptimizeOptions
) -> Computation:
    """Leave out the backward work on frames outside the limits. This changes the derivatives."""
    require(computation.debug_info, "limiting derivative times needs a computation with debug info")
    earliest, latest = options.min_deriv_time, options.max_deriv_time
    if options.max_deriv_time_relative != LATEST:
        latest = _last_output_time(computation) + options.max_deriv_time_relative
    require(earliest <= latest, f"min-deriv-time {earliest} is after max-deriv-time {latest}")
    limiter = _Limiter(computation, nnet, earliest, latest)
    commands = [new for command in computation.commands for new in limiter.limited(command)]
    return _shrunk(limiter.draft.finish(_without_unused_memos(commands)), nnet, limiter)
