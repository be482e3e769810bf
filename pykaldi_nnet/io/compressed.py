"""Kaldi's three lossy matrix forms, byte for byte.

All store a minimum and a range. CM2 and CM3 spread 16- or 8-bit codes evenly over it. CM keeps
four 16-bit quantiles (0, 25, 75, 100%) of each column, and 8-bit codes between them, by column.
"""

import functools
import math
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
_CODES = np.bincount(_SEGMENT)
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
        stack = CompressedStack.compress(matrix[np.newaxis], method)
        quantiles = None if stack.quantiles is None else stack.quantiles[0]
        minimum, span = stack.minimum.item(), stack.span.item()
        return cls(stack.form, minimum, span, stack.codes[0], quantiles)

    def decompress(self) -> NDArray[np.float32]:
        with np.errstate(all="ignore"):  # a damaged header gives NaN, which callers report
            if self.quantiles is None:
                return _spread(self.codes, self.minimum, self.span)
            knots = _knots(self.quantiles, self.minimum, self.span)
            rises = (knots[:, 1:] - knots[:, :3]).repeat(_CODES, axis=1)
            rises *= _STEPS
            table = rises.astype(np.float64)
            table *= _STEP_SIZE
            table += knots[:, :3].astype(np.float64).repeat(_CODES, axis=1)
            values = table.astype(np.float32)
        places = self.codes.astype(np.intp, order="C")
        places += np.arange(0, table.size, 256)
        decoded: NDArray[np.float32] = values.take(places, mode="wrap")  # the quickest mode
        return decoded


_EMPTY = CompressedMatrix("CM", 0.0, 0.0, np.zeros((0, 0), np.uint8), np.zeros((0, 4), np.uint16))


@dataclass(frozen=True)
class CompressedStack:
    """Many compressed matrices of one form and size. Each array has a first axis over them."""

    form: str
    minimum: NDArray[np.float32]
    span: NDArray[np.float32]
    codes: NDArray[Any]
    quantiles: NDArray[np.uint16] | None = None

    @classmethod
    def compress(cls, stack: NDArray[Any], method: Method = Method.AUTOMATIC) -> "CompressedStack":
        stack = stack.astype(np.float32, copy=False)
        if method == Method.AUTOMATIC:
            method = Method.SPEECH_FEATURE if stack.shape[1] > 8 else Method.TWO_BYTE_AUTO
        form, limits = _METHODS[method]
        low, high = stack.min(axis=(1, 2)), stack.max(axis=(1, 2))
        tame = (np.maximum(high, -low) < 1e35).all()  # decoding larger values would overflow
        require(tame, "cannot compress a matrix that holds NaN, infinity or values beyond 1e35")
        high = np.where(high == low, low + (1 + abs(low.astype(np.float64))), high)
        span = high.astype(np.float32) - low
        if limits:
            low[:], span[:] = limits
        ranges = low[:, None, None], span[:, None, None]
        if form != "CM":
            return cls(form, low, span, _quantise(stack, *ranges, _CODE_TYPES[form]))
        columns = np.ascontiguousarray(stack.swapaxes(1, 2))
        quantiles = _column_quantiles(columns, *ranges)
        codes = _column_codes(columns, _knots(quantiles, *ranges))
        return cls(form, low, span, codes.swapaxes(1, 2), quantiles)

    def decompress(self) -> NDArray[np.float32]:
        """Unlike one long matrix, short ones do not repay a table for each column."""
        ranges = self.minimum[:, None, None], self.span[:, None, None]
        with np.errstate(all="ignore"):
            if self.quantiles is None:
                return _spread(self.codes, *ranges)
            codes, knots = np.ascontiguousarray(self.codes), _knots(self.quantiles, *ranges)
            past_first, past_second = (codes > first for first in _FIRST[1:].tolist())
            places, firsts, widths = _segments(past_first, past_second, knots.shape[:2], axis=1)
            rises = np.diff(knots.ravel()).take(places)
            rises *= codes - firsts
            fine = np.divide(rises, widths, dtype=np.float64)
            return np.add(knots.take(places), fine, out=rises, casting="same_kind")

    @classmethod
    def from_bytes(cls, data: bytes) -> "CompressedStack":
        """Read binary forms that lie end to end, and agree with the first in form and size."""
        form, header = data[:32].split(b" ", 1)
        records = np.frombuffer(data, _record_type(form.decode(), *_HEADER.unpack_from(header)[2:]))
        ranges, codes = (records["minimum"], records["span"]), records["codes"]
        if form != b"CM":
            return cls(form.decode(), *ranges, codes)
        return cls("CM", *ranges, codes.swapaxes(1, 2), records["quantiles"])

    def to_records(self) -> NDArray[np.void]:
        """One element for each matrix, whose bytes are its binary form."""
        count, *shape = self.codes.shape
        records = np.empty(count, _record_type(self.form, *shape))
        records["token"], records["shape"] = f"{self.form} ", shape
        records["minimum"], records["span"] = self.minimum, self.span
        if self.quantiles is None:
            records["codes"] = self.codes
        else:
            records["codes"], records["quantiles"] = self.codes.swapaxes(1, 2), self.quantiles
        return records


@functools.lru_cache
def _record_type(form: str, rows: int, columns: int) -> np.dtype[np.void]:
    fields: list[Any] = [("token", f"S{len(form) + 1}"), ("minimum", "<f4"), ("span", "<f4")]
    fields += [("shape", "<i4", 2)]
    if form == "CM":
        fields += [("quantiles", "<u2", (columns, 4)), ("codes", "u1", (columns, rows))]
    else:
        fields += [("codes", _CODE_TYPES[form], (rows, columns))]
    return np.dtype(fields)


def _quantise(values: NDArray[Any], minimum: Any, span: Any, kind: np.dtype[Any]) -> NDArray[Any]:
    share = ((values - minimum) / span).clip(0, 1)
    codes: NDArray[Any] = (share * np.iinfo(kind).max).astype(np.float64) + 0.499
    return codes.astype(kind)


def _spread(codes: NDArray[Any], minimum: Any, span: Any) -> NDArray[np.float32]:
    step = (np.float64(span) * (1 / np.iinfo(codes.dtype).max)).astype(np.float32)
    values: NDArray[np.float32] = np.float32(minimum) + codes * step
    return values


def _column_quantiles(columns: NDArray[Any], minimum: Any, span: Any) -> NDArray[np.uint16]:
    """Four strictly rising 16-bit codes for each column, which lies along the last axis."""
    rows = columns.shape[-1]
    ranks = [0, rows // 4, 3 * (rows // 4), rows - 1] if rows >= 5 else list(range(rows))
    codes = np.zeros((*columns.shape[:-1], 4), np.int32)
    codes[..., : len(ranks)] = _quantise(
        np.sort(columns)[..., ranks], minimum, span, np.dtype("u2")
    )
    rank = np.arange(4)
    rising = np.minimum(np.maximum.accumulate(codes - rank, axis=-1), 65532) + rank
    return np.ascontiguousarray(rising, "<u2")


def _knots(quantiles: NDArray[np.uint16], minimum: Any, span: Any) -> NDArray[np.float32]:
    step = np.float32(span) * np.float32(1 / 65535)
    return np.float32(minimum) + step * quantiles.astype(np.float32)


def _segments(
    past_first: NDArray[np.bool_], past_second: NDArray[np.bool_], shape: tuple[int, ...], axis: int
) -> tuple[NDArray[np.intp], NDArray[np.uint8], NDArray[np.uint8]]:
    """Each element's segment: its place among all the knots, its first code and its width.

    The rows run along `axis`. Byte arithmetic is several times faster than looking these up.
    """
    second, third = past_first.view(np.uint8), past_second.view(np.uint8)
    places = (second + third).astype(np.intp)
    places += np.expand_dims(np.arange(0, 4 * math.prod(shape), 4).reshape(shape), axis)
    return places, 64 * second + 128 * third, 64 + 64 * second - 65 * third


def _column_codes(columns: NDArray[np.float32], knots: NDArray[np.float32]) -> NDArray[np.uint8]:
    past = columns >= knots[..., 1:2], columns >= knots[..., 2:3]
    places, firsts, widths = _segments(*past, knots.shape[:2], axis=2)
    with np.errstate(all="ignore"):  # knots can coincide in float32; any code is then right
        shares = (columns - knots.take(places)) / np.diff(knots.ravel()).take(places)
        steps = np.fmin(np.fmax(shares, 0), 1) * widths
    codes: NDArray[np.uint8] = firsts + np.add(steps, 0.5, dtype=np.float64).astype(np.uint8)
    return codes
