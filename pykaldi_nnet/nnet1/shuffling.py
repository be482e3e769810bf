"""Minibatches of single frames, shuffled across utterances."""

from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Annotated, Protocol, Self, TypeVar

import numpy as np

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.errors import require
from pykaldi_nnet.io.posterior import Posterior
from pykaldi_nnet.matrix.device import Array, namespace, seeded
from pykaldi_nnet.nnet1.corpus import Frames


class _Rows(Sized, Protocol):
    def __getitem__(self, rows: Array, /) -> Self: ...


Rows = TypeVar("Rows", bound=_Rows)


@dataclass(frozen=True)
class Shuffling:
    randomizer_size: Annotated[int, "Frames that are shuffled together", AtLeast(1)] = 32768
    randomizer_seed: Annotated[int, "Seed of the shuffling and of all other random draws"] = 777
    minibatch_size: Annotated[int, "Frames in a minibatch", AtLeast(1)] = 256


def shuffled(
    parts: Iterable[Rows],
    join: Callable[[list[Rows]], Rows],
    options: Shuffling,
    randomize: bool = True,
) -> Iterator[Rows]:
    """Fill a pool, deal minibatches from it, and carry the remainder over; the last is dropped."""
    rng, size = seeded(options.randomizer_seed), options.minibatch_size
    source = iter(parts)
    waiting: list[Rows] = []
    count = dealt = 0
    while True:
        for part in source:
            waiting.append(part)
            count += len(part)
            if count > options.randomizer_size and count >= size:
                break
        if count < size:
            require(
                dealt or not count,
                f"there are {count} frames, fewer than a minibatch; lower --minibatch-size={size}",
            )
            return
        pool, waiting = join(waiting), []
        order = rng.permutation(count) if randomize else np.arange(count)
        dealt, count = count - count % size, count % size
        for start in range(0, dealt, size):
            yield pool[order[start : start + size]]
        waiting.append(pool[order[dealt:]])
        del pool


def _join(parts: list[Frames]) -> Frames:
    return Frames(
        f"frames shuffled from the utterances up to {parts[-1].source.split()[-1]}",
        namespace(parts[0].x).concatenate([part.x for part in parts]),
        Posterior.concatenate([part.targets for part in parts]),
        np.concatenate([part.weights for part in parts]),
    )


def frame_minibatches(
    utterances: Iterable[Frames], options: Shuffling, randomize: bool = True
) -> Iterator[Frames]:
    """Frames of weight zero are left out."""
    kept = (u if u.weights.all() else u[np.flatnonzero(u.weights)] for u in utterances)
    return shuffled(kept, _join, options, randomize)
