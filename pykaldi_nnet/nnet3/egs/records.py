"""Examples that stay encoded: a key, a shared structure, and the bytes of each matrix.

Decoding one example takes far longer than Kaldi needs to copy it. So only the first example of a
kind is decoded. From it we make a regular expression, which checks and splits each later one in a
single call. Whatever no expression matches goes to the ordinary reader, which names the fault.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple, Self

import numpy as np

from pykaldi_nnet.errors import located
from pykaldi_nnet.io.codec import INT, Codec
from pykaldi_nnet.io.compressed import CompressedMatrix
from pykaldi_nnet.io.sparse import (
    GENERAL_MATRIX,
    PAIR_BYTES,
    GeneralMatrix,
    SparseMatrix,
    row_header,
)
from pykaldi_nnet.io.specifiers import ReadSpecifier, WriteSpecifier
from pykaldi_nnet.io.stacks import PLAIN_HEADER, SPARSE_HEADER, unpack
from pykaldi_nnet.io.stream import BINARY_MARK, Reader, Writer, decode, encode
from pykaldi_nnet.io.tables import TableWriter, read_table
from pykaldi_nnet.nnet3.egs.example import EXAMPLE, NnetExample, NnetIo, packed
from pykaldi_nnet.nnet3.indexes import INDEXES, Indexes

_BATCH_BYTES = 1 << 20
_PREFIX_BYTES = 50  # of a binary example: its first name and number of rows, if the name is short
_MAX_PREFIXES, _MAX_LAYOUTS_EACH = 4096, 32
_KEY = re.compile(rb"([!-\xff]{1,1024}) " + BINARY_MARK)
_RUN = re.compile(rb"(.)\1{7,}", re.DOTALL)


class Part(NamedTuple):
    """All about an input or output of an example but its values."""

    name: str
    packed_indexes: bytes
    rows: int
    dim: int

    @classmethod
    def of(cls, name: str, indexes: Indexes, dim: int) -> Self:
        return cls(name, packed(INDEXES, indexes), len(indexes), dim)

    def indexes(self) -> Indexes:
        return INDEXES.read(Reader.of(self.packed_indexes, binary=True))


Structure = tuple[Part, ...]
"""Examples of equal structure can be merged."""


class Record(NamedTuple):
    key: bytes
    structure: Structure
    matrices: tuple[bytes, ...]

    @classmethod
    def of(cls, key: str, example: NnetExample) -> Self:
        structure = tuple(Part.of(part.name, part.indexes, part.dim) for part in example.io)
        matrices = tuple(packed(GENERAL_MATRIX, part.features) for part in example.io)
        return cls(encode(key), structure, matrices)

    def example(self) -> NnetExample:
        parts = zip(self.structure, self.matrices, strict=True)
        with located(f"example {decode(self.key)}"):
            return NnetExample(tuple(NnetIo(p.name, p.indexes(), unpack(m)) for p, m in parts))


def make_records(
    keys: Sequence[bytes], structure: Structure, columns: Sequence[Sequence[bytes]]
) -> list[Record]:
    """`columns` holds, for each part, the matrices of all the records."""
    return list(map(Record, keys, repeat(structure), zip(*columns, strict=True)))


@functools.lru_cache(1024)
def _frame(structure: Structure) -> list[bytes]:
    """The bytes before, between and after the matrices of a binary example."""
    first = b"<Nnet3Eg> <NumIo> " + packed(INT, len(structure))
    before = chain([first], repeat(b"</NnetIo> "))
    heads = (b"<NnetIo> %b %b" % (encode(part.name), part.packed_indexes) for part in structure)
    return [*map(bytes.__add__, before, heads), b"</NnetIo> </Nnet3Eg> "]


def _literal(data: bytes) -> bytes:
    """A pattern for these bytes. Index lists are mostly runs, which compile faster as repeats."""
    pieces, done = [], 0
    for run in _RUN.finditer(data):
        pieces += [re.escape(data[done : run.start() + 1]), b"{%d}" % len(run[0])]
        done = run.end()
    return b"".join([*pieces, re.escape(data[done:])])


def _matrix_pattern(matrix: GeneralMatrix, data: bytes) -> bytes:
    """Matches the binary form of any matrix of this kind and size."""
    if isinstance(matrix, SparseMatrix):
        seen = np.flatnonzero(np.bincount(matrix.pairs.counts)).tolist()
        rows = b"|".join(
            re.escape(row_header(matrix.dim, count)) + b".{%d}" % (PAIR_BYTES * count)
            for count in (range(2 * seen[-1] + 1) if seen[-1] < 64 else seen)
        )
        return b"%b(?:%b){%d}" % (re.escape(data[: SPARSE_HEADER.size]), rows, len(matrix.pairs))
    if isinstance(matrix, CompressedMatrix):
        token = len(matrix.form) + 1  # then come the minimum and the range, and then the size
        size, rest = data[token + 8 : token + 16], len(data) - token - 16
        return b"%b.{8}%b.{%d}" % (data[:token], re.escape(size), rest)
    return b"%b.{%d}" % (re.escape(data[: PLAIN_HEADER.size]), len(data) - PLAIN_HEADER.size)


@dataclass(frozen=True)
class _Layout:
    structure: Structure
    matrix_patterns: tuple[bytes, ...]

    @functools.cached_property
    def pattern(self) -> re.Pattern[bytes]:
        first, *others = map(_literal, _frame(self.structure))
        groups = (b"(%b)%b" % pair for pair in zip(self.matrix_patterns, others, strict=True))
        return re.compile(first + b"".join(groups), re.DOTALL)


class _RecordReader:
    """Reads one example of a table and, in an archive, those that follow it and are familiar."""

    def __init__(self, in_archive: bool) -> None:
        self.window = _BATCH_BYTES if in_archive else 0
        self.layouts: dict[bytes, list[_Layout]] = {}
        self.longest = 0

    def _learn(self, reader: Reader) -> Record:
        start, prefix = reader.offset, reader.peek(_PREFIX_BYTES)
        record = Record.of("", example := EXAMPLE.read(reader))
        if reader.binary:
            features = (part.features for part in example.io)
            patterns = tuple(map(_matrix_pattern, features, record.matrices))
            if len(self.layouts) >= _MAX_PREFIXES:
                self.layouts.clear()
            known = self.layouts.setdefault(prefix, [])
            if (layout := _Layout(record.structure, patterns)) not in known:
                known[:] = layout, *known[: _MAX_LAYOUTS_EACH - 1]
            self.longest = max(self.longest, reader.offset - start)
        return record

    def read(self, reader: Reader) -> list[Record]:
        """The first record lacks its key, which the table has already read."""
        if not reader.binary or reader.peek(_PREFIX_BYTES) not in self.layouts:
            return [self._learn(reader)]
        data = reader.peek(max(self.window, 2 * self.longest))
        records: list[Record] = []
        key, start, end = b"", 0, 0
        while True:
            for layout in self.layouts.get(data[start : start + _PREFIX_BYTES], ()):
                if found := layout.pattern.match(data, start):
                    break
            else:
                break
            records.append(Record(key, layout.structure, found.groups()))
            end = found.end()
            if not self.window or not (entry := _KEY.match(data, end)):
                break
            key, start = entry[1], entry.end()
        reader.read(end)
        return records or [self._learn(reader)]


@functools.lru_cache(1024)
def _template(structure: Structure) -> bytes:
    return b"%b".join(piece.replace(b"%", b"%%") for piece in _frame(structure))


def _write(writer: Writer, records: Sequence[Record]) -> None:
    """The counterpart of `_RecordReader.read`: the table has written the first key."""
    first = records[0]
    if not writer.binary:
        EXAMPLE.write(writer, first.example())
        return
    pieces = [_template(first.structure) % first.matrices]
    for key, structure, matrices in records[1:]:
        pieces += key, b" " + BINARY_MARK, _template(structure) % matrices
    writer.write(b"".join(pieces))


def _size(record: Record) -> int:
    return sum(map(len, record.matrices))


def read_records(rspecifier: str) -> Iterator[list[Record]]:
    """A table's examples, in batches of about a megabyte."""
    source = _RecordReader(in_archive=not ReadSpecifier.parse(rspecifier).script)
    batch: list[Record] = []
    size = 0
    for key, records in read_table(rspecifier, Codec(source.read, _write)):
        batch += [Record(encode(key), *records[0][1:]), *records[1:]]
        size += len(records) * _size(records[0])
        if size >= _BATCH_BYTES // 2:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class RecordWriter(TableWriter[Sequence[Record]]):
    def __init__(self, wspecifier: str) -> None:
        super().__init__(wspecifier, Codec(_RecordReader(in_archive=False).read, _write))
        spec = WriteSpecifier.parse(wspecifier)
        self._singly = spec.script is not None or not spec.binary

    def extend(self, records: Sequence[Record]) -> None:
        done = 0
        while done < len(records):
            step = 1 if self._singly else min(1 + _BATCH_BYTES // _size(records[done]), 1024)
            self.write(decode(records[done].key), records[done : done + step])
            done += step
