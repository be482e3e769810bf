"""Components whose output rows do not mirror their input's: a constant, and a spread over x."""

import functools
from typing import Any, Self

import numpy as np

from pykaldi_nnet.io.fields import field
from pykaldi_nnet.io.pairs import INT_PAIRS
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.matrix.row_lists import Resident
from pykaldi_nnet.nnet3.component import Call, Component, Dependencies, Precomputed, Property
from pykaldi_nnet.nnet3.components.constant_function import ConstantRows
from pykaldi_nnet.nnet3.declare import COUNT, option, require_multiple
from pykaldi_nnet.nnet3.indexes import Indexes, X, lists_rows, positions
from pykaldi_nnet.nnet3.time_grid import at_offsets


class ConstantComponent(ConstantRows):
    """It reads no input, so it can be computed at every index."""

    @property
    def input_dim(self) -> int:
        return self.output_dim

    def dependencies(self, outputs: Indexes) -> Dependencies:
        return at_offsets(outputs, [])


class DistributeComponentPrecomputedIndexes(Precomputed):
    pairs: Array = field(INT_PAIRS, "<Pairs>")
    """For each output row, the input's row and first column."""

    def fits(self, component: Any, inputs: int, outputs: int, backward: bool) -> bool:
        rows, columns = self.pairs.T
        return lists_rows(rows, outputs, inputs) and lists_rows(
            columns, outputs, component.input_dim
        )

    @functools.cached_property
    def resident(self) -> Resident:
        return Resident(self.pairs.T)


class DistributeComponent(Component):
    """With B blocks in the input, block b of the row at x becomes the row at B x + b."""

    properties = Property(0)

    input_dim: int = option("<InputDim>", "input-dim", codec=COUNT)
    output_dim: int = option("<OutputDim>", "output-dim", codec=COUNT)

    def check(self) -> None:
        require_multiple("input-dim", self.input_dim, "output-dim", self.output_dim)
        self._blocks = self.input_dim // self.output_dim

    def dependencies(self, outputs: Indexes) -> Dependencies:
        found = at_offsets(outputs, [0])
        found.inputs[:, X] //= self._blocks
        return found

    def precompute(self, inputs: Indexes, outputs: Indexes, backward: bool) -> Precomputed:
        rows = positions(self.dependencies(outputs).inputs, inputs)
        pairs = np.stack([rows, outputs[:, X] % self._blocks * self.output_dim], axis=1)
        return DistributeComponentPrecomputedIndexes(pairs=pairs.astype(np.int32))

    def _locate(self, matrix: Array, call: Call) -> tuple[Array, tuple[Array, Array]]:
        """An input matrix by row and block, and the places in it of the output rows."""
        rows, columns = call.precomputed.resident.beside(matrix)
        return matrix.reshape(len(matrix), self._blocks, -1), (rows, columns // self.output_dim)

    def forward(self, x: Array, y: Array, call: Call) -> None:
        blocks, places = self._locate(x, call)
        y[...] = blocks[places]

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is not None:
            blocks, places = self._locate(dx, call)
            dx[...] = 0
            blocks[places] = dy
