"""The outer loops of a matrix product, which keep its operands in the cache.

One core's frame is the `id` of all cores' rooms, a `CORE`, a `TERM` for each pair of operands, a
`CALL`, and the `id`s of each pair.
"""

import struct

from pykaldi_nnet.matrix.native.builder import Function, Value
from pykaldi_nnet.matrix.native.machine import once
from pykaldi_nnet.matrix.native.tiles import MOST_COLUMNS

MAX_BLOCK = 528  # rows that share each panel
MAX_LAYER = 1280  # the depth of a panel
LEFT_CACHE = 140_000  # floats of a left operand's copy that a core's cache keeps
_SPARE = 7  # after each row of that copy; it also keeps the tiles apart in the cache
_PANEL_ROOM = MAX_LAYER * MOST_COLUMNS
ROOM = _PANEL_ROOM + 2 * LEFT_CACHE

CORE, TERM, CALL = struct.Struct("13q"), struct.Struct("9q"), struct.Struct("3qf4xf4x")


@once
def product() -> int:
    """Over blocks of rows, terms, layers of a term's depth, and panels."""
    code = Function()
    (frame,) = code.take("ptr")
    word = frame.words()
    rooms, strip, inner_tile, last_tile = (word("ptr") for _ in range(4))
    room = rooms.data().at(word() * ROOM)
    top, bottom, left, right, block, height, width, pitch, terms = (word() for _ in range(9))
    layouts = frame.at(8 + CORE.size, "i8")
    word = (call := layouts.at(terms * TERM.size, "i8")).words()
    out, bias, floor = word("ptr").data(), word("ptr"), word("ptr")
    alpha, beta = word("float"), word("float")

    def part(vector: Value, column: Value, wanted: Value) -> Value:
        present = wanted.operate("and", vector.exists())
        return code.provided(present, vector.like("null"), lambda _: vector.data().at(column))

    with code.loop(top, bottom, block) as (first, _), code.loop(0, terms) as (term, _):
        rows = (bottom - first).at_most(block)
        word = call.at(term * 16 + CALL.size, "i8").words()
        a, b = word("ptr").data(), word("ptr").data()
        word = layouts.at(term * TERM.size, "i8").words()
        depth, layer, a_down, a_across, b_down, b_across, b_pitch = (word() for _ in range(7))
        pack_left, pack_right = word("ptr"), word("ptr")
        share = width.over(rows.over(height))  # the columns of the next panel that a tile fetches
        with code.loop(0, depth, layer) as (k, _):
            deep, source = (depth - k).at_most(layer), a.at(first * a_down + k * a_across)
            copy, span = room.at(_PANEL_ROOM), deep + _SPARE
            with code.when(copied := pack_left.exists()):
                pack_left(source, a_across, rows, deep, copy, height, span)
            choices = (copy, source), (span, a_down), (a_down, a_down), (height, a_across)
            operand = [copied.choose(*pair) for pair in choices]
            begins = (term + k).compare("eq", 0)
            ends = (term + 1 - terms + k + deep - depth).compare("eq", 0)
            with code.loop(left, right, width) as (column, _):
                wide, place = (right - column).at_most(width), b.at(k * b_down + column * b_across)
                with code.when(packed := pack_right.exists()):
                    pack_right(place, b_pitch, deep, wide, room, width)
                beside = place.at(width * b_across)
                below = b.at((k + layer) * b_down + left * b_across)
                inner = (column + width).compare("slt", right)
                ahead, tile = inner.choose(beside, below), inner.choose(inner_tile, last_tile)
                leap = share * packed.choose(b_across, deep)
                pace = b_across.compare("eq", 1).choose(b_down, share)
                target = out.at(first * pitch + column), pitch, wide
                vectors = part(bias, column, begins), part(floor, column, ends)
                strip(
                    tile, height, width, *operand, rows, deep, packed.choose(room, place), *target,
                    alpha, begins.choose(beta, 1), *vectors, ahead, leap, pace,
                )  # fmt: skip
    return code.compile()
