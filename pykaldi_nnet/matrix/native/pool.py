"""Running compiled functions, on one core or on as many as BLAS would use."""

import ctypes
import functools
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from pykaldi_nnet.matrix.device import Array, empty
from pykaldi_nnet.threads import blas_threads

MOST_CORES = 64

_caller = functools.cache(ctypes.CFUNCTYPE(None, ctypes.c_char_p))


@functools.cache
def team() -> Any:
    from pykaldi_nnet.matrix.native.team import team

    return team()


def cores() -> int:
    """How many frames `run` should be given now."""
    return min(blas_threads(), MOST_CORES)


def shares(size: int, count: int, unit: int = 1) -> list[tuple[int, int]]:
    """`range(size)` as at most `count` runs of about equal length, cut at multiples of `unit`."""
    units = -(-size // unit)
    count = min(count, units)
    cuts = [min(units * n // count * unit, size) for n in range(count + 1)]
    return [(cuts[n], cuts[n + 1]) for n in range(count)]


class Call(NamedTuple):
    function: int
    frames: Sequence[bytes]
    operands: object
    """What the frames point to."""


class _ThisThread(threading.local):
    calls: list[Call] | None = None
    """Those of a recording that is under way. Work that numpy must do instead ends it."""

    def __init__(self) -> None:
        self.rooms: dict[Hashable, Array] = {}


this_thread = _ThisThread()


def room(purpose: Hashable, size: int) -> Array:
    """So many floats, which this thread will be given again."""
    rooms = this_thread.rooms
    if purpose not in rooms or len(rooms[purpose]) < size:
        rooms[purpose] = empty(np.zeros(0, np.float32), size)
    return rooms[purpose][:size]


def run(function: int, frames: Sequence[bytes], operands: object = None) -> None:
    """Call the function at that address with each frame, all at once and without the GIL."""
    if this_thread.calls is not None:
        this_thread.calls.append(Call(function, frames, operands))
    if len(frames) == 1:
        _caller(function)(frames[0])
        return
    if (helpers := team()).size < len(frames):
        helpers.grow(len(frames))
    helpers.dispatch(helpers.board, function, b"".join(frames), len(frames), len(frames[0]))


@contextmanager
def recording(calls: list[Call] | None) -> Iterator[None]:
    """Add the block's calls to `calls`, if that is a list."""
    outer, this_thread.calls = this_thread.calls, calls
    try:
        yield
    finally:
        this_thread.calls = outer
