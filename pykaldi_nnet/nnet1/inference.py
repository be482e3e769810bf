"""Running a network over many utterances, batched so that its products are large."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import GPU_BATCH_FRAMES, Array, all_finite, empty, namespace
from pykaldi_nnet.matrix.fusion import fused
from pykaldi_nnet.matrix.transfers import fetch_checked
from pykaldi_nnet.nnet1.component import Reach
from pykaldi_nnet.nnet1.components.activations import Softmax
from pykaldi_nnet.nnet1.frontend import FrontEnd
from pykaldi_nnet.nnet1.losses import LOG_FLOOR
from pykaldi_nnet.nnet1.network import Nnet
from pykaldi_nnet.nnet1.streams import Streams
from pykaldi_nnet.threads import parallel_map

Utterances = list[tuple[str, Array]]

_CPU_ROWS = 1024
_RECURRENT_FACTOR = 8  # a time loop needs many streams before its products are efficient
_MAX_STREAMS = 64


def _by_frame(nnet: Nnet, parts: list[Array], gpu_rows: int) -> list[Array]:
    xp = namespace(parts[0])
    x = xp.concatenate(parts) if len(parts) > 1 else parts[0]
    height = _CPU_ROWS if xp is np else gpu_rows
    if len(x) <= height:
        y = nnet.forward(x)
    else:
        y = empty(x, len(x), nnet.output_dim)
        pieces = [slice(start, start + height) for start in range(0, len(x), height)]
        outputs = (parallel_map if xp is np else map)(nnet.forward, (x[rows] for rows in pieces))
        for rows, output in zip(pieces, outputs, strict=True):
            y[rows] = output
    return list(xp.split(y, np.cumsum([len(part) for part in parts[:-1]], dtype=int).tolist()))


def _by_stream(nnet: Nnet, parts: list[Array]) -> list[Array]:
    streams = Streams([len(part) for part in parts])
    return streams.separate(nnet.forward(streams.interleave(parts), streams))


def _by_matrix(nnet: Nnet, parts: list[Array]) -> list[Array]:
    return [nnet.forward(part) for part in parts]


def forward_many(
    nnet: Nnet, utterances: list[Array], gpu_rows: int = GPU_BATCH_FRAMES
) -> list[Array]:
    """`nnet.forward` of each utterance, with each run of components batched as it allows."""
    by_frame = partial(_by_frame, gpu_rows=gpu_rows)
    runners: Any = {Reach.FRAME: by_frame, Reach.STREAM: _by_stream, Reach.MATRIX: _by_matrix}
    for reach, run in groupby(nnet, lambda component: component.reach):
        utterances = runners[reach](Nnet(run), utterances)
    return utterances


def log_priors(counts: Array, floor: float = 1e-10) -> Array:
    """Of class counts. A class rarer than `floor` gets one so large that no decoder picks it."""
    require(
        all_finite(counts) and counts.min(initial=0) >= 0 and counts.sum() > 0,
        "class frame counts must be finite, not negative, and not all zero",
    )
    shares = counts / counts.sum()
    log.info("Floored %d pdf-priors, which disables them in decoding", (shares < floor).sum())
    priors: Array = np.log(shares + LOG_FLOOR)
    priors[shares < floor] = np.sqrt(np.finfo(np.float32).max)
    return priors


@fused
def _floored_log(y: Any) -> Any:
    return np.log(y + LOG_FLOOR)


def _groups(entries: Iterable[tuple[str, Array]], rows: int, padded: bool) -> Iterator[Utterances]:
    group: Utterances = []
    total = longest = 0
    for key, features in entries:
        if not features.size:
            log.warning("%s, no frames; skipping it", key)
            continue
        total, longest = total + len(features), max(longest, len(features))
        size = longest * (len(group) + 1) if padded else total
        if group and (size > rows or (padded and len(group) == _MAX_STREAMS)):
            yield group
            group, total, longest = [], len(features), len(features)
        group.append((key, features))
    if group:
        yield group


def forward_table(
    nnet: Nnet,
    front_end: FrontEnd,
    entries: Iterable[tuple[str, Array]],
    apply_log: bool = False,
    offsets: Array | None = None,
    on_host: bool = True,
) -> Iterator[tuple[str, Array]]:
    """Each utterance's output, or its logarithm, plus `offsets`, in order."""
    device = front_end.device
    shift = None if offsets is None else device.put(offsets.astype(np.float32))

    def finish(key: str, y: Array) -> Array:
        if apply_log:
            if not isinstance(nnet.components[-1], Softmax):
                require(not y.min() < 0, f"--apply-log meets negative outputs for utterance {key}")
                if y.max() > 1:
                    log.warning(
                        "%s, taking the logarithm of outputs that are not probabilities", key
                    )
            y = _floored_log(y)
        return y if shift is None else y + shift

    def run(group: Utterances) -> Utterances:
        keys, inputs = [key for key, _ in group], [front_end(*entry) for entry in group]
        outputs = map(finish, keys, forward_many(nnet, inputs, device.batch_frames))
        results = []
        for key, (y, finite) in zip(keys, fetch_checked(outputs, on_host), strict=True):
            require(finite, f"the network's output for utterance {key} has NaN or infinity")
            results.append((key, y))
        return results

    recurrent = any(component.reach is Reach.STREAM for component in nnet)
    rows = _CPU_ROWS * (_RECURRENT_FACTOR if recurrent else 1)
    rows = device.batch_frames if device.is_gpu else rows

    def alone(group: Utterances) -> bool:
        """A long recording is shared among the cores, so that only one is in memory."""
        return device.is_gpu or len(group[0][1]) > _RECURRENT_FACTOR * _CPU_ROWS

    for one_by_one, groups in groupby(_groups(entries, rows, padded=recurrent), alone):
        for results in (map if one_by_one else parallel_map)(run, groups):
            yield from results
