"""From a computation for two sequences to one for many, without compiling again.

This works where rows are *regular*: they come in blocks, each holding `stride` rows of sequence 0,
the same rows of sequence 1, and so on. Expanding repeats these rows for the further sequences.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pykaldi_nnet.nnet3.computation import (
    Command,
    Computation,
    DebugInfo,
    Ints,
    Matrix,
    Op,
    PrecomputedInfo,
    Submatrix,
)
from pykaldi_nnet.nnet3.indexes import Indexes, N
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.analysis import BACKPROPS, Numbers, as_array, least, runs
from pykaldi_nnet.nnet3.passes.editing import TABLE_OPERAND, Draft, as_tuples, table_of
from pykaldi_nnet.nnet3.request import ComputationRequest


class IrregularError(Exception):
    """The rows do not repeat for each sequence, so the request must be compiled as it is."""


def _require(regular: Any) -> None:
    if not np.all(regular):
        raise IrregularError


class _Layout:
    """Lists of regular rows, laid end to end. Columns after the indexes' three travel along."""

    def __init__(self, lists: list[Ints], sequences: int) -> None:
        self.sequences = sequences
        self.sizes = np.array([len(rows) for rows in lists])
        self.rows = np.concatenate(lists)
        self.origins, owners, places = runs(self.sizes)
        second = self.rows[:, N] == 1
        self.strides = least(owners[second], places[second], len(lists))
        _require((self.strides > 0).all() and not (self.sizes % (self.strides * sequences)).any())
        stride = self.strides[owners]
        n: Any = places // stride % sequences
        twins = self.rows[np.arange(len(n)) - n * stride]
        _require(np.array_equal(self.rows[:, N], n) and (self.rows == twins)[:, 1:].all())

    def resized(self, sequences: int) -> list[Ints]:
        """The same lists for another number of sequences."""
        starts, owners, places = runs(self.sizes // self.sequences * sequences)
        stride = self.strides[owners]
        group, within = np.divmod(places, stride)
        block, n = np.divmod(group, sequences)
        rows = self.rows.take(
            self.origins[owners] + block * stride * self.sequences + within, axis=0
        )
        rows[:, N] = n
        bounds = [*starts.tolist(), len(rows)]
        return [rows[bounds[i] : bounds[i + 1]] for i in range(len(starts))]


def two_sequence_request(request: ComputationRequest) -> tuple[ComputationRequest, int]:
    """The request for just two of its sequences, and how many it has, which is more than two."""
    specifications = [*request.inputs, *request.outputs]
    _require(request.outputs and all(len(io.indexes) for io in specifications))
    sequences = int(specifications[0].indexes[-1, N]) + 1
    _require(sequences > 2)
    lists = _Layout([io.indexes for io in specifications], sequences).resized(2)
    small = [replace(io, indexes=rows) for io, rows in zip(specifications, lists, strict=True)]
    inputs = len(request.inputs)
    return replace(request, inputs=small[:inputs], outputs=small[inputs:]), sequences


class _Expander:
    def __init__(self, computation: Computation, strides: Numbers, sequences: int) -> None:
        self.sequences = sequences
        parts = as_array(computation.submatrices, 5)
        self.stride = np.r_[1, strides][parts[:, 0]]
        self.old_top, self.old_rows = parts[:, 1].copy(), parts[:, 2].copy()
        last = self.old_top + self.old_rows - 1
        _require((self.old_top // self.stride % 2 == 0) & (last // self.stride % 2 == 1))
        parts[:, 1] = self._expanded(self.old_top, self.stride)
        parts[1:, 2] = (self._expanded(last, self.stride) + 1 - parts[:, 1])[1:]
        self.parts = parts

    def _expanded(self, row: Any, stride: Any) -> Numbers:
        """Where a matrix's row goes, if sequence 1 becomes the last sequence."""
        group = row // stride
        return row + (group + 1) // 2 * stride * (self.sequences - 2)  # type: ignore[no-any-return]

    def _moved(self, submatrix: Any, row: Any, n: Numbers) -> Numbers:
        """Where the twin in sequence `n` of a submatrix's row of sequence 0 goes."""
        stride = self.stride[submatrix]
        new = self._expanded(self.old_top[submatrix] + row, stride) + n * stride
        return new - self.parts[submatrix, 1]  # type: ignore[no-any-return]

    def table(self, command: Command, old: Ints) -> Numbers:
        own = command.arg1
        stride, (top, rows) = self.stride[own], self.parts[own, 1:3]
        group, within = np.divmod(np.arange(top, top + rows), stride)
        block, n = np.divmod(group, self.sequences)
        twin = block * 2 * stride + within - self.old_top[own]
        table: Numbers = old.take(twin, axis=0, mode="clip").astype(np.int64)
        unused = (twin < 0) | (table.reshape(rows, -1)[:, 0] < 0)
        match TABLE_OPERAND[command.op]:
            case "rows":
                table = self._moved(command.source, table, n)
            case "locations":
                table[:, 1] = self._moved(table[:, 0], table[:, 1], n)
            case _:
                table += (self._moved(command.source, table[:, 0], n) - table[:, 0])[:, None]
        table[unused] = -1
        return table


def _precomputed(computation: Computation, nnet: Nnet, sequences: int) -> list[PrecomputedInfo]:
    users = {c.precomputed: c.component for c in computation.commands if c[0] == Op.PROPAGATE}
    backward = {c.precomputed for c in computation.commands if c[0] in BACKPROPS}
    infos = computation.precomputed[1:]
    lists: list[Indexes] = [rows for i in infos for rows in (i.input_indexes, i.output_indexes)]
    _require(all(map(len, lists)))
    lists = lists and _Layout(lists, 2).resized(sequences)
    return [
        PrecomputedInfo(nnet.components[users[p]].precompute(inputs, outputs, p in backward))
        for p, (inputs, outputs) in enumerate(zip(lists[::2], lists[1::2], strict=True), 1)
    ]


def expand(computation: Computation, nnet: Nnet, sequences: int) -> Computation:
    """Raises IrregularError if a matrix or submatrix does not treat the two sequences alike."""
    infos = computation.debug_info[1:]
    _require(bool(infos))
    layout = _Layout([np.column_stack([info.indexes, info.nodes]) for info in infos], 2)
    expander = _Expander(computation, layout.strides, sequences)
    debug_info = [
        DebugInfo(info.is_deriv, rows[:, 3], rows[:, :3])
        for info, rows in zip(infos, layout.resized(sequences), strict=True)
    ]
    draft = Draft(
        Computation(
            matrices=tuple(Matrix(m.rows // 2 * sequences, *m[1:]) for m in computation.matrices),
            submatrices=as_tuples(Submatrix, expander.parts.tolist()),
            precomputed=(PrecomputedInfo(), *_precomputed(computation, nnet, sequences)),
            debug_info=(DebugInfo(), *debug_info),
            need_model_derivative=computation.need_model_derivative,
        )
    )
    commands = [
        draft.with_table(c, expander.table(c, table_of(computation, c)))
        if c[0] in TABLE_OPERAND
        else c
        for c in computation.commands
    ]
    return draft.finish(commands)
