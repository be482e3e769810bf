"""The innermost loops of a matrix product: a tile of the result stays in registers."""

from dataclasses import dataclass

from pykaldi_nnet.matrix.native import machine
from pykaldi_nnet.matrix.native.builder import Function, Value
from pykaldi_nnet.matrix.native.machine import once

LINE = 16  # floats in a line of the cache


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int

    def at_edge(self, columns: int) -> "Tile":
        """For the last panel of so many columns."""
        rest = (columns - 1) % self.columns + 1
        return Tile(self.rows, rest + -rest % machine.host().lanes)

    def cost(self, columns: int) -> int:
        """In columns. A tile of one vector is no quicker than one of two."""
        edge = max(self.at_edge(columns).columns, 2 * machine.host().lanes)
        return (columns - 1) // self.columns * self.columns + edge


_TILES = {16: [Tile(6, 64), Tile(5, 80), Tile(8, 32)], 8: [Tile(6, 16)]}
"""By a vector's lanes: what fills the 32 registers of AVX-512, or the 16 of AVX2."""
_FEW_ROWS, MOST_ROWS, MOST_COLUMNS = 4, 8, 80

_TOLERATED_WASTE = 1.07  # each further tile must be compiled


def best_tile(rows: int, columns: int, chosen: Tile | None = None) -> Tile:
    """`chosen` has fixed the panels' width."""
    tiles = [chosen] if chosen else _TILES[machine.host().lanes]
    if rows < _FEW_ROWS:
        return Tile(rows, tiles[0].columns)
    work = [(rows + -rows % tile.rows) * tile.cost(columns) for tile in tiles]
    return next(t for t, w in zip(tiles, work, strict=True) if w <= _TOLERATED_WASTE * min(work))


@once
def tile_sums(tile: Tile, width: int) -> int:
    """One tile of a product. It is a function of its own so that its loop has all the registers.

    The panel is `width` wide; the last one may have fewer columns, and so a narrower tile. For each
    row of the panel, it prefetches from `ahead` and moves that on by `pace`.
    """
    code = Function()
    a, down, across, rows, depth = code.take("ptr", *["i64"] * 4)
    panel, sums, ahead, pace = code.take("ptr", "ptr", "ptr", "i64")
    vector, offsets = code.vector(), range(0, tile.columns, code.lanes)
    # Below the last row, the last is computed again.
    starts = [a.at((rows - 1).at_most(n) * down) for n in range(tile.rows)]
    zeros = [code.constant(vector, 0)] * (tile.rows * len(offsets))
    with code.loop(0, depth, 1, *zeros) as (k, totals):
        ahead.at(k * pace).prefetch()
        rights = [panel.at(k * width + offset).load(vector) for offset in offsets]
        for row, start in enumerate(starts):
            left = start.at(k * across).load("float").splat()
            for n, right in enumerate(rights, row * len(rights)):
                totals[n] = left * right + totals[n]
    for n, total in enumerate(totals):
        sums.at(n // len(offsets) * width + offsets[n % len(offsets)]).store(total)
    return code.compile()


@once
def strip() -> int:
    """out = max(alpha a panel + bias + beta out, floor), where `bias` and `floor` may be null.

    The tile that starts at row r is at `a + r far`, and `ahead` moves by `leap` with each tile.
    """
    code = Function()
    multiply, height, width = code.take("ptr", "i64", "i64")
    a, far, down, across, rows, depth = code.take("ptr", *["i64"] * 5)
    panel, out, pitch, columns = code.take("ptr", "ptr", "i64", "i64")
    alpha, beta, bias, floor = code.take("float", "float", "ptr", "ptr")
    ahead, leap, pace = code.take("ptr", "i64", "i64")
    sums = code.emit("ptr", f"alloca float, i32 {MOST_ROWS * MOST_COLUMNS}, align 64")

    def finish(target: Value, source: Value, column: Value, mask: Value | None) -> None:
        def read(row: Value) -> Value:
            return row.at(column).load(code.vector(), mask)

        y = read(source) * alpha.splat()
        y = code.provided(bias.exists(), y, lambda y: y + read(bias))
        y = code.provided(beta.compare("une", 0), y, lambda y: y + read(target) * beta.splat())
        y = code.provided(floor.exists(), y, lambda y: y.at_least(read(floor)))
        target.at(column).store(y, mask)

    with code.loop(0, rows, height, ahead) as (top, upcoming):
        present = (rows - top).at_most(height)
        with code.loop(0, present) as (row, _), code.loop(0, columns + (LINE - 1), LINE) as (at, _):
            out.at((top + row) * pitch + at.at_most(columns - 1)).prefetch()
        multiply(a.at(top * far), down, across, present, depth, panel, sums, upcoming[0], pace)
        upcoming[0] = upcoming[0].at(leap)
        with code.loop(0, present) as (row, _):
            target, source = out.at((top + row) * pitch), sums.at(row * width)
            for column, mask, _ in code.vectors(columns):
                finish(target, source, column, mask)
    return code.compile()
