"""Running compiled functions on all cores.

They borrow OpenBLAS's threads, which are still awake from the last product. Threads of our own
would have to be woken, and would then compete with those for the cores.
"""

import ctypes
import functools
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from pykaldi_nnet.matrix.device import Array, empty
from pykaldi_nnet.matrix.symbols import numpy_library

_caller = functools.cache(ctypes.CFUNCTYPE(None, ctypes.c_char_p))


@functools.cache
def _openblas() -> tuple[Any, ctypes.c_int]:
    """Its `gotoblas_pthread(threads, function, arguments, stride)`, and its number of threads."""
    library = numpy_library()
    if not (hasattr(library, "gotoblas_pthread") and hasattr(library, "blas_cpu_number")):
        return None, ctypes.c_int(1)
    routine = library.gotoblas_pthread
    routine.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int
    return routine, ctypes.c_int.in_dll(library, "blas_cpu_number")


def exists() -> bool:
    return _openblas()[0] is not None


def cores() -> int:
    """How many frames `run` can take now."""
    return _openblas()[1].value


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
    else:
        _openblas()[0](len(frames), function, b"".join(frames), len(frames[0]))


@contextmanager
def recording(calls: list[Call] | None) -> Iterator[None]:
    """With None, the block is left out of a recording."""
    outer, this_thread.calls = this_thread.calls, calls
    try:
        yield
    finally:
        this_thread.calls = outer


def fork_and_join() -> int:
    """The address of OpenBLAS's routine."""
    return ctypes.cast(_openblas()[0], ctypes.c_void_p).value or 0
