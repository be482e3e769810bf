"""One pass over the data. The trainers differ only in the minibatches that they feed it."""

import logging
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import numpy as np

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.logs import log, verbosity
from pykaldi_nnet.matrix.transfers import fetch
from pykaldi_nnet.nnet1.component import Trace
from pykaldi_nnet.nnet1.corpus import Frames
from pykaldi_nnet.nnet1.diagnostics import minibatch_reports
from pykaldi_nnet.nnet1.losses import Loss, NotFiniteError, Tally
from pykaldi_nnet.nnet1.network import Nnet
from pykaldi_nnet.nnet1.passes import Passes
from pykaldi_nnet.nnet1.sgd import Sgd

_VERBOSE_REPORT_FRAMES = 25_000
_UNSETTLED = 32  # tallies that may wait on a GPU


class Steps:
    """Trains on one minibatch after another. Dropout needs `rng`.

    On a GPU the loss's totals lag, and divergence is noticed late, until `settle` is called.
    """

    def __init__(self, nnet: Nnet, rng: Any = None) -> None:
        self._passes, self._trained = Passes(nnet, rng), False
        self._waiting: list[tuple[Tally, str, bool]] = []

    def take(self, batch: Frames, loss: Loss, sgd: Sgd | None) -> list[Trace]:
        """With no `sgd`, only evaluate. The next step may overwrite the traces."""
        y, traces = self._passes.forward(batch.x, batch.streams, sgd)
        dy, tallies = loss.evaluate(y, batch.targets, batch.weights)
        self._waiting += ((tally, batch.source, self._trained) for tally in tallies)
        if isinstance(y, np.ndarray) or len(self._waiting) >= _UNSETTLED:
            self.settle()
        if sgd:
            self._passes.backward(dy, traces, sgd)
            self._trained = True
        return traces

    def settle(self) -> None:
        waiting, self._waiting = self._waiting, []
        fetched = iter(fetch([array for tally, _, _ in waiting for array in tally.arrays]))
        for tally, source, trained in waiting:
            try:
                tally.add(*islice(fetched, len(tally.arrays)))
            except NotFiniteError as error:
                if trained:
                    raise _diverged(source, error) from None
                raise NnetError(f"{error} for {source}: the network overflows on it") from None


def run_epoch(
    nnet: Nnet,
    minibatches: Iterable[Frames],
    loss: Loss,
    sgd: Sgd | None,
    rng: Any = None,
    advance: Callable[[int], None] = lambda _: None,
) -> int:
    """Train, or with no `sgd` only evaluate; return the number of frames. Dropout needs `rng`."""
    steps, frames, source = Steps(nnet, rng), 0, ""
    traces: list[Trace] = []

    def report(level: int) -> None:
        if log.isEnabledFor(level):
            log.log(level, "### After %d frames,", frames)
            for text in minibatch_reports(nnet, traces, backward=sgd is not None):
                log.log(level, "%s", text)

    for batch in minibatches:
        traces = []  # frees the last minibatch's arrays for this one
        traces = steps.take(batch, loss, sgd)
        size, source = (
            int(batch.streams.lengths.sum()) if batch.streams else len(batch),
            batch.source,
        )
        if frames == 0:
            steps.settle()
            report(logging.INFO)
        elif frames // _VERBOSE_REPORT_FRAMES != (frames + size) // _VERBOSE_REPORT_FRAMES:
            report(verbosity(2))
        frames += size
        advance(size)
    if frames:
        steps.settle()
        try:
            nnet.check_finite()
        except NnetError as error:
            raise _diverged(source, error) from None
        report(logging.INFO)
    return frames


def _diverged(source: str, sign: NnetError) -> NnetError:
    return NnetError(
        f"training diverged at {source}: {sign}, though the features are finite; lower --learn-rate"
    )
