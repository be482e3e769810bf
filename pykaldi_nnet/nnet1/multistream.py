"""Minibatches of several utterances side by side, for recurrent networks."""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.posterior import Posterior
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.nnet1.corpus import Corpus, Frames
from pykaldi_nnet.nnet1.streams import Streams

_POOL_BYTES = 3 << 30


def interleave(parts: list[Frames], streams: Streams, frames: int = 0) -> Frames:
    """Padding has no targets and no weight."""
    nothing = Posterior(np.zeros(1, np.intp), np.zeros(0, np.int32), np.zeros(0, np.float32))
    targets = Posterior.concatenate([nothing, *(part.targets for part in parts)])
    numbers = np.split(np.arange(1, len(targets)), np.cumsum(streams.lengths[:-1]))
    return Frames(
        ", ".join(part.source for part in parts),
        streams.interleave([part.x for part in parts], frames),
        targets[streams.interleave(numbers, frames)],
        streams.interleave([part.weights for part in parts], frames),
        streams,
    )


def truncated_minibatches(
    utterances: Iterable[Frames], num_streams: int, frames: int
) -> Iterator[Frames]:
    """The next `frames` frames of each stream, until one of them has no utterance to go on with."""
    source = iter(utterances)
    current = list(islice(source, num_streams))
    require(
        len(current) in (0, num_streams),
        f"there are {len(current)} utterances, fewer than the streams; "
        f"lower --num-streams={num_streams}",
    )
    starts, streams = [0] * num_streams, None
    while current:
        parts = [u[start : start + frames] for u, start in zip(current, starts, strict=True)]
        streams = Streams([len(part) for part in parts], streams, np.array(starts) > 0)
        yield interleave(parts, streams, frames)
        for stream in range(num_streams):
            starts[stream] += frames
            if starts[stream] >= len(current[stream]):
                if (following := next(source, None)) is None:
                    log.info("A stream has run dry; what is left of the others is not used")
                    return
                current[stream], starts[stream] = following, 0


def _c_library_rand() -> Iterator[int]:
    """The numbers of glibc's unseeded `rand`, with which Kaldi draws its minibatches."""
    state = deque((pow(16807, n % 31, 2**31 - 1) for n in range(3, 34)), maxlen=31)
    for drawn in range(2**63):
        state.append((state[0] + state[-3]) % 2**32)
        if drawn >= 310:
            yield state[-1] >> 1


class _LengthPool:
    """Features read ahead and filed by length, so that a minibatch needs little padding."""

    def __init__(self, entries: Iterator[tuple[str, Array]]) -> None:
        self._entries = entries
        self._by_length: dict[int, deque[tuple[str, Array]]] = {}
        self._lengths: list[int] = []
        self._bytes = self._count = 0
        self._random = _c_library_rand()

    def __len__(self) -> int:
        """How many utterances are at hand, after reading on if there is room."""
        if self._bytes < _POOL_BYTES // 2 or self._count < 2:
            for key, features in self._entries:
                if len(features) not in self._by_length:
                    insort(self._lengths, len(features))
                self._by_length.setdefault(len(features), deque()).append((key, features))
                self._bytes, self._count = self._bytes + features.nbytes, self._count + 1
                if self._bytes > _POOL_BYTES and self._count > 1:
                    break
        return self._count

    def draw_length(self) -> int:
        """A length, about in proportion to the frames that have it."""
        longest = max(self._lengths[-1], 1)
        tickets = np.cumsum([-(-n * len(self._by_length[n]) // longest) for n in self._lengths])
        ticket = next(self._random) % max(tickets[-1], 1)
        return self._lengths[min(int((tickets <= ticket).sum()), len(tickets) - 1)]

    def take(self, length: int) -> tuple[str, Array]:
        """The shortest utterance of at least `length` frames, or else the longest."""
        place = min(bisect_left(self._lengths, length), len(self._lengths) - 1)
        found = self._by_length[self._lengths[place]]
        key, features = found.popleft()
        if not found:
            del self._by_length[self._lengths.pop(place)]
        self._bytes, self._count = self._bytes - features.nbytes, self._count - 1
        return key, features


def whole_utterance_minibatches(
    corpus: Corpus, num_streams: int, max_frames: float
) -> Iterator[Frames]:
    """Up to `num_streams` utterances of like length, in about `max_frames` padded frames.

    The minibatches are Kaldi's, so that results compare. That includes leaving out the one
    utterance that remains at the end, unless there is no other.
    """
    pool = _LengthPool(corpus.entries)

    def more() -> bool:
        return len(pool) > (1 if corpus.done else 0)

    while more():
        length = pool.draw_length()
        parts: list[Frames] = []
        longest = 0
        while len(parts) < num_streams and longest * (len(parts) + 1) <= max_frames and more():
            if utterance := corpus.pair(*pool.take(length)):
                parts.append(utterance)
                longest = max(longest, len(utterance))
        if parts:
            yield interleave(parts, Streams([len(part) for part in parts]))
    if len(pool):
        log.info("%s is drawn last and, as in Kaldi, not used", pool.take(0)[0])
