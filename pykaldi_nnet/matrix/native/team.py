"""Helper threads that share a compiled call with its caller. They never need the GIL.

Each helper has a slot. The caller posts a frame there, runs its own, and then takes back any frame
that is still waiting. So a job whose helpers get no core runs as if it had one thread.
"""

import ctypes
import os
import threading

from pykaldi_nnet.matrix.native.builder import Function, Value
from pykaldi_nnet.matrix.native.machine import once
from pykaldi_nnet.matrix.native.pool import MOST_CORES

_IDLE, _POSTED, _RUNNING = range(3)
_STATE, _ASLEEP, _FUNCTION, _FRAME, _YIELD, _WAIT, _POST, _SEMAPHORE = range(8)
_SLOT = 16  # words, so that no two share a line of the cache. The first slot is the caller's.
_SPINS = 600  # before a helper sleeps: about 0.2 ms, which bridges Python's work between calls


def _word(slot: Value, place: int) -> Value:
    return slot.at(place, "i64")


def _libc(slot: Value, function: int) -> None:
    _word(slot, function).load("ptr")(_word(slot, _SEMAPHORE))


@once
def _helper() -> int:
    code = Function()
    (slot,) = code.take("ptr")
    state, asleep = _word(slot, _STATE), _word(slot, _ASLEEP)

    def idling(spins: Value) -> Value:
        return state.watch().compare("ne", _POSTED).operate("and", spins.compare("slt", _SPINS))

    with code.loop(0, lambda _: code.constant("i1", 1)):
        with code.loop(0, idling):
            _libc(slot, _YIELD)
        with code.when(claimed := state.exchange(_POSTED, _RUNNING)):
            _word(slot, _FUNCTION).load("ptr")(_word(slot, _FRAME).load("ptr"))
            state.exchange(_RUNNING, _IDLE)
        with code.when(claimed.operate("xor", 1)):
            asleep.exchange(0, 1)
            with code.when(state.watch().compare("ne", _POSTED)):
                _libc(slot, _WAIT)
            asleep.exchange(1, 0)
    return code.compile()


@once
def dispatcher() -> int:
    """It calls a function with each of some frames. While the team is busy, it does so alone."""
    code = Function()
    board, function, frames, count, stride = code.take("ptr", "ptr", "ptr", "i64", "i64")
    leading = code.provided(
        count.compare("sgt", 1), code.constant("i1", 0), lambda _: board.exchange(_IDLE, _RUNNING)
    )
    shared = leading.choose(count, 1)
    with code.loop(1, shared) as (number, _):
        slot = board.at(number * _SLOT, "i64")
        _word(slot, _FUNCTION).store(function)
        _word(slot, _FRAME).store(frames.at(number * stride, "i8"))
        slot.exchange(_IDLE, _POSTED)
        with code.when(_word(slot, _ASLEEP).exchange(1, 0)):
            _libc(slot, _POST)
    with code.loop(0, count) as (number, _):
        posted = number.compare("sgt", 0).operate("and", leading)
        slot = board.at(number * _SLOT, "i64")
        ours = code.provided(posted, posted.like(1), lambda _: slot.exchange(_POSTED, _IDLE))
        with code.when(ours):
            function(frames.at(number * stride, "i8"))
    with code.loop(1, shared) as (number, _):
        slot = board.at(number * _SLOT, "i64")
        with code.loop(0, lambda _: slot.watch().compare("ne", _IDLE)):
            _libc(slot, _YIELD)
    with code.when(leading):
        board.exchange(_RUNNING, _IDLE)
    return code.compile()


class _Team:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._libc.aligned_alloc.restype = ctypes.c_void_p
        # The helpers outlive the interpreter, so this is never freed.
        self.board: int = self._libc.aligned_alloc(8 * _SLOT, 8 * _SLOT * MOST_CORES)
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        self.dispatch = ctypes.CFUNCTYPE(
            None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_long, ctypes.c_long
        )(dispatcher())

    def _forget(self) -> None:
        ctypes.memset(self.board, 0, 8 * _SLOT * MOST_CORES)
        self.size, self._hiring = 1, threading.Lock()

    def grow(self, size: int) -> None:
        libc = self._libc
        with self._hiring:
            while self.size < size:
                address = self.board + 8 * _SLOT * self.size
                routines = libc.sched_yield, libc.sem_wait, libc.sem_post
                slot = (ctypes.c_void_p * _SLOT).from_address(address)
                slot[_YIELD:_SEMAPHORE] = [ctypes.cast(r, ctypes.c_void_p).value for r in routines]
                libc.sem_init(ctypes.c_void_p(address + 8 * _SEMAPHORE), 0, 0)
                serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_helper())
                threading.Thread(target=serve, args=[address], daemon=True).start()
                self.size += 1


team = once(_Team)
