"""How things lie side by side: blocks of columns in a matrix, and lines in a model's text form."""

from itertools import accumulate, pairwise
from typing import TypeVar

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.stream import Writer, parse_int
from pykaldi_nnet.matrix.device import Array

T = TypeVar("T")


def parse_sizes(text: str) -> list[int]:
    """Sizes of blocks, separated by colons or commas."""
    return list(map(parse_int, text.replace(",", ":").split(":")))


def column_blocks(widths: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]


def whole_blocks(total: int, what: str, block: int, block_name: str) -> int:
    """How many blocks make `total`; the names are for the refusal if there is a remainder."""
    require(
        block > 0 and total % block == 0,
        f"{total} {what} are not a whole number of times {block_name} ({block})",
    )
    return total // block


def by_block(matrix: Array, width: int) -> Array:
    """A view with axes (row, block, column of the block)."""
    return matrix.reshape(len(matrix), matrix.shape[1] // width, width)


def laid_out(codec: Codec[T], before: str = "", after: str = "") -> Codec[T]:
    """`codec`, with white space around the value in the text form."""

    def write(writer: Writer, value: T) -> None:
        writer.text(before)
        codec.write(writer, value)
        writer.text(after)

    return Codec(codec.read, write)
