"""Full matrix products: y = x Wᵀ + b."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.codec import DOUBLE
from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.nnet3 import declare
from pykaldi_nnet.nnet3.component import Call, Component, Property, Updatable
from pykaldi_nnet.nnet3.declare import (
    IN,
    NON_NEGATIVE,
    OUT,
    config_only,
    gaussian,
    implied_dim,
    obsolete,
    param,
)
from pykaldi_nnet.nnet3.natural_gradient import Preconditioner, update_affine
from pykaldi_nnet.nnet3.summaries import parameter_stats, settings

TRAINED_PRODUCT = (
    Property.SIMPLE | Property.UPDATABLE | Property.BACKPROP_NEEDS_INPUT | Property.BACKPROP_ADDS
)


class _Product(Component, abstract=True):
    linear_params: Array

    input_dim: int = implied_dim("input-dim")
    output_dim: int = implied_dim("output-dim")

    def check(self) -> None:
        self.output_dim = self.output_dim or self.linear_params.shape[0]
        self.input_dim = self.input_dim or self.linear_params.shape[1]

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is not None:
            gemm(dy, self.linear_params, dx, beta=call.add)
        if update is not None:
            update.step(x, dy)

    def step(self, x: Array, dy: Array) -> None:
        """Learn from a minibatch."""


class _Biased(_Product, abstract=True):
    bias_params: Array

    matrix: Array | None = config_only("matrix", None, declare.from_file(MATRIX))

    @classmethod
    def initialised(cls, values: Mapping[str, Any], rng: "np.random.Generator") -> Self:
        values = dict(values)
        if (matrix := values.pop("matrix", None)) is not None:
            require(matrix.shape[1] > 1, "matrix= needs a column for each input, then the bias")
            values |= {"linear_params": matrix[:, :-1], "bias_params": matrix[:, -1]}
        return super().initialised(values, rng)

    def forward(self, x: Array, y: Array, call: Call) -> None:
        gemm(x, self.linear_params.T, y, bias=self.bias_params)


class FixedAffineComponent(_Biased):
    properties = Property.SIMPLE | Property.BACKPROP_ADDS

    linear_params: Array = param("<LinearParams>", OUT, IN, init=gaussian(), trainable=False)
    bias_params: Array = param("<BiasParams>", OUT, init=gaussian(), trainable=False)

    def info(self) -> str:
        return (
            super().info()
            + parameter_stats("linear-params", self.linear_params)
            + parameter_stats("bias", self.bias_params, mean=True)
        )


class AffineComponent(_Biased, Updatable):
    properties = TRAINED_PRODUCT

    param_stddev: float | None = config_only("param-stddev", None, NON_NEGATIVE)
    bias_stddev: float = config_only("bias-stddev", 1.0, NON_NEGATIVE)
    bias_mean: float = config_only("bias-mean", 0.0)
    linear_params: Array = param("<LinearParams>", OUT, IN, init=gaussian("param_stddev"))
    bias_params: Array = param("<BiasParams>", OUT, init=gaussian("bias_stddev", "bias_mean"))
    orthonormal_constraint: float = declare.orthonormal_constraint()

    def step(self, x: Array, dy: Array) -> None:
        update_affine(
            self.linear_params, self.bias_params, [x], dy, self.learning_rate, self.preconditioners
        )

    def info(self) -> str:
        return (
            super().info()
            + settings(orthonormal_constraint=self.orthonormal_constraint or None)
            + parameter_stats("linear-params", self.linear_params, norms=True)
            + parameter_stats("bias", self.bias_params, mean=True)
        )


class _Preconditioned(_Product, Updatable, abstract=True):
    """Natural gradient on both sides. Each type declares the settings in its file's order."""

    rank_in: int
    rank_out: int
    update_period: int
    num_samples_history: float
    alpha: float

    def check(self) -> None:
        super().check()
        self.rank_in = declare.chosen_rank(self.rank_in, 20, self.input_dim)
        self.rank_out = declare.chosen_rank(self.rank_out, 80, self.output_dim)

    def new_preconditioners(self) -> tuple[Preconditioner, ...]:
        return tuple(
            Preconditioner(rank, self.update_period, self.num_samples_history, self.alpha)
            for rank in (self.rank_in, self.rank_out)
        )

    def _preconditioner_info(self) -> str:
        return settings(
            rank_in=self.rank_in,
            rank_out=self.rank_out,
            num_samples_history=self.num_samples_history,
            update_period=self.update_period,
            alpha=self.alpha,
        )


class NaturalGradientAffineComponent(AffineComponent, _Preconditioned):
    rank_in: int = declare.rank("<RankIn>", "rank-in")
    rank_out: int = declare.rank("<RankOut>", "rank-out")
    orthonormal_constraint: float = declare.orthonormal_constraint()
    update_period: int = declare.update_period()
    num_samples_history: float = declare.num_samples_history()
    alpha: float = declare.alpha()
    _max_change_per_sample = obsolete("<MaxChangePerSample>")
    _update_count = obsolete("<UpdateCount>", DOUBLE)
    _active_scaling_count = obsolete("<ActiveScalingCount>", DOUBLE)
    _max_change_scale_stats = obsolete("<MaxChangeScaleStats>", DOUBLE)

    def info(self) -> str:
        return super().info() + self._preconditioner_info()


class LinearComponent(_Preconditioned):
    """No bias. As in Kaldi, `use_natural_gradient` is kept but steps are always preconditioned."""

    properties = TRAINED_PRODUCT | Property.PROPAGATE_ADDS

    param_stddev: float | None = config_only("param-stddev", None, NON_NEGATIVE)
    linear_params: Array = param("<Params>", OUT, IN, init=gaussian("param_stddev"), key="matrix")
    orthonormal_constraint: float = declare.orthonormal_constraint()
    use_natural_gradient: bool = declare.use_natural_gradient()
    rank_in: int = declare.rank("<RankInOut>", "rank-in")
    rank_out: int = declare.rank(None, "rank-out")
    alpha: float = declare.alpha()
    num_samples_history: float = declare.num_samples_history()
    update_period: int = declare.update_period()

    def forward(self, x: Array, y: Array, call: Call) -> None:
        gemm(x, self.linear_params.T, y, beta=call.add)

    def step(self, x: Array, dy: Array) -> None:
        update_affine(self.linear_params, None, [x], dy, self.learning_rate, self.preconditioners)

    def info(self) -> str:
        return (
            super().info()
            + parameter_stats("params", self.linear_params, norms=True)
            + settings(
                orthonormal_constraint=self.orthonormal_constraint or None,
                use_natural_gradient=self.use_natural_gradient,
            )
            + self._preconditioner_info()
        )
