"""A computation: the matrices and the commands that one request compiles to.

Commands refer to everything by its position in one of the computation's tables. Position 0 of
`matrices`, `submatrices` and `precomputed` is a placeholder that stands for "none", as is memo 0.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.nnet3.component import Precomputed
from pykaldi_nnet.nnet3.indexes import Indexes

Ints = NDArray[np.int32]


class Op(IntEnum):
    """Kaldi's command types, with its numbers. `OPERANDS` names the arguments of each."""

    ALLOC_MATRIX = 0  # the values are undefined
    DEALLOC_MATRIX = 1
    SWAP_MATRIX = 2  # the two matrices exchange their memory
    SET_CONST = 3  # destination = alpha
    PROPAGATE = 4
    BACKPROP = 5
    BACKPROP_NO_MODEL_UPDATE = 6
    MATRIX_COPY = 7  # destination = alpha * source
    MATRIX_ADD = 8  # destination += alpha * source
    COPY_ROWS = 9  # destination[i] = alpha * source[rows[i]], or zero where rows[i] is -1
    ADD_ROWS = 10
    COPY_ROWS_MULTI = 11  # destination[i] = alpha * the row that locations[i] names
    COPY_TO_ROWS_MULTI = 12  # the row that locations[i] names = source[i]
    ADD_ROWS_MULTI = 13
    ADD_TO_ROWS_MULTI = 14
    ADD_ROW_RANGES = 15  # destination[i] += alpha * sum(source[start:stop]), from ranges[i]
    COMPRESS_MATRIX = 16  # to integers that cover the range alpha
    DECOMPRESS_MATRIX = 17
    ACCEPT_INPUT = 18  # features, or the derivative at an output
    PROVIDE_OUTPUT = 19  # an output, or the derivative at an input
    NO_OPERATION = 20
    NO_OPERATION_PERMANENT = 21  # no pass removes it
    NO_OPERATION_MARKER = 22  # ends a segment, or its forward part
    NO_OPERATION_LABEL = 23
    GOTO_LABEL = 24


class Compression(IntEnum):
    INT8 = 1
    UINT8 = 2
    INT16 = 3
    UINT16 = 4


_BACKPROP = ("component", "precomputed", "input", "output", "output_deriv", "input_deriv", "memo")

OPERANDS: dict[Op, tuple[str, ...]] = dict.fromkeys(Op, ()) | {
    Op.ALLOC_MATRIX: ("destination",),
    Op.DEALLOC_MATRIX: ("destination",),
    Op.SWAP_MATRIX: ("destination", "source"),
    Op.SET_CONST: ("destination",),
    Op.PROPAGATE: ("component", "precomputed", "input", "output", "memo", "store_stats"),
    Op.BACKPROP: _BACKPROP,
    Op.BACKPROP_NO_MODEL_UPDATE: _BACKPROP,
    Op.MATRIX_COPY: ("destination", "source"),
    Op.MATRIX_ADD: ("destination", "source"),
    Op.COPY_ROWS: ("destination", "source", "rows"),
    Op.ADD_ROWS: ("destination", "source", "rows"),
    Op.COPY_ROWS_MULTI: ("destination", "locations"),
    Op.COPY_TO_ROWS_MULTI: ("source", "locations"),
    Op.ADD_ROWS_MULTI: ("destination", "locations"),
    Op.ADD_TO_ROWS_MULTI: ("source", "locations"),
    Op.ADD_ROW_RANGES: ("destination", "source", "ranges"),
    Op.COMPRESS_MATRIX: ("destination", "compression", "truncate"),
    Op.DECOMPRESS_MATRIX: ("destination",),
    Op.ACCEPT_INPUT: ("destination", "node"),
    Op.PROVIDE_OUTPUT: ("source", "node"),
    Op.GOTO_LABEL: ("label",),
}
"""The names of arg1, arg2, ... Arguments that a type does not use are -1."""

SUBMATRIX_OPERANDS = frozenset(
    {"destination", "source", "input", "output", "output_deriv", "input_deriv"}
)
SUBMATRIX_SLOTS = {
    op: tuple(slot for slot, name in enumerate(names, 1) if name in SUBMATRIX_OPERANDS)
    for op, names in OPERANDS.items()
}
"""Where a command of each type, taken as a tuple, holds submatrices."""


class _Operand:
    """An argument under the name that it has in the command's type."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.slots = {op: names.index(name) + 1 for op, names in OPERANDS.items() if name in names}

    def __get__(self, command: "Command", owner: type | None = None) -> int:
        try:
            return command[self.slots[command[0]]]  # type: ignore[return-value]
        except KeyError:
            raise AttributeError(f"{command.op.name} has no {self.name}") from None


class _Fields(NamedTuple):
    op: Op
    arg1: int = -1
    arg2: int = -1
    arg3: int = -1
    arg4: int = -1
    arg5: int = -1
    arg6: int = -1
    arg7: int = -1
    alpha: float = 1.0


class Command(_Fields):
    """`Command(Op.MATRIX_ADD, 3, 4, alpha=2)`, or by name with `Command.of`."""

    __slots__ = ()

    # Submatrices
    destination = _Operand()
    source = _Operand()
    input = _Operand()
    output = _Operand()
    output_deriv = _Operand()
    input_deriv = _Operand()
    # Positions in Computation.indexes, .indexes_multi, .indexes_ranges, .precomputed, .commands
    rows = _Operand()
    locations = _Operand()
    ranges = _Operand()
    precomputed = _Operand()
    label = _Operand()
    # Positions in the network
    component = _Operand()
    node = _Operand()
    # Plain numbers
    memo = _Operand()
    store_stats = _Operand()
    compression = _Operand()
    truncate = _Operand()

    @classmethod
    def of(cls, op: Op, alpha: float = 1.0, **operands: int) -> Self:
        """Operands that are left out are 0, which means none."""
        names = OPERANDS[op]
        blank = tuple.__new__(cls, (op, *[0] * len(names), *[-1] * (7 - len(names)), alpha))
        return blank.replace(None, None, **operands)

    def replace(self, op: Op | None = None, alpha: float | None = None, **operands: int) -> Self:
        """A changed copy. With a new `op`, the other arguments keep their positions."""
        op = self.op if op is None else op
        arguments = list(self.arguments)
        for name, value in operands.items():
            arguments[OPERANDS[op].index(name)] = int(value)
        return tuple.__new__(type(self), (op, *arguments, self.alpha if alpha is None else alpha))

    @property
    def arguments(self) -> tuple[int, ...]:
        return self[1:8]

    @property
    def submatrices(self) -> list[int]:
        """The submatrix operands, 0 included; not those that `locations` lists."""
        return [self[slot] for slot in SUBMATRIX_SLOTS[self.op]]  # type: ignore[misc]

    def renumbered(self, submatrices: Sequence[int] | Mapping[int, int]) -> Self:
        """With each submatrix operand `s` replaced by `submatrices[s]`."""
        values: list[float] = list(self)
        for slot in SUBMATRIX_SLOTS[self.op]:
            values[slot] = submatrices[self[slot]]  # type: ignore[index]
        return tuple.__new__(type(self), values)

    def __repr__(self) -> str:
        operands = [f"{name}={self[slot]}" for slot, name in enumerate(OPERANDS[self.op], 1)]
        scale = [f"alpha={self.alpha:g}"] if self.alpha != 1 else []
        return f"{self.op.name}({', '.join(operands + scale)})"


class Matrix(NamedTuple):
    rows: int
    cols: int
    contiguous: bool = False
    """Kaldi's stride type: true if a component needs the stride to equal `cols`."""


class Submatrix(NamedTuple):
    matrix: int
    row_offset: int
    rows: int
    col_offset: int
    cols: int

    def part(self, row_offset: int, rows: int, col_offset: int, cols: int) -> "Submatrix":
        """A block of this one, with the offsets counted from its own corner."""
        return Submatrix(
            self.matrix, self.row_offset + row_offset, rows, self.col_offset + col_offset, cols
        )


@dataclass(frozen=True, eq=False, slots=True)
class DebugInfo:
    """What a matrix holds: row i is the value or derivative of node `nodes[i]` at `indexes[i]`."""

    is_deriv: bool = False
    nodes: Ints = field(default_factory=lambda: np.zeros(0, np.int32))
    indexes: Indexes = field(default_factory=lambda: np.zeros((0, 3), np.int32))


@dataclass(frozen=True, eq=False, slots=True)
class PrecomputedInfo:
    """The indexes are kept only where expanding to more sequences will need them again."""

    data: Precomputed | None = None
    input_indexes: Indexes = field(default_factory=lambda: np.zeros((0, 3), np.int32))
    output_indexes: Indexes = field(default_factory=lambda: np.zeros((0, 3), np.int32))


@dataclass(frozen=True, eq=False)
class Computation:
    """Passes make changed copies with `dataclasses.replace`; the arrays are never written to."""

    matrices: tuple[Matrix, ...] = (Matrix(0, 0),)
    submatrices: tuple[Submatrix, ...] = (Submatrix(0, 0, 0, 0, 0),)
    commands: tuple[Command, ...] = ()
    indexes: tuple[Ints, ...] = ()
    """Each has shape (rows,): a row of the source, or -1."""
    indexes_multi: tuple[Ints, ...] = ()
    """Each has shape (rows, 2): a submatrix and a row of it, or (-1, -1)."""
    indexes_ranges: tuple[Ints, ...] = ()
    """Each has shape (rows, 2): the start and stop of a run of rows, or (-1, -1)."""
    precomputed: tuple[PrecomputedInfo, ...] = (PrecomputedInfo(),)
    debug_info: tuple[DebugInfo, ...] = ()
    """One for each matrix, or none at all."""
    need_model_derivative: bool = False

    def is_whole(self, submatrix: int) -> bool:
        part = self.submatrices[submatrix]
        whole = self.matrices[part.matrix]
        return (part.rows, part.cols) == (whole.rows, whole.cols)
