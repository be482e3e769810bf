"""Running a computation on random input, and checking its derivatives against differences."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.matrix.device import Array, seeded
from pykaldi_nnet.nnet3 import operations
from pykaldi_nnet.nnet3.computation import Computation
from pykaldi_nnet.nnet3.execution.executor import Computer, Executor
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.request import ComputationRequest, IoSpecification

TOLERANCE = 1e-3
_STEPS = 1e-7, 1e-9, 1e-5
"""Tried in turn: a long step may cross a rectifier's kink, and a short one drown in rounding."""

_EXACT_SETTINGS: dict[str, dict[str, object]] = {
    "BackpropTruncationComponent": {"clipping_threshold": 0.0, "zeroing_threshold": 0.0},
    "ClipGradientComponent": {"threshold": -1.0},
    "LstmNonlinearityComponent": {"self_repair_config": np.zeros(10)},
    "NoOpComponent": {"backprop_scale": 1.0},
}
"""These types alter derivatives on purpose, unless they have these settings."""


def in_float64(nnet: Nnet) -> Nnet:
    nnet = nnet.copy()
    nnet.move(lambda array: array.astype(np.float64) if array.dtype.kind == "f" else array)
    return nnet


def zero_gradient(nnet: Nnet) -> Nnet:
    gradient = nnet.copy()
    operations.scale(gradient, 0)
    operations.set_as_gradient(gradient)
    return gradient


class Slope(NamedTuple):
    """Of the objective along a random direction: from the backward pass, and from two runs."""

    name: str
    predicted: float
    measured: float

    @property
    def agrees(self) -> bool:
        return math.isclose(self.predicted, self.measured, rel_tol=TOLERANCE, abs_tol=1e-6)


class Trial:
    """Works on a float64 copy of the network, and draws the same masks in every run."""

    def __init__(self, nnet: Nnet, computation: Computation, seed: int) -> None:
        self.nnet, self.computation, self.seed = in_float64(nnet), computation, seed
        for component in self.nnet.components:
            for name, value in _EXACT_SETTINGS.get(component.type, {}).items():
                setattr(component, name, value)
            if component.type != "BatchNormComponent":
                component.zero_stats()  # self-repair goes by them
        self.gradient = zero_gradient(self.nnet)
        self.executor = Executor(self.nnet, update=self.gradient, dtype=np.float64)
        self.rng = seeded(seed)

    def _random(self, ios: Sequence[IoSpecification]) -> dict[str, Array]:
        dims = {io.name: self.nnet.node_dim(self.nnet.node_index(io.name)) for io in ios}
        return {io.name: self.rng.standard_normal((len(io.indexes), dims[io.name])) for io in ios}

    def _start(self) -> Computer:
        self.executor.seed(self.seed)
        return self.executor.start(self.computation)

    def output_sizes(self, requests: Sequence[ComputationRequest]) -> Iterator[tuple[str, float]]:
        """Run each segment forward, and give the root mean square of its outputs."""
        computer = self._start()
        for request in requests:
            for name, output in computer.run(self._random(request.inputs)).items():
                yield name, float(np.sqrt(np.mean(output**2)))

    def slopes(self, request: ComputationRequest) -> Iterator[Slope]:
        """For each input that wants a derivative, and for the model."""
        inputs, weights = self._random(request.inputs), self._random(request.outputs)
        for io in request.outputs:
            weights[io.name] *= io.has_deriv
        computer = self._start()
        computer.run(inputs)
        derivs = computer.run(weights)
        moved = {name: [(inputs[name], deriv.copy())] for name, deriv in derivs.items()}
        if request.need_model_derivative:
            twins = zip(*(n.updatable().values() for n in (self.nnet, self.gradient)), strict=True)
            moved["the model"] = [
                pair
                for component, gradient in twins
                if component.learning_rate != 0
                for pair in zip(component.parameters(), gradient.parameters(), strict=True)
            ]
        for name, pairs in moved.items():
            yield self._slope(name, pairs, inputs, weights)

    def _slope(
        self,
        name: str,
        pairs: list[tuple[Array, Array]],
        inputs: dict[str, Array],
        weights: dict[str, Array],
    ) -> Slope:
        """`pairs` holds arrays with their derivatives. The objective weighs the outputs."""
        directions = [self.rng.standard_normal(array.shape) for array, _ in pairs]

        def outputs_after(step: float) -> dict[str, Array]:
            for (array, _), direction in zip(pairs, directions, strict=True):
                array += step * direction
            return {key: output.copy() for key, output in self._start().run(inputs).items()}

        predicted = sum(np.vdot(pair[1], d) for pair, d in zip(pairs, directions, strict=True))
        for step in _STEPS:
            above, below, _ = outputs_after(step), outputs_after(-2 * step), outputs_after(step)
            change = sum(np.vdot(weights[key], above[key] - below[key]) for key in above)
            if (slope := Slope(name, float(predicted), float(change) / (2 * step))).agrees:
                break
        return slope
