"""A network's objective and accuracy on some minibatches."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import CPU, Array, Device
from pykaldi_nnet.nnet3.execution.executor import ComputeOptions
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.training.engine import Engine, EngineOptions
from pykaldi_nnet.nnet3.training.minibatches import Minibatch
from pykaldi_nnet.nnet3.training.objectives import FrameTargets, Score, class_accuracy

# Kaldi's log parser knows these lines by the place that they come from.
_ORIGIN = {"origin": "PrintTotalStats():nnet-diagnostics.cc:1"}


@dataclass(frozen=True)
class DiagnosticOptions:
    engine: EngineOptions = field(default_factory=EngineOptions)
    compute_accuracy: Annotated[bool, "Also report how often the best class is right"] = True
    compute_per_dim_accuracy: Annotated[bool, "Also report the accuracy on each class"] = False
    debug_computation: Annotated[bool, "The same as --computation.debug"] = False


@dataclass
class Diagnosis:
    """By output: the objective, and the two rows of `class_accuracy`."""

    scores: dict[str, Score] = field(default_factory=dict)
    accuracies: dict[str, Array] = field(default_factory=dict)

    @property
    def overall(self) -> Score:
        return functools.reduce(Score.plus, self.scores.values(), Score())

    def count_accuracy(self, objective: FrameTargets, outputs: dict[str, Array]) -> None:
        for name, targets in objective.targets.items():
            counts = class_accuracy(targets, outputs[name])
            self.accuracies[name] = counts + self.accuracies.get(name, 0)


class Evaluator:
    """`nnet` must be on `device`. With `gradient`, the objective's gradient is added to that."""

    def __init__(
        self,
        nnet: Nnet,
        device: Device = CPU,
        options: DiagnosticOptions | None = None,
        *,
        gradient: Nnet | None = None,
        store_stats: bool = False,
    ) -> None:
        self._nnet, self._options = nnet, (options := options or DiagnosticOptions())
        engine = options.engine
        if options.debug_computation:
            engine = EngineOptions(engine.optimization, engine.compiler, ComputeOptions(debug=True))
        self._engine = Engine(nnet, device, engine, update=gradient, store_stats=store_stats)

    def measure(self, minibatches: Iterable[Minibatch[FrameTargets]]) -> Diagnosis:
        result = Diagnosis()
        for minibatch in minibatches:
            count = functools.partial(result.count_accuracy, minibatch.objective)
            scores = self._engine.run(minibatch, count if self._options.compute_accuracy else None)
            for name, score in scores.items():
                result.scores[name] = score.plus(result.scores.get(name, Score()))
        return result

    def report(self, diagnosis: Diagnosis) -> None:
        """Log the results, or refuse if an objective is not finite."""
        for name, score in diagnosis.scores.items():
            require(
                math.isfinite(score.total),
                f"the objective of {name} is {score.total} on finite data: the model has diverged",
            )
            kind = "log-likelihood" if self._nnet.objective(name) == "linear" else "objective"
            _log_result(kind, name, f"{score.average:g}", score.weight)
        for name, (right, weights) in diagnosis.accuracies.items():
            score = Score(float(right.sum()), float(weights.sum()))
            _log_result("accuracy", name, f"{score.average:g}", score.weight)
            if self._options.compute_per_dim_accuracy:
                shares = np.divide(
                    right, weights, out=np.full(len(right), -1.0), where=weights != 0
                )
                vector = f" [ {' '.join(f'{share:g}' for share in shares)} ]\n"
                _log_result("per-dim accuracy vector", name, vector, score.weight)


def _log_result(kind: str, output: str, value: str, weight: float) -> None:
    log.info(
        "Overall %s for '%s' is %s per frame, over %g frames.",
        *(kind, output, value, weight),
        extra=_ORIGIN,
    )
