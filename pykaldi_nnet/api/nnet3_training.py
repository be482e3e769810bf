"""The steps of nnet3-train, on minibatches that are made from arrays."""

from typing import Any

import numpy as np

from pykaldi_nnet.api.training import Batch, TrainingOptions
from pykaldi_nnet.matrix.device import Array, Device, beside
from pykaldi_nnet.nnet3.compiler.context import simple_context
from pykaldi_nnet.nnet3.indexes import make_indexes
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.training.minibatches import Minibatch
from pykaldi_nnet.nnet3.training.objectives import FrameTargets, Score
from pykaldi_nnet.nnet3.training.trainer import Trainer, TrainerOptions


def _counted(lengths: Array) -> tuple[Array, Array]:
    """For sequences laid end to end: each row's sequence, and its place in that."""
    sequences = np.repeat(np.arange(len(lengths)), lengths)
    return sequences, np.arange(len(sequences)) - (np.cumsum(lengths) - lengths)[sequences]


class Nnet3Learner:
    def __init__(self, nnet: Nnet, options: TrainingOptions) -> None:
        settings: dict[str, Any] = dict(options)
        self._nnet, self._context = nnet, simple_context(nnet)
        self._subsampling = settings.pop("frame_subsampling_factor", 1)
        self._options = TrainerOptions(srand=settings.pop("seed", 0), **settings)

    def start(self, device: Device) -> None:
        self._trainer = Trainer(self._nnet.to(device), self._options, device)
        self._rate, self._steps = 0.0, 0

    def _minibatch(self, batch: Batch) -> Minibatch[FrameTargets]:
        """As in examples, the first and last frames repeat where the context falls short."""
        left, right = np.maximum(self._context, batch.context)
        n, t = _counted(batch.lengths - sum(batch.context) + left + right)
        frames = (t - left + batch.context[0]).clip(0, batch.lengths[n] - 1)
        rows = (np.cumsum(batch.lengths) - batch.lengths)[n] + frames
        inputs = {"input": make_indexes(n, t - left)}
        features = {"input": batch.features.take(beside(batch.features, rows), axis=0)}
        if batch.ivectors is not None:
            inputs["ivector"] = make_indexes(np.arange(len(batch.lengths)), 0)
            features["ivector"] = batch.ivectors
        n, t = _counted(batch.outputs)
        outputs = {"output": make_indexes(n, t * self._subsampling)}
        targets = FrameTargets(
            {"output": batch.targets}, {"output": self._nnet.objective("output")}
        )
        return Minibatch(f"step {self._steps + 1}", inputs, features, outputs, targets)

    def step(self, batch: Batch, learning_rate: float) -> float:
        trainer = self._trainer
        if learning_rate != self._rate:
            trainer.set_learning_rate(learning_rate)
            self._rate = learning_rate
        before = trainer.scores.get("output", Score())
        trainer.train(self._minibatch(batch))
        self._steps += 1
        after = trainer.scores["output"]
        weight = after.weight - before.weight
        return (before.total - after.total) / weight if weight else 0.0
