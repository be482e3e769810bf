"""Replaying compiled calls without Python, as a GPU replays a graph.

Threads that each compute a batch would otherwise queue for the GIL between any two calls.
"""

import functools
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from pykaldi_nnet.matrix.native import pool
from pykaldi_nnet.matrix.native.builder import Function
from pykaldi_nnet.matrix.native.machine import once
from pykaldi_nnet.matrix.native.team import dispatcher, team

Step = Callable[[], None]


@once
def _player() -> int:
    code = Function()
    word = code.take("ptr")[0].words()
    dispatch, board, table, count = word("ptr"), word("ptr"), word("ptr"), word()
    with code.loop(0, count) as (number, _):
        word = table.at(4 * number, "i64").words()
        dispatch(board, word("ptr"), word("ptr"), word(), word())
    return code.compile()


def _replaying(calls: list[pool.Call]) -> Step:
    frames = np.frombuffer(b"".join(frame for call in calls for frame in call.frames), np.uint8)
    table, place = np.empty((len(calls), 4), np.int64), frames.ctypes.data
    for row, call in zip(table, calls, strict=True):
        row[:] = call.function, place, len(call.frames), len(call.frames[0])
        place += sum(map(len, call.frames))
    words = dispatcher(), team().board, table.ctypes.data, len(calls)
    frame = np.array(words, np.int64).tobytes()
    return functools.partial(pool.run, _player(), [frame], (frames, table, calls))


def _recorded(step: Step, recordable: bool) -> Step | list[pool.Call]:
    with pool.recording([] if recordable else None):
        step()
        return step if pool.this_thread.calls is None else pool.this_thread.calls


class Tape:
    """Runs steps in turn, and records those that are marked for it.

    The first run is not kept: it prepares what the steps need, and is often the only one.
    Such a step touches arrays only through `fusion` and `blas`, and always with the same numbers.
    """

    def __init__(self, steps: Sequence[tuple[Step, bool]]) -> None:
        self._steps = steps
        self._runs: list[Step] = []
        self._rooms: object = None  # the recording thread's, to which the calls point
        self._cores = 0

    def __call__(self) -> None:
        rooms, cores = pool.this_thread.rooms, pool.cores()
        if self._rooms is rooms and self._cores == cores:
            for run in self._runs:
                run()
            return
        if not self._cores:  # it goes the same route, so that every run rounds alike
            for step in self._steps:
                _recorded(*step)
            self._cores = cores
            return
        parts = [_recorded(*step) for step in self._steps]
        runs: list[Step] = []
        for plain, group in groupby(parts, callable):
            members: list[Any] = list(group)
            runs += members if plain else [_replaying([c for calls in members for c in calls])]
        self._runs, self._rooms, self._cores = runs, rooms, cores
