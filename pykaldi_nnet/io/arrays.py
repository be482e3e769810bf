"""Matrices, vectors and integer vectors, in text and binary."""

import io
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pykaldi_nnet.errors import NnetError, located
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.compressed import CompressedMatrix
from pykaldi_nnet.io.plain import read_plain, write_plain
from pykaldi_nnet.io.signatures import mistaken
from pykaldi_nnet.io.stream import Reader, Writer, decode, parse_float, parse_int


def _converted(array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        return array.astype(dtype, copy=False)


def _bracketed(reader: Reader, wanted: str) -> bytes:
    """The text between `[` and `]`."""
    if reader.upcoming() != b"[":
        raise mistaken(reader, wanted)
    start = reader.offset
    content, closed = reader.until(b"]")
    if not closed:
        raise NnetError(f"the data is cut short: no ] closes the [ at byte {start}")
    return content[1:]


def parse_floats(words: list[bytes]) -> NDArray[np.float64]:
    try:
        return np.fromiter(map(float, words), np.float64, len(words))
    except ValueError:  # again, slowly, to name the word
        return np.array([parse_float(decode(word)) for word in words])


def parse_ints(words: list[bytes]) -> NDArray[np.int32]:
    try:
        return np.array(list(map(int, words)), np.int32)
    except (ValueError, OverflowError):  # again, slowly, to name the word
        return np.array([parse_int(decode(word)) for word in words], np.int32)


def _parse_matrix(content: bytes) -> NDArray[np.float64]:
    content = content.replace(b";", b"\n").strip()
    if not content:
        return np.zeros((0, 0))
    try:
        return np.loadtxt(io.BytesIO(content), ndmin=2, comments=None)
    except ValueError:  # again, slowly, to name the row
        rows: list[NDArray[np.float64]] = []
        for words in filter(None, map(bytes.split, content.splitlines())):
            with located(f"row {len(rows) + 1} of the matrix"):
                if rows and len(words) != len(rows[0]):
                    raise NnetError(f"{len(words)} values, but row 1 has {len(rows[0])}") from None
                rows.append(parse_floats(words))
        return np.array(rows)


def read_matrix(reader: Reader, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """A matrix in any plain or compressed form. The result may be read-only."""
    if not reader.binary:
        return _converted(_parse_matrix(_bracketed(reader, "a matrix")), dtype)
    form = reader.peek(3)
    if form in (b"FM ", b"DM "):
        return _converted(read_plain(reader, 2), dtype)
    if form.startswith(b"CM"):
        return _converted(CompressedMatrix.read(reader).decompress(), dtype)
    raise mistaken(reader, "a matrix")


def read_vector(reader: Reader, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """The result may be read-only."""
    if not reader.binary:
        content = _bracketed(reader, "a vector").strip()
        if b"\n" in content:
            raise NnetError(f"expected a vector before byte {reader.offset}, found several rows")
        return _converted(parse_floats(content.split()), dtype)
    if reader.peek(3) in (b"FV ", b"DV "):
        return _converted(read_plain(reader, 1), dtype)
    raise mistaken(reader, "a vector")


def write_array(writer: Writer, array: NDArray[Any]) -> None:
    """Write a float32 or float64 matrix or vector."""
    if writer.binary:
        # Kaldi's empty matrix has neither rows nor columns.
        write_plain(writer, array if array.size else array.reshape((0,) * array.ndim))
    elif array.ndim == 1 or array.size == 0:
        writer.write(b" [ " + b"%.7g " * array.size % tuple(array.ravel().tolist()) + b"]\n")
    else:
        pattern = b"\n  " + b"%.7g " * array.shape[1]
        writer.write(b" [")
        for row in array:
            writer.write(pattern % tuple(row.tolist()))
        writer.write(b"]\n")


def read_int_vector(reader: Reader) -> NDArray[np.int32]:
    """The form that models use: `[ 1 2 ]`, or a size and packed integers."""
    if not reader.binary:
        return parse_ints(_bracketed(reader, "an integer vector").split())
    return np.frombuffer(reader.read(4 * reader.count()), "<i4")


def write_int_vector(writer: Writer, values: NDArray[np.int32]) -> None:
    values = np.asarray(values, "<i4")
    if writer.binary:
        writer.int32(len(values))
        writer.write(values.tobytes())
    else:
        writer.write(b"[ " + b"%d " * len(values) % tuple(values.tolist()) + b"]\n")


def _array_codec(read: Any, dtype: DTypeLike) -> Codec[NDArray[Any]]:
    return Codec(
        lambda reader: read(reader, dtype),
        lambda writer, array: write_array(writer, _converted(array, dtype)),
    )


MATRIX = _array_codec(read_matrix, np.float32)
VECTOR = _array_codec(read_vector, np.float32)
DOUBLE_MATRIX = _array_codec(read_matrix, np.float64)
DOUBLE_VECTOR = _array_codec(read_vector, np.float64)
INT_VECTOR = Codec(read_int_vector, write_int_vector)
