"""Loops that are too fine for Python, described in Python and compiled by LLVM on first use.

Everything here is a faster route to a result that numpy also gives. It is taken only for float32
work that is large enough to repay the compiler's start.
"""

import functools
import os
import sys

SWITCH = "PYKALDI_NNET_COMPILE"


@functools.cache
def available() -> bool:
    """It takes Linux, and an x86 processor with AVX2."""
    if os.environ.get(SWITCH) == "0" or sys.platform != "linux":
        return False
    from pykaldi_nnet.matrix.native.machine import host

    return bool(host().lanes)


def in_use() -> bool:
    """Whether some work has already been worth loading the compiler for."""
    return bool(available.cache_info().currsize) and available()
