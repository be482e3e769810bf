"""Normalisation of each row, and of each column over the minibatch."""

from typing import Any, Self

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import VECTOR
from pykaldi_nnet.io.codec import BOOL, DOUBLE
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix import cu
from pykaldi_nnet.matrix.device import Array, beside, namespace
from pykaldi_nnet.matrix.fusion import fused
from pykaldi_nnet.matrix.reductions import column_sum
from pykaldi_nnet.nnet3.component import Call, Component, Property, SameDim
from pykaldi_nnet.nnet3.components.nonlinear import average
from pykaldi_nnet.nnet3.components.scaling import IN_PLACE, contiguous_if, scale_and_shift
from pykaldi_nnet.nnet3.declare import (
    COUNT,
    POSITIVE,
    SUMS,
    config_only,
    obsolete,
    option,
    require_multiple,
)
from pykaldi_nnet.nnet3.summaries import settings, summarize_vector


def _address(array: Any) -> int:
    return int(array.ctypes.data if namespace(array) is np else array.data.ptr)


class NormalizeComponent(Component):
    """Scales each block of a row to a root mean square, and may append the log of what it had."""

    dim: int = config_only("dim", 0, COUNT)
    input_dim: int = option("<InputDim>", "input-dim", 0, COUNT, old_tokens={"<Dim>": COUNT})
    block_dim: int = option(
        "<BlockDim>", "block-dim", 0, COUNT, written=lambda self: self.block_dim != self.input_dim
    )
    target_rms: float = option("<TargetRms>", "target-rms", 1.0, POSITIVE)
    add_log_stddev: bool = option("<AddLogStddev>", "add-log-stddev", False, BOOL)
    _value_avg = obsolete("<ValueAvg>", VECTOR)
    _deriv_avg = obsolete("<DerivAvg>", VECTOR)
    _count = obsolete("<Count>")

    def check(self) -> None:
        require(bool(self.dim) != bool(self.input_dim), "one of dim= and input-dim= must be given")
        self.dim, self.input_dim = 0, self.dim or self.input_dim
        self.block_dim = self.block_dim or self.input_dim
        require_multiple("dim", self.input_dim, "block-dim", self.block_dim)

    @property
    def output_dim(self) -> int:
        return self.input_dim + self.add_log_stddev * self.input_dim // self.block_dim

    @property
    def properties(self) -> Property:
        basic = Property.SIMPLE | Property.BACKPROP_NEEDS_INPUT | Property.BACKPROP_ADDS
        blocks = contiguous_if(self.block_dim != self.input_dim)
        return basic | blocks | (0 if self.add_log_stddev else IN_PLACE)

    def info(self) -> str:
        return super().info() + settings(
            target_rms=self.target_rms,
            add_log_stddev=self.add_log_stddev,
            block_dim=None if self.block_dim == self.input_dim else self.block_dim,
        )

    def _blocks(self, matrix: Array) -> Array:
        return matrix.reshape(len(matrix) * self.input_dim // self.block_dim, -1)

    def forward(self, x: Array, y: Array, call: Call) -> None:
        cu.normalize_per_row(self._blocks(x), self.target_rms, self.add_log_stddev, self._blocks(y))

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is None:
            return
        x, dy, dx = map(self._blocks, (x, dy, dx))
        if _address(dx) == _address(dy):
            dx = dy
        elif not call.add:
            dx.fill(0)
        cu.diff_normalize_per_row(x, dy, self.target_rms, self.add_log_stddev, dx)


@fused
def _sum_and_dot(a: Any, b: Any) -> Any:
    return a.sum(axis=0), (a * b).sum(axis=0)


@fused
def _diff_batch_norm(dy: Any, y: Any, scale: Any, pull: Any, shift: Any) -> Any:
    return dy * scale + y * pull + shift


def _moments(token: str) -> Any:
    def zeros(self: Any, shape: tuple[int, ...], rng: Any) -> Array:
        return np.zeros(shape)

    shape = (lambda self: self.block_dim or self.dim,)
    return field(SUMS, token, shape=shape, init=zeros, on_device=True)


class BatchNormComponent(SameDim):
    """Standardises each column: over the minibatch, or in test mode by the statistics.

    Blocks of a row count as further rows.
    """

    statistics = ("count", "stats_sum", "stats_sumsq")

    dim: int = option("<Dim>", "dim", codec=COUNT)
    block_dim: int = option("<BlockDim>", "block-dim", 0, COUNT)
    epsilon: float = option("<Epsilon>", "epsilon", 1e-3, POSITIVE)
    target_rms: float = option("<TargetRms>", "target-rms", 1.0, POSITIVE)
    test_mode: bool = option("<TestMode>", "test-mode", False, BOOL)
    count: float = field(DOUBLE, "<Count>", default=0.0)
    stats_sum: Array = _moments("<StatsMean>")
    stats_sumsq: Array = _moments("<StatsVar>")

    def check(self) -> None:
        self.block_dim = self.block_dim or self.dim
        require_multiple("dim", self.dim, "block-dim", self.block_dim)
        self._frozen: tuple[Array, Array, Array] | None = None

    @property
    def properties(self) -> Property:
        basic = Property.SIMPLE | Property.BACKPROP_NEEDS_OUTPUT | IN_PLACE
        training = 0 if self.test_mode else Property.USES_MEMO | Property.STORES_STATS
        return basic | training | contiguous_if(self.block_dim != self.dim)

    def from_file_form(self) -> None:
        with np.errstate(all="ignore"):
            self.stats_sumsq = (self.stats_sumsq + self.stats_sum**2) * self.count
            self.stats_sum *= self.count

    def file_form(self) -> dict[str, Any]:
        mean, square = average(self.stats_sum, self.count), average(self.stats_sumsq, self.count)
        return {"stats_sum": mean, "stats_sumsq": square - mean * mean if self.count else square}

    def info(self) -> str:
        text = self.type + settings(
            dim=self.dim,
            block_dim=self.block_dim,
            epsilon=self.epsilon,
            target_rms=self.target_rms,
            count=self.count,
            test_mode=self.test_mode,
        )
        if self.count > 0:
            mean, variance = self.file_form().values()
            stddev = np.sqrt(np.maximum(variance, 0))
            text += settings(data_mean=summarize_vector(mean), data_stddev=summarize_vector(stddev))
        return text

    def set_test_mode(self, test_mode: bool) -> None:
        self.test_mode = test_mode

    def zero_stats(self) -> None:
        if not self.test_mode:  # there they define the function
            super().zero_stats()

    def _transform(self, mean: Array, square: Array) -> tuple[Array, Array]:
        variance = namespace(mean).maximum(square - mean * mean, 0)
        scale = self.target_rms * (variance + self.epsilon) ** -0.5
        return scale, -mean * scale

    def test_transform(self, like: Array) -> tuple[Array, Array]:
        """The scale and offset of a block in test mode, with the type and device of `like`."""
        # Adding to the statistics or scaling them replaces the array, as does a move.
        frozen = self._frozen
        if frozen is None or frozen[0] is not self.stats_sum or frozen[1].dtype != like.dtype:
            if self.count:
                mean, square = self.stats_sum / self.count, self.stats_sumsq / self.count
            else:
                log.warning("A BatchNormComponent has no statistics yet: assuming unit variance")
                mean, square = self.stats_sum * 0, self.stats_sumsq * 0 + 1
            scale, offset = (x.astype(like.dtype) for x in self._transform(mean, square))
            self._frozen = frozen = self.stats_sum, scale, offset
        return beside(like, frozen[1]), beside(like, frozen[2])

    def _per_column(self, *vectors: Array) -> list[Array]:
        repeats = self.dim // self.block_dim
        return [x if repeats == 1 else namespace(x).tile(x, repeats) for x in vectors]

    def _means(self, a: Array, b: Array) -> list[Array]:
        """Of `a` and of `a` times `b`, over the rows and blocks."""
        sums = _sum_and_dot.results(a, b)
        count = a.size / self.block_dim  # CuPy 13 would divide by a large integer in float64
        return [column_sum(total.reshape(-1, self.block_dim)) / count for total in sums]

    def forward(self, x: Array, y: Array, call: Call) -> None:
        if self.test_mode:
            scale, offset = self.test_transform(x)
        else:
            mean, square = self._means(x, x)
            scale, offset = self._transform(mean, square)
            call.memo = mean, square, scale
        scale_and_shift(x, *self._per_column(scale, offset), out=y)

    def store_stats(self, x: Array, y: Array, call: Call) -> None:
        if self.test_mode:
            return
        count = len(y) * self.dim // self.block_dim
        self.count += count
        for name, moment in zip(("stats_sum", "stats_sumsq"), call.memo, strict=False):
            self.accumulate(name, moment.astype(np.float64) * count)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is None:
            return
        if self.test_mode:
            namespace(dy).multiply(dy, *self._per_column(self.test_transform(dy)[0]), out=dx)
            return
        scale, (mean, correlation) = call.memo[2], self._means(dy, y)
        pull, shift = correlation * scale / -(self.target_rms**2), mean * -scale
        _diff_batch_norm(dy, y, *self._per_column(scale, pull, shift), out=dx)
