"""What training maximises. Another criterion needs only another `Objective`."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from pykaldi_nnet.io.sparse import SparseMatrix
from pykaldi_nnet.matrix.device import Array, beside, namespace, to_host
from pykaldi_nnet.matrix.fusion import assign
from pykaldi_nnet.matrix.reductions import row_dot


class Score(NamedTuple):
    """An objective summed over frames, and their total weight."""

    total: float = 0.0
    weight: float = 0.0

    def plus(self, other: "Score") -> "Score":
        return Score(self.total + other.total, self.weight + other.weight)

    @property
    def average(self) -> float:
        return self.total / self.weight if self.weight else float("nan")


class Objective(Protocol):
    """The supervision of one minibatch."""

    def __call__(
        self, outputs: Mapping[str, Array], derivatives: Mapping[str, Array]
    ) -> dict[str, Score]:
        """Score the outputs, and fill the derivatives that are given, which may be none.

        A total may be left on the GPU, so that the backward pass need not wait for it.
        """


Targets = Array | SparseMatrix


def _total(values: Array) -> Any:
    total = values.sum(dtype=np.float64)
    return float(total) if namespace(values) is np else total


def _fill(matrix: Array, targets: Targets) -> Array:
    if isinstance(targets, SparseMatrix):
        assign(matrix, 0)
        matrix[beside(matrix, targets.rows), beside(matrix, targets.columns)] = beside(
            matrix, targets.values
        )
    else:
        matrix[...] = beside(matrix, targets)
    return matrix


def linear(targets: Targets, y: Array, dy: Array | None) -> Score:
    """Σ targets · y: the log-likelihood, after a log-softmax."""
    if dy is not None:
        _fill(dy, targets)
    if not isinstance(targets, SparseMatrix):
        return Score(_total(row_dot(beside(y, targets), y)), _total(targets))
    chosen = y[beside(y, targets.rows), beside(y, targets.columns)]
    return Score(_total(chosen * beside(y, targets.values)), _total(targets.values))


def quadratic(targets: Targets, y: Array, dy: Array | None) -> Score:
    """-½ Σ (targets - y)²."""
    error = _fill(namespace(y).empty_like(y) if dy is None else dy, targets)
    error -= y
    return Score(-0.5 * _total(row_dot(error, error)), len(y))


class FrameTargets(NamedTuple):
    """A target for each frame of some outputs, each with its node's kind of objective."""

    targets: Mapping[str, Targets]
    kinds: Mapping[str, str]

    def __call__(
        self, outputs: Mapping[str, Array], derivatives: Mapping[str, Array]
    ) -> dict[str, Score]:
        functions = {"linear": linear, "quadratic": quadratic}
        return {
            name: functions[self.kinds[name]](targets, outputs[name], derivatives.get(name))
            for name, targets in self.targets.items()
        }


def class_accuracy(targets: Targets, y: Array) -> Array:
    """For each class, the weight of its frames that the output gets right, then of all of them.

    A frame's class is that of its largest target, and its weight is the sum of its targets.
    """
    if isinstance(targets, SparseMatrix):
        weights, classes = np.bincount(targets.rows, targets.values, len(y)), np.zeros(len(y), int)
        order = np.argsort(-targets.values, kind="stable")
        rows, first = np.unique(targets.rows[order], return_index=True)
        classes[rows] = targets.columns[order[first]]
    else:
        weights, classes = targets.sum(axis=1), targets.argmax(axis=1)
    right = classes == to_host(y.argmax(axis=1))
    return np.stack([np.bincount(classes, each, y.shape[1]) for each in (weights * right, weights)])
