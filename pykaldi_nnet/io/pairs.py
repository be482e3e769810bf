"""Vectors of integer pairs, held as arrays with two columns. The text form is `[ 1,2 3,4 ]`."""

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import parse_ints
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.stream import Reader, Writer


def _read(reader: Reader) -> NDArray[np.int32]:
    if reader.binary:
        return np.frombuffer(reader.read(8 * reader.count()), "<i4").reshape(-1, 2)
    reader.expect("[")
    content, closed = reader.until(b"]")
    pairs = [word.split(b",") for word in content.split()]
    require(
        closed and all(len(pair) == 2 for pair in pairs),
        f"expected pairs as in [ 1,2 3,4 ] before byte {reader.offset}",
    )
    return parse_ints([number for pair in pairs for number in pair]).reshape(-1, 2)


def _write(writer: Writer, pairs: NDArray[np.int32]) -> None:
    if writer.binary:
        writer.int32(len(pairs))
        writer.write(pairs.astype("<i4").tobytes())
    else:
        writer.write(b"[ " + b"%d,%d " * len(pairs) % tuple(pairs.ravel().tolist()) + b"]\n")


INT_PAIRS = Codec(_read, _write)
