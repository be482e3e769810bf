"""Training a restricted Boltzmann machine by one-step contrastive divergence."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.errors import NnetError, require
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.tables import read_table
from pykaldi_nnet.logs import log, verbosity
from pykaldi_nnet.matrix.blas import add_scaled, gemm
from pykaldi_nnet.matrix.device import Array, all_finite, beside, empty, namespace, zeros
from pykaldi_nnet.matrix.fusion import fused
from pykaldi_nnet.matrix.reductions import column_sum, row_blocks, row_dot, row_sum
from pykaldi_nnet.nnet1.components.generative import Rbm
from pykaldi_nnet.nnet1.frontend import FrontEnd
from pykaldi_nnet.nnet1.losses import FRAMES_PER_HOUR, Mse
from pykaldi_nnet.nnet1.shuffling import Shuffling, shuffled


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

    def _utterances(self) -> Iterator[_Rows]:
        for number in range(1, self.passes + 1):
            log.info("Iteration %d/%d", number, self.passes)
            before = self.done
            for key, features in read_table(self.features, MATRIX):
                if 0 < len(features) <= self.max_frames:
                    self.done += 1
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
    def compare(self, data: Array, model: Array) -> bool:
        """Add a minibatch to the totals, unless its error is not finite; return whether it is."""
        error = model - data
        if finite := math.isfinite(loss := 0.5 * float(row_dot(error, error).sum())):
            self._add(loss, len(data))
        return finite


@fused
def _bernoulli(probability: Any, draws: Any) -> Any:
    return probability > draws


def _spread(x: Array) -> float:
    """The standard deviation of all elements."""
    mean, square = float(row_sum(x).sum()) / x.size, float(row_dot(x, x).sum()) / x.size
    return math.sqrt(max(square - mean * mean, 0))


class ContrastiveDivergence:
    """Moves the machine's statistics after one Gibbs step towards those of the data."""

    def __init__(self, rbm: Rbm, schedule: Schedule, loss: Reconstruction, rng: Any) -> None:
        self.rbm, self.schedule, self.loss, self.rng = rbm, schedule, loss, rng
        self.rate, self.momentum = schedule.at(0)[0], schedule.momentum
        self.velocity = [zeros(array, *array.shape) for array in rbm.arrays]
        self.frames, self._stage = 0, -1

    def train(self, minibatches: Iterable[Array], advance: Callable[[int], None]) -> None:
        for data in minibatches:
            self._step(data)
            self.frames += len(data)
            self._follow_schedule()
            advance(len(data))
        if not all(map(all_finite, self.rbm.arrays)):
            raise self._diverged()

    def _diverged(self) -> NnetError:
        return NnetError(
            f"training diverged after {self.frames} frames, though the features are finite; lower "
            "--learn-rate, and give Gaussian units features of unit variance"
        )

    def _follow_schedule(self) -> None:
        if (stage := self.frames // self.schedule.momentum_step_period) > self._stage:
            self._stage = stage
            self.rate, self.momentum = self.schedule.at(stage)
            log.log(
                verbosity(1), "Setting momentum %g and learning rate %g after processing %g h",
                self.momentum, self.rate, self.frames / FRAMES_PER_HOUR,
            )  # fmt: skip

    def _sample(self, mean: Array) -> Array:
        if self.rbm.hidden_type == "bern":
            return _bernoulli(mean, self.rng.random(mean.shape, dtype=mean.dtype))
        noisy: Array = mean + self.rng.standard_normal(mean.shape, dtype=mean.dtype)
        return noisy

    def _step(self, data: Array) -> None:
        """The data's rows lie above the reconstruction's, so that one product compares them."""
        rbm, n = self.rbm, len(data)
        visible, hidden = empty(data, 2 * n, rbm.input_dim), empty(data, 2 * n, rbm.output_dim)
        visible[:n] = data
        model = rbm.visible(self._sample(rbm.hidden(data, hidden[:n])), visible[n:])
        if not self.loss.compare(data, model):
            raise self._diverged()
        if rbm.visible_type == "gauss" and (wanted := _spread(data)) * 2 < (got := _spread(model)):
            self._calm(wanted / got)
            return
        rbm.hidden(model, hidden[n:])
        hidden[n:] *= -1
        self._update(visible, hidden, n)

    def _update(self, visible: Array, hidden: Array, n: int) -> None:
        rbm, scale = self.rbm, self.rate / n
        change, *bias_changes = self.velocity
        gemm(hidden.T, visible, change, scale, self.momentum)
        for rows in row_blocks(change):
            add_scaled(change[rows], rbm.weights[rows], -self.rate * self.schedule.l2_penalty)
            add_scaled(rbm.weights[rows], change[rows], 1.0)
        sums = column_sum(visible[:n]) - column_sum(visible[n:]), column_sum(hidden)
        for bias, change, total in zip(rbm.arrays[1:], bias_changes, sums, strict=True):
            change *= self.momentum
            change += scale * total
            bias += change

    def _calm(self, scale: float) -> None:
        """A reconstruction that spreads much more than the data is how weights start to explode."""
        require(scale > 0, "a minibatch of features is constant, so Gaussian units cannot fit it")
        for array, change in zip(self.rbm.arrays, self.velocity, strict=True):
            array *= scale
            change.fill(0)
        self.rate *= 0.9
        log.warning(
            "The reconstruction spreads %g times as much as the data: scaling the weights by %g "
            "and lowering the learning rate to %g",
            1 / scale, scale, self.rate,
        )  # fmt: skip
