"""A product with the input at several offsets in time, without splicing it first."""

from typing import Any, Self

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import INT_VECTOR, VECTOR
from pykaldi_nnet.io.codec import BOOL, Codec
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.io.stream import Writer
from pykaldi_nnet.matrix.blas import gemm, sum_products
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.matrix.fusion import add, assign
from pykaldi_nnet.nnet3 import declare
from pykaldi_nnet.nnet3.component import Call, Dependencies, Precomputed, Property, Updatable
from pykaldi_nnet.nnet3.declare import (
    COUNT,
    INT_LIST,
    NON_NEGATIVE,
    OUT,
    config_only,
    gaussian,
    implied_dim,
    option,
    param,
)
from pykaldi_nnet.nnet3.indexes import Indexes, lists_rows
from pykaldi_nnet.nnet3.natural_gradient import Preconditioner, update_affine
from pykaldi_nnet.nnet3.rows import Rows
from pykaldi_nnet.nnet3.summaries import parameter_stats, settings
from pykaldi_nnet.nnet3.time_grid import Grid, Times, at_offsets, check_reach, images_of

_UPDATE_PERIOD = 4


def _write_alphas(writer: Writer, alphas: tuple[float, ...]) -> None:
    for alpha in alphas:
        writer.float32(alpha)


_ALPHAS = Codec(lambda reader: (reader.float32(), reader.float32()), _write_alphas)
_SHARED_ALPHA = Codec(lambda reader: (reader.float32(),) * 2, _write_alphas)


class TdnnComponentPrecomputedIndexes(Precomputed):
    """At offset i, output row r reads input row `row_offsets[i] + r * row_stride`."""

    row_stride: int = field(COUNT, "<RowStride>")
    row_offsets: Array = field(INT_VECTOR, "<RowOffsets>")

    def fits(self, component: Any, inputs: int, outputs: int, backward: bool) -> bool:
        room = inputs - (outputs - 1) * self.row_stride
        return lists_rows(self.row_offsets, len(component.time_offsets), room)

    def parts(self, matrix: Array, rows: int) -> list[Array]:
        return [matrix[start :: self.row_stride][:rows] for start in self.row_offsets.tolist()]


def _initial_bias(owner: Any, shape: tuple[int, ...], rng: "np.random.Generator") -> Any:
    if not owner.use_bias:
        return np.zeros(0, np.float32)
    return gaussian("bias_stddev", "bias_mean")(owner, (owner.output_dim,), rng)


class TdnnComponent(Updatable):
    """y(t) = Σᵢ x(t + offsetᵢ) Wᵢᵀ + b, where the Wᵢ stand side by side. The bias may be empty."""

    input_dim: int = implied_dim("input-dim")
    output_dim: int = implied_dim("output-dim")
    param_stddev: float | None = config_only("param-stddev", None, NON_NEGATIVE)
    bias_stddev: float = config_only("bias-stddev", 1.0, NON_NEGATIVE)
    bias_mean: float = config_only("bias-mean", 0.0)
    use_bias: bool = config_only("use-bias", True, BOOL)
    time_offsets: Array = option("<TimeOffsets>", "time-offsets", codec=INT_LIST)
    linear_params: Array = param(
        "<LinearParams>",
        OUT,
        lambda self: self.input_dim * len(self.time_offsets),
        init=gaussian("param_stddev"),
    )
    bias_params: Array = field(
        VECTOR, "<BiasParams>", init=_initial_bias, trainable=True, on_device=True
    )
    orthonormal_constraint: float = option("<OrthonormalConstraint>", "orthonormal-constraint", 0.0)
    use_natural_gradient: bool = declare.use_natural_gradient()
    num_samples_history: float = declare.num_samples_history()
    alpha_in: float = config_only("alpha-in", 4.0, NON_NEGATIVE)
    alpha_out: float = config_only("alpha-out", 4.0, NON_NEGATIVE)
    alphas: tuple[float, float] = field(
        _ALPHAS,
        "<AlphaInOut>",
        old_tokens={"<Alpha>": _SHARED_ALPHA},
        init=lambda self, shape, rng: (self.alpha_in, self.alpha_out),
    )
    rank_in: int = declare.rank("<RankInOut>", "rank-in")
    rank_out: int = declare.rank(None, "rank-out")

    def check(self) -> None:
        offsets = self.time_offsets.tolist()
        require(
            0 < len(set(offsets)) == len(offsets), "time-offsets must be distinct, and not empty"
        )
        check_reach(*offsets)
        self.output_dim, spliced = self.linear_params.shape
        self.input_dim, self.use_bias = spliced // len(offsets), len(self.bias_params) > 0
        biases = len(self.bias_params)
        require(biases in (0, self.output_dim), f"{biases} biases for {self.output_dim} outputs")
        self.alpha_in, self.alpha_out = self.alphas
        self.rank_in = declare.chosen_rank(self.rank_in, 20, spliced)
        self.rank_out = declare.chosen_rank(self.rank_out, 80, self.output_dim)

    @property
    def properties(self) -> Property:
        return (
            Property.UPDATABLE
            | Property.REORDERS_INDEXES
            | Property.BACKPROP_ADDS
            | Property.BACKPROP_NEEDS_INPUT
            | (0 if self.use_bias else Property.PROPAGATE_ADDS)
        )

    def parameters(self) -> list[Array]:
        return [self.linear_params, self.bias_params] if self.use_bias else [self.linear_params]

    def new_preconditioners(self) -> tuple[Preconditioner, ...]:
        sides = [(self.rank_in, self.alpha_in), (self.rank_out, self.alpha_out)]
        return tuple(
            Preconditioner(rank, _UPDATE_PERIOD, self.num_samples_history, alpha)
            for rank, alpha in sides
            if self.use_natural_gradient
        )

    def info(self) -> str:
        natural = settings(
            rank_in=self.rank_in,
            rank_out=self.rank_out,
            num_samples_history=self.num_samples_history,
            update_period=_UPDATE_PERIOD,
            alpha_in=self.alpha_in,
            alpha_out=self.alpha_out,
        )
        return (
            super().info()
            + settings(
                orthonormal_constraint=self.orthonormal_constraint or None,
                time_offsets=",".join(map(str, self.time_offsets)),
            )
            + parameter_stats("linear-params", self.linear_params, norms=True)
            + (
                parameter_stats("bias", self.bias_params, mean=True)
                if self.use_bias
                else ", has-bias=false"
            )
            + (natural if self.use_natural_gradient else ", use-natural-gradient=false")
        )

    def dependencies(self, outputs: Indexes) -> Dependencies:
        return at_offsets(outputs, self.time_offsets)

    def _grid(self, inputs: Indexes, outputs: Indexes) -> Grid:
        return Grid.interleaved(len(images_of(inputs)), Times.of(inputs), Times.of(outputs))

    def reorder(self, inputs: Indexes, outputs: Indexes) -> tuple[Indexes, Indexes]:
        return self._grid(inputs, outputs).rows(inputs, outputs)

    def precompute(self, inputs: Indexes, outputs: Indexes, backward: bool) -> Precomputed:
        grid = self._grid(inputs, outputs)
        places = map(grid.locate, self.time_offsets.tolist())
        starts = [group * grid.interleave * grid.images + place for group, place in places]
        return TdnnComponentPrecomputedIndexes(
            row_stride=grid.interleave, row_offsets=np.array(starts, np.int32)
        )

    def _blocks(self, matrix: Array) -> list[Array]:
        """The columns of each offset."""
        width = self.input_dim
        return [matrix[:, start : start + width] for start in range(0, matrix.shape[1], width)]

    @property
    def _widens(self) -> bool:
        """Then copying the narrow input costs less than passing over the output several times."""
        return len(self.time_offsets) > 1 and self.output_dim >= 2 * self.input_dim

    def forward(self, x: Array, y: Array, call: Call) -> None:
        parts, blocks = call.precomputed.parts(x, len(y)), self._blocks(self.linear_params)
        bias = self.bias_params if self.use_bias else None
        sum_products(parts, [w.T for w in blocks], y, 1.0, call.add and bias is None, bias)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is not None:
            self._backward_to_input(dy, dx, call)
        if update is not None and update.learning_rate:
            parts = call.precomputed.parts(x, len(dy))
            update_affine(
                update.linear_params,
                update.bias_params if self.use_bias else None,
                [Rows(*parts).built()] if self._widens else parts,
                dy,
                update.learning_rate,
                update.preconditioners,
            )

    def _backward_to_input(self, dy: Array, dx: Array, call: Call) -> None:
        if not call.add:
            assign(dx, 0)
        parts = call.precomputed.parts(dx, len(dy))
        if self._widens:
            spliced = gemm(dy, self.linear_params)
            for part, block in zip(parts, self._blocks(spliced), strict=True):
                add(part, block, out=part)
        else:
            for part, block in zip(parts, self._blocks(self.linear_params), strict=True):
                gemm(dy, block, part, beta=1.0)
