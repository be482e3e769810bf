"""Table entries that take one line in text form: alignments, single numbers and names."""

import re
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.errors import NnetError, shown
from pykaldi_nnet.io.arrays import parse_ints
from pykaldi_nnet.io.codec import FLOAT, INT, TOKEN, Codec
from pykaldi_nnet.io.signatures import mistaken
from pykaldi_nnet.io.stream import Reader, Writer

T = TypeVar("T")

# A binary scalar of four bytes, with the size byte that precedes it.
CELL = np.dtype([("size", "u1"), ("value", "<i4")])
_LABELS = re.compile(rb" *+(?:\d{1,9}+(?: ++|\Z))++")  # numpy's parser is fast, but lenient


def cell_values(data: bytes, wanted: str) -> NDArray[np.int32]:
    cells = np.frombuffer(data, CELL)
    if data[:: CELL.itemsize].count(4) != len(cells):
        raise NnetError(f"the entry is damaged, or is not {wanted}")
    return cells["value"].copy()


def cell_bytes(values: NDArray[np.int32]) -> bytes:
    cells = np.empty(len(values), CELL)
    cells["size"], cells["value"] = 4, values
    return cells.tobytes()


def _read_alignment(reader: Reader) -> NDArray[np.int32]:
    if not reader.binary:
        line = reader.line()
        return (
            np.fromstring(line, np.int32, sep=" ")
            if _LABELS.fullmatch(line)
            else parse_ints(line.split())
        )
    if reader.peek() != b"\4":
        raise mistaken(reader, "an integer vector")
    return cell_values(reader.read(CELL.itemsize * reader.count()), "an integer vector")


def _write_alignment(writer: Writer, labels: NDArray[np.int32]) -> None:
    if writer.binary:
        writer.int32(len(labels))
        writer.write(cell_bytes(labels))
    else:
        writer.write(b"%d " * len(labels) % tuple(labels.tolist()) + b"\n")


def _alone_on_line(codec: Codec[T]) -> Codec[T]:
    def read(reader: Reader) -> T:
        if reader.binary:
            return codec.read(reader)
        line = reader.line()
        if len(line.split()) != 1:
            raise NnetError(f"expected one value on the line, found {shown(line)}")
        return codec.read(Reader.of(line))

    def write(writer: Writer, value: T) -> None:
        codec.write(writer, value)
        writer.text("\n")

    return Codec(read, write)


ALIGNMENT = Codec(_read_alignment, _write_alignment)
FLOAT_ENTRY = _alone_on_line(FLOAT)
INT_ENTRY = _alone_on_line(INT)
TOKEN_ENTRY = _alone_on_line(TOKEN)
