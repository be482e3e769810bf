"""Objective functions. Targets stay sparse, and totals are kept in float64."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.errors import NnetError, located, require, unknown
from pykaldi_nnet.io.posterior import Posterior
from pykaldi_nnet.io.stream import parse_float, parse_int
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import Array, beside, empty
from pykaldi_nnet.matrix.fusion import multiply
from pykaldi_nnet.matrix.reductions import row_argmax, row_dot

LOG_FLOOR = 1e-20
FRAMES_PER_HOUR = 360_000


class NotFiniteError(NnetError):
    """The loss of a minibatch is NaN or infinite."""


class Tally(NamedTuple):
    """Once `arrays` are on the host, `add` takes them and adds their minibatch to the totals."""

    arrays: tuple[Array, ...]
    add: Callable[..., None]


class Loss(ABC):
    @abstractmethod
    def evaluate(self, y: Array, targets: Posterior, weights: Array) -> tuple[Array, list[Tally]]:
        """The derivative to pass back, and the rest of the work, which would wait for a GPU.

        The targets and the frame weights are on the host; no frame lists a label twice.
        """

    @property
    @abstractmethod
    def average(self) -> float: ...

    @abstractmethod
    def reports(self) -> list[str]:
        """Log messages; the last holds the `AvgLoss:` that Kaldi's scheduler reads."""


def _places(y: Array, targets: Posterior) -> tuple[Array, Array]:
    return beside(y, targets.frames), beside(y, targets.labels)


def _weighted_error(
    y: Array, targets: Posterior, weights: Array, places: tuple[Array, Array]
) -> Array:
    """weights · (y - targets), row by row."""
    error = multiply(y, beside(y, weights.astype(y.dtype))[:, None])
    error[places] -= beside(y, (targets.weights * weights[targets.frames]).astype(y.dtype))
    return error


def _strongest(targets: Posterior) -> Array | slice:
    """Which pair has the greatest weight in each frame; of equals, that with the lowest label."""
    if targets.counts.max(initial=0) <= 1:
        return slice(None)
    order: Array = np.lexsort((targets.labels, -targets.weights, targets.frames))
    return order.take(targets.starts[:-1][targets.counts > 0])


def _share(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


class _Simple(Loss):
    """The totals of one loss, with a log line after every `report_frames` frames."""

    def __init__(self, dim: int, report_frames: int = 0) -> None:
        self.dim, self.report_frames = dim, report_frames
        self.total = self.frames = 0.0
        self._history: list[float] = []
        self._reported = 0.0, 0.0, time.perf_counter()

    @property
    def average(self) -> float:
        return self.total / self.frames if self.frames else 0.0

    def _add(self, loss: float, frames: float) -> None:
        if not math.isfinite(loss):
            raise NotFiniteError(f"the {type(self).__name__} loss is {loss}")
        self.total, self.frames = self.total + loss, self.frames + frames
        total_then, frames_then, then = self._reported
        if 0 < self.report_frames < (recent := self.frames - frames_then):
            self._reported = self.total, self.frames, time.perf_counter()
            self._history.append((self.total - total_then) / recent)
            log.info(
                "ProgressLoss[last %dh of %dh]: %g (%s), fps=%g",
                recent // FRAMES_PER_HOUR,
                self.frames // FRAMES_PER_HOUR,
                self._history[-1],
                type(self).__name__,
                recent / (self._reported[2] - then),
            )

    def _progress(self) -> str:
        return f"progress: [{''.join(f'{value:g} ' for value in self._history)}]"


class Xent(_Simple):
    """Cross-entropy, less the targets' own entropy. The derivative is by the softmax's input."""

    def __init__(self, dim: int, report_frames: int = 0) -> None:
        super().__init__(dim, report_frames)
        self.entropy = 0.0
        self.class_frames, self.class_loss, self.class_correct = np.zeros((3, dim))

    def evaluate(self, y: Array, targets: Posterior, weights: Array) -> tuple[Array, list[Tally]]:
        # A frame without targets has no weight.
        weights = weights * np.bincount(targets.frames, targets.weights, len(y))
        places = _places(y, targets)
        tally = Tally((y[places], row_argmax(y)), partial(self._count, targets, weights))
        return _weighted_error(y, targets, weights, places), [tally]

    def _count(self, targets: Posterior, weights: Array, chosen: Array, guesses: Array) -> None:
        frames, labels, mass = targets.frames, targets.labels, targets.weights.astype(np.float64)
        share, chosen = mass * weights[frames], chosen.astype(np.float64)
        require(
            not (chosen < 0).any() and not (mass < 0).any(),
            "cross-entropy needs probabilities, but outputs or targets are negative; "
            "end the network with <Softmax>, or use --objective-function=mse",
        )
        entropy = -share * np.log(mass + LOG_FLOOR)
        loss = -share * np.log(chosen + LOG_FLOOR) - entropy
        self._add(loss.sum(), share.sum())
        self.entropy += entropy.sum()
        self.class_frames += np.bincount(labels, share, self.dim)
        self.class_loss += np.bincount(labels, loss, self.dim)

        best = _strongest(targets)
        hits = guesses[frames[best]] == labels[best]
        self.class_correct += np.bincount(labels[best], weights[frames[best]] * hits, self.dim)

    def reports(self) -> list[str]:
        def row(values: Array) -> str:
            return f" [ {''.join(f'{value:g} ' for value in values.tolist())}]\n"

        frames, seen = self.frames, self.class_frames + 0.5
        return [
            f"PER-CLASS PERFORMANCE:\n@@@ Frames per-class:{row(self.class_frames)}"
            f"@@@ Loss per-class:{row(self.class_loss / seen)}"
            f"@@@ Frame-accuracy per-class:{row(100 * self.class_correct / seen)}",
            f"AvgLoss: {_share(self.total, frames):g} (Xent), "
            f"[AvgXent: {_share(self.total + self.entropy, frames):g}, "
            f"AvgTargetEnt: {_share(self.entropy, frames) + 0:g}]\n{self._progress()}\n"
            f"FRAME_ACCURACY >> {_share(100 * self.class_correct.sum(), frames):g}% <<\n",
        ]


class Mse(_Simple):
    """Half the squared error.

    The reported figure follows Kaldi, so that logs compare: a frame's weight enters it cubed, and
    each minibatch counts a whole number of frames. The derivative has the weight once.
    """

    def evaluate(self, y: Array, targets: Posterior, weights: Array) -> tuple[Array, list[Tally]]:
        error = _weighted_error(y, targets, weights, _places(y, targets))
        return error, [Tally((row_dot(error, error),), partial(self._count, weights))]

    def _count(self, weights: Array, squares: Array) -> None:
        frames = int(np.float32(weights.sum(dtype=np.float64)))
        self._add(0.5 * float(squares.astype(np.float64) @ weights), frames)

    def reports(self) -> list[str]:
        average = _share(self.total, self.frames)
        return [
            f"AvgLoss: {average:g} (Mse), [RMS {math.sqrt(average / self.dim):g}, "
            f"frames {self.frames:g}]\n{self._progress()}\n"
        ]


class Task(NamedTuple):
    loss: _Simple
    weight: float


class MultiTask(Loss):
    """A weighted loss for each block of outputs, over the frames with a target in that block."""

    def __init__(self, tasks: list[Task]) -> None:
        self.tasks = tasks

    def evaluate(self, y: Array, targets: Posterior, weights: Array) -> tuple[Array, list[Tally]]:
        dy, tallies, start = empty(y, *y.shape), [], 0
        for loss, weight in self.tasks:
            end = start + loss.dim
            inside = (targets.labels >= start) & (targets.labels < end)
            counts = np.bincount(targets.frames[inside], minlength=len(y))
            own = Posterior(counts, targets.labels[inside] - start, targets.weights[inside])
            part, more = loss.evaluate(y[:, start:end], own, weights * (counts > 0))
            dy[:, start:end] = weight * part
            tallies += more
            start = end
        return dy, tallies

    @property
    def average(self) -> float:
        return sum(weight * loss.average for loss, weight in self.tasks)

    def reports(self) -> list[str]:
        parts = (f"Loss {n}, {loss.reports()[-1]}\n" for n, (loss, _) in enumerate(self.tasks, 1))
        return [
            f"MultiTaskLoss, with {len(self.tasks)} parallel loss functions.\n{''.join(parts)}"
            f"Loss (OVERALL), AvgLoss: {self.average:g} (MultiTaskLoss), "
            f"weights {''.join(f'{weight:g} ' for _, weight in self.tasks)}, "
            f"values {''.join(f'{loss.average:g} ' for loss, _ in self.tasks)}\n"
        ]


_SIMPLE: dict[str, type[_Simple]] = {"xent": Xent, "mse": Mse}


def make_loss(description: str, dim: int, report_frames: int = 0) -> Loss:
    """`xent`, `mse`, or `multitask` followed by `,KIND,DIM,WEIGHT` for each block of outputs."""
    name, *words = description.replace(":", ",").split(",")
    with located(f"objective function {description}"):
        if name != "multitask":
            if description not in _SIMPLE:
                raise unknown("loss", description, [*_SIMPLE, "multitask"])
            return _SIMPLE[name](dim, report_frames)
        require(words and len(words) % 3 == 0, "write multitask,KIND,DIM,WEIGHT,KIND,DIM,WEIGHT...")
        kinds, dims = words[0::3], list(map(parse_int, words[1::3]))
        weights = list(map(parse_float, words[2::3]))
        if strangers := set(kinds) - _SIMPLE.keys():
            raise unknown("loss", min(strangers), _SIMPLE)
        require(min(dims) > 0 and all(w >= 0 for w in weights), "sizes and weights are positive")
        require(sum(dims) == dim, f"the blocks add up to {sum(dims)}, but there are {dim} outputs")
        blocks = zip(kinds, dims, weights, strict=True)
        return MultiTask([Task(_SIMPLE[kind](n, report_frames), w) for kind, n, w in blocks])
