"""Stochastic gradient descent: its options, and gradients that are kept as products."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pykaldi_nnet.matrix.blas import add_scaled, gemm
from pykaldi_nnet.matrix.device import Array


@dataclass(frozen=True)
class Sgd:
    """Gradients are summed, not averaged, over a minibatch's frames, as in Kaldi."""

    learn_rate: Annotated[float, "Step size, for each frame of a minibatch"] = 0.008
    momentum: Annotated[float, "Share of the previous step's gradient that is kept"] = 0.0
    l2_penalty: Annotated[float, "Weight decay, for each frame"] = 0.0
    l1_penalty: Annotated[float, "Constant pull of weights towards zero, for each frame"] = 0.0


class Outer(NamedTuple):
    """The gradient dyᵀ x, not yet multiplied out, so that one GEMM can also apply it."""

    dy: Array
    x: Array


Gradient = Array | Outer


def dense(gradient: Gradient) -> Array:
    return gemm(gradient.dy.T, gradient.x) if isinstance(gradient, Outer) else gradient


def with_momentum(earlier: Gradient | None, gradient: Gradient, momentum: float) -> Gradient:
    """gradient + momentum · earlier, reusing the memory of `earlier`."""
    if earlier is None or momentum == 0:
        return gradient
    total = dense(earlier)
    if isinstance(gradient, Outer):
        return gemm(gradient.dy.T, gradient.x, total, beta=momentum)
    total *= momentum
    total += gradient
    return total


def descend(weights: Array, gradient: Gradient, rate: float) -> None:
    if isinstance(gradient, Outer):
        gemm(gradient.dy.T, gradient.x, weights, alpha=-rate, beta=1.0)
    else:
        add_scaled(weights, gradient, -rate)
