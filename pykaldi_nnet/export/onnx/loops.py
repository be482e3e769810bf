"""Recurrences, each of which becomes one Scan."""

import numpy as np

from pykaldi_nnet.export.onnx.rows import filled, reshape, take, transpose
from pykaldi_nnet.export.onnx.values import Value, arange, constant, ints, op


class Loop:
    """Goes through `count` frames, `width` of them at each step; `backward`, from the last.

    Make the states, compute with them, `carry` each one on, and only then `collect` the results.
    """

    def __init__(self, batch: Value, count: Value, width: int = 1, backward: bool = False) -> None:
        self._batch, self._width = batch, width
        self._order = arange(count - 1, ints(-1), -1) if backward else arange(0, count)
        # The last step is filled up with repeats, whose results are dropped.
        turns = op("Min", arange(0, (count + (width - 1)) / width * width), count - 1)
        self._places = reshape(op("Gather", self._order, turns), -1, width)
        self._steps: dict[Value, Value] = {}
        self.pace = Value("Step", [self._places], np.int64, width, True, self)
        """Sets the number of steps of a loop that reads nothing else that changes."""
        self.carried: dict[Value, Value] = {}

    def step(self, x: Value) -> Value:
        """The frames of `x` that belong to the current step."""
        if x.loop:
            return x
        if x not in self._steps:
            by_step = transpose(take(x, self._places), 1, 0, 2, 3)
            self._steps[x] = Value("Step", [by_step], x.dtype, x.dim, True, self)
        return self._steps[x]

    def state(self, dim: int) -> Value:
        """What the step before has carried on, and at first zeros."""
        zeros = filled(self._batch, np.zeros(dim), self._width)
        return Value("State", [zeros], np.float32, dim, True, self)

    def mask_state(self) -> Value:
        nowhere = constant(np.zeros((1, self._width, 1)), np.bool_)
        return Value("State", [nowhere], np.bool_, 1, True, self)

    def _whole(self, x: Value) -> Value:
        return self.step(x) if x.timed else op("Expand", x, ints([1, self._width, 1]))

    def carry(self, state: Value, x: Value) -> None:
        self.carried[state] = self._whole(x)

    def collect(self, x: Value) -> Value:
        """At all frames, in the order of time."""
        if not x.loop:
            return x
        steps = Value("Steps", [self._whole(x), self._places], x.dtype, x.dim, True)
        return take(reshape(transpose(steps, 1, 0, 2, 3), 0, -1, x.dim), self._order)
