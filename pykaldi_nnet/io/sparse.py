"""Sparse matrices, and general ones, which are dense, compressed or sparse."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.errors import NnetError, require, shown
from pykaldi_nnet.io.arrays import MATRIX, parse_floats, parse_ints
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.compressed import CompressedMatrix
from pykaldi_nnet.io.entries import CELL, cell_values
from pykaldi_nnet.io.posterior import Posterior, pairs_as_text
from pykaldi_nnet.io.stream import Reader, Writer, parse_int

# A binary row is "SV ", its dimension and its number of pairs, then the pairs.
_ROW = struct.Struct("<4sibi")
_ROW_TYPE = np.dtype([("token", "S4"), ("dim", "<i4"), ("size", "u1"), ("count", "<i4")])
_ONE_PAIR_ROW = np.dtype([("head", "V14"), ("column", "<i4"), ("size", "u1"), ("value", "<f4")])
_ROW_TOKEN = b"SV \4"
PAIR_BYTES = 2 * CELL.itemsize
_MAX_PEEK = 1 << 26


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """Element i is `values[i]`, at (`rows[i]`, `columns[i]`), in the order of the rows."""

    pairs: Posterior
    dim: int

    def __post_init__(self) -> None:
        if len(columns := self.columns) and not 0 <= columns.min() <= columns.max() < self.dim:
            stray = columns[(columns < 0) | (columns >= self.dim)][0]
            raise NnetError(f"label {stray} is outside the range 0 to {self.dim - 1}")

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.pairs), self.dim

    @property
    def rows(self) -> NDArray[np.intp]:
        return self.pairs.frames

    @property
    def columns(self) -> NDArray[np.int32]:
        return self.pairs.labels

    @property
    def values(self) -> NDArray[np.float32]:
        return self.pairs.weights

    def __getitem__(self, rows: slice | NDArray[np.integer[Any]]) -> "SparseMatrix":
        return SparseMatrix(self.pairs[rows], self.dim)

    def packed_rows(self) -> tuple[bytes, NDArray[np.intp]]:
        """The rows in binary form, and the offset of each and of the end."""
        if self.pairs.has_one_label_a_frame:
            blank = row_header(self.dim, 1) + b"\4\0\0\0\0" * 2
            rows = np.frombuffer(bytearray(blank * len(self.pairs)), _ONE_PAIR_ROW)
            rows["column"], rows["value"] = self.columns, self.values
            return rows.tobytes(), np.arange(0, rows.nbytes + 1, rows.itemsize)
        heads = np.empty(len(self.pairs), _ROW_TYPE)
        heads[...] = _ROW_TOKEN, self.dim, 4, 0
        heads["count"] = counts = self.pairs.counts
        cells = np.empty((len(self.columns), 2), CELL)
        cells["size"], values = 4, cells["value"]
        values[:, 0], values[:, 1] = self.columns, self.values.view(np.int32)
        offsets = _ROW.size * np.arange(len(counts) + 1) + PAIR_BYTES * self.pairs.starts
        data = np.empty(offsets[-1], np.uint8)
        places = PAIR_BYTES * np.arange(len(cells)) + _ROW.size * (self.rows + 1)
        _place(heads, data, offsets[:-1])
        _place(cells.view(f"V{PAIR_BYTES}").ravel(), data, places)
        return data.tobytes(), offsets


def _place(items: NDArray[Any], data: NDArray[np.uint8], offsets: NDArray[np.intp]) -> None:
    """Copy each item's bytes into `data` at its offset."""
    if len(items):
        kind, slots = f"V{items.itemsize}", len(data) - items.itemsize + 1
        np.ndarray(slots, kind, data, strides=(1,))[offsets] = items.view(kind)


GeneralMatrix = NDArray[np.float32] | CompressedMatrix | SparseMatrix


def shape_of(matrix: GeneralMatrix) -> tuple[int, ...]:
    return matrix.codes.shape if isinstance(matrix, CompressedMatrix) else matrix.shape


def dense(matrix: GeneralMatrix) -> NDArray[np.float32]:
    """The result may be read-only."""
    if isinstance(matrix, CompressedMatrix):
        return matrix.decompress()
    if isinstance(matrix, SparseMatrix):
        filled = np.zeros(matrix.shape, np.float32)
        filled[matrix.rows, matrix.columns] = matrix.values
        return filled
    return matrix


def row_header(dim: int, count: int) -> bytes:
    return _ROW.pack(_ROW_TOKEN, dim, 4, count)


def _of_cells(counts: NDArray[Any], data: bytes, dim: int) -> SparseMatrix:
    cells = cell_values(data, "a sparse matrix")
    pairs = Posterior(counts, cells[0::2].copy(), cells[1::2].copy().view(np.float32))
    return SparseMatrix(pairs, dim)


def read_packed_rows(reader: Reader, rows: int) -> SparseMatrix:
    first = reader.peek(_ROW.size).ljust(_ROW.size, b"\0")
    _, dim, _, count = _ROW.unpack(first)
    # The rows nearly always have equally many pairs, and can then be read in one piece.
    width = _ROW.size + PAIR_BYTES * count
    plausible = first == row_header(dim, count) and count >= 0 and 0 < rows * width < _MAX_PEEK
    if plausible and len(data := reader.peek(rows * width)) == rows * width:
        table = np.frombuffer(data, np.uint8).reshape(rows, width)
        if table[:, : _ROW.size].tobytes() == first * rows:
            reader.read(len(data))
            return _of_cells(np.full(rows, count), table[:, _ROW.size :].tobytes(), dim)
    pieces = []
    for _ in range(rows):
        token, row_dim, size, count = _ROW.unpack(reader.read(_ROW.size))
        if (token, row_dim, size) != (_ROW_TOKEN, dim, 4) or count < 0:
            raise NnetError(f"damaged row of a sparse matrix before byte {reader.offset}")
        pieces.append(reader.read(PAIR_BYTES * count))
    counts = np.fromiter(map(len, pieces), np.intp, rows) // PAIR_BYTES
    return _of_cells(counts, b"".join(pieces), dim if rows else 0)


def _size_after(label: str, word: str) -> int:
    require(word.startswith(label), f"expected {label} in a sparse matrix, found {shown(word)}")
    require((size := parse_int(word.removeprefix(label))) >= 0, f"negative size in {word}")
    return size


def _read_text(reader: Reader) -> SparseMatrix:
    dims, counts, words = set(), [], []
    for _ in range(_size_after("rows=", reader.word())):
        dims.add(_size_after("dim=", reader.word()))
        content, closed = reader.until(b"]")
        row = content.split()
        if not closed or row[:1] != [b"["] or len(row) % 2 == 0:
            raise NnetError(f"expected a sparse row like [ 3 0.5 7 0.5 ], found {shown(content)}")
        counts.append(len(row) // 2)
        words += row[1:]
    require(len(dims) <= 1, f"the rows of a sparse matrix have dimensions {sorted(dims)[:2]}")
    with np.errstate(over="ignore"):
        values = parse_floats(words[1::2]).astype(np.float32)
    pairs = Posterior(np.array(counts, np.intp), parse_ints(words[0::2]), values)
    return SparseMatrix(pairs, max(dims, default=0))


def _write_text(writer: Writer, matrix: SparseMatrix) -> None:
    text = pairs_as_text(matrix.pairs, b"dim=%d [ " % matrix.dim)
    writer.write(b"rows=%d %b\n" % (len(matrix.pairs), text))


def _read_general(reader: Reader) -> GeneralMatrix:
    first = reader.upcoming()
    if not reader.binary:
        return _read_text(reader) if first == b"r" else MATRIX.read(reader)
    if first == b"S":
        reader.expect("SM")
        return read_packed_rows(reader, reader.count())
    return CompressedMatrix.read(reader) if first == b"C" else MATRIX.read(reader)


def _write_general(writer: Writer, matrix: GeneralMatrix) -> None:
    if isinstance(matrix, SparseMatrix) and writer.binary:
        writer.token("SM")
        writer.int32(len(matrix.pairs))
        writer.write(matrix.packed_rows()[0])
    elif isinstance(matrix, SparseMatrix):
        _write_text(writer, matrix)
    elif isinstance(matrix, CompressedMatrix) and writer.binary:
        matrix.write(writer)
    else:
        MATRIX.write(writer, dense(matrix))


GENERAL_MATRIX: Codec[GeneralMatrix] = Codec(_read_general, _write_general)
