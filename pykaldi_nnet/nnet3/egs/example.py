"""An example: named inputs and targets, each a matrix with an index for every row."""

import io
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.errors import located, require
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.signatures import mistaken
from pykaldi_nnet.io.sparse import GENERAL_MATRIX, GeneralMatrix, dense, shape_of
from pykaldi_nnet.io.stream import Reader, Writer
from pykaldi_nnet.nnet3.indexes import INDEXES, Indexes

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class NnetIo:
    name: str
    indexes: Indexes
    features: GeneralMatrix

    def __post_init__(self) -> None:
        rows, count = shape_of(self.features)[0], len(self.indexes)
        require(rows == count, f"there are {count} indexes for a matrix of {rows} rows")
        require(rows and self.dim, "the matrix is empty")

    @property
    def dim(self) -> int:
        return shape_of(self.features)[1]

    def dense(self) -> NDArray[np.float32]:
        """The result may be read-only."""
        return dense(self.features)


@dataclass(frozen=True, eq=False)
class NnetExample:
    io: tuple[NnetIo, ...]


def packed(codec: Codec[T], value: T) -> bytes:
    """The binary form of a value."""
    codec.write(Writer(stream := io.BytesIO(), binary=True), value)
    return stream.getvalue()


_MAX_REMEMBERED = 64
_remembered: dict[tuple[str, bytes], tuple[bytes, Indexes]] = {}


def _read_indexes(reader: Reader, name: str) -> Indexes:
    """Minibatches repeat a few long index lists: those are decoded once and shared, read-only."""
    if not reader.binary:
        return INDEXES.read(reader)
    key = name, reader.peek(12)  # up to the count and the first step
    if (known := _remembered.get(key)) and reader.peek(len(known[0])) == known[0]:
        reader.read(len(known[0]))
        return known[1]
    indexes = INDEXES.read(reader)
    indexes.flags.writeable = False
    if len(_remembered) >= _MAX_REMEMBERED:
        _remembered.clear()
    _remembered[key] = packed(INDEXES, indexes), indexes
    return indexes


def _read_io(reader: Reader) -> NnetIo:
    reader.expect("<NnetIo>")
    name = reader.token()
    with located(name):
        part = NnetIo(name, _read_indexes(reader, name), GENERAL_MATRIX.read(reader))
        reader.expect("</NnetIo>")
    return part


def _read(reader: Reader) -> NnetExample:
    if not reader.accept("<Nnet3Eg>"):
        require(reader.peek_token() != "<Nnet3ChainEg>", "this is a chain example")
        raise mistaken(reader, "an nnet3 example")
    reader.expect("<NumIo>")
    require(count := reader.count(), "the example has no inputs or outputs")
    example = NnetExample(tuple(_read_io(reader) for _ in range(count)))
    reader.expect("</Nnet3Eg>")
    return example


def _write(writer: Writer, example: NnetExample) -> None:
    writer.token("<Nnet3Eg> <NumIo>")
    writer.int32(len(example.io))
    for part in example.io:
        writer.token(f"<NnetIo> {part.name}")
        INDEXES.write(writer, part.indexes)
        GENERAL_MATRIX.write(writer, part.features)
        writer.token("</NnetIo>")
    writer.token("</Nnet3Eg>")


EXAMPLE = Codec(_read, _write)
