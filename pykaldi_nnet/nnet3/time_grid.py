"""Rows laid out on a regular grid of times, so that a shift in time is a shift in rows.

An image is one (n, x) pair. Rows run through the times, and within each time through the images;
grid points that nobody asked for become blank rows.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pykaldi_nnet.errors import require
from pykaldi_nnet.nnet3.component import Dependencies
from pykaldi_nnet.nnet3.indexes import NO_TIME, Indexes, T, make_indexes, positions

MAX_ROWS = 1 << 25
MAX_REACH = 1 << 22
"""How many frames away from an output its inputs may lie."""


def check_reach(*offsets: int) -> None:
    farthest = max(map(abs, offsets))
    require(
        farthest <= MAX_REACH, f"a context of {farthest} frames exceeds the limit of {MAX_REACH}"
    )


def at_offsets(
    outputs: Indexes, offsets: ArrayLike, required: ArrayLike = True, needs_any: bool = False
) -> Dependencies:
    """Each output uses the inputs at these offsets in time from itself."""
    count, width = len(outputs), np.size(offsets)
    inputs = np.repeat(outputs, width, axis=0)
    inputs[:, T] += np.tile(np.asarray(offsets, np.int32), count)
    flags = np.tile(np.broadcast_to(np.asarray(required, bool), width), count)
    return Dependencies(np.repeat(np.arange(count), width), inputs, flags, needs_any)


class Times(NamedTuple):
    """`size` times from `start`. The step of a single time is 0."""

    start: int
    step: int
    size: int

    @classmethod
    def of(cls, indexes: Indexes) -> "Times":
        """The coarsest grid that holds the times of `indexes`."""
        times = indexes[:, T]
        times = times[times != NO_TIME]
        start = int(times.min())
        return cls.between(start, int(times.max()), int(np.gcd.reduce(times - start)))

    @classmethod
    def between(cls, first: int, last: int, step: int) -> "Times":
        return cls(first, step, (last - first) // max(step, 1) + 1)

    @property
    def last(self) -> int:
        return self.start + self.step * (self.size - 1)


def images_of(indexes: Indexes) -> Indexes:
    """The distinct (n, 0, x), ordered by n and then x."""
    n, _, x = indexes.astype(np.int64).T
    _, first = np.unique((n << 32) + x, return_index=True)
    return make_indexes(n[first], 0, x[first])


class Grid(NamedTuple):
    """Where outputs are `interleave` times as far apart as inputs, that many consecutive input
    times of an image are neighbours. The inputs of one offset are then evenly spaced rows."""

    images: int
    inputs: Times
    outputs: Times
    interleave: int = 1

    @classmethod
    def interleaved(cls, images: int, inputs: Times, outputs: Times) -> "Grid":
        ratio = outputs.step // inputs.step if outputs.step else 1
        return cls(images, inputs._replace(size=-(-inputs.size // ratio) * ratio), outputs, ratio)

    def locate(self, offset: int) -> tuple[int, int]:
        """The input at `offset` from the first output: its group of times, and its place in it."""
        steps = (self.outputs.start + offset - self.inputs.start) // max(self.inputs.step, 1)
        return divmod(steps, self.interleave)

    def rows(self, inputs: Indexes, outputs: Indexes) -> tuple[Indexes, Indexes]:
        images = images_of(inputs)
        return (
            _rows(images, self.inputs, self.interleave, inputs),
            _rows(images, self.outputs, 1, outputs),
        )


def _rows(images: Indexes, times: Times, interleave: int, present: Indexes) -> Indexes:
    require(
        times.size * len(images) <= MAX_ROWS,
        f"a grid of {times.size} frames by {len(images)} sequences exceeds {MAX_ROWS} rows",
    )
    t = times.start + times.step * np.arange(times.size).reshape(-1, 1, interleave)
    rows = make_indexes(images[:, :1], t, images[:, 2:])
    if np.count_nonzero(present[:, T] != NO_TIME) != len(rows):
        rows[positions(rows, present) < 0, T] = NO_TIME
    return rows
