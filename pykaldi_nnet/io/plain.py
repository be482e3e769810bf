"""Plain binary float and double matrices and vectors: the one module that uses kaldiio.

Only its two format-specific functions are called. Its format-detecting readers unpickle entries.
"""

import struct
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from kaldiio.matio import read_matrix_or_vector, write_array
from numpy.typing import NDArray

from pykaldi_nnet.errors import NnetError, require
from pykaldi_nnet.io.stream import BINARY_MARK, Reader, Writer


def _but_first(first: Callable[[Any], Any], rest: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """kaldiio's first read or write is the binary mark, which our callers deal with."""
    calls = [first]
    return lambda argument: (calls.pop() if calls else rest)(argument)


def read_plain(reader: Reader, ndim: int) -> NDArray[Any]:
    """Read an FM, DM, FV or DV object. The result is read-only."""
    require(__debug__, "kaldiio reads inside assert statements: unset PYTHONOPTIMIZE")
    length = 3 + 5 * ndim
    header = reader.peek(length)
    if len(header) < length:
        raise NnetError(f"the data is cut short in the header at byte {reader.offset}")
    fields = struct.unpack("<3x" + "bi" * ndim, header)
    if set(fields[::2]) != {4} or min(fields[1::2]) < 0:
        raise NnetError(f"damaged size in the header at byte {reader.offset}")
    source = SimpleNamespace(read=_but_first(lambda _: BINARY_MARK, reader.read_bulk))
    array: NDArray[Any] = read_matrix_or_vector(source)
    return array


def write_plain(writer: Writer, array: NDArray[Any]) -> None:
    write_array(SimpleNamespace(write=_but_first(len, writer.write)), array)
