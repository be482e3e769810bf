"""Linear maps: full matrices, and the shift and scale of feature normalisation."""

from typing import ClassVar

import numpy as np

from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.codec import TOKEN
from pykaldi_nnet.io.files import read_object
from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.cu import regularize_l1
from pykaldi_nnet.matrix.device import Array, namespace
from pykaldi_nnet.matrix.fusion import add, multiply
from pykaldi_nnet.matrix.reductions import column_dot, column_sum, row_dot
from pykaldi_nnet.nnet1.component import SameSize, Trace, Updatable
from pykaldi_nnet.nnet1.declare import (
    IN,
    OUT,
    constant,
    gaussian,
    option,
    param,
    proto_only,
    uniform,
)
from pykaldi_nnet.nnet1.moments import moments
from pykaldi_nnet.nnet1.sgd import Gradient, Outer, Sgd


class WeightsAndBias(Updatable, abstract=True):
    """A matrix called `title` and a bias. A positive `max_norm` limits the length of its rows."""

    title: ClassVar[str]
    max_norm: float

    def after_step(self) -> None:
        if self.max_norm > 0:
            weights = getattr(self, self.title)
            xp, lengths = namespace(weights), row_dot(weights, weights) ** 0.5
            weights *= (1 / xp.maximum(lengths / self.max_norm, 1))[:, None]

    def _describe(self, suffix: str, weights: Array, bias: Array) -> str:
        return (
            f"\n  {self.title}{suffix}{moments(weights)}, lr-coef {self.learn_rate_coef:g}, "
            f"max-norm {self.max_norm:g}"
            f"\n  bias{suffix}{moments(bias)}, lr-coef {self.bias_learn_rate_coef:g}"
        )

    def info(self) -> str:
        return self._describe("", *self.parameters())

    def info_gradient(self, trace: Trace) -> str:
        return self._describe("_grad", *self.gradient())


class _Linear(Updatable, abstract=True):
    linearity: Array

    def forward(self, x: Array, trace: Trace) -> Array:
        return gemm(x, self.linearity.T)

    def backward(self, dy: Array, trace: Trace) -> Array:
        return gemm(dy, self.linearity)

    def gradients(self, dy: Array, trace: Trace) -> dict[str, Gradient]:
        return {"linearity": Outer(dy, trace.x)}

    def penalise(self, sgd: Sgd, rate: float, frames: int) -> None:
        if sgd.l2_penalty:
            self.linearity *= 1 - rate * sgd.l2_penalty * frames
        if sgd.l1_penalty:
            gradient = self.gradient_of("linearity")
            regularize_l1(self.linearity, gradient, rate * sgd.l1_penalty * frames, rate)


class AffineTransform(_Linear, WeightsAndBias):
    """y = x Wᵀ + b."""

    title = "linearity"

    param_stddev: float = proto_only("<ParamStddev>", default=0.1)
    bias_mean: float = proto_only("<BiasMean>", default=-2.0)
    bias_range: float = proto_only("<BiasRange>", default=2.0)
    learn_rate_coef: float = option("<LearnRateCoef>", default=1.0)
    bias_learn_rate_coef: float = option("<BiasLearnRateCoef>", default=1.0)
    max_norm: float = option("<MaxNorm>", default=0.0, newline=True)
    linearity: Array = param(OUT, IN, init=gaussian("param_stddev"))
    bias: Array = param(OUT, init=uniform("bias_range", "bias_mean"))

    def forward(self, x: Array, trace: Trace) -> Array:
        return gemm(x, self.linearity.T, bias=self.bias)

    def gradients(self, dy: Array, trace: Trace) -> dict[str, Gradient]:
        return super().gradients(dy, trace) | {"bias": column_sum(dy)}

    def before_step(self, sgd: Sgd, frames: int) -> None:
        self.penalise(sgd, sgd.learn_rate * self.learn_rate_coef, frames)


def _given_or_gaussian(
    owner: "LinearTransform", shape: tuple[int, ...], rng: "np.random.Generator"
) -> Array:
    if owner.matrix_file:
        return read_object(owner.matrix_file, MATRIX).copy()
    weights: Array = gaussian("param_stddev")(owner, shape, rng)
    return weights


class LinearTransform(_Linear):
    """y = x Wᵀ. As in Kaldi, its learn-rate coefficient does not scale the penalties."""

    param_stddev: float = proto_only("<ParamStddev>", default=0.1)
    matrix_file: str = proto_only("<ReadMatrix>", default="", codec=TOKEN)
    learn_rate_coef: float = option("<LearnRateCoef>", default=1.0, newline=True)
    linearity: Array = param(OUT, IN, init=_given_or_gaussian)

    def before_step(self, sgd: Sgd, frames: int) -> None:
        self.penalise(sgd, sgd.learn_rate, frames)

    def info(self) -> str:
        return f"\n  linearity{moments(self.linearity)}, lr-coef {self.learn_rate_coef:g}"

    def info_gradient(self, trace: Trace) -> str:
        return f"\n  linearity_grad{moments(*self.gradient())}, lr-coef {self.learn_rate_coef:g}"


class _PerDimension(Updatable, SameSize, abstract=True):
    """One weight for each dimension, trained without momentum."""

    uses_momentum = False
    title: ClassVar[str]

    init_param: float = proto_only("<InitParam>", default=0.0)
    learn_rate_coef: float = option("<LearnRateCoef>", default=1.0)
    weights: Array = param(IN, init=constant("init_param"))

    def rate_coef(self, name: str) -> float:
        return self.learn_rate_coef

    def info(self) -> str:
        return f"\n  {self.title}{moments(self.weights)}, lr-coef {self.learn_rate_coef:g}"

    def info_gradient(self, trace: Trace) -> str:
        return f"\n  {self.title}_grad{moments(*self.gradient())}, lr-coef {self.learn_rate_coef:g}"


class AddShift(_PerDimension):
    """y = x + w."""

    title = "shift_data"

    def forward(self, x: Array, trace: Trace) -> Array:
        return add(x, self.weights)

    def backward(self, dy: Array, trace: Trace) -> Array:
        return dy

    def gradients(self, dy: Array, trace: Trace) -> dict[str, Gradient]:
        return {"weights": column_sum(dy)}


class Rescale(_PerDimension):
    """y = x ∘ w."""

    title = "scale_data"

    def forward(self, x: Array, trace: Trace) -> Array:
        return multiply(x, self.weights)

    def backward(self, dy: Array, trace: Trace) -> Array:
        return self.forward(dy, trace)

    def gradients(self, dy: Array, trace: Trace) -> dict[str, Gradient]:
        return {"weights": column_dot(dy, trace.x)}
