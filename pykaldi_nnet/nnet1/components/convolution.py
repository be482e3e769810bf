"""Convolution and pooling along the columns of each frame, which usually are frequencies."""

from functools import cached_property
from typing import Any

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import MATRIX, VECTOR
from pykaldi_nnet.io.codec import INT, Codec
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.matrix.device import Array, empty, namespace, zeros
from pykaldi_nnet.nnet1.component import Component, Trace
from pykaldi_nnet.nnet1.components.affine import WeightsAndBias
from pykaldi_nnet.nnet1.correlation import Geometry, fastest, window_members
from pykaldi_nnet.nnet1.declare import gaussian, option, proto_only, uniform
from pykaldi_nnet.nnet1.layout import by_block, laid_out, whole_blocks
from pykaldi_nnet.nnet1.sgd import Gradient


def _windows(length: int, size: int, step: int, names: str) -> int:
    require(
        0 < size <= length and step > 0 and (length - size) % step == 0,
        f"{names}: windows of {size} at steps of {step} do not fill {length} places exactly",
    )
    return 1 + (length - size) // step


def _weights(token: str, codec: Codec[Array], *shape: str, **details: Any) -> Any:
    below = laid_out(codec, before="\n")
    return field(below, token, shape=shape, trainable=True, on_device=True, **details)


class ConvolutionalComponent(WeightsAndBias):
    """The input is channels of `patch_stride` columns; the output, all filters for each patch.

    As in Kaldi, it learns without momentum and without the L1 and L2 penalties.
    """

    title = "filters"
    uses_momentum = False

    param_stddev: float = proto_only("<ParamStddev>", default=0.1)
    bias_mean: float = proto_only("<BiasMean>", default=-2.0)
    bias_range: float = proto_only("<BiasRange>", default=2.0)
    patch_dim: int = option("<PatchDim>", codec=INT)
    patch_step: int = option("<PatchStep>", codec=INT)
    patch_stride: int = option("<PatchStride>", codec=INT, newline=True)
    learn_rate_coef: float = option("<LearnRateCoef>", default=1.0)
    bias_learn_rate_coef: float = option("<BiasLearnRateCoef>", default=1.0)
    max_norm: float = option("<MaxNorm>", default=0.0, newline=True)
    filters: Array = _weights(
        "<Filters>", MATRIX, "num_filters", "filter_dim", init=gaussian("param_stddev")
    )
    bias: Array = _weights("<Bias>", VECTOR, "num_filters", init=uniform("bias_range", "bias_mean"))

    @cached_property
    def geometry(self) -> Geometry:
        sizes = self.patch_stride, self.patch_dim, self.patch_step
        channels = whole_blocks(self.input_dim, "inputs", self.patch_stride, "<PatchStride>")
        patches = _windows(*sizes, "<PatchDim>, <PatchStep> and <PatchStride>")
        filters = whole_blocks(self.output_dim, "outputs", patches, "the number of patches")
        return Geometry(channels, *sizes, patches, filters)

    @property
    def num_filters(self) -> int:
        return self.geometry.filters

    @property
    def filter_dim(self) -> int:
        return self.geometry.channels * self.patch_dim

    def forward(self, x: Array, trace: Trace) -> Array:
        trace.memo = correlation = fastest(self.geometry)(self.geometry, x, self.filters)
        return correlation.output(self.bias)

    def backward(self, dy: Array, trace: Trace) -> Array:
        dx: Array = trace.memo.input_derivative(dy)
        return dx

    def gradients(self, dy: Array, trace: Trace) -> dict[str, Gradient]:
        return dict(zip(["filters", "bias"], trace.memo.gradients(dy), strict=True))


class _Pooling(Component, abstract=True):
    """Pools windows of `size` patches, each of `stride` columns, column by column.

    As in Kaldi, a patch in several windows gets the mean of their derivatives, not the sum.
    """

    size: int = option("<PoolSize>", codec=INT)
    step: int = option("<PoolStep>", codec=INT)
    stride: int = option("<PoolStride>", codec=INT)

    def check(self) -> None:
        super().check()
        patches = whole_blocks(self.input_dim, "inputs", self.stride, "<PoolStride>")
        pools = _windows(patches, self.size, self.step, "<PoolSize> and <PoolStep>")
        require(
            pools * self.stride == self.output_dim,
            f"{pools} pools of {self.stride} columns do not make {self.output_dim} outputs",
        )

    def _members(self, matrix: Array) -> list[Array]:
        return window_members(by_block(matrix, self.stride), self.size, self.step)

    def _pooled(self, x: Array, combine: Any) -> Array:
        first, *rest = self._members(x)
        y: Array = combine(first, rest.pop()) if rest else first.copy()
        for member in rest:
            combine(y, member, out=y)
        return y.reshape(len(x), self.output_dim)

    def _shares(self, dy: Array, windows: Array, y: Array) -> Array:
        """The derivative by each member of each window; the axes are those of `_by_window`."""
        raise NotImplementedError

    def backward(self, dy: Array, trace: Trace) -> Array:
        dy, y = (by_block(matrix, self.stride)[:, :, None] for matrix in (dy, trace.y))
        shares = self._shares(dy, self._by_window(trace.x), y)
        if self.size == self.step:
            return shares.reshape(len(dy), self.input_dim)
        dx, windows = zeros(dy, len(dy), self.input_dim), zeros(dy, 1, self.input_dim)
        pairs = zip(self._members(dx), self._members(windows), strict=True)
        for k, (member, count) in enumerate(pairs):
            member += shares[:, :, k]
            count += 1
        dx /= namespace(dx).maximum(windows, 1)
        return dx

    def _by_window(self, x: Array) -> Array:
        """A view with axes (row, window, member, column)."""
        patches = by_block(x, self.stride)
        down, along, across = patches.strides
        shape = len(x), self.output_dim // self.stride, self.size, self.stride
        strides = down, self.step * along, along, across
        view: Array = namespace(x).lib.stride_tricks.as_strided(patches, shape, strides)
        return view


class MaxPoolingComponent(_Pooling):
    def forward(self, x: Array, trace: Trace) -> Array:
        return self._pooled(x, namespace(x).maximum)

    def _shares(self, dy: Array, windows: Array, y: Array) -> Array:
        shares: Array = namespace(dy).multiply(windows == y, dy, out=empty(dy, *windows.shape))
        return shares


class AveragePoolingComponent(_Pooling):
    def forward(self, x: Array, trace: Trace) -> Array:
        y = self._pooled(x, namespace(x).add)
        y *= 1 / self.size
        return y

    def _shares(self, dy: Array, windows: Array, y: Array) -> Array:
        shares: Array = namespace(dy).multiply(dy, 1 / self.size, out=empty(dy, *windows.shape))
        return shares
