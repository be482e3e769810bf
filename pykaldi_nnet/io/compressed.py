"""Kaldi's three lossy matrix forms, byte for byte.

All store a minimum and a range. CM2 and CM3 spread 16- or 8-bit codes evenly over it. CM keeps
four 16-bit quantiles (0, 25, 75, 100%) of each column, and 8-bit codes between them, by column.
"""

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.errors import NnetError, require
from pykaldi_nnet.io.stream import Reader, Writer

_HEADER = struct.Struct("<ffii")
_CODE_TYPES: dict[str, np.dtype[Any]] = {
    "CM": np.dtype("u1"),
    "CM2": np.dtype("<u2"),
    "CM3": np.dtype("u1"),
}

# The codes at which CM's three segments begin and their widths; then the same for each code.
_FIRST = np.array([0, 64, 192])
_WIDTH = np.array([64, 128, 63])
_SEGMENT = np.searchsorted(_FIRST[1:], np.arange(256))
_STEPS = (np.arange(256) - _FIRST[_SEGMENT]).astype(np.float32)
_STEP_SIZE = 1 / _WIDTH[_SEGMENT]


class Method(IntEnum):
    """Kaldi's `--compression-method` numbers."""

    AUTOMATIC = 1
    SPEECH_FEATURE = 2
    TWO_BYTE_AUTO = 3
    TWO_BYTE_SIGNED_INTEGER = 4
    ONE_BYTE_AUTO = 5
    ONE_BYTE_UNSIGNED_INTEGER = 6
    ONE_BYTE_ZERO_ONE = 7


# The form of each method, and its minimum and range where they do not come from the data.
_METHODS: dict[Method, tuple[str, tuple[float, float] | None]] = {
    Method.SPEECH_FEATURE: ("CM", None),
    Method.TWO_BYTE_AUTO: ("CM2", None),
    Method.TWO_BYTE_SIGNED_INTEGER: ("CM2", (-32768, 65535)),
    Method.ONE_BYTE_AUTO: ("CM3", None),
    Method.ONE_BYTE_UNSIGNED_INTEGER: ("CM3", (0, 255)),
    Method.ONE_BYTE_ZERO_ONE: ("CM3", (0, 1)),
}


@dataclass(frozen=True)
class CompressedMatrix:
    """`codes` has the matrix's shape. `quantiles`, for CM only, has one row per column."""

    form: str
    minimum: float
    span: float
    codes: NDArray[Any]
    quantiles: NDArray[np.uint16] | None = None

    @classmethod
    def read(cls, reader: Reader) -> "CompressedMatrix":
        form = reader.peek_token()
        if form not in _CODE_TYPES:
            raise reader.unexpected("CM, CM2 or CM3")
        reader.token()
        minimum, span, rows, columns = _HEADER.unpack(reader.read(_HEADER.size))
        if rows < 0 or columns < 0:
            raise NnetError(f"damaged size {rows} x {columns} before byte {reader.offset}")
        if columns == 0:
            if reader.peek(4) == bytes(4):  # Kaldi writes four bytes too many for an empty one
                reader.read(4)
            return _EMPTY
        if form == "CM":
            quantiles = np.frombuffer(reader.read(8 * columns), "<u2").reshape(columns, 4)
            codes = np.frombuffer(reader.read(rows * columns), np.uint8).reshape(columns, rows)
            return cls(form, minimum, span, codes.T, quantiles)
        kind = _CODE_TYPES[form]
        data = reader.read(rows * columns * kind.itemsize)
        return cls(form, minimum, span, np.frombuffer(data, kind).reshape(rows, columns))

    def write(self, writer: Writer) -> None:
        """Write the binary form; compressed matrices have no text form of their own."""
        writer.token(self.form)
        writer.write(_HEADER.pack(self.minimum, self.span, *self.codes.shape))
        if self.quantiles is None:
            writer.write(self.codes.tobytes())
        else:
            writer.write(self.quantiles.tobytes() + self.codes.tobytes("F"))

    @classmethod
    def compress(
        cls, matrix: NDArray[Any], method: Method = Method.AUTOMATIC
    ) -> "CompressedMatrix":
        if matrix.size == 0:
            return _EMPTY
        matrix = matrix.astype(np.float32, copy=False)
        if method == Method.AUTOMATIC:
            method = Method.SPEECH_FEATURE if len(matrix) > 8 else Method.TWO_BYTE_AUTO
        form, limits = _METHODS[method]
        low, high = matrix.min(), matrix.max()
        require(np.isfinite(high - low), "cannot compress a matrix that holds NaN or infinity")
        if high == low:
            high = np.float32(float(low) + (1 + abs(float(low))))
        minimum, span = limits or (float(low), float(high - low))
        if form != "CM":
            return cls(form, minimum, span, _quantise(matrix, minimum, span, _CODE_TYPES[form]))
        quantiles = _column_quantiles(matrix, minimum, span)
        knots = _knots(quantiles, minimum, span)
        segment = (matrix >= knots[:, 1]).astype(np.intp) + (matrix >= knots[:, 2])
        knot = segment + 4 * np.arange(matrix.shape[1])
        below, above = knots.take(knot), knots.take(knot + 1)
        width = _WIDTH[segment].astype(np.float32)
        with np.errstate(all="ignore"):  # knots can coincide in float32; any code is then right
            steps = np.nan_to_num((matrix - below) / (above - below) * width).astype(np.float64)
        codes = _FIRST[segment] + (steps + 0.5).clip(0, width).astype(np.intp)
        return cls(form, minimum, span, codes.astype(np.uint8), quantiles)

    def decompress(self) -> NDArray[np.float32]:
        with np.errstate(all="ignore"):  # a damaged header gives NaN, which callers report
            if self.quantiles is None:
                step = np.float32(self.span * (1 / np.iinfo(self.codes.dtype).max))
                values: NDArray[np.float32] = np.float32(self.minimum) + self.codes * step
                return values
            knots = _knots(self.quantiles, self.minimum, self.span)
            rises = np.diff(knots)[:, _SEGMENT] * _STEPS
            table = (knots[:, _SEGMENT] + rises * _STEP_SIZE).astype(np.float32, order="C")
        places: NDArray[np.intp] = np.add(self.codes, 256 * np.arange(len(table)), order="C")
        decoded: NDArray[np.float32] = table.take(places)
        return decoded


_EMPTY = CompressedMatrix("CM", 0.0, 0.0, np.zeros((0, 0), np.uint8), np.zeros((0, 4), np.uint16))


def _quantise(
    values: NDArray[Any], minimum: float, span: float, kind: np.dtype[Any]
) -> NDArray[Any]:
    share = ((values - np.float32(minimum)) / np.float32(span)).clip(0, 1)
    codes: NDArray[Any] = (share * np.iinfo(kind).max).astype(np.float64) + 0.499
    return codes.astype(kind)


def _column_quantiles(matrix: NDArray[Any], minimum: float, span: float) -> NDArray[np.uint16]:
    """Four strictly rising 16-bit codes for each column."""
    rows, quarter = len(matrix), len(matrix) // 4
    ranks = [0, quarter, 3 * quarter, rows - 1] if rows >= 5 else list(range(rows))
    codes = np.zeros((4, matrix.shape[1]), np.int32)
    codes[: len(ranks)] = _quantise(np.sort(matrix, axis=0)[ranks], minimum, span, np.dtype("u2"))
    rank = np.arange(4)[:, None]
    rising = np.minimum(np.maximum.accumulate(codes - rank), 65532) + rank
    return np.ascontiguousarray(rising.T, "<u2")


def _knots(quantiles: NDArray[np.uint16], minimum: float, span: float) -> NDArray[np.float32]:
    step = np.float32(span) * np.float32(1 / 65535)
    return np.float32(minimum) + step * quantiles.astype(np.float32)
