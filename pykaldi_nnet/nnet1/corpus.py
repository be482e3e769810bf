"""Training data: each utterance's features paired with its targets and weights."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np

from pykaldi_nnet.errors import NnetError, require
from pykaldi_nnet.io.arrays import MATRIX, VECTOR
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.entries import FLOAT_ENTRY
from pykaldi_nnet.io.posterior import POSTERIOR, Posterior
from pykaldi_nnet.io.tables import RandomAccessTable, read_table
from pykaldi_nnet.logs import log, verbosity
from pykaldi_nnet.matrix.device import Array, all_finite, beside
from pykaldi_nnet.nnet1.frontend import FrontEnd
from pykaldi_nnet.nnet1.streams import Streams

T = TypeVar("T")


@dataclass(frozen=True)
class Frames:
    """An utterance or a minibatch: network input on the device, the rest on the host."""

    source: str
    """Which utterances these are, for messages."""
    x: Array
    targets: Posterior
    weights: Array
    streams: Streams | None = None

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | Array) -> "Frames":
        x = self.x[rows] if isinstance(rows, slice) else self.x.take(beside(self.x, rows), axis=0)
        return replace(self, x=x, targets=self.targets[rows], weights=self.weights[rows])


@dataclass
class Corpus:
    """Inside a `with` block, pairs and checks utterances, and counts those that it skips."""

    features: str
    targets: str
    front_end: FrontEnd
    output_dim: int
    frame_weights: str = ""
    utt_weights: str = ""
    length_tolerance: int = 5
    max_frames: float = float("inf")
    rng: Any = None
    """For dropout in the feature transform."""

    def __enter__(self) -> Self:
        self.done = self.without_targets = self.other_errors = 0
        with ExitStack() as stack:

            def table(rspecifier: str, codec: Codec[T]) -> RandomAccessTable[T]:
                return stack.enter_context(RandomAccessTable(rspecifier, codec))

            self._targets = table(self.targets, POSTERIOR)
            self._frame_weights = table(self.frame_weights, VECTOR) if self.frame_weights else None
            self._utt_weights = table(self.utt_weights, FLOAT_ENTRY) if self.utt_weights else None
            self.entries: Generator[tuple[str, Array], None, None] = stack.enter_context(
                closing(read_table(self.features, MATRIX))
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def __iter__(self) -> Iterator[Frames]:
        return filter(None, (self.pair(key, features) for key, features in self.entries))

    def _skip(self, key: str, reason: str) -> None:
        log.warning("%s, %s; skipping it", key, reason)
        self.other_errors += 1

    def _weights(self, key: str, frames: int) -> Array | None:
        weights = self._frame_weights.get(key) if self._frame_weights else np.ones(frames, "f")
        scale = self._utt_weights.get(key) if self._utt_weights else 1.0
        if weights is None or scale is None:
            self._skip(
                key, f"missing per-{'frame weights' if weights is None else 'utterance weight'}"
            )
            return None
        scaled: Array = weights * scale
        require(
            scale >= 0 and all_finite(scaled) and weights.min(initial=0) >= 0,
            f"utterance {key} has a negative, NaN or infinite weight",
        )
        return scaled

    def pair(self, key: str, features: Array) -> Frames | None:
        """The utterance ready for training, or None if it is skipped."""
        log.log(verbosity(3), "Reading %s", key)
        if (targets := self._targets.get(key)) is None:
            log.warning("%s, missing targets", key)
            self.without_targets += 1
            return None
        if (weights := self._weights(key, len(features))) is None:
            return None
        lengths = len(features), len(targets), len(weights)
        frames = min(lengths)
        if len(features) > self.max_frames:
            self._skip(key, f"{len(features)} frames is more than --max-frames={self.max_frames:g}")
        elif max(lengths) - frames >= max(self.length_tolerance, 1):
            also = f", weights {len(weights)}" if self._frame_weights else ""
            self._skip(
                key, f"length mismatch: features {len(features)}, targets {len(targets)}{also}"
            )
        elif frames == 0:
            self._skip(key, "no frames")
        else:
            targets = (targets[:frames] if len(targets) > frames else targets).merged()
            self._check(key, targets)
            self.done += 1
            x = self.front_end(key, features[:frames], self.rng)
            return Frames(key, x, targets, weights[:frames])
        return None

    def _check(self, key: str, targets: Posterior) -> None:
        if (outside := (targets.labels < 0) | (targets.labels >= self.output_dim)).any():
            pair = outside.argmax()
            raise NnetError(
                f"utterance {key} has label {targets.labels[pair]} in frame "
                f"{targets.frames[pair]}, but the network has {self.output_dim} outputs "
                "(labels are pdf-ids, from 0)"
            )
        require(all_finite(targets.weights), f"utterance {key} has NaN or infinite targets")

    def summary(self) -> str:
        return (
            f"{self.done} files, {self.without_targets} with no tgt_mats, "
            f"{self.other_errors} with other errors."
        )
