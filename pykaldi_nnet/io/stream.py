"""Tokens and scalars, in Kaldi's text and binary forms."""

import io
import math
import re
import struct
from typing import IO

import numpy as np

from pykaldi_nnet.errors import NnetError, shown

BINARY_MARK = b"\0B"
MAX_TOKEN_BYTES = 1 << 16

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_CHUNK = 1 << 16
_BULK = 1 << 18
_LARGE = 1 << 24
_SPACE = re.compile(rb"\s*")
_WORD = re.compile(rb"\S*")
_TOKEN = re.compile(rb"\s*(\S{1,1024})\s")
_INT32 = struct.Struct("<bi")
_INTEGER = re.compile(r"[-+]?\d{1,18}", re.ASCII)


def decode(data: bytes) -> str:
    """Names are UTF-8; bytes that are not survive a round trip."""
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def parse_int(text: str) -> int:
    if not _INTEGER.fullmatch(text) or not -(2**31) <= int(text) < 2**31:
        raise NnetError(f"expected a 32-bit integer, found {shown(text)}")
    return int(text)


def parse_float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise NnetError(f"expected a number, found {shown(text)}") from None


def parse_bool(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise NnetError(f"expected true or false, found {shown(text)}")
    return text.lower() in ("true", "t", "1")


def single(value: float) -> float:
    """Round to float32, in which Kaldi holds its settings."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))


class Reader:
    """A byte stream with look-ahead. `binary` says which form the current object is in.

    It never seeks unless asked to, and never allocates what a header merely claims.
    """

    def __init__(self, stream: io.BufferedIOBase, size: int | None = None) -> None:
        self.binary = False
        self.exhausted = False
        self._stream = stream
        self._size = size
        self._buffer = b""
        self._position = 0
        self._start = 0  # the stream offset of the buffer

    @classmethod
    def of(cls, data: bytes | str, *, binary: bool = False) -> "Reader":
        content = encode(data) if isinstance(data, str) else data
        reader = cls(io.BytesIO(content), len(content))
        reader.binary = binary
        return reader

    @property
    def offset(self) -> int:
        return self._start + self._position

    def seek(self, offset: int) -> None:
        if self._size is not None and offset >= self._size:
            raise NnetError(f"offset {offset} is past the end of the file ({self._size} bytes)")
        if not self._start <= offset <= self._start + len(self._buffer):
            self._stream.seek(offset)
            self._start, self._buffer = offset, b""
        self._position = offset - self._start

    # Bytes

    def _fill(self, count: int) -> bool:
        """Have `count` unread bytes in the buffer, if the stream holds that many."""
        missing = count - (len(self._buffer) - self._position)
        if missing <= 0:
            return True
        pieces = [self._buffer[self._position :]]
        while missing > 0:
            piece = self._stream.read1(min(max(missing, _CHUNK), _LARGE))
            if not piece:
                self.exhausted = True
                break
            pieces.append(piece)
            missing -= len(piece)
        self._start += self._position
        self._buffer, self._position = b"".join(pieces), 0
        return missing <= 0

    def peek(self, count: int = 1) -> bytes:
        """The next `count` bytes, or fewer at the end, left unread."""
        if self._position + count > len(self._buffer):
            self._fill(count)
        return self._buffer[self._position : self._position + count]

    def take(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        """A short cut: consume what `pattern` matches here, if that is in the buffer already."""
        if match := pattern.match(self._buffer, self._position):
            self._position = match.end()
        return match

    def read(self, count: int) -> bytes:
        """Exactly `count` bytes."""
        if self._position + count > len(self._buffer):
            if self._size is not None and count > self._size - self.offset:
                raise self._cut_short(count, self._size - self.offset)
            if not self._fill(count):
                raise self._cut_short(count, len(self._buffer) - self._position)
        self._position += count
        return self._buffer[self._position - count : self._position]

    def read_bulk(self, count: int) -> bytes | memoryview:
        """Like `read`, but a large part of a regular file goes straight to its place."""
        held = len(self._buffer) - self._position
        if self._size is None or count < held + _BULK or count > self._size - self.offset:
            return self.read(count)
        data = np.empty(count, np.uint8).data
        data[:held] = self._buffer[self._position :]
        if (found := held + self._stream.readinto(data[held:])) < count:
            raise self._cut_short(count, found)
        self._start, self._buffer, self._position = self.offset + count, b"", 0
        return data.toreadonly()

    def _cut_short(self, wanted: int, left: int) -> NnetError:
        return NnetError(
            f"the data is cut short: {wanted} bytes needed at byte {self.offset}, {left} left"
        )

    def until(self, end: bytes) -> tuple[bytes, bool]:
        """What precedes the next `end` byte, which is consumed, and whether there was one."""
        pieces = []
        while self._fill(1):
            found = self._buffer.find(end, self._position)
            if found >= 0:
                pieces.append(self._buffer[self._position : found])
                self._position = found + 1
                return b"".join(pieces), True
            pieces.append(self._buffer[self._position :])
            self._position = len(self._buffer)
        return b"".join(pieces), False

    def line(self) -> bytes:
        """The rest of the line, without its ending."""
        return self.until(b"\n")[0].removesuffix(b"\r")

    def _span(self, pattern: re.Pattern[bytes]) -> int:
        """The length of the run of bytes that `pattern` matches here, or of its first part."""
        while True:
            match = pattern.match(self._buffer, self._position)
            assert match  # both patterns match the empty string
            length = match.end() - self._position
            if match.end() < len(self._buffer) or length > MAX_TOKEN_BYTES:
                return length
            if not self._fill(length + 1):
                return length

    def skip_space(self) -> None:
        while length := self._span(_SPACE):
            self._position += length

    def skip_byte_order_mark(self) -> None:
        if self.peek() == _BYTE_ORDER_MARK[:1] and self.peek(3) == _BYTE_ORDER_MARK:
            self._position += 3

    def begin_object(self) -> None:
        """Read the mark that tells a binary object from a text one."""
        self.binary = self._buffer.startswith(BINARY_MARK, self._position) or (
            self.peek() == b"\0" and self.peek(2) == BINARY_MARK
        )
        if self.binary:
            self._position += 2
        else:
            self.skip_byte_order_mark()

    def upcoming(self) -> bytes:
        """The first byte of the next item; empty at the end of the stream."""
        if not self.binary:
            self.skip_space()
        return self.peek()

    # Tokens

    def word(self) -> str:
        """The next run of non-blank bytes, leaving what follows it; empty at the end."""
        self.skip_space()
        length = self._span(_WORD)
        if length > MAX_TOKEN_BYTES:
            raise self.unexpected("a name")
        return decode(self.read(length))

    def peek_token(self) -> str:
        """The next token, left unread; empty at the end."""
        if not self.binary:
            self.skip_space()
        return decode(self.peek(self._span(_WORD)))

    def token(self) -> str:
        if match := self.take(_TOKEN):
            return decode(match[1])
        token = self.word()
        if not token:
            raise self.unexpected("a token")
        if self._fill(1):
            self._position += 1
        return token

    def accept(self, token: str) -> bool:
        """Consume `token` if it comes next."""
        if self._buffer.startswith(spaced := encode(token) + b" ", self._position):
            self._position += len(spaced)
            return True
        found = self.upcoming() == encode(token[:1]) and self.peek_token() == token
        if found:
            self.token()
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(token)

    def unexpected(self, wanted: str) -> NnetError:
        found = self.peek(41).split(b"\n")[0] or self.peek()
        what = shown(found) if found else "the end of the data"
        return NnetError(f"expected {wanted} at byte {self.offset}, found {what}")

    # Scalars

    def _number(self, kind: str) -> str:
        if not (word := self.word()):
            raise self.unexpected(kind)
        return word

    def int32(self) -> int:
        if not self.binary:
            return parse_int(self._number("an integer"))
        if self.peek() != b"\4":
            raise self.unexpected("a 32-bit integer")
        value: int = _INT32.unpack(self.read(5))[1]
        return value

    def count(self) -> int:
        """An integer that is a size."""
        if (value := self.int32()) < 0:
            raise NnetError(f"negative size {value} before byte {self.offset}")
        return value

    def float64(self) -> float:
        if not self.binary:
            return parse_float(self._number("a number"))
        width = self.peek()
        if width not in (b"\4", b"\x08"):
            raise self.unexpected("a floating-point number")
        value = np.frombuffer(self.read(1 + width[0]), f"<f{width[0]}", offset=1)[0]
        # Widening would change a NaN's bits, which Kaldi's uninitialised fields can hold.
        return value if math.isnan(value) else float(value)

    def float32(self) -> float:
        value = self.float64()
        return value if math.isnan(value) else single(value)

    def boolean(self) -> bool:
        if self.upcoming() not in (b"T", b"F"):
            raise self.unexpected("T or F")
        return self.read(1) == b"T"


class Writer:
    """The counterpart of `Reader`. Text numbers have seven significant digits, as in Kaldi."""

    def __init__(self, stream: IO[bytes], *, binary: bool) -> None:
        self.stream = stream
        self.binary = binary
        self.offset = 0

    def write(self, data: bytes) -> None:
        self.stream.write(data)
        self.offset += len(data)

    def begin_object(self) -> None:
        if self.binary:
            self.write(BINARY_MARK)

    def text(self, text: str) -> None:
        """Layout that only the text form has."""
        if not self.binary:
            self.write(encode(text))

    def token(self, token: str) -> None:
        self.write(encode(token) + b" ")

    def int32(self, value: int) -> None:
        self.write(_INT32.pack(4, value) if self.binary else b"%d " % value)

    def float32(self, value: float) -> None:
        number = np.float32(value)
        self.write(b"\4" + number.tobytes() if self.binary else b"%.7g " % number)

    def float64(self, value: float) -> None:
        self.write(struct.pack("<bd", 8, value) if self.binary else b"%.7g " % value)

    def boolean(self, value: bool) -> None:
        self.write(b"T" if value else b"F")
        self.text(" ")
