"""A codec pairs the reading and the writing of one kind of value."""

import math
from collections.abc import Callable
from typing import Generic, TypeVar

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.stream import Reader, Writer, parse_bool, parse_float, parse_int, single

T = TypeVar("T")


class Codec(Generic[T]):
    """`parse`, where given, makes the value from a word of a prototype or config line."""

    def __init__(
        self,
        read: Callable[[Reader], T],
        write: Callable[[Writer, T], None],
        parse: Callable[[str], T] | None = None,
    ) -> None:
        self.read = read
        self.write = write
        self.parse = parse


def _parse_setting(text: str) -> float:
    require(not math.isnan(value := parse_float(text)), "expected a number, not NaN")
    return single(value)


INT = Codec(Reader.int32, Writer.int32, parse_int)
FLOAT = Codec(Reader.float32, Writer.float32, _parse_setting)
DOUBLE = Codec(Reader.float64, Writer.float64, parse_float)
BOOL = Codec(Reader.boolean, Writer.boolean, parse_bool)
TOKEN = Codec(Reader.token, Writer.token, str)
