"""Matrix products, cut into strips of tiles and shared among the cores.

BLAS repacks both operands of every product, and then a bias or a floor takes a pass of its own.
Here a left operand that is stored by rows is read where it lies. The right one is laid out a panel
at a time, while the next is prefetched, or once for any number of products.
"""

import functools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pykaldi_nnet.matrix.blocks import rounded_up
from pykaldi_nnet.matrix.device import Array, empty
from pykaldi_nnet.matrix.native import blocking, panels, pool
from pykaldi_nnet.matrix.native.tiles import LINE, MOST_ROWS, Tile, best_tile, strip, tile_sums

_WORK_FOR_A_CORE = 1 << 19  # multiplications
_PACKING_COST = 12  # of a right operand, in rows of the product

_ids = struct.Struct("2q").pack
_Layout = tuple[tuple[int, ...], Any, Any]  # shape, strides or else a tile, and type


def _even_cut(size: int, most: int, unit: int) -> int:
    """The length, in whole units, that cuts `size` into the fewest pieces of about `most`."""
    return -(-size // (-(-size // most) * unit)) * unit


def _cores(most: int, multiplications: int) -> int:
    return max(min(most, multiplications // _WORK_FOR_A_CORE), 1)


def _steps(layout: _Layout) -> tuple[int, int] | None:
    """From one row and one column to the next, if the matrix is stored by either."""
    (rows, columns), (down, across), kind = layout
    if kind != np.float32 or not (rows and columns) or down % 4 or across % 4:
        return None
    steps = down // 4 if rows > 1 else columns, across // 4 if columns > 1 else 1
    return steps if min(steps) == 1 else None


class Panels(NamedTuple):
    """A right operand that is laid out."""

    memory: Array
    shape: tuple[int, ...]
    strides: Tile
    dtype: Any


def suits(matrix: Array) -> bool:
    return _steps((matrix.shape, matrix.strides, matrix.dtype)) is not None


def laid_out(matrix: Array, rows: int) -> Panels:
    """A matrix that `suits`, for products with about so many rows."""
    (depth, columns), steps = matrix.shape, _steps((matrix.shape, matrix.strides, matrix.dtype))
    assert steps
    tile, padded = best_tile(max(rows, MOST_ROWS), columns), rounded_up(depth, LINE)
    memory = empty(matrix, rounded_up(columns, tile.columns) * padded)
    pointers = panels.right_packer(steps[1] != 1), matrix.ctypes.data, memory.ctypes.data
    head = struct.pack("8q", *pointers, steps[1], max(steps), depth, padded, tile.columns)
    shares = pool.shares(columns, _cores(pool.cores(), LINE * matrix.size), tile.columns)
    pool.run(panels.whole_packer(), [head + _ids(*share) for share in shares])
    return Panels(memory, matrix.shape, tile, matrix.dtype)


def _areas(rows: int, columns: int, tile: Tile, cores: int) -> list[tuple[int, int, int, int]]:
    """Each core's top, bottom, left and right. With whole panels, each keeps its own weights."""
    by_panel = [(0, rows, *share) for share in pool.shares(columns, cores, tile.columns)]
    by_row = [(*share, 0, columns) for share in pool.shares(rows, cores, tile.rows)]

    def duration(top: int, bottom: int, left: int, right: int) -> int:
        packing = _PACKING_COST * -((top - bottom) // blocking.MAX_BLOCK)
        height = rounded_up(bottom - top, tile.rows) + packing
        return height * tile.cost(right - left)

    ways = [by_row, by_panel] if rows > blocking.MAX_BLOCK else [by_panel, by_row]
    return min(ways, key=lambda areas: max(duration(*area) for area in areas))


def _term(a: _Layout, b: _Layout, block: int) -> bytes | None:
    (depth, _), tile = b[0], b[1] if isinstance(b[1], Tile) else None
    a_steps, b_steps = _steps(a), (tile.columns, rounded_up(depth, LINE)) if tile else _steps(b)
    if not (a_steps and b_steps):
        return None
    copied, most = a_steps[1] != 1, blocking.MAX_LAYER
    if copied:
        most = min(blocking.LEFT_CACHE // block // LINE * LINE, most)
    return blocking.TERM.pack(
        depth, _even_cut(depth, most, LINE), *a_steps, *b_steps, max(b_steps),
        panels.left_packer() if copied else 0, 0 if tile else panels.right_packer(b_steps[1] != 1),
    )  # fmt: skip


@functools.lru_cache(512)
def _plan(most_cores: int, count: int, out: _Layout, *operands: _Layout) -> list[bytes] | None:
    """The fixed part of each core's frame, or None if the operands do not suit."""
    lefts, rights, vectors = operands[:count], operands[count : 2 * count], operands[2 * count :]
    (rows, columns), steps, pairs = out[0], _steps(out), list(zip(lefts, rights, strict=True))
    if not steps or steps[1] != 1 or any(v != ((columns,), (4,), np.float32) for v in vectors):
        return None
    if any((*a[0], columns) != (rows, *b[0]) for a, b in pairs):
        return None
    tile = best_tile(rows, columns, rights[0][1] if isinstance(rights[0][1], Tile) else None)
    cores, frames = _cores(most_cores, rows * columns * sum(b[0][0] for b in rights)), []
    for core, (top, bottom, left, right) in enumerate(_areas(rows, columns, tile, cores)):
        block = _even_cut(bottom - top, blocking.MAX_BLOCK, tile.rows)
        terms: Any = [_term(a, b, block) for a, b in pairs]
        if not all(terms):
            return None
        sizes = block, tile.rows, tile.columns, steps[0], count
        kernels = (tile_sums(each, tile.columns) for each in (tile, tile.at_edge(right - left)))
        head = blocking.CORE.pack(strip(), *kernels, core, top, bottom, left, right, *sizes)
        frames.append(head + b"".join(terms))
    return frames


def multiply(
    lefts: Sequence[Array], rights: Sequence[Any], out: Array,
    alpha: float, beta: float, bias: Array | None, floor: Array | None,
) -> bool:  # fmt: skip
    """out = max(alpha Σ left right + bias + beta out, floor). The rights may all be `Panels`.

    Returns False, having done nothing, if the operands do not suit.
    """
    operands = out, *lefts, *rights, bias, floor
    layouts = [(x.shape, x.strides, x.dtype) for x in operands if x is not None]
    plan = _plan(pool.cores(), len(lefts), *layouts)
    if plan is None or not out.flags.writeable:
        return False
    vectors = 0 if bias is None else id(bias), 0 if floor is None else id(floor)
    call = blocking.CALL.pack(id(out), *vectors, alpha, beta)
    for a, b in zip(lefts, rights, strict=True):
        call += _ids(id(a), id(b.memory if isinstance(b, Panels) else b))
    room = pool.room("copies", len(plan) * blocking.ROOM)
    head = id(room).to_bytes(8, "little")
    pool.run(blocking.product(), [head + fixed + call for fixed in plan], (operands, room))
    return True
