"""Sets of rows, held as sorted arrays of packed indexes, and arithmetic on those keys."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.nnet3.indexes import MAX_T, Keys, make_indexes, pack

Mask = NDArray[np.bool_]
Rows = NDArray[np.integer[Any]]

NO_KEYS: Keys = np.zeros(0, np.int64)
FRAME = int(np.diff(pack(make_indexes(0, [0, 1])))[0])
"""What one frame adds to a key."""


def times(keys: Keys) -> NDArray[np.int64]:
    return keys // FRAME


def delayed(keys: Keys, frames: int | NDArray[np.int64]) -> Keys:
    """With `frames` added to t."""
    if not len(keys):
        return keys
    reached = times(keys) + frames
    if np.abs(reached).max() >= MAX_T:
        raise NnetError(f"a descriptor reaches beyond the last possible frame, {MAX_T - 1}")
    return keys + frames * FRAME


def run_starts(values: Rows) -> Mask:
    """Where a value differs from the one before it."""
    starts = np.empty(len(values), bool)
    starts[:1] = True
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def union(sets: Sequence[Keys]) -> Keys:
    """The distinct keys, sorted. They mostly arrive in sorted runs, which a merge sort exploits."""
    keys = sets[0] if len(sets) == 1 else np.concatenate(sets)
    if (keys[1:] > keys[:-1]).all():
        return keys
    keys = np.sort(keys, kind="stable")
    return keys[run_starts(keys)]


def contains(members: Keys, keys: Keys) -> Mask:
    """Whether each key is among the sorted `members`."""
    if not len(members):
        return np.zeros(len(keys), bool)
    found: Mask = members.take(members.searchsorted(keys), mode="clip") == keys
    return found


def occurrence_numbers(values: Rows) -> Rows:
    """For each value, how many equal ones come before it."""
    order = np.argsort(values, kind="stable")
    places = np.arange(len(values))
    numbers = np.empty_like(places)
    numbers[order] = places - np.maximum.accumulate(places * run_starts(values[order]))
    return numbers


def groups(labels: Rows) -> list[Rows]:
    """The positions of each distinct label, in the labels' order."""
    order = np.argsort(labels, kind="stable")
    edges = [*np.flatnonzero(run_starts(labels[order])).tolist(), len(order)]
    return [order[start:stop] for start, stop in pairwise(edges)]
