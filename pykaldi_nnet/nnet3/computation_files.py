"""Computations in Kaldi's text and binary forms.

Reading checks the form only. Whether a computation makes sense for a network is for the checker.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from pykaldi_nnet.errors import NnetError, located, require, unknown
from pykaldi_nnet.io.arrays import INT_VECTOR
from pykaldi_nnet.io.codec import BOOL, FLOAT, INT, Codec
from pykaldi_nnet.io.pairs import INT_PAIRS
from pykaldi_nnet.io.stream import Reader, Writer
from pykaldi_nnet.nnet3.cindexes import CINDEXES
from pykaldi_nnet.nnet3.component import PRECOMPUTED
from pykaldi_nnet.nnet3.computation import (
    Command,
    Computation,
    DebugInfo,
    Matrix,
    Op,
    PrecomputedInfo,
    Submatrix,
)
from pykaldi_nnet.nnet3.indexes import INDEXES
from pykaldi_nnet.nnet3.request import read_size, write_line, write_size

T = TypeVar("T")

_VERSION = 5
_OP_NAMES = {op: "k" + op.name.title().replace("_", "") for op in Op}
_OPS = {name: op for op, name in _OP_NAMES.items()}
_SUBMATRIX_TOKENS = ("<MatrixIndex>", "<RowOffset>", "<NumRows>", "<ColOffset>", "<NumCols>")


def _read(reader: Reader, token: str, codec: Codec[T]) -> T:
    reader.expect(token)
    return codec.read(reader)


def _write(writer: Writer, token: str, codec: Codec[T], value: T) -> None:
    writer.token(token)
    codec.write(writer, value)


def _close(writer: Writer, token: str) -> None:
    writer.text("\n")
    write_line(writer, token)


def _read_matrix(reader: Reader) -> Matrix:
    reader.expect("<MatrixInfo>")
    rows, columns = _read(reader, "<NumRows>", INT), _read(reader, "<NumCols>", INT)
    contiguous = reader.accept("<StrideEqualNumCols>")
    reader.expect("</MatrixInfo>")
    return Matrix(rows, columns, contiguous)


def _write_matrix(writer: Writer, matrix: Matrix) -> None:
    write_line(writer, "<MatrixInfo>")
    _write(writer, "<NumRows>", INT, matrix.rows)
    _write(writer, "<NumCols>", INT, matrix.cols)
    if matrix.contiguous:
        writer.token("<StrideEqualNumCols>")
    _close(writer, "</MatrixInfo>")


def _read_debug_info(reader: Reader) -> DebugInfo:
    reader.expect("<MatrixDebugInfo>")
    info = DebugInfo(_read(reader, "<IsDeriv>", BOOL), *_read(reader, "<Cindexes>", CINDEXES))
    reader.expect("</MatrixDebugInfo>")
    return info


def _write_debug_info(writer: Writer, info: DebugInfo) -> None:
    write_line(writer, "<MatrixDebugInfo>")
    _write(writer, "<IsDeriv>", BOOL, info.is_deriv)
    writer.text("\n")
    _write(writer, "<Cindexes>", CINDEXES, (info.nodes, info.indexes))
    _close(writer, "</MatrixDebugInfo>")


def _read_submatrix(reader: Reader) -> Submatrix:
    reader.expect("<SubMatrixInfo>")
    submatrix = Submatrix(*[_read(reader, token, INT) for token in _SUBMATRIX_TOKENS])
    reader.expect("</SubMatrixInfo>")
    return submatrix


def _write_submatrix(writer: Writer, submatrix: Submatrix) -> None:
    write_line(writer, "<SubMatrixInfo>")
    for token, value in zip(_SUBMATRIX_TOKENS, submatrix, strict=True):
        _write(writer, token, INT, value)
    _close(writer, "</SubMatrixInfo>")


def _read_precomputed(reader: Reader) -> PrecomputedInfo:
    return PrecomputedInfo(PRECOMPUTED.read(reader), INDEXES.read(reader), INDEXES.read(reader))


def _write_precomputed(writer: Writer, info: PrecomputedInfo) -> None:
    assert info.data is not None
    PRECOMPUTED.write(writer, info.data)
    INDEXES.write(writer, info.input_indexes)
    INDEXES.write(writer, info.output_indexes)


def _read_command(reader: Reader) -> Command:
    reader.expect("<Cmd>")
    if reader.binary:
        number, alpha, arguments = reader.int32(), reader.float32(), INT_VECTOR.read(reader)
        require(0 <= number < len(Op), f"there is no command type {number}")
        require(len(arguments) <= 7, f"a command has {len(arguments)} arguments, not up to 7")
        command = Command(Op(number), *arguments.tolist())
    else:
        if (name := reader.token()) not in _OPS:
            raise unknown("command type", name, _OPS)
        alpha = _read(reader, "<Alpha>", FLOAT)
        reader.expect("<Args>")
        command = Command(_OPS[name], *[reader.int32() for _ in range(7)])
    reader.expect("</Cmd>")
    return command if alpha == 1 else command.replace(alpha=alpha)


def _write_command(writer: Writer, command: Command) -> None:
    writer.token("<Cmd>")
    arguments = list(command.arguments)
    if writer.binary:
        while arguments and arguments[-1] == -1:
            arguments.pop()
        writer.int32(command.op)
        writer.float32(command.alpha)
        INT_VECTOR.write(writer, np.array(arguments, np.int32))
    else:
        writer.text(f"{_OP_NAMES[command.op]}\n<Alpha> {command.alpha:.7g} <Args> ")
        writer.text("".join(f"{argument} " for argument in arguments))
    writer.token("</Cmd>")


COMMAND = Codec(_read_command, _write_command)

# A field of Computation, the tokens before its count and its items, and the codec of an item.
_TABLES: list[tuple[str, str, str, Codec[Any]]] = [
    ("matrices", "<NumMatrices>", "<Matrices>", Codec(_read_matrix, _write_matrix)),
    (
        "debug_info",
        "<NumMatrixDebugInfo>",
        "<MatrixDebugInfo>",
        Codec(_read_debug_info, _write_debug_info),
    ),
    ("submatrices", "<NumSubMatrices>", "<SubMatrices>", Codec(_read_submatrix, _write_submatrix)),
    (
        "precomputed",
        "<NumComponentPrecomputedIndexes>",
        "<PrecomputedIndexesInfo>",
        Codec(_read_precomputed, _write_precomputed),
    ),
    ("indexes", "<NumIndexes>", "<Indexes>", INT_VECTOR),
    ("indexes_multi", "<NumIndexesMulti>", "<IndexesMulti>", INT_PAIRS),
    ("indexes_ranges", "<NumIndexesRanges>", "<IndexesRanges>", INT_PAIRS),
    ("commands", "<NumCommands>", "<Commands>", COMMAND),
]


def _read_computation(reader: Reader) -> Computation:
    reader.expect("<NnetComputation>")
    version = reader.int32() if reader.accept("<Version>") else 1
    if version != _VERSION:
        raise NnetError(f"the computation has format version {version}; only {_VERSION} is read")
    tables: dict[str, Any] = {}
    for name, count_token, token, codec in _TABLES:
        count = read_size(reader, count_token)
        reader.expect(token)
        # The placeholder of the precomputed indexes is counted, but not written.
        items = [PrecomputedInfo()] if name == "precomputed" else []
        with located(token):
            items += [codec.read(reader) for _ in range(len(items), count)]
        tables[name] = tuple(items)
    need_model_derivative = _read(reader, "<NeedModelDerivative>", BOOL)
    reader.expect("</NnetComputation>")
    return Computation(**tables, need_model_derivative=need_model_derivative)


def _write_computation(writer: Writer, computation: Computation) -> None:
    writer.token("<NnetComputation>")
    _write(writer, "<Version>", INT, _VERSION)
    for name, count_token, token, codec in _TABLES:
        items: Sequence[Any] = getattr(computation, name)
        write_size(writer, count_token, len(items))
        writer.token(token)
        for item in items[1:] if name == "precomputed" else items:
            codec.write(writer, item)
        writer.text("\n")
    _write(writer, "<NeedModelDerivative>", BOOL, computation.need_model_derivative)
    write_line(writer, "</NnetComputation>")


COMPUTATION = Codec(_read_computation, _write_computation)
