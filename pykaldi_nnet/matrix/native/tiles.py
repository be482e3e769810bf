"""Large matrix products as many small ones.

BLAS repacks both operands of every large product. With AVX-512, OpenBLAS has kernels for small
products that pack nothing and are a fifth faster. So the right operand is laid out in narrow
panels, and a compiled loop has OpenBLAS multiply each panel by tiles of a few rows.
"""

import ctypes
import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from pykaldi_nnet.matrix.device import Array, empty
from pykaldi_nnet.matrix.native import pool
from pykaldi_nnet.matrix.native.builder import Function, Value
from pykaldi_nnet.matrix.symbols import COLUMN_MAJOR, NO_TRANSPOSE, cblas

_SMALL = 1_000_000  # OpenBLAS's limit on rows × columns × depth
_WIDTH, _LANES, _TILE_ROWS = 64, 16, 6  # what its kernel keeps in registers
_MAX_DEPTH, _MIN_BLOCK = 1280, 72
_CACHE = 200_000  # elements of the left operand and the result that a core's cache keeps
_FEW_ROWS = 512  # up to here, each panel is used as soon as it is made
_STRIDED_DEPTH = 64  # of a layer, if the left operand is stored by columns
_IMBALANCE = 1.12
_WORK_FOR_A_CORE = 1 << 20  # multiplications

_HEAD, _TERM = struct.Struct("10qf4xf4x"), struct.Struct("11q")
_ONES = np.ones(_FEW_ROWS + _TILE_ROWS, np.float32)


def _call(code: Function, name: str, *arguments: Any) -> None:
    routine, typed = cblas(name), []
    for kind, argument in zip(routine.argtypes, arguments, strict=True):
        spelling = "float" if kind is ctypes.c_float else f"i{8 * ctypes.sizeof(kind)}"
        if not isinstance(argument, Value):
            argument = code.constant(spelling, argument)
        elif argument.type == "i64" != spelling:
            argument = argument.cast("trunc", spelling)
        typed.append(argument)
    address = ctypes.cast(routine, ctypes.c_void_p).value
    code.call("void", code.constant("i64", address).cast("inttoptr", "ptr").name, *typed)


class _Operand:
    """A matrix in the compiled code."""

    def __init__(self, start: Value, down: Value, across: Value) -> None:
        self.start, self._down, self._across = start, down, across
        self.by_columns = across.compare("ne", 1)
        self.flip = self.by_columns.cast("zext", "i64") + NO_TRANSPOSE

    def at(self, row: Value, column: Value) -> tuple[Value, Value]:
        """That element's address, and the leading dimension."""
        address = self.start.at(row * self._down + column * self._across)
        return address, self.by_columns.choose(self._across, self._down)


@functools.cache
def _loops() -> int:
    """Over blocks of rows, terms, layers of a term's depth, panels, and tiles.

    BLAS thinks by columns, so to it each product is transposed.
    """
    code = Function()
    word, plain = code.words(), NO_TRANSPOSE
    top, bottom, left, right, block, width, terms = (word() for _ in range(7))
    bias, out, pitch, alpha, beta = word("ptr"), word("ptr"), word(), word("float"), word("float")
    ones = code.constant("i64", _ONES.ctypes.data).cast("inttoptr", "ptr")

    def multiply(flip: Any, row: Value, rows: Value, *arguments: Any) -> None:
        target = out.at(row * pitch + column), pitch
        _call(code, "gemm", COLUMN_MAJOR, plain, flip, wide, rows, *arguments, *target)

    with code.loop(top, bottom.at_least(1), block) as (first, _), code.loop(0, terms) as (term, _):
        last = (first + block).at_most(bottom)
        word = code.words(code.frame.at(term * _TERM.size + _HEAD.size, "i8"))
        a, b = (_Operand(word("ptr"), word(), word()) for _ in "ab")
        panels, kept, depth, layer, height = word("ptr"), word(), word(), word(), word()
        with code.loop(0, depth, layer) as (k, _), code.loop(left, right, width) as (column, _):
            deep, wide = (depth - k).at_most(layer), (right - column).at_most(width)
            panel = panels.at((column * depth + k * width) * kept)
            with code.when(b.start.compare("ne", "null")):
                size = b.by_columns.choose(deep, wide), b.by_columns.choose(wide, deep)
                _call(
                    code, "omatcopy", COLUMN_MAJOR, b.flip, *size, 1, *b.at(k, column), panel, width
                )
            begins = (term + k).compare("eq", 0)
            with code.when(biased := begins.operate("and", bias.compare("ne", "null"))):
                multiply(plain, first, last - first, 1, 1, bias.at(column), wide, ones, 1, beta)
            scale = begins.operate("xor", biased).choose(beta, 1)
            with code.loop(first, last, height) as (row, _):
                rows = (last - row).at_most(height)
                multiply(a.flip, row, rows, deep, alpha, panel, width, *a.at(row, k), scale)
    return code.compile()


def _even_cut(size: int, most: int, unit: int) -> int:
    """The length, in whole units, that cuts `size` into the fewest pieces of about `most`."""
    return -(-size // (-(-size // most) * unit)) * unit


def _width(columns: int) -> int:
    return _even_cut(columns, _WIDTH, _LANES)


def _layers(depth: int, most: int = _MAX_DEPTH) -> tuple[int, int, int]:
    """The depth, that of a layer, and the height of a tile."""
    layer = min(_even_cut(depth, most, _LANES), depth)
    return depth, layer, _SMALL // (layer * _WIDTH * _TILE_ROWS) * _TILE_ROWS


def _place(matrix: Array) -> tuple[int, int, int]:
    """Its address, and the distances between its rows and its columns."""
    (rows, columns), (down, across) = matrix.shape, matrix.strides
    return matrix.ctypes.data, down >> 2 if rows > 1 else columns, across >> 2


def _cores(rows: int, depth: int, columns: int) -> int:
    most = rows * depth * columns // _WORK_FOR_A_CORE
    return min(pool.cores(), most) if most > 1 else 1


@functools.lru_cache(256)
def _areas(rows: int, layer: int, columns: int, cores: int) -> list[tuple[int, ...]]:
    """Each core's top, bottom, left and right, the rows in a block, and a panel's width.

    With few rows, the cores take whole panels, and so each keeps its own part of the weights.
    """
    width = _width(columns)
    shares = pool.shares(columns, cores, width)
    if rows <= _FEW_ROWS and max(b - a for a, b in shares) * cores <= _IMBALANCE * columns:
        return [(0, rows, *share, rows, width) for share in shares]
    most = min(max(_CACHE // (layer + columns), _MIN_BLOCK), _FEW_ROWS)
    shares = pool.shares(rows, cores, _TILE_ROWS)
    return [(a, b, 0, columns, _even_cut(b - a, most, _TILE_ROWS), width) for a, b in shares]


def _ending(out: Array, bias: Array | None, alpha: float, beta: float) -> tuple[Any, ...]:
    return 0 if bias is None else bias.ctypes.data, *_place(out)[:2], alpha, beta


class Panels:
    """Right operands with the same number of columns, laid out for any number of products."""

    def __init__(self, rights: Sequence[Array]) -> None:
        columns, width = rights[0].shape[1], _width(rights[0].shape[1])
        self._depth, self._layer = sum(map(len, rights)), max(_layers(len(b))[1] for b in rights)
        self._memory = [empty(b, len(b) * (columns + -columns % width)) for b in rights]
        pairs = zip(self._memory, rights, strict=True)
        self._terms = [(memory.ctypes.data, 1, *_layers(len(b))) for memory, b in pairs]
        sources = zip(map(_place, rights), self._terms, strict=True)
        terms = b"".join(_TERM.pack(0, 0, 0, *source, *term) for source, term in sources)
        shares = pool.shares(columns, _cores(_LANES, self._depth, columns), width)
        heads = (_HEAD.pack(0, 0, *share, 1, width, len(rights), *[0] * 5) for share in shares)
        pool.run(_loops(), [head + terms for head in heads])

    def multiply(
        self, lefts: Sequence[Array], out: Array, bias: Array | None, alpha: float, beta: float
    ) -> None:
        """out = alpha Σ left right + bias + beta out. Nothing is checked."""
        rows, columns = out.shape
        areas = _areas(rows, self._layer, columns, _cores(rows, self._depth, columns))
        ending, pairs = _ending(out, bias, alpha, beta), zip(lefts, self._terms, strict=True)
        terms = b"".join([_TERM.pack(*_place(a), 0, 0, 0, *term) for a, term in pairs])
        pool.run(_loops(), [_HEAD.pack(*area, len(lefts), *ending) + terms for area in areas])


def multiply(
    lefts: Sequence[Array], rights: Sequence[Array], out: Array, bias: Array | None,
    alpha: float, beta: float,
) -> None:  # fmt: skip
    """As `Panels.multiply`, for right operands that are used once."""
    (rows, columns), strided = out.shape, lefts[0].strides[1] != out.itemsize
    most = _STRIDED_DEPTH if strided else min(_CACHE // rows // _LANES * _LANES, _MAX_DEPTH)
    areas = _areas(rows, most, columns, _cores(rows, sum(map(len, rights)), columns))
    if rows > _FEW_ROWS or (len(areas) > 1 and areas[0][1] < rows and not strided):
        Panels(rights).multiply(lefts, out, bias, alpha, beta)
        return
    rooms, frames = empty(out, len(areas), most * _WIDTH), []
    ending = _ending(out, bias, alpha, beta)
    places = [(*_place(a), *_place(b)) for a, b in zip(lefts, rights, strict=True)]
    for area, room in zip(areas, rooms, strict=True):
        frame = _HEAD.pack(*area, len(lefts), *ending)
        for place, b in zip(places, rights, strict=True):
            frame += _TERM.pack(*place, room.ctypes.data, 0, *_layers(len(b), most))
        frames.append(frame)
    pool.run(_loops(), frames)
