"""Convolution and attention over rows that lie on a grid of times."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.matrix.blas import FixedProduct, gemm
from pykaldi_nnet.matrix.device import Array, empty, namespace, zeros
from pykaldi_nnet.threads import blas_threads, one_blas_thread, together

_PATCH_ELEMENTS = 1 << 17
_LEAST_PATCHES = 288
_ROW_MULTIPLE = 6
_TWO_THREADS_FROM = 1 << 26  # multiplications
_EXP_LIMIT = 60.0  # keeps the weights clear of slow subnormal numbers


Blocks = Iterator[tuple[slice, Array]]


class Tap(NamedTuple):
    """One offset of a filter: heights `targets` of row r read `sources` of row r + `shift`."""

    shift: int
    targets: slice
    sources: slice


class Convolution(NamedTuple):
    """Arrays are rows x heights x filters; `weights` is filters out x (taps · filters in).

    Patches are gathered for a few rows at a time, so that they are multiplied from the cache.
    """

    taps: Sequence[Tap]
    most_rows: int
    """How many rows' patches may exist at once."""

    def _each_run(self, y: Array, weights: Array, work: Callable[[Blocks], None]) -> None:
        """Call `work` on runs of output rows. Runs under way together share no input row.

        On two cores each takes a run. More cores share the products of larger blocks.
        """
        rows, middle = len(y), len(y) // 2
        gap = middle - max(tap.shift for tap in self.taps)
        large = namespace(y) is np and y.size * weights.shape[1] > _TWO_THREADS_FROM
        if not (large and gap > 0 and blas_threads() == 2):
            work(self._blocks(y, weights, 0, rows))
            return
        with one_blas_thread():
            together(
                work, [(self._blocks(y, weights, *run),) for run in [(0, gap), (middle, rows)]]
            )
        work(self._blocks(y, weights, gap, middle))

    def _blocks(self, y: Array, weights: Array, first: int, end: int) -> Blocks:
        """Blocks of output rows, each with room for its patches, which is zero at first."""
        height, count = y.shape[1], min(end - first, self.most_rows)
        if namespace(y) is np:
            fitting = max(_PATCH_ELEMENTS // weights.shape[1], _LEAST_PATCHES) // height
            fitting *= blas_threads() if blas_threads() > 2 else 1
            count = min(count, fitting - fitting % _ROW_MULTIPLE or fitting)
        count = max(count, 1)
        room = zeros(y, count, height, len(self.taps), weights.shape[1] // len(self.taps))
        for start in range(first, end, count):
            stop = min(start + count, end)
            yield slice(start, stop), room[: stop - start]

    def _gather(self, x: Array, rows: slice, patches: Array) -> Array:
        for number, (shift, targets, sources) in enumerate(self.taps):
            patches[:, targets, number] = x[rows.start + shift : rows.stop + shift, sources]
        return _as_matrix(patches)

    def forward(self, x: Array, weights: Array, bias: Array, y: Array) -> None:
        multiply = FixedProduct(weights.T, bias=bias)

        def work(blocks: Blocks) -> None:
            for rows, patches in blocks:
                multiply([self._gather(x, rows, patches)], _as_matrix(y[rows]))

        self._each_run(y, weights, work)

    def backward(self, dy: Array, weights: Array, dx: Array) -> None:
        """Add to `dx`."""
        multiply = FixedProduct(weights)

        def work(blocks: Blocks) -> None:
            for rows, patches in blocks:
                multiply([_as_matrix(dy[rows])], _as_matrix(patches))
                for number, (shift, targets, sources) in enumerate(self.taps):
                    part = dx[rows.start + shift : rows.stop + shift, sources]
                    part += patches[:, targets, number]

        self._each_run(dy, weights, work)

    def gradient(self, x: Array, dy: Array, weights: Array) -> Array:
        """That of the weights, and in one more column that of the bias."""
        totals = []

        def work(blocks: Blocks) -> None:
            totals.append(total := zeros(dy, len(weights), weights.shape[1] + 1))
            for rows, patches in blocks:
                gemm(
                    _as_matrix(dy[rows]).T, self._gather(x, rows, patches), total[:, :-1], beta=1.0
                )
                total[:, -1] += dy[rows].sum(axis=0).sum(axis=0)

        self._each_run(dy, weights, work)
        return sum(totals[1:], totals[0])


def _as_matrix(block: Array) -> Array:
    """One row for each row and height."""
    return block.reshape(block.shape[0] * block.shape[1], -1)


# Attention. Arrays are rows x heads x columns; row r of a short one looks at the `width` rows
# r, r + shift, ... of a long one.


def _windows(long: Array, width: int, shift: int) -> Array:
    """A view: rows x heads x width x columns."""
    (rows, heads, columns), (down, across, item) = long.shape, long.strides
    view: Array = namespace(long).lib.stride_tricks.as_strided(
        long,
        (rows - (width - 1) * shift, heads, width, columns),
        (down, across, down * shift, item),
    )
    return view


def window_dots(short: Array, long: Array, width: int, shift: int) -> Array:
    """The dot products of each short row with the rows of its window."""
    dots: Array = (_windows(long, width, shift) @ short[..., None])[..., 0]
    return dots


def window_sums(weights: Array, long: Array, shift: int, out: Array, add: bool) -> None:
    """The weighted sum of each window."""
    operands = weights[:, :, None], _windows(long, weights.shape[2], shift)
    if add:
        out += (operands[0] @ operands[1])[:, :, 0]
    else:
        namespace(out).matmul(*operands, out=out[:, :, None])


def window_spread(weights: Array, short: Array, shift: int, out: Array, add: bool) -> None:
    """The transpose of `window_sums`: each long row collects from the windows that hold it."""
    rows, heads, width = weights.shape
    margin = (width - 1) * shift
    padded = empty(short, rows + 2 * margin, *short.shape[1:])
    padded[:margin], padded[margin:-margin], padded[-margin:] = 0, short, 0
    mirrored = zeros(weights, rows + margin, heads, width)
    for place in range(width):
        mirrored[place * shift : place * shift + rows, :, -1 - place] = weights[:, :, place]
    window_sums(mirrored, padded, shift, out, add)


def window_softmax(scores: Array) -> Array:
    """Over each window. Windows are short, so the work runs along the rows instead."""
    xp = namespace(scores)
    places = xp.ascontiguousarray(scores.transpose(2, 0, 1))
    places = xp.exp(xp.maximum(places - places.max(axis=0), -_EXP_LIMIT))
    places /= places.sum(axis=0)
    weights: Array = xp.ascontiguousarray(places.transpose(1, 2, 0))
    return weights
