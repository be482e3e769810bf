"""Which commands read and write which parts of which matrices.

Everything is held in arrays, because recurrent computations have many thousands of commands.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.nnet3.component import Property
from pykaldi_nnet.nnet3.computation import OPERANDS, Computation, Ints, Op
from pykaldi_nnet.nnet3.network import Nnet

Numbers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

NEVER = 1 << 40
"""A position after all commands."""

READ, WRITE = 1, 2
GATHERS = (Op.COPY_ROWS_MULTI, Op.ADD_ROWS_MULTI)
SCATTERS = (Op.COPY_TO_ROWS_MULTI, Op.ADD_TO_ROWS_MULTI)
BACKPROPS = (Op.BACKPROP, Op.BACKPROP_NO_MODEL_UPDATE)
_SIZING = (Op.ALLOC_MATRIX, Op.DEALLOC_MATRIX, Op.SWAP_MATRIX)
_UPDATING = (Op.MATRIX_ADD, Op.ADD_ROWS, Op.ADD_ROWS_MULTI, Op.ADD_ROW_RANGES, Op.COMPRESS_MATRIX)


def _role(op: Op, operand: str) -> int:
    if op in _SIZING:
        return 0
    if operand == "destination":
        return READ | WRITE if op in _UPDATING else WRITE
    if operand == ("output" if op == Op.PROPAGATE else "input_deriv"):
        return WRITE
    return READ if operand in ("source", "input", "output", "output_deriv") else 0


_ROLES = np.array([[_role(op, name) for name in (*OPERANDS[op], *[""] * 7)[:7]] for op in Op])


def as_array(tuples: Sequence[tuple[Any, ...]], width: int, dtype: Any = np.int64) -> NDArray[Any]:
    return np.fromiter(chain.from_iterable(tuples), dtype, len(tuples) * width).reshape(-1, width)


def runs(sizes: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """For runs laid end to end: where each starts, and each element's run and place in it."""
    starts = np.cumsum(sizes) - sizes
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return starts, owners, np.arange(len(owners)) - starts[owners]


def listed_submatrices(locations: Ints) -> Ints:
    listed = np.unique(locations[:, 0])
    return listed[listed >= 0]


def least(keys: Numbers, values: Numbers, size: int) -> Numbers:
    """The least value of each key, or NEVER."""
    found = np.full(size, NEVER)
    np.minimum.at(found, keys, values)
    return found


def greatest(keys: Numbers, values: Numbers, size: int) -> Numbers:
    """The greatest value of each key, or -1."""
    found = np.full(size, -1)
    np.maximum.at(found, keys, values)
    return found


class Commands(NamedTuple):
    """A computation's commands as columns."""

    ops: Numbers
    arguments: Numbers
    alphas: NDArray[np.float64]

    @classmethod
    def of(cls, computation: Computation) -> "Commands":
        table = as_array(computation.commands, 9, np.float64)
        numbers = table[:, :8].astype(np.int64)
        return cls(numbers[:, 0], numbers[:, 1:], table[:, 8])

    def where(self, *ops: Op) -> Numbers:
        chosen = np.zeros(len(Op), bool)
        chosen[list(ops)] = True
        return np.flatnonzero(chosen[self.ops])

    def with_property(self, nnet: Nnet, wanted: Property, *ops: Op) -> Numbers:
        """The commands of these types whose component has the property."""
        has = np.array([bool(c.properties & wanted) for c in nnet.components], bool)
        positions = self.where(*ops)
        return positions.compress(has[self.arguments[positions, 0]])


def slot(op: Op, operand: str) -> int:
    """The operand's column in `Commands.arguments`."""
    return OPERANDS[op].index(operand)


@dataclass(frozen=True)
class Accesses:
    """Access i is by command `position[i]` to submatrix `submatrix[i]`.

    A matrix's first access is its *zeroing* if it sets zeros. Every other access is a *use*.
    """

    commands: Commands
    shapes: Numbers
    """The rows and columns of each matrix."""
    parts: Numbers
    """The submatrices, one to a row."""
    position: Numbers
    submatrix: Numbers
    reads: Flags
    writes: Flags
    is_use: Flags
    by_operand: Numbers
    """For each command and argument, the number of its access or -1."""

    @classmethod
    def of(cls, computation: Computation, nnet: Nnet) -> "Accesses":
        commands = Commands.of(computation)
        roles = _roles(commands, computation, nnet)
        position, column = np.nonzero(roles)
        by_operand = np.full(roles.shape, -1)
        by_operand[position, column] = np.arange(len(position))
        found: list[tuple[Numbers, ...]] = [
            (position, commands.arguments[position, column], roles[position, column])
        ]
        for at in commands.where(*GATHERS, *SCATTERS).tolist():
            command = computation.commands[at]
            listed = listed_submatrices(computation.indexes_multi[command.locations])
            how = READ if command.op in GATHERS else READ | WRITE
            found.append((np.full(len(listed), at), listed, np.full(len(listed), how)))
        position, submatrix, role = map(np.concatenate, zip(*found, strict=True))

        shapes, parts = (
            as_array(computation.matrices, 3)[:, :2],
            as_array(computation.submatrices, 5),
        )
        matrix = parts[submatrix, 0]
        sets_zeros = (commands.ops[position] == Op.SET_CONST) & (commands.alphas[position] == 0)
        is_use = ~sets_zeros | (position != least(matrix, position, len(shapes))[matrix])
        reads, writes = role & READ > 0, role & WRITE > 0
        return cls(commands, shapes, parts, position, submatrix, reads, writes, is_use, by_operand)

    def without(self, positions: Numbers, parts: Numbers) -> "Accesses":
        """Once these commands are gone and the submatrices have moved to `parts`."""
        gone = np.zeros(len(self.by_operand), bool)
        gone[positions] = True
        kept = ~gone[self.position]
        renumbering = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)
        names = "position", "submatrix", "reads", "writes", "is_use"
        columns = {name: getattr(self, name)[kept] for name in names}
        return replace(self, parts=parts, by_operand=renumbering[self.by_operand], **columns)

    # By matrix

    @cached_property
    def matrix(self) -> Numbers:
        return self.parts[:, 0].take(self.submatrix)

    def first(self, chosen: Any = slice(None)) -> Numbers:
        """For each matrix, the first command among the chosen accesses, or NEVER."""
        return least(self.matrix[chosen], self.position[chosen], len(self.shapes))

    def last(self, chosen: Any = slice(None)) -> Numbers:
        return greatest(self.matrix[chosen], self.position[chosen], len(self.shapes))

    def named_by(self, op: Op, column: int = 0) -> tuple[Numbers, Numbers]:
        """The commands of one type, and the matrix that an argument of each lies in."""
        positions = self.commands.where(op)
        return positions, self.parts[self.commands.arguments[positions, column], 0]

    def _is_named_by(self, op: Op) -> Flags:
        return np.bincount(self.named_by(op)[1], minlength=len(self.shapes)) > 0

    @cached_property
    def is_input(self) -> Flags:
        return self._is_named_by(Op.ACCEPT_INPUT)

    @cached_property
    def is_output(self) -> Flags:
        return self._is_named_by(Op.PROVIDE_OUTPUT)

    @cached_property
    def cells(self) -> "Cells":
        return Cells(self)


def _roles(commands: Commands, computation: Computation, nnet: Nnet) -> Numbers:
    roles = _ROLES[commands.ops]
    adding = commands.with_property(nnet, Property.PROPAGATE_ADDS, Op.PROPAGATE)
    roles[adding, slot(Op.PROPAGATE, "output")] |= READ
    adding = commands.with_property(nnet, Property.BACKPROP_ADDS, *BACKPROPS)
    roles[adding, slot(Op.BACKPROP, "input_deriv")] |= READ
    for at in commands.where(Op.COPY_ROWS).tolist():
        # Kaldi's analysis takes a row without a source to keep its value.
        if computation.indexes[computation.commands[at].rows].min() < 0:
            roles[at, 0] |= READ
    roles[commands.arguments == 0] = 0
    return roles


class _Cuts:
    """The places where one axis of every matrix is cut, in one ordered list."""

    def __init__(self, sizes: Numbers, matrix: Numbers, start: Numbers, size: Numbers) -> None:
        origins = np.cumsum(sizes + 1) - sizes - 1
        start = origins[matrix] + start
        places = np.sort(np.concatenate([origins, origins + sizes, start, start + size]))
        places = places[np.diff(places, prepend=-1) > 0]
        self.origins, self.places = origins, places
        self.first = np.searchsorted(places, origins)
        self.count = np.searchsorted(places, origins + sizes) - self.first
        low = np.searchsorted(places, start)
        self.low, self.span = low - self.first[matrix], np.searchsorted(places, start + size) - low

    def offset(self, matrix: Numbers, cut: Numbers) -> Numbers:
        offsets: Numbers = self.places[self.first[matrix] + cut] - self.origins[matrix]
        return offsets


class Cells:
    """Matrices cut along every edge of every access, so that an access takes whole cells.

    Touch j is that of cell `cell[j]` by access `access[j]`; an access's touches are neighbours.
    """

    def __init__(self, accesses: Accesses) -> None:
        matrix, top, rows, left, cols = accesses.parts[accesses.submatrix].T
        self._rows = down = _Cuts(accesses.shapes[:, 0], matrix, top, rows)
        self._columns = across = _Cuts(accesses.shapes[:, 1], matrix, left, cols)
        origins, self.matrix, self._place = runs(down.count * across.count)
        self.starts, self.access, place = runs(down.span * across.span)
        width = across.count[matrix]
        corner = origins[matrix] + down.low * width + across.low
        row, column = np.divmod(place, across.span[self.access])
        self.cell = corner[self.access] + row * width[self.access] + column
        self.position = accesses.position[self.access]
        self.reads, self.writes = accesses.reads[self.access], accesses.writes[self.access]
        self.is_use = accesses.is_use[self.access]

    def first(self, chosen: Flags) -> Numbers:
        """For each cell, the first command among the chosen touches, or NEVER."""
        return least(self.cell[chosen], self.position[chosen], len(self.matrix))

    def last(self, chosen: Flags) -> Numbers:
        return greatest(self.cell[chosen], self.position[chosen], len(self.matrix))

    @cached_property
    def first_use(self) -> Numbers:
        return self.first(self.is_use)

    def earliest(self, by_cell: Numbers) -> Numbers:
        """For each access, the least value among its cells."""
        return np.minimum.reduceat(by_cell[self.cell], self.starts)

    def latest(self, by_cell: Numbers) -> Numbers:
        return np.maximum.reduceat(by_cell[self.cell], self.starts)

    def edges(self, cells: Numbers) -> tuple[Numbers, Numbers, Numbers, Numbers]:
        """The top, bottom, left and right of each cell; bottom and right are exclusive."""
        matrix, down, across = self.matrix[cells], self._rows, self._columns
        row, column = np.divmod(self._place[cells], across.count[matrix])
        return (
            down.offset(matrix, row),
            down.offset(matrix, row + 1),
            across.offset(matrix, column),
            across.offset(matrix, column + 1),
        )
