"""Writing a matrix whose rows are still being computed, so that it is never held whole."""

import io
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.io.arrays import read_matrix, write_array
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.stream import Reader, Writer


class StreamedMatrix(NamedTuple):
    rows: int
    columns: int
    blocks: Iterable[NDArray[np.float32]]
    """Runs of rows, none of them empty."""


def _read(reader: Reader) -> StreamedMatrix:
    matrix = read_matrix(reader)
    return StreamedMatrix(len(matrix), matrix.shape[1], [matrix] if matrix.size else [])


def _write(writer: Writer, matrix: StreamedMatrix) -> None:
    if writer.binary:
        writer.token("FM")
        writer.int32(matrix.rows)
        writer.int32(matrix.columns)
    writer.text(" [")
    for block in matrix.blocks:
        if writer.binary:
            writer.write(block.astype("<f4", copy=False).tobytes())
        else:
            write_array(Writer(text := io.BytesIO(), binary=False), block)
            writer.write(text.getvalue().removeprefix(b" [").removesuffix(b"]\n"))
    writer.text("]\n")


STREAMED_MATRIX = Codec(_read, _write)
