"""Components without parameters that reorder the columns, or combine groups of them."""

import functools
import operator
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import read_int_vector, read_vector
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.fields import MAX_DIM
from pykaldi_nnet.io.stream import Reader
from pykaldi_nnet.matrix.device import Array, namespace
from pykaldi_nnet.matrix.fusion import multiply
from pykaldi_nnet.matrix.row_lists import Resident, run_sums
from pykaldi_nnet.nnet3.component import Call, Component, Property, SameDim
from pykaldi_nnet.nnet3.declare import COUNT, INT_LIST, implied_dim, option, require_multiple
from pykaldi_nnet.nnet3.summaries import settings


class _Reduction(Component, abstract=True):
    input_dim: int = option("<InputDim>", "input-dim", codec=COUNT)
    output_dim: int = option("<OutputDim>", "output-dim", codec=COUNT)

    def check(self) -> None:
        require_multiple("input-dim", self.input_dim, "output-dim", self.output_dim)

    def _blocks(self, matrix: Array) -> list[Array]:
        width = self.output_dim
        return [matrix[:, start : start + width] for start in range(0, self.input_dim, width)]


class PnormComponent(_Reduction):
    """The 2-norm of each group of neighbouring columns."""

    properties = Property.SIMPLE | Property.BACKPROP_NEEDS_INPUT | Property.BACKPROP_NEEDS_OUTPUT

    def forward(self, x: Array, y: Array, call: Call) -> None:
        xp, groups = namespace(x), x.reshape(len(x), self.output_dim, -1)
        # CuPy's einsum would make a matrix product of each group.
        sums = np.einsum("ijk,ijk->ij", groups, groups) if xp is np else (groups * groups).sum(2)
        xp.sqrt(sums, out=y)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is not None:
            x, dx = (matrix.reshape(*y.shape, -1) for matrix in (x, dx))
            namespace(x).multiply(x, (dy / (y + (y == 0)))[:, :, None], out=dx)


class ElementwiseProductComponent(_Reduction):
    """The product of the input's blocks."""

    properties = Property.SIMPLE | Property.BACKPROP_NEEDS_INPUT

    def check(self) -> None:
        super().check()
        require(self.input_dim > self.output_dim, "the input must hold at least two factors")

    def forward(self, x: Array, y: Array, call: Call) -> None:
        _product(self._blocks(x), y)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is not None:
            factors = self._blocks(x)
            for place, block in enumerate(self._blocks(dx)):
                _product([dy, *factors[:place], *factors[place + 1 :]], block)


def _product(factors: list[Array], out: Array) -> None:
    multiply(factors[0], factors[1], out=out)
    for factor in factors[2:]:
        multiply(out, factor, out=out)


class SumBlockComponent(_Reduction):
    """The scaled sum of the input's blocks."""

    properties = Property.SIMPLE | Property.PROPAGATE_ADDS | Property.BACKPROP_ADDS

    factor: float = option("<Scale>", "scale", 1.0)

    def info(self) -> str:
        return super().info() + settings(scale=self.factor)

    def forward(self, x: Array, y: Array, call: Call) -> None:
        total = functools.reduce(operator.add, self._blocks(x)) * self.factor
        y[...] = y + total if call.add else total

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is not None:
            scaled = dy * self.factor
            for block in self._blocks(dx):
                block[...] = block + scaled if call.add else scaled


class SumGroupComponent(Component):
    """The sum of each group of neighbouring columns; groups may differ in size."""

    properties = Property.SIMPLE

    input_dim: int = implied_dim("input-dim")
    output_dim: int = implied_dim("output-dim")
    sizes: Array = option("<Sizes>", "sizes", codec=INT_LIST)

    @classmethod
    def initialised(cls, values: Mapping[str, Any], rng: "np.random.Generator") -> Self:
        if values.keys() == {"input_dim", "output_dim"}:
            columns, groups = values["input_dim"], values["output_dim"]
            require_multiple("input-dim", columns, "output-dim", groups)
            require(columns <= MAX_DIM, f"dimensions run from 1 to {MAX_DIM}")
            values = {"sizes": np.full(groups, columns // groups, np.int32)}
        require(values.keys() == {"sizes"}, "give either sizes=, or input-dim= and output-dim=")
        return super().initialised(values, rng)

    def check(self) -> None:
        require((self.sizes > 0).all(), "the sizes of the groups must be positive")
        self.input_dim, self.output_dim = int(self.sizes.sum()), len(self.sizes)
        self._starts = Resident(self.sizes.cumsum() - self.sizes)

    @functools.cached_property
    def _groups(self) -> Resident:
        return Resident(np.arange(self.output_dim).repeat(self.sizes))

    def forward(self, x: Array, y: Array, call: Call) -> None:
        y[...] = run_sums(x, self._starts.beside(x), axis=1)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is not None:
            dx[...] = dy.take(self._groups.beside(dy), axis=1)


def _read_column_map(reader: Reader) -> Array:
    if not (reader.binary and reader.peek() == b"F"):
        return read_int_vector(reader)
    # Old files hold floats, and a last one that cannot be trusted.
    columns: Array = np.nan_to_num(read_vector(reader)).clip(-1, MAX_DIM).round().astype(np.int32)
    columns[-1:] = len(columns) - 1
    return columns


class PermuteComponent(SameDim):
    """Output column j is input column `column_map[j]`."""

    properties = Property.SIMPLE

    column_map: Array = option(
        "<ColumnMap>", "column-map", codec=Codec(_read_column_map, INT_LIST.write, INT_LIST.parse)
    )

    def check(self) -> None:
        self.dim, inverse = len(self.column_map), self.column_map.argsort()
        self._map, self._inverse = Resident(self.column_map), Resident(inverse)
        require(
            (self.column_map[inverse] == np.arange(self.dim)).all(),
            f"the column map is not a permutation of 0 to {self.dim - 1}",
        )

    def info(self) -> str:
        first = " ".join(map(str, self.column_map[:5])) + (" ..." if self.dim > 5 else "")
        return f"{self.type}, dim={self.dim} , column-map=[ {first} ]"

    def forward(self, x: Array, y: Array, call: Call) -> None:
        y[...] = x.take(self._map.beside(x), axis=1)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is not None:
            dx[...] = dy.take(self._inverse.beside(dy), axis=1)
