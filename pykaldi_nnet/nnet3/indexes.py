"""Indexes: what each row of a matrix stands for.

An index is (n, t, x): the sequence in the minibatch, the frame, and a spare coordinate. A list of
them is an int32 array with one row each. For sorting and searching, a row packs into one int64
key, and keys order as Kaldi's indexes do: by t, then x, then n.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.stream import Reader, Writer

Indexes = NDArray[np.int32]
Keys = NDArray[np.int64]

N, T, X = range(3)
NO_TIME = -(2**31)
"""The t of a blank row, which some components ask for as padding."""

MAX_N, MAX_T, MAX_X = 2**20, 2**26, 2**15
_X_SHIFT, _T_SHIFT = 20, 36


def make_indexes(n: ArrayLike, t: ArrayLike, x: ArrayLike = 0) -> Indexes:
    """Broadcast the three coordinates together; the last axis varies fastest."""
    return np.stack(np.broadcast_arrays(n, t, x), axis=-1).reshape(-1, 3).astype(np.int32)


def pack(indexes: NDArray[np.integer[Any]]) -> Keys:
    n, t, x = indexes.astype(np.int64).T
    blank = t == NO_TIME
    require(
        ((n >= 0) & (n < MAX_N) & (abs(x) < MAX_X) & ((abs(t) < MAX_T) | blank)).all(),
        f"an index is out of range: 0 <= n < {MAX_N}, |t| < {MAX_T} and |x| < {MAX_X}",
    )
    keys: Keys = (np.where(blank, -MAX_T, t) << _T_SHIFT) + ((x + MAX_X) << _X_SHIFT) + n
    return keys


def unpack(keys: Keys) -> Indexes:
    t = keys >> _T_SHIFT
    x = (keys >> _X_SHIFT) % (2 * MAX_X) - MAX_X
    return make_indexes(keys % MAX_N, np.where(t == -MAX_T, NO_TIME, t), x)


def lists_rows(numbers: NDArray[np.int32], count: int, rows: int) -> bool:
    """Whether these are `count` row numbers of a matrix with so many rows."""
    return len(numbers) == count and bool(((numbers >= 0) & (numbers < rows)).all())


def positions(wanted: Indexes, among: Indexes) -> NDArray[np.intp]:
    """The row of `among` that holds each wanted index, or -1."""
    if not len(among):
        return np.full(len(wanted), -1, np.intp)
    keys, targets = pack(among), pack(wanted)
    order = np.argsort(keys, kind="stable")
    rows = order[np.searchsorted(keys[order], targets).clip(max=len(keys) - 1)]
    return np.where(keys[rows] == targets, rows, -1)


# In binary, an index is one byte, the step in t from the index before (at first from 0, 0, 0),
# or else the byte 127 and three integers, each behind its size byte.
_MAX_STEP, _ESCAPE = 124, 127
_FULL = np.dtype([("first", "i1"), ("cells", [("size", "u1"), ("value", "<i4")], 3)])
_RUN = re.compile(rb"([\x00-\x7c\x84-\xff]+)|(?:\x7f(?:\x04.{4}){3})+", re.DOTALL)


def _read_binary(reader: Reader, count: int) -> Indexes:
    runs, left = [np.zeros((1, 3), np.int32)], count
    while left:
        # Each remaining index takes at least a byte, so this looks little beyond the vector.
        data = reader.peek(min(left, 1 << 16) + (_FULL.itemsize - 1) * (reader.peek() == b"\x7f"))
        if not (run := _RUN.match(data)):
            raise reader.unexpected("an index")
        if run[1]:
            steps = np.frombuffer(reader.read(min(run.end(), left)), np.int8)
            runs.append(np.repeat(runs[-1][-1:], len(steps), axis=0))
            runs[-1][:, T] += np.cumsum(steps, dtype=np.int32)
        else:
            full = np.frombuffer(reader.read(min(run.end(), left * _FULL.itemsize)), _FULL)
            runs.append(full["cells"]["value"])
        left -= len(runs[-1])
    return np.concatenate(runs)[1:]


def _read(reader: Reader) -> Indexes:
    reader.expect("<I1V>")
    count = reader.count()
    if reader.binary:
        return _read_binary(reader, count)
    rows = []
    for _ in range(count):
        reader.expect("<I1>")
        rows.append((reader.int32(), reader.int32(), reader.int32()))
    return np.array(rows, np.int32).reshape(-1, 3)


def _write(writer: Writer, indexes: Indexes) -> None:
    writer.token("<I1V>")
    writer.int32(len(indexes))
    if not writer.binary:
        writer.write(b"<I1> %d %d %d " * len(indexes) % tuple(indexes.ravel().tolist()))
        return
    steps = np.diff(indexes.astype(np.int64), axis=0, prepend=0)
    short = (steps[:, N] == 0) & (steps[:, X] == 0) & (abs(steps[:, T]) <= _MAX_STEP)
    records = np.empty(len(indexes), _FULL)
    records["first"] = np.where(short, steps[:, T], _ESCAPE)
    records["cells"]["size"], records["cells"]["value"] = 4, indexes
    used = np.ones((len(indexes), _FULL.itemsize), bool)
    used[short, 1:] = False
    writer.write(records.view(np.uint8)[used.ravel()].tobytes())


INDEXES = Codec(_read, _write)
