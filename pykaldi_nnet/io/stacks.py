"""Many small matrices of one size, to and from their binary forms, in a few array operations.

Decoded, they are one tall matrix, dense or sparse, of all their rows.
"""

import struct
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.io.compressed import CompressedMatrix, CompressedStack, Method
from pykaldi_nnet.io.sparse import (
    GENERAL_MATRIX,
    GeneralMatrix,
    SparseMatrix,
    dense,
    read_packed_rows,
)
from pykaldi_nnet.io.stream import Reader

Rows = NDArray[np.float32] | SparseMatrix

PLAIN_HEADER = struct.Struct("<3sbibi")
SPARSE_HEADER = struct.Struct("<3sbi")
_BLOCK_ELEMENTS = 1 << 16  # so that the temporaries of one block stay in the cache
_FEWEST_ROWS_BY_COLUMN = 8


def _blocks(count: int, elements: int) -> Iterator[slice]:
    step = max(1, _BLOCK_ELEMENTS // elements)
    return (slice(start, start + step) for start in range(0, count, step))


def _each(records: NDArray[Any]) -> list[bytes]:
    """The bytes of each element along the first axis."""
    size = records.nbytes // len(records)
    if len(records) == 1:
        return [records.tobytes()]
    pieces: list[bytes] = records.reshape(-1).view(f"V{size}").tolist()
    return pieces


def unpack(matrix: bytes) -> GeneralMatrix:
    return GENERAL_MATRIX.read(Reader.of(matrix, binary=True))


def unpack_stack(matrices: Sequence[bytes], rows: int, columns: int) -> Rows:
    """Decode well-formed matrices of this size. The result is sparse if they all are."""
    forms = {matrix[:3] for matrix in matrices}
    if len(forms) > 1:
        return np.concatenate([dense(unpack(matrix)) for matrix in matrices])
    if forms == {b"SM "}:
        data = b"".join([matrix[SPARSE_HEADER.size :] for matrix in matrices])
        return read_packed_rows(Reader.of(data, binary=True), len(matrices) * rows)
    if forms == {b"FM "}:
        data = b"".join([memoryview(matrix)[PLAIN_HEADER.size :] for matrix in matrices])
        return np.frombuffer(data, np.float32).reshape(-1, columns)
    stack = np.empty((len(matrices), rows, columns), np.float32)
    for block in _blocks(len(matrices), rows * columns):
        stack[block] = CompressedStack.from_bytes(b"".join(matrices[block])).decompress()
    return stack.reshape(-1, columns)


def pack_stack(matrix: Rows, count: int, method: Method | None = None) -> list[bytes]:
    """Cut into `count` matrices and encode each. Sparse ones are never compressed."""
    rows, columns = matrix.shape[0] // count, matrix.shape[1]
    if isinstance(matrix, SparseMatrix):
        header, (data, offsets) = SPARSE_HEADER.pack(b"SM ", 4, rows), matrix.packed_rows()
        return [header + data[start:end] for start, end in pairwise(offsets[::rows].tolist())]
    stack = np.ascontiguousarray(matrix).reshape(count, rows, columns)
    if method is None:
        header = PLAIN_HEADER.pack(b"FM ", 4, rows, 4, columns)
        return [header + one.data for one in stack]
    return [
        piece
        for block in _blocks(count, rows * columns)
        for piece in _each(CompressedStack.compress(stack[block], method).to_records())
    ]


def pack_windows(
    matrix: GeneralMatrix, windows: NDArray[np.intp], method: Method | None = None
) -> list[bytes]:
    """Encode, for each row of `windows`, those rows of the matrix.

    A compressed matrix keeps its codes, so that nothing more is lost.
    """
    count, rows = windows.shape
    if not isinstance(matrix, CompressedMatrix):
        return pack_stack(matrix[windows.ravel()], count, method)
    if matrix.quantiles is not None and rows < _FEWEST_ROWS_BY_COLUMN:
        return pack_stack(matrix.decompress()[windows.ravel()], count, Method.TWO_BYTE_AUTO)
    minimum, span = np.array([[matrix.minimum], [matrix.span]], np.float32)
    codes = matrix.codes.take(windows, axis=0)
    # The one header serves for all the windows, by broadcasting.
    return _each(CompressedStack(matrix.form, minimum, span, codes, matrix.quantiles).to_records())
