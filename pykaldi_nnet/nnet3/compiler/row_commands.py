"""The commands that add up a descriptor's rows, and those that send its derivative back.

One command takes at most one source row for each of its rows, so a sum is split into several.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.nnet3.compiler.keys import Mask, Rows, groups, occurrence_numbers, run_starts
from pykaldi_nnet.nnet3.compiler.limits import MAX_TABLE_ROWS, too_large
from pykaldi_nnet.nnet3.compiler.reads import SEVERAL, Read
from pykaldi_nnet.nnet3.computation import Command, Ints, Op, Submatrix

View = Callable[[int, int], int]
"""The submatrix that holds a node's value or derivative in a step; 0 if there is none."""


class Moves(NamedTuple):
    """Row `targets[i]` of the descriptor reads row `rows[i]` of `submatrices[i]`."""

    targets: Rows
    submatrices: Rows
    rows: Rows

    def only(self, chosen: Rows | Mask) -> "Moves":
        return Moves(self.targets[chosen], self.submatrices[chosen], self.rows[chosen])

    def one_source(self) -> int:
        """The submatrix, if only one is read, or else 0."""
        first = int(self.submatrices[0])
        return first if (self.submatrices == first).all() else 0


def _submatrices(read: Read, view: View) -> Rows:
    if read.step != SEVERAL:
        return np.full(len(read.rows), view(read.step, read.node))
    steps, inverse = np.unique(read.steps, return_inverse=True)
    return np.array([view(step, read.node) for step in steps.tolist()])[inverse]


def _moves(reads: Sequence[Read], view: View) -> Moves:
    """Ordered by target, and within a target by node and index, as Kaldi orders them."""
    columns = [
        (r.targets, _submatrices(r, view), r.rows, np.full(len(r.rows), r.node), r.keys)
        for r in reads
    ]
    targets, submatrices, rows, nodes, keys = map(np.concatenate, zip(*columns, strict=True))
    order = np.lexsort((keys, nodes, targets))
    return Moves(targets, submatrices, rows).only(order[submatrices[order] > 0])


def _split(reads: Sequence[Read], view: View, size: int) -> Iterator[Moves]:
    """Batches in which no target repeats. A source that most rows read gets batches of its own."""
    if len(reads) == 1:
        moves = Moves(reads[0].targets, _submatrices(reads[0], view), reads[0].rows)
        moves = moves if moves.submatrices.all() else moves.only(moves.submatrices > 0)
    else:
        moves = _moves(reads, view)
    while len(reads) > 1 and not run_starts(moves.targets).all():
        large = [group for group in groups(moves.submatrices) if len(group) > size // 2]
        if not large:
            yield from map(moves.only, groups(occurrence_numbers(moves.targets)))
            return
        left = np.ones(len(moves.targets), bool)
        for group in sorted(large, key=lambda group: -group[0]):
            taken = group[run_starts(moves.targets[group])]
            left[taken] = False
            yield moves.only(taken)
        moves = moves.only(left)
    if len(moves.targets):
        yield moves


def _without_repeats(moves: Moves) -> Iterator[Moves]:
    """Split further, so that the derivative of no source row is written twice by one command.

    Within one source, neighbouring targets that read the same row can be summed as a range.
    """
    if not moves.one_source():
        numbers = occurrence_numbers((moves.submatrices << 32) + moves.rows)
    elif (moves.rows[1:] > moves.rows[:-1]).all():
        return iter([moves])
    else:
        starts = run_starts(moves.rows) | run_starts(moves.targets - np.arange(len(moves.rows)))
        numbers = occurrence_numbers(moves.rows[starts])[np.cumsum(starts) - 1]
    return map(moves.only, groups(numbers))


@dataclass
class RowCommands:
    """Makes the commands, and collects the index tables that they refer to."""

    submatrices: list[Submatrix]
    indexes: list[Ints] = field(default_factory=list)
    indexes_multi: list[Ints] = field(default_factory=list)
    indexes_ranges: list[Ints] = field(default_factory=list)
    table_rows: int = 0

    def forward(self, value: int, reads: Sequence[Read], view: View) -> Iterator[Command]:
        for alpha, alike in _by_scale(reads):
            if all(read.whole for read in alike):
                for read in alike:
                    yield Command(Op.MATRIX_ADD, value, view(read.step, read.node), alpha=alpha)
            else:
                for moves in _split(alike, view, self.submatrices[value].rows):
                    yield self._gather(value, moves, alpha)

    def backward(self, deriv: int, reads: Sequence[Read], view: View) -> Iterator[Command]:
        for alpha, alike in _by_scale(reads):
            if all(read.whole for read in alike):
                for source in filter(None, (view(read.step, read.node) for read in alike)):
                    yield Command(Op.MATRIX_ADD, source, deriv, alpha=alpha)
            else:
                for batch in _split(alike, view, self.submatrices[deriv].rows):
                    yield from (self._scatter(deriv, m, alpha) for m in _without_repeats(batch))

    def _table(self, tables: list[Ints], size: int, places: Rows, *columns: Rows) -> int:
        """Append a table that holds `columns` at `places` and -1 elsewhere, and give its number."""
        self.table_rows += size
        if self.table_rows > MAX_TABLE_ROWS:
            raise too_large(MAX_TABLE_ROWS, "rows of index tables")
        table = np.full((size, len(columns)), -1, np.int32)
        for position, column in enumerate(columns):
            table[places, position] = column
        tables.append(table if len(columns) > 1 else table.ravel())
        return len(tables) - 1

    def _is_whole(self, moves: Moves, size: int, source: int) -> bool:
        same_size = len(moves.rows) == size == self.submatrices[source].rows
        return same_size and bool((moves.rows == moves.targets).all())

    def _gather(self, value: int, moves: Moves, alpha: float) -> Command:
        size = self.submatrices[value].rows
        if not (source := moves.one_source()):
            locations = self._table(self.indexes_multi, size, *moves)
            return Command(Op.ADD_ROWS_MULTI, value, locations, alpha=alpha)
        if self._is_whole(moves, size, source):
            return Command(Op.MATRIX_ADD, value, source, alpha=alpha)
        rows = self._table(self.indexes, size, moves.targets, moves.rows)
        return Command(Op.ADD_ROWS, value, source, rows, alpha=alpha)

    def _scatter(self, deriv: int, moves: Moves, alpha: float) -> Command:
        size = self.submatrices[deriv].rows
        if not (source := moves.one_source()):
            locations = self._table(self.indexes_multi, size, *moves)
            return Command(Op.ADD_TO_ROWS_MULTI, deriv, locations, alpha=alpha)
        if self._is_whole(moves, size, source):
            return Command(Op.MATRIX_ADD, source, deriv, alpha=alpha)
        source_size, starts = self.submatrices[source].rows, run_starts(moves.rows)
        if source_size >= size and starts.all():
            rows = self._table(self.indexes, source_size, moves.rows, moves.targets)
            return Command(Op.ADD_ROWS, source, deriv, rows, alpha=alpha)
        first, last = moves.targets[starts], moves.targets[np.roll(starts, -1)]
        ranges = self._table(self.indexes_ranges, source_size, moves.rows[starts], first, last + 1)
        return Command(Op.ADD_ROW_RANGES, source, deriv, ranges, alpha=alpha)


def _by_scale(reads: Sequence[Read]) -> list[tuple[float, Sequence[Read]]]:
    if len(reads) == 1:
        return [(reads[0].scale, reads)]
    scales = sorted({read.scale for read in reads})
    return [(scale, [read for read in reads if read.scale == scale]) for scale in scales]
