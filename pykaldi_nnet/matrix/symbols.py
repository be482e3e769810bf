"""The routines of the very BLAS that numpy is linked to.

A second BLAS (scipy's) would bring a second pool of spinning threads, which costs more than half
of the speed.
"""

import ctypes
import functools
import importlib
from typing import Any

COLUMN_MAJOR, NO_TRANSPOSE = 102, 111  # CBLAS's constants; 112 transposes

_TYPES = {"f": ("s", ctypes.c_float), "d": ("d", ctypes.c_double)}
# How numpy's builds name the routines, with their integer type: wheels, Accelerate, the rest.
_SPELLINGS = (
    ("scipy_cblas_{}64_", ctypes.c_int64),
    ("cblas_{}$NEWLAPACK$ILP64", ctypes.c_int64),
    ("cblas_{}", ctypes.c_int32),
)
# In letters for enum, integer, real and pointer.
_SIGNATURES = {"gemm": "eeeiiixpipixpi", "axpy": "ixpipi"}


@functools.cache
def cblas(name: str, type_code: str = "f") -> Any:
    """A CBLAS routine, or None if numpy was built without it."""
    letter, real = _TYPES[type_code]
    library = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
    for spelling, integer in _SPELLINGS:
        if routine := getattr(library, spelling.format(letter + name), None):
            types = {"e": ctypes.c_int, "i": integer, "x": real, "p": ctypes.c_void_p}
            routine.argtypes, routine.restype = [types[code] for code in _SIGNATURES[name]], None
            return routine
    return None
