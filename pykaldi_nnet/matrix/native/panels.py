"""Laying a matrix out in panels: narrow strips, each of which is one run of memory."""

from pykaldi_nnet.matrix.native.builder import Function, Value
from pykaldi_nnet.matrix.native.machine import once
from pykaldi_nnet.matrix.native.tiles import MOST_ROWS

_LEAD = 8  # rows: how far ahead the source is prefetched


def _transposed(vectors: list[Value]) -> list[Value]:
    """Interleaving the first half with the second, once for each bit of the number of lanes."""
    code, half = vectors[0].code, len(vectors) // 2
    orders = [[s + n // 2 + n % 2 * 2 * half for n in range(2 * half)] for s in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [code.shuffle(a, b, order) for a, b in pairs for order in orders]
    return vectors


@once
def right_packer(by_columns: bool) -> int:
    """It fills the panel's whole width, and may fill rows up to a multiple of a vector's lanes."""
    code = Function()
    source, pitch, rows, columns, panel, width = code.take("ptr", "i64", "i64", "i64", "ptr", "i64")
    vector, lanes = code.vector(), code.lanes
    if by_columns:
        with code.loop(0, width, lanes) as (column, _), code.loop(0, rows, lanes) as (row, _):
            mask = code.first(rows - row)
            starts = ((column + n).at_most(columns - 1) * pitch + row for n in range(lanes))
            square = _transposed([source.at(start).load(vector, mask) for start in starts])
            for n, values in enumerate(square):
                panel.at((row + n) * width + column).store(values)
    else:
        with code.loop(0, rows) as (row, _), code.loop(0, width, lanes) as (column, _):
            source.at((row + _LEAD) * pitch + column).prefetch()
            values = source.at(row * pitch + column).load(vector, code.first(columns - column))
            panel.at(row * width + column).store(values)
    return code.compile()


@once
def whole_packer() -> int:
    """Calls a `right_packer` for each panel of some columns."""
    code = Function()
    word = code.take("ptr")[0].words()
    pack, source, panels = (word("ptr") for _ in range(3))
    across, pitch, rows, padded_rows, width, left, right = (word() for _ in range(7))
    with code.loop(left, right, width) as (column, _):
        wide, panel = (right - column).at_most(width), panels.at(column * padded_rows)
        pack(source.at(column * across), pitch, rows, wide, panel, width)
    return code.compile()


@once
def left_packer() -> int:
    """For a left operand that is stored by columns: the rows of each tile become a panel.

    Whole vectors are stored, so the `room` of a row must exceed the depth.
    """
    code = Function(MOST_ROWS)
    source, pitch, rows, depth = code.take("ptr", "i64", "i64", "i64")
    copy, height, room = code.take("ptr", "i64", "i64")
    with code.loop(0, depth) as (k, _), code.loop(0, rows, height) as (top, _):
        source.at((k + _LEAD) * pitch + top).prefetch()
        values = source.at(k * pitch + top).load(code.vector(), code.first(rows - top))
        copy.at(top * room + k * height).store(values)
    return code.compile()
