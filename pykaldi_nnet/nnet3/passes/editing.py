"""What passes share to make a changed copy of a computation."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any, TypeVar

import numpy as np

from pykaldi_nnet.nnet3.computation import (
    OPERANDS,
    SUBMATRIX_SLOTS,
    Command,
    Computation,
    DebugInfo,
    Ints,
    Matrix,
    Op,
    Submatrix,
)
from pykaldi_nnet.nnet3.passes.analysis import Commands, Numbers, as_array, listed_submatrices

T = TypeVar("T")

_TABLES = {"rows": "indexes", "locations": "indexes_multi", "ranges": "indexes_ranges"}
TABLE_OPERAND = {op: name for op in Op for name in OPERANDS[op] if name in _TABLES}
"""The row operations. Each has a table with one entry for each row of its first argument."""


def table_of(computation: Computation, command: Command) -> Ints:
    operand = TABLE_OPERAND[command.op]
    table: Ints = getattr(computation, _TABLES[operand])[getattr(command, operand)]
    return table


def as_tuples(kind: Any, rows: Iterable[Any]) -> tuple[Any, ...]:
    """Named tuples, without the checks of their constructor."""
    return tuple(map(tuple.__new__, repeat(kind), rows))


class Draft:
    """A computation's tables, open for additions. What falls out of use stays for `renumbered`."""

    def __init__(self, computation: Computation) -> None:
        self.original = computation
        self.matrices = list(computation.matrices)
        self.submatrices = list(computation.submatrices)
        self.debug_info = list(computation.debug_info)
        self._tables = {name: list(getattr(computation, name)) for name in _TABLES.values()}

    def submatrix(self, part: Submatrix) -> int:
        self.submatrices.append(part)
        return len(self.submatrices) - 1

    def whole(self, matrix: int) -> int:
        rows, cols, _ = self.matrices[matrix]
        return self.submatrix(Submatrix(matrix, 0, rows, 0, cols))

    def rows(self, submatrix: int, start: int, stop: int) -> int:
        """A run of a submatrix's rows."""
        part = self.submatrices[submatrix]
        if stop - start == part.rows:
            return submatrix
        return self.submatrix(part.part(start, stop - start, 0, part.cols))

    def matrix(self, matrix: Matrix, debug_info: DebugInfo | None) -> int:
        """A new matrix; the result is its whole submatrix."""
        self.matrices.append(matrix)
        if debug_info:
            self.debug_info.append(debug_info)
        return self.whole(len(self.matrices) - 1)

    def with_table(self, command: Command, table: Any, first: int | None = None) -> Command:
        """The row operation with a new table, and perhaps a new first argument."""
        operand = TABLE_OPERAND[command.op]
        tables = self._tables[_TABLES[operand]]
        tables.append(np.asarray(table, np.int32))
        command = command.replace(None, None, **{operand: len(tables) - 1})
        return command if first is None else command._replace(arg1=first)

    def finish(self, commands: Iterable[Command]) -> Computation:
        return replace(
            self.original,
            matrices=tuple(self.matrices),
            submatrices=tuple(self.submatrices),
            debug_info=tuple(self.debug_info),
            commands=tuple(commands),
            **{name: tuple(tables) for name, tables in self._tables.items()},  # type: ignore[arg-type]
        )

    def rewritten(self, changes: Mapping[int, Sequence[Command]]) -> Computation:
        """With the command at each of these positions replaced by none, one or several."""
        if not changes:
            return self.original
        old, commands, done = self.original.commands, list[Command](), 0
        for position in sorted(changes):
            commands += old[done:position]
            commands += changes[position]
            done = position + 1
        return self.finish([*commands, *old[done:]])


def _distinct(
    items: Sequence[T], used: Iterable[int], identity: Callable[[int], Hashable]
) -> tuple[tuple[T, ...], Numbers]:
    """The used items without repeats, and each one's new number (-1 stays -1)."""
    kept: list[T] = []
    numbers = [-1] * (len(items) + 1)
    seen: dict[Hashable, int] = {}
    for old in sorted(set(used)):
        numbers[old] = seen.setdefault(identity(old), len(kept))
        if numbers[old] == len(kept):
            kept.append(items[old])
    return tuple(kept), np.array(numbers)


_IS_SUBMATRIX = np.array([[place in SUBMATRIX_SLOTS[op] for place in range(1, 8)] for op in Op])


def _operand_mask(ops: Numbers, operand: str) -> Any:
    names = [(*OPERANDS[op], *[""] * 7)[:7] for op in Op]
    return (np.array(names) == operand)[ops]


def renumbered(computation: Computation) -> Computation:
    """Without the matrices, submatrices and tables that no command uses, and without repeats."""
    ops, arguments, alphas = Commands.of(computation)
    is_submatrix = _IS_SUBMATRIX[ops]
    used = [0, *arguments[is_submatrix].tolist()]
    for table in set(arguments[_operand_mask(ops, "locations")].tolist()):
        used += listed_submatrices(computation.indexes_multi[table]).tolist()
    submatrices, new = _distinct(computation.submatrices, used, computation.submatrices.__getitem__)
    arguments[is_submatrix] = new[arguments[is_submatrix]]
    parts = as_array(submatrices, 5)
    matrices, parts[:, 0] = np.unique(parts[:, 0], return_inverse=True)

    tables: dict[str, Any] = {}
    for operand, name in _TABLES.items():
        mask, old = _operand_mask(ops, operand), getattr(computation, name)
        contents = [table.tobytes() for table in old]
        tables[name], numbers = _distinct(old, arguments[mask].tolist(), contents.__getitem__)
        arguments[mask] = numbers[arguments[mask]]
    tables["indexes_multi"] = tuple(
        np.stack([new[table[:, 0]], table[:, 1]], axis=1).astype(np.int32)
        for table in tables["indexes_multi"]
    )
    kinds = [command[0] for command in computation.commands]
    return replace(
        computation,
        matrices=tuple(computation.matrices[m] for m in matrices.tolist()),
        debug_info=computation.debug_info
        and tuple(computation.debug_info[m] for m in matrices.tolist()),
        submatrices=as_tuples(Submatrix, parts.tolist()),
        commands=as_tuples(
            Command, zip(kinds, *arguments.T.tolist(), alphas.tolist(), strict=True)
        ),
        **tables,
    )
