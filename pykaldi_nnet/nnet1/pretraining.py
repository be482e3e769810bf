"""Training a restricted Boltzmann machine by one-step contrastive divergence."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import iadd
from typing import Annotated, Any

import numpy as np

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.errors import NnetError, require
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.tables import read_table
from pykaldi_nnet.logs import log, verbosity
from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.device import Array, all_finite, beside, namespace, seeded, zeros
from pykaldi_nnet.matrix.fusion import fused
from pykaldi_nnet.matrix.reductions import column_sum, row_dot, row_sum
from pykaldi_nnet.matrix.transfers import fetch
from pykaldi_nnet.nnet1.components.generative import Rbm, activate
from pykaldi_nnet.nnet1.frontend import FrontEnd
from pykaldi_nnet.nnet1.losses import FRAMES_PER_HOUR, Mse
from pykaldi_nnet.nnet1.shuffling import Shuffling, shuffled
from pykaldi_nnet.threads import blas_threads, one_blas_thread, together

_LEVELS = 1 << 16
_SPLIT_FROM = 1 << 19


@dataclass(frozen=True)
class RbmShuffling(Shuffling):
    minibatch_size: Annotated[int, "Frames in a minibatch", AtLeast(1)] = 100


@dataclass(frozen=True)
class Schedule:
    learn_rate: Annotated[float, "Step size; it is multiplied by 1 - momentum"] = 0.4
    momentum: Annotated[float, "Momentum at the start"] = 0.5
    momentum_max: Annotated[float, "Momentum at the end of its rise"] = 0.9
    momentum_steps: Annotated[int, "Equal steps in which the momentum rises", AtLeast(1)] = 40
    momentum_step_period: Annotated[int, "Frames between those steps", AtLeast(1)] = 500000
    l2_penalty: Annotated[float, "Weight decay"] = 0.0002
    with_bug: Annotated[
        bool, "Use --momentum-max from the second minibatch on; only the step size follows the rise"
    ] = True

    def at(self, stage: int) -> tuple[float, float]:
        """The step size and the momentum after `stage` periods."""
        risen = min(stage / self.momentum_steps, 1)
        momentum = self.momentum + risen * (self.momentum_max - self.momentum)
        return self.learn_rate * (1 - momentum), self.momentum_max if self.with_bug else momentum


@dataclass(frozen=True)
class _Rows:
    """Frames on the device that an index on the host can pick from."""

    x: Array

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Array) -> "_Rows":
        return _Rows(self.x.take(beside(self.x, rows), axis=0))

    @classmethod
    def join(cls, parts: list["_Rows"]) -> "_Rows":
        return cls(namespace(parts[0].x).concatenate([part.x for part in parts]))


@dataclass
class Unlabelled:
    """Several passes over a table of features, with counts of what was read and skipped."""

    features: str
    front_end: FrontEnd
    passes: int
    max_frames: int
    done: int = 0
    skipped: int = 0
    last_key: str = ""

    def _utterances(self) -> Iterator[_Rows]:
        for number in range(1, self.passes + 1):
            log.info("Iteration %d/%d", number, self.passes)
            before = self.done
            for key, features in read_table(self.features, MATRIX):
                if 0 < len(features) <= self.max_frames:
                    self.done, self.last_key = self.done + 1, key
                    yield _Rows(self.front_end(key, features))
                else:
                    self.skipped += 1
                    log.warning(
                        "%s, %d frames is not from 1 to --max-frames=%d; skipping it",
                        key, len(features), self.max_frames,
                    )  # fmt: skip
            again = "; --num-iters needs a table that can be read again" if before else ""
            require(self.done > before, f"no usable utterances in {self.features}{again}")

    def minibatches(self, shuffling: Shuffling) -> Iterator[Array]:
        return (rows.x for rows in shuffled(self._utterances(), _Rows.join, shuffling))


class Reconstruction(Mse):
    def add_error(self, squares: float, frames: int) -> bool:
        """Add a minibatch to the totals, unless its error is not finite; return whether it is."""
        if finite := math.isfinite(squares):
            self._add(0.5 * squares, frames)
        return finite


def _uniform_levels(like: Array, rng: Any) -> Array:
    """Random integers below `_LEVELS`. On a CPU, raw bits come several times faster than floats."""
    if namespace(like) is not np:
        levels: Array = rng.integers(_LEVELS, size=like.shape).astype(like.dtype)
        return levels
    bits: Array = rng.bit_generator.random_raw(like.size // 4 + 1)
    return bits.view(np.uint16)[: like.size].reshape(like.shape)


@fused
def _bernoulli(probability: Any, level: Any) -> Any:
    return probability * _LEVELS - 0.5 > level


@fused
def _decayed_step(weights: Any, change: Any, decay: Any) -> Any:
    change = change - decay * weights
    return weights + change, change


def _squares(x: Array) -> Any:
    return row_dot(x, x).sum()


def _spread(total: float, squares: float, count: int) -> float:
    """The standard deviation of some values."""
    mean, square = total / count, squares / count
    return math.sqrt(max(square - mean * mean, 0))


def _accelerate(weights: Array, velocity: Array, push: Array, momentum: float) -> None:
    velocity *= momentum
    velocity += push
    weights += velocity


class _HiddenUnits:
    """A run of hidden units, with views of their weights. Their values have a row for each unit."""

    def __init__(self, rbm: Rbm, units: slice, rng: Any) -> None:
        self.type, self.rng = rbm.hidden_type, rng
        self.weights, self.bias = rbm.weights[units], rbm.hidden_bias[units]
        self.velocity = [zeros(array, *array.shape) for array in (self.weights, self.bias)]

    def _mean(self, visible: Array) -> Array:
        return activate(gemm(self.weights, visible.T), self.bias[:, None], self.type)

    def sample(self, data: Array) -> None:
        """Draw the units given the data, and leave what they send back in `echo`."""
        mean = self.given_data = self._mean(data)
        if self.type == "bern":
            states = _bernoulli(mean, _uniform_levels(mean, self.rng))
        else:
            states = mean + self.rng.standard_normal(mean.shape, dtype=mean.dtype)
        self.echo = gemm(states.T, self.weights)

    def learn(self, visible: Array, rate: float, momentum: float, decay: float) -> None:
        """`visible` is the data above its reconstruction, so that one product compares them."""
        n, (change, bias_change) = len(visible) // 2, self.velocity
        signed = namespace(visible).concatenate([self.given_data, -self._mean(visible[n:])], axis=1)
        gemm(signed, visible, change, rate / n, momentum)
        _decayed_step.results(self.weights, change, rate * decay, out=(self.weights, change))
        _accelerate(self.bias, bias_change, rate / n * row_sum(signed), momentum)


class ContrastiveDivergence:
    """Moves the machine's statistics after one Gibbs step towards those of the data.

    Hidden units are independent given the visible ones. So on two cores each takes half of a large
    machine's, which shares the element-wise work too and keeps each weight in one core's cache.
    """

    def __init__(self, rbm: Rbm, schedule: Schedule, loss: Reconstruction, seed: int) -> None:
        self.rbm, self.schedule, self.loss = rbm, schedule, loss
        self.rate, self.momentum = schedule.at(0)[0], schedule.momentum
        self.frames, self._stage = 0, -1
        xp, half = namespace(rbm.weights), rbm.output_dim // 2
        split = xp is np and half and rbm.weights.size >= _SPLIT_FROM
        runs = [slice(half), slice(half, None)] if split else [slice(None)]
        self._runs = [_HiddenUnits(rbm, run, seeded(seed + n, xp)) for n, run in enumerate(runs)]
        self._bias_velocity = zeros(rbm.visible_bias, rbm.input_dim)

    def train(
        self, source: Unlabelled, shuffling: Shuffling, advance: Callable[[int], None]
    ) -> None:
        for data in source.minibatches(shuffling):
            if not self._step(data):
                raise self._diverged(source)
            self.frames += len(data)
            self._follow_schedule()
            advance(len(data))
        if not all(map(all_finite, self.rbm.arrays)):
            raise self._diverged(source)

    def _diverged(self, source: Unlabelled) -> NnetError:
        return NnetError(
            f"training diverged after {self.frames} frames, on utterances up to {source.last_key}, "
            "though the features are finite; lower --learn-rate, "
            "and give Gaussian units features of unit variance"
        )

    def _follow_schedule(self) -> None:
        if (stage := self.frames // self.schedule.momentum_step_period) > self._stage:
            self._stage = stage
            self.rate, self.momentum = self.schedule.at(stage)
            log.log(
                verbosity(1), "Setting momentum %g and learning rate %g after processing %g h",
                self.momentum, self.rate, self.frames / FRAMES_PER_HOUR,
            )  # fmt: skip

    def _on_each_run(self, method: Callable[..., None], *arguments: Any) -> None:
        if len(self._runs) == 2 == blas_threads():
            with one_blas_thread():
                together(method, [(run, *arguments) for run in self._runs])
        else:
            for run in self._runs:
                method(run, *arguments)

    def _step(self, data: Array) -> bool:
        """Learn from a minibatch, unless its error is not finite; return whether it is."""
        rbm = self.rbm
        self._on_each_run(_HiddenUnits.sample, data)
        echo = reduce(iadd, (run.echo for run in self._runs))
        model = activate(echo, rbm.visible_bias, rbm.visible_type)
        error = data - model
        watched = (data, model) if rbm.visible_type == "gauss" else ()
        sums = [_squares(error), *(s for x in watched for s in (row_sum(x).sum(), _squares(x)))]
        squares, *moments = map(float, fetch(sums))
        if not self.loss.add_error(squares, len(error)):
            return False
        if watched:
            wanted, got = (_spread(moments[n], moments[n + 1], data.size) for n in (0, 2))
            if wanted * 2 < got:
                self._calm(wanted / got)
                return True
        visible, decay = namespace(data).concatenate([data, model]), self.schedule.l2_penalty
        self._on_each_run(_HiddenUnits.learn, visible, self.rate, self.momentum, decay)
        push = self.rate / len(data) * column_sum(error)
        _accelerate(rbm.visible_bias, self._bias_velocity, push, self.momentum)
        return True

    def _calm(self, scale: float) -> None:
        """A reconstruction that spreads much more than the data is how weights start to explode."""
        require(scale > 0, "a minibatch of features is constant, so Gaussian units cannot fit it")
        for array in self.rbm.arrays:
            array *= scale
        for velocity in chain([self._bias_velocity], *(run.velocity for run in self._runs)):
            velocity.fill(0)
        self.rate *= 0.9
        log.warning(
            "The reconstruction spreads %g times as much as the data: scaling the weights by %g "
            "and lowering the learning rate to %g",
            1 / scale, scale, self.rate,
        )  # fmt: skip
