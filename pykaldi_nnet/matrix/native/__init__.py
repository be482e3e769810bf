"""Loops that are too fine for Python, described in Python and compiled by LLVM on first use.

Everything here is a faster route to a result that numpy also gives. It is taken only for float32
work that is large enough to repay the compiler's start.
"""

import functools
import importlib.util

from pykaldi_nnet.matrix.symbols import cblas
from pykaldi_nnet.threads import blas_architectures

_WITH_SMALL_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}


@functools.cache
def available() -> bool:
    return importlib.util.find_spec("llvmlite") is not None


@functools.cache
def has_small_kernels() -> bool:
    """Whether `tiles` can be used."""
    return (
        available() and bool(blas_architectures() & _WITH_SMALL_KERNELS) and bool(cblas("omatcopy"))
    )
