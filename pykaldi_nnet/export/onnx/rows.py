"""Operations on rows of data, shared by both families of networks."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np

from pykaldi_nnet.export.onnx.values import Value, constant, ints, op
from pykaldi_nnet.matrix.device import Array


def reshape(x: Value, *shape: int) -> Value:
    """A size of 0 is kept as it is."""
    return op("Reshape", x, ints(shape), dim=shape[-1])


def grouped(x: Value, *shape: int) -> Value:
    """Keep the batch and the frames, and give the rest this shape."""
    return reshape(x, 0, 0, *shape)


def transpose(x: Value, *axes: int) -> Value:
    return op("Transpose", x, perm=axes)


def cut(x: Value, axis: int, start: int, stop: int) -> Value:
    return op("Slice", x, ints([start]), ints([stop]), ints([axis]))


def total(x: Value, axis: int, *, keep: bool = False) -> Value:
    return op("ReduceSum", x, ints([axis]), keepdims=int(keep))


def time_total(x: Value) -> Value:
    return op("ReduceSum", x, ints([1]), timed=False)


def _rows_shape(x: Value, dim: int) -> Value:
    return op("Concat", op("Shape", x, end=2, timed=False), [dim], axis=0)


def spread(x: Value, like: Value) -> Value:
    """With as many frames as `like`."""
    if x.timed or not like.timed:
        return x
    return op("Expand", x, _rows_shape(like, 1), dim=x.dim, timed=True)


def filled(batch: Value, row: Array, frames: int = 1) -> Value:
    """The same row for each of `batch` sequences."""
    shape = op("Concat", reshape(batch, 1), [frames, 1], axis=0)
    return op("Expand", constant(row), shape, dim=len(row))


def _is_taken(x: Value) -> bool:
    return x.kind == "Gather" and x.attributes == {"axis": 1}


def take(x: Value, places: Value) -> Value:
    """The frames at these places."""
    if not x.timed:
        return x
    if _is_taken(x):
        x, places = x.inputs[0], op("Gather", x.inputs[1], places, timed=places.timed)
    return op("Gather", x, places, axis=1, dim=x.dim, timed=places.timed)


def spliced(x: Value, places: Value, width: int) -> Value:
    """Each row of `places` gives `width` frames to put side by side."""
    return grouped(take(x, places), width * x.dim)


def blocks(x: Value) -> tuple[Value, ...]:
    return x.blocks or (x,)


def _merged(parts: Sequence[Value]) -> Iterator[Value]:
    """Neighbours that are frames of one value are copied once, straight to their places."""
    for source, group in groupby(parts, lambda x: _is_taken(x) and x.timed and x.inputs[0]):
        run = list(group)
        if isinstance(source, Value) and len(run) > 1:
            places = op("Concat", *(reshape(x.inputs[1], -1, 1) for x in run), axis=1)
            run = [spliced(source, places, len(run))]
        yield from run


def join(parts: Sequence[Value]) -> Value:
    """Side by side. `columns` and `affine` see the parts, so this is often never computed."""
    if len(parts) == 1:
        return parts[0]
    parts = [block for part in parts for block in blocks(part)]
    merged = list(_merged(parts))
    like = max(merged, key=lambda x: (x.timed, x.loop is None))
    dim = sum(x.dim for x in parts)
    whole = [spread(x, like) for x in merged]
    joined = op("Concat", *whole, axis=-1, dim=dim) if len(whole) > 1 else whole[0]
    joined.blocks = tuple(parts)
    return joined


def _placed(x: Value) -> Iterator[tuple[Value, int]]:
    """Each block and its first column."""
    return zip(blocks(x), accumulate((block.dim for block in blocks(x)), initial=0), strict=False)


def columns(x: Value, start: int, stop: int) -> Value:
    if (start, stop) == (0, x.dim):
        return x
    if x.blocks:
        spans = ((b, max(start - first, 0), min(stop - first, b.dim)) for b, first in _placed(x))
        return join([columns(block, low, high) for block, low, high in spans if low < high])
    return op("Slice", x, ints([start]), ints([stop]), ints([-1]), dim=stop - start)


def split(x: Value, *sizes: int) -> list[Value]:
    """The first blocks of columns, of these sizes."""
    return [columns(x, *ends) for ends in pairwise(accumulate(sizes, initial=0))]


def chosen_columns(x: Value, numbers: Array) -> Value:
    return op("Gather", x, ints(numbers), axis=-1, dim=numbers.shape[-1])


def affine(x: Value, weights: Array, bias: Any = 0) -> Value:
    """x Wᵀ + b. Blocks that are constant in time, or known before a loop, are multiplied apart."""

    def stage(placed: tuple[Value, int]) -> tuple[bool, bool]:
        return placed[0].timed, placed[0].loop is not None

    y = bias
    for _, group in groupby(sorted(_placed(x), key=stage), stage):
        parts, firsts = zip(*group, strict=True)
        own = [weights[:, n : n + part.dim] for part, n in zip(parts, firsts, strict=True)]
        operand = x if len(parts) == len(blocks(x)) else join(parts)
        y = op("MatMul", operand, np.hstack(own).T, dim=len(weights)) + y
    assert isinstance(y, Value)
    return y


def as_rows(y: Value, like: Value, dim: int) -> Value:
    """Undo a reshaping of `like` that merged its batch and frames."""
    return op("Reshape", y, _rows_shape(like, dim), dim=dim)


def convolved(image: Value, kernels: Array, bias: Array, **settings: Any) -> Value:
    """A two-dimensional convolution, whose filters end up on the last axis."""
    return transpose(op("Conv", image, kernels, bias, **settings), 0, 2, 3, 1)


def lstm_cell(
    gates: Sequence[Value],
    before: Value,
    peepholes: Sequence[Array],
    masks: Sequence[Any] = (1, 1, 1),
    limit: float = 0,
) -> tuple[Value, Value]:
    """The cell and its gated output, from the inputs of i, f, the candidate and o."""

    def gate(drive: Value, number: int, cell: Value) -> Value:
        opened: Value = op("Sigmoid", drive + cell * peepholes[number]) * masks[number]
        return opened

    i, f, candidate, o = gates
    cell = gate(i, 0, before) * op("Tanh", candidate) + gate(f, 1, before) * before
    if limit > 0:
        cell = op("Clip", cell, -limit, limit)
    return cell, gate(o, 2, cell) * op("Tanh", cell)
