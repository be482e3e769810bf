"""One pass over the data. The trainers differ only in the minibatches that they feed it."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.logs import log, verbosity
from pykaldi_nnet.nnet1.component import Trace
from pykaldi_nnet.nnet1.corpus import Frames
from pykaldi_nnet.nnet1.diagnostics import minibatch_reports
from pykaldi_nnet.nnet1.losses import Loss, NotFiniteError
from pykaldi_nnet.nnet1.network import Nnet
from pykaldi_nnet.nnet1.sgd import Sgd

_VERBOSE_REPORT_FRAMES = 25_000


def run_epoch(
    nnet: Nnet,
    minibatches: Iterable[Frames],
    loss: Loss,
    sgd: Sgd | None,
    rng: Any = None,
    advance: Callable[[int], None] = lambda _: None,
) -> int:
    """Train, or with no `sgd` only evaluate; return the number of frames. Dropout needs `rng`."""
    frames, source = 0, ""
    traces: list[Trace] = []

    def report(level: int) -> None:
        if log.isEnabledFor(level):
            log.log(level, "### After %d frames,", frames)
            for text in minibatch_reports(nnet, traces, backward=sgd is not None):
                log.log(level, "%s", text)

    for batch in minibatches:
        traces.clear()  # frees the last minibatch's arrays for this one
        traces += _step(nnet, batch, loss, sgd, rng, trained=frames > 0)
        size, source = (
            int(batch.streams.lengths.sum()) if batch.streams else len(batch),
            batch.source,
        )
        if frames == 0:
            report(logging.INFO)
        elif frames // _VERBOSE_REPORT_FRAMES != (frames + size) // _VERBOSE_REPORT_FRAMES:
            report(verbosity(2))
        frames += size
        advance(size)
    if frames:
        try:
            nnet.check_finite()
        except NnetError as error:
            raise _diverged(source, error) from None
        report(logging.INFO)
    return frames


def _step(
    nnet: Nnet, batch: Frames, loss: Loss, sgd: Sgd | None, rng: Any, trained: bool
) -> list[Trace]:
    y, traces = nnet.propagate(batch.x, batch.streams, rng)
    try:
        dy = loss.evaluate(y, batch.targets, batch.weights)
    except NotFiniteError as error:
        if sgd and trained:
            raise _diverged(batch.source, error) from None
        raise NnetError(f"{error} for {batch.source}: the network overflows on it") from None
    if sgd:
        nnet.backpropagate(dy, traces, sgd)
    return traces


def _diverged(source: str, sign: NnetError) -> NnetError:
    return NnetError(
        f"training diverged at {source}: {sign}, though the features are finite; lower --learn-rate"
    )
