"""Nonlinearities and their derivatives. None overflows, whatever the input."""

from typing import Any

import numpy as np

from pykaldi_nnet.matrix.fusion import fused

# exp(-60) is 9e-27: nothing beside the 1e-20 that Kaldi adds before a logarithm, yet far from the
# subnormal numbers that slow a processor's multiplications a hundredfold.
_EXP_LIMIT = 60.0


@fused
def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x.clip(-_EXP_LIMIT, _EXP_LIMIT)))


@fused
def gate(x: Any) -> Any:
    """A faster sigmoid for gates: as close in absolute terms, but not relatively so near 0."""
    return 0.5 * np.tanh(0.5 * x) + 0.5


@fused
def tanh(x: Any) -> Any:
    return np.tanh(x)


@fused
def diff_sigmoid(y: Any, dy: Any) -> Any:
    return (1 - y) * y * dy


@fused
def diff_tanh(y: Any, dy: Any) -> Any:
    return (1 - y * y) * dy


def _below_top(x: Any) -> tuple[Any, Any, Any]:
    """Each row less its maximum, the exponential of that, and the sum of those."""
    below = x - x.max(axis=1, keepdims=True)
    powers = np.exp(np.maximum(below, -_EXP_LIMIT))
    return below, powers, powers.sum(axis=1, keepdims=True)


@fused
def softmax(x: Any) -> Any:
    """Of each row."""
    _, powers, total = _below_top(x)
    return powers * (1 / total)


@fused
def log_softmax(x: Any) -> Any:
    """Of each row."""
    below, _, total = _below_top(x)
    return below - np.log(total)


@fused
def diff_softmax(y: Any, dy: Any) -> Any:
    return (dy - (y * dy).sum(axis=1, keepdims=True)) * y
