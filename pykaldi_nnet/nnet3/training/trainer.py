"""Stochastic gradient ascent, one minibatch at a time."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.errors import NnetError, require
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import CPU, Device, seeded
from pykaldi_nnet.nnet3 import operations
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.training.engine import Engine, EngineOptions, zeroed_copy
from pykaldi_nnet.nnet3.training.minibatches import Minibatch
from pykaldi_nnet.nnet3.training.objectives import Objective, Score
from pykaldi_nnet.nnet3.training.updates import MaxChange, add_l2_term, constrain_orthonormal


@dataclass(frozen=True)
class TrainerOptions:
    engine: EngineOptions = field(default_factory=EngineOptions)
    srand: Annotated[int, "Seed of dropout, self-repair and the other random choices"] = 0
    max_param_change: Annotated[
        float, "Limit on the norm of a minibatch's whole change; 0: none", AtLeast(0)
    ] = 2.0
    momentum: Annotated[
        float, "Share of a change that carries over; the total step stays the same", AtLeast(0)
    ] = 0.0
    l2_regularize_factor: Annotated[float, "Scales each component's l2-regularize"] = 1.0
    backstitch_training_scale: Annotated[
        float, "First step this far backwards, then measure the gradient there", AtLeast(0)
    ] = 0.0
    backstitch_training_interval: Annotated[
        int, "Use backstitch on one minibatch in this many", AtLeast(1)
    ] = 1
    batchnorm_stats_scale: Annotated[
        float, "Share of the batch-norm statistics kept after each minibatch", AtLeast(0)
    ] = 0.8
    store_component_stats: Annotated[
        bool, "Gather the statistics of nonlinearities and batch normalisation"
    ] = True
    zero_component_stats: Annotated[bool, "Clear the model's statistics first"] = True
    print_interval: Annotated[int, "Log the objective after this many minibatches", AtLeast(1)] = (
        100
    )

    def __post_init__(self) -> None:
        require(self.momentum < 1, "--momentum must be below 1")
        require(self.batchnorm_stats_scale <= 1, "--batchnorm-stats-scale must be at most 1")
        require(
            not (self.momentum and self.backstitch_training_scale),
            "--momentum and --backstitch-training-scale cannot be combined",
        )


@dataclass
class _History:
    """One output's objective: overall, and in the current run of minibatches."""

    overall: Score = field(default_factory=Score)
    recent: Score = field(default_factory=Score)
    recent_start: int = 0

    def add(self, name: str, score: Score, minibatch: int, interval: int) -> None:
        if (start := minibatch - minibatch % interval) != self.recent_start:
            if self.recent.weight:
                log.info(
                    "Average objective function for '%s' for minibatches %d-%d "
                    "is %g over %g frames.",
                    *(name, self.recent_start, start - 1, self.recent.average, self.recent.weight),
                )
            self.recent, self.recent_start = Score(), start
        self.overall, self.recent = self.overall.plus(score), self.recent.plus(score)


class Trainer:
    """Changes `nnet`, which must be on `device`, in place."""

    def __init__(
        self, nnet: Nnet, options: TrainerOptions | None = None, device: Device = CPU
    ) -> None:
        self.nnet, self.options = nnet, (options := options or TrainerOptions())
        if options.zero_component_stats:
            operations.zero_stats(nnet)
        self._delta = zeroed_copy(nnet)
        self.engine = Engine(
            nnet,
            device,
            options.engine,
            update=self._delta,
            store_stats=options.store_component_stats,
            seed=options.srand,
        )
        self._max_change = MaxChange(options.max_param_change)
        self._rng = seeded(options.srand + 2)
        self._backstitch_phase = self._rng.integers(options.backstitch_training_interval)
        self._histories: defaultdict[str, _History] = defaultdict(_History)
        self._done = 0

    def set_learning_rate(self, rate: float) -> None:
        """For the coming minibatches. It must not change to zero or from it after the first."""
        for nnet in self.nnet, self._delta:
            operations.set_learning_rate(nnet, rate)

    def train(self, minibatch: Minibatch[Objective]) -> None:
        options = self.options
        turn = self._done % options.backstitch_training_interval == self._backstitch_phase
        if options.backstitch_training_scale and turn:
            self._backstitch(minibatch, options.backstitch_training_scale)
        else:
            self._step(minibatch, 1 - options.momentum)
            constrain_orthonormal(self.nnet, self._rng)
        for component in operations.batchnorms(self.nnet):
            component.scale(options.batchnorm_stats_scale)
        self._done += 1

    def _backstitch(self, minibatch: Minibatch[Objective], alpha: float) -> None:
        """A small step the wrong way, then a larger one from there, with the same masks."""
        seed = int(self._rng.integers(2**31))
        operations.freeze_natural_gradient(self._delta, True)
        self.engine.executor.seed(seed)
        self._step(minibatch, -alpha, slack=alpha, l2_share=0.0)
        constrain_orthonormal(self.nnet, self._rng)
        operations.freeze_natural_gradient(self._delta, False)
        self.engine.executor.seed(seed)
        self._step(minibatch, 1 + alpha, 1 + alpha, 1 / (1 + alpha), suffix="_backstitch")

    def _step(
        self,
        minibatch: Minibatch[Objective],
        scale: float,
        slack: float = 1.0,
        l2_share: float = 1.0,
        suffix: str = "",
    ) -> None:
        options, scores = self.options, self.engine.run(minibatch)
        l2_weight = l2_share * options.l2_regularize_factor * minibatch.sequences
        add_l2_term(self._delta, self.nnet, l2_weight)
        try:
            for name, score in scores.items():
                require(math.isfinite(score.total), f"the objective of {name} is {score.total}")
            self._max_change.apply(self.nnet, self._delta, scale, slack)
        except NnetError as error:
            raise NnetError(
                f"training diverged at example {minibatch.key} (minibatch {self._done + 1}), whose "
                f"data are finite: {error}; lower the learning rate or --max-param-change"
            ) from None
        operations.scale(self._delta, options.momentum)
        for name, score in scores.items():
            history = self._histories[name + suffix]
            history.add(name + suffix, score, self._done, options.print_interval)

    @property
    def scores(self) -> dict[str, Score]:
        """Of each output, over all minibatches so far."""
        return {name: self._histories[name].overall for name in sorted(self._histories)}

    def report(self) -> None:
        """Log the totals. Kaldi's scripts choose models by these lines."""
        for name, score in self.scores.items():
            log.info(
                "Overall average objective function for '%s' is %g over %g frames.",
                *(name, score.average, score.weight),
            )
            log.info(
                "[this line is to be parsed by a script:] log-prob-per-frame=%g", score.average
            )
        self._max_change.report()
