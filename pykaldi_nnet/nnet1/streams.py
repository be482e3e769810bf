"""Several utterances in one matrix: row `t * count + s` is frame t of stream s."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pykaldi_nnet.errors import require
from pykaldi_nnet.matrix.device import Array, beside, zeros


class Streams:
    """The layout of one minibatch. Frames past a stream's length are padding.

    A stream that `continues` goes on from the `previous` minibatch, and components with a memory
    pick up the state that they left there.
    """

    def __init__(
        self, lengths: ArrayLike, previous: "Streams | None" = None, continues: ArrayLike = False
    ) -> None:
        self.lengths = np.asarray(lengths, np.intp)
        self.count = len(self.lengths)
        self.continues = np.broadcast_to(continues, self.count)
        self.earlier_states: dict[object, Any] = previous.states if previous else {}
        self.states: dict[object, Any] = {}

    def by_frame(self, matrix: Array) -> Array:
        """A view with axes (frame, stream, column)."""
        require(
            len(matrix) % self.count == 0,
            f"{len(matrix)} rows cannot be shared among {self.count} streams",
        )
        return matrix.reshape(len(matrix) // self.count, self.count, matrix.shape[1])

    def zero_padding(self, matrix: Array) -> None:
        padded = np.arange(len(matrix) // self.count)[:, None] >= self.lengths
        if padded.any():
            matrix[beside(matrix, np.flatnonzero(padded))] = 0

    def reverse(self, matrix: Array) -> Array:
        """A copy with each stream's frames in reverse order, and its padding still at the end."""
        frames = np.arange(len(matrix) // self.count)[:, None]
        frames = np.where(frames < self.lengths, self.lengths - 1 - frames, frames)
        rows = frames * self.count + np.arange(self.count)
        return matrix.take(beside(matrix, rows.ravel()), axis=0)

    def interleave(self, parts: Sequence[Array], frames: int = 0) -> Array:
        """One matrix or vector from one for each stream, padded with zeros to at least `frames`."""
        frames, rest = max(frames, *map(len, parts)), parts[0].shape[1:]
        joined = zeros(parts[0], frames, self.count, *rest)
        for stream, part in enumerate(parts):
            joined[: len(part), stream] = part
        return joined.reshape(frames * self.count, *rest)

    def separate(self, matrix: Array) -> list[Array]:
        frames = self.by_frame(matrix)
        return [frames[:length, stream] for stream, length in enumerate(self.lengths.tolist())]
