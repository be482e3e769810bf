"""Means and standard deviations over time, in two stages: short sums, and sums of those."""

import functools
from typing import Any, Self

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import INT_VECTOR, VECTOR
from pykaldi_nnet.io.codec import BOOL, FLOAT, INT
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.io.pairs import INT_PAIRS
from pykaldi_nnet.matrix.blocks import row_blocks
from pykaldi_nnet.matrix.device import Array, empty, namespace
from pykaldi_nnet.matrix.fusion import fused
from pykaldi_nnet.matrix.row_lists import Resident, RowRanges
from pykaldi_nnet.nnet3.component import Call, Component, Dependencies, Precomputed, Property
from pykaldi_nnet.nnet3.declare import COUNT, limited, option, require_multiple
from pykaldi_nnet.nnet3.indexes import Indexes, N, T, X, lists_rows
from pykaldi_nnet.nnet3.time_grid import at_offsets, check_reach

_NATURAL = limited(INT, lambda value: value >= 0, "an integer that is not negative")
_FLOOR = limited(FLOAT, lambda value: 0 < value < 1, "a number between 0 and 1")


def _keys(indexes: Indexes) -> Array:
    """Numbers that order rows by n, x and t, and in which a step in time is 1."""
    n, t, x = indexes.astype(np.int64).T
    keys: Array = (((n << 16) + x) << 28) + t
    return keys


def _ranges(centres: Indexes, among: Indexes, before: int, after: int) -> Array:
    """For each centre, the run of the ordered rows `among` that lies in this span around it."""
    ranges = np.searchsorted(_keys(among), _keys(centres)[:, None] + [-before, after + 1])
    return ranges.astype(np.int32)


class _OverTime(Component, abstract=True):
    input_dim: int = option("<InputDim>", "input-dim", codec=COUNT)
    input_period: int = option("<InputPeriod>", "input-period", 1, COUNT)

    def reorder(self, inputs: Indexes, outputs: Indexes) -> tuple[Indexes, Indexes]:
        """Each sequence's frames come together, so that every sum is over a run of rows."""
        first, second = (rows[np.lexsort(rows.T[[T, X, N]])] for rows in (inputs, outputs))
        return first, second


def _are_ranges(ranges: Array, count: int, rows: int) -> bool:
    starts, stops = ranges.T
    return lists_rows(starts, count, rows) and bool(((starts <= stops) & (stops <= rows)).all())


class StatisticsExtractionComponentPrecomputedIndexes(Precomputed):
    forward_indexes: Array = field(INT_PAIRS, "<ForwardIndexes>")
    counts: Array = field(VECTOR, "<Counts>")
    backward_indexes: Array = field(INT_VECTOR, "<BackwardIndexes>")

    def fits(self, component: Any, inputs: int, outputs: int, backward: bool) -> bool:
        if backward:
            return lists_rows(self.backward_indexes, inputs, outputs)
        return len(self.counts) == outputs and _are_ranges(self.forward_indexes, outputs, inputs)

    @functools.cached_property
    def prepared(self) -> tuple[RowRanges, Resident, Resident]:
        return (
            RowRanges(self.forward_indexes),
            Resident(self.counts),
            Resident(self.backward_indexes),
        )


@fused
def _moments(x: Any) -> Any:
    return x, x * x


@fused
def _diff_moments(x: Any, dsum: Any, dsquares: Any) -> Any:
    return dsum + 2 * x * dsquares


class StatisticsExtractionComponent(_OverTime):
    """For each block of `output_period` frames: their number, sum, and sum of squares."""

    output_period: int = option("<OutputPeriod>", "output-period", 1, COUNT)
    include_variance: bool = option("<IncludeVarinance>", "include-variance", True, BOOL)

    def check(self) -> None:
        require_multiple("output-period", self.output_period, "input-period", self.input_period)
        check_reach(self.output_period)

    @property
    def properties(self) -> Property:
        needs = Property.BACKPROP_NEEDS_INPUT if self.include_variance else 0
        return Property.PROPAGATE_ADDS | Property.REORDERS_INDEXES | needs

    @property
    def output_dim(self) -> int:
        return 1 + self.input_dim * (1 + self.include_variance)

    def _block_starts(self, outputs: Indexes) -> Indexes:
        starts = outputs.copy()
        starts[:, T] -= starts[:, T] % self.output_period
        return starts

    def dependencies(self, outputs: Indexes) -> Dependencies:
        offsets = np.arange(0, self.output_period, self.input_period)
        return at_offsets(self._block_starts(outputs), offsets, required=False, needs_any=True)

    def precompute(self, inputs: Indexes, outputs: Indexes, backward: bool) -> Precomputed:
        ranges = _ranges(self._block_starts(outputs), inputs, 0, self.output_period - 1)
        counts = ranges[:, 1] - ranges[:, 0]
        require(
            counts.sum() == len(inputs),
            f"two outputs fall in one block of {self.output_period} frames; "
            "they must be asked for at multiples of output-period",
        )
        owners = np.arange(len(outputs), dtype=np.int32).repeat(counts if backward else 0)
        return StatisticsExtractionComponentPrecomputedIndexes(
            forward_indexes=ranges, counts=counts.astype(np.float32), backward_indexes=owners
        )

    def forward(self, x: Array, y: Array, call: Call) -> None:
        (ranges, counts, _), dim = call.precomputed.prepared, self.input_dim
        out = empty(y, *y.shape) if call.add else y
        out[:, 0] = counts.beside(x)
        if not self.include_variance:
            out[:, 1:] = ranges.sums(x)
        elif len(x) == len(y):
            _moments.results(x, out=(out[:, 1 : 1 + dim], out[:, 1 + dim :]))
        else:
            out[:, 1 : 1 + dim], out[:, 1 + dim :] = ranges.sums(x), ranges.sums(x * x)
        if call.add:
            y += out

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is None:
            return
        owners, dim = call.precomputed.prepared[2].beside(dy), self.input_dim
        for rows in row_blocks(dx):
            spread = dy[rows] if len(dx) == len(dy) else dy[owners[rows]]
            if self.include_variance:
                _diff_moments(x[rows], spread[:, 1 : 1 + dim], spread[:, 1 + dim :], out=dx[rows])
            else:
                dx[rows] = spread[:, 1:]


class StatisticsPoolingComponentPrecomputedIndexes(Precomputed):
    forward_indexes: Array = field(INT_PAIRS, "<ForwardIndexes>")
    backward_indexes: Array = field(INT_PAIRS, "<BackwardIndexes>")

    def fits(self, component: Any, inputs: int, outputs: int, backward: bool) -> bool:
        users_fit = not backward or _are_ranges(self.backward_indexes, inputs, outputs)
        return users_fit and _are_ranges(self.forward_indexes, outputs, inputs)

    @functools.cached_property
    def prepared(self) -> tuple[RowRanges, RowRanges]:
        return RowRanges(self.forward_indexes), RowRanges(self.backward_indexes)


class StatisticsPoolingComponent(_OverTime):
    """From the extracted sums in a window: copies of the log count, the mean, and the deviation."""

    left_context: int = option("<LeftContext>", "left-context", codec=_NATURAL)
    right_context: int = option("<RightContext>", "right-context", codec=_NATURAL)
    log_counts: int = option("<NumLogCountFeatures>", "num-log-count-features", 0, _NATURAL)
    output_stddevs: bool = option("<OutputStddevs>", "output-stddevs", False, BOOL)
    variance_floor: float = option("<VarianceFloor>", "variance-floor", 1e-10, _FLOOR)

    def check(self) -> None:
        require(self.left_context + self.right_context > 0, "the window is only one frame wide")
        check_reach(self.left_context, self.right_context)
        require_multiple("left-context", self.left_context, "input-period", self.input_period)
        require_multiple("right-context", self.right_context, "input-period", self.input_period)
        require(
            self.input_dim % 2 or not self.output_stddevs,
            "with output-stddevs the input holds a count, sums and squares, so input-dim is odd",
        )

    @property
    def properties(self) -> Property:
        needs = 0 if self.log_counts else Property.BACKPROP_NEEDS_INPUT
        if self.output_stddevs or self.log_counts:
            needs |= Property.BACKPROP_NEEDS_OUTPUT
        return Property.REORDERS_INDEXES | Property.BACKPROP_ADDS | needs

    @property
    def output_dim(self) -> int:
        return self.input_dim - 1 + self.log_counts

    def dependencies(self, outputs: Indexes) -> Dependencies:
        """Only outputs at multiples of the input's period exist."""
        offsets = np.arange(-self.left_context, self.right_context + 1, self.input_period)
        possible = np.flatnonzero(outputs[:, T] % self.input_period == 0)
        found = at_offsets(outputs[possible], offsets, required=False, needs_any=True)
        return found._replace(rows=possible[found.rows])

    def precompute(self, inputs: Indexes, outputs: Indexes, backward: bool) -> Precomputed:
        left, right = self.left_context, self.right_context
        return StatisticsPoolingComponentPrecomputedIndexes(
            forward_indexes=_ranges(outputs, inputs, left, right),
            backward_indexes=_ranges(inputs if backward else inputs[:0], outputs, right, left),
        )

    def _halves(self, matrix: Array) -> tuple[Array, Array]:
        """The last columns: those of the means, and those of the deviations."""
        dim = self.input_dim // 2
        return matrix[:, -2 * dim : -dim], matrix[:, -dim:]

    def forward(self, x: Array, y: Array, call: Call) -> None:
        xp, sums = namespace(x), call.precomputed.prepared[0].sums(x)
        y[:, : self.log_counts] = xp.log(sums[:, :1])
        xp.divide(sums[:, 1:], sums[:, :1], out=y[:, self.log_counts :])
        if self.output_stddevs:
            mean, square = self._halves(y)
            xp.sqrt(xp.maximum(square - mean * mean, self.variance_floor), out=square)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        """As in Kaldi, the counts get no derivative and the floor does not stop one."""
        if dx is None:
            return
        windows, users = call.precomputed.prepared
        counts = namespace(dy).exp(y[:, :1]) if self.log_counts else windows.sums(x[:, :1])
        dsums = dy[:, self.log_counts :] / counts
        if self.output_stddevs:
            (dmean, dsquare), (mean, deviation) = self._halves(dsums), self._halves(y)
            dsquare /= 2 * deviation
            dmean -= 2 * mean * dsquare
        if call.add:
            dx[:, 1:] += users.sums(dsums)
        else:
            dx[:, 0], dx[:, 1:] = 0, users.sums(dsums)
