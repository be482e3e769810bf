"""Running compiled functions on all cores.

They borrow OpenBLAS's threads, which are still awake from the last product. Threads of our own
would have to be woken, and would then compete with those for the cores.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

from pykaldi_nnet.matrix.symbols import numpy_library
from pykaldi_nnet.threads import blas_threads

_caller = functools.cache(ctypes.CFUNCTYPE(None, ctypes.c_char_p))


@functools.cache
def _fork_and_join() -> Any:
    """OpenBLAS's `gotoblas_pthread(threads, function, arguments, stride)`, if it is there."""
    routine = getattr(numpy_library(), "gotoblas_pthread", None)
    if routine:
        routine.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int
    return routine


def cores() -> int:
    """How many frames `run` can take now."""
    return blas_threads() if _fork_and_join() else 1


def shares(size: int, count: int, unit: int = 1) -> list[tuple[int, int]]:
    """`range(size)` as at most `count` runs of about equal length, cut at multiples of `unit`."""
    units = -(-size // unit)
    count = min(count, units)
    cuts = [min(units * n // count * unit, size) for n in range(count + 1)]
    return [(cuts[n], cuts[n + 1]) for n in range(count)]


def run(function: int, frames: Sequence[bytes]) -> None:
    """Call the function at that address with each frame, all at once and without the GIL."""
    if len(frames) == 1:
        _caller(function)(frames[0])
    else:
        _fork_and_join()(len(frames), function, b"".join(frames), len(frames[0]))
