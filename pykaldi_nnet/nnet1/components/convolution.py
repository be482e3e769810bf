"""Convolution and pooling along the columns of each frame, which usually are frequencies."""

from typing import Any

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import MATRIX, VECTOR
from pykaldi_nnet.io.codec import INT, Codec
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.device import Array, beside, empty, namespace, zeros
from pykaldi_nnet.matrix.fusion import fused
from pykaldi_nnet.nnet1.component import Component, Trace, Updatable
from pykaldi_nnet.nnet1.components.affine import limit_row_norms
from pykaldi_nnet.nnet1.declare import gaussian, option, proto_only, uniform
from pykaldi_nnet.nnet1.layout import by_block, laid_out, whole_blocks
from pykaldi_nnet.nnet1.moments import moments
from pykaldi_nnet.nnet1.sgd import Gradient


def _windows(length: int, size: int, step: int, names: str) -> int:
    require(
        0 < size <= length and step > 0 and (length - size) % step == 0,
        f"{names}: windows of {size} at steps of {step} do not fill {length} places exactly",
    )
    return 1 + (length - size) // step


def _taps(array: Array, size: int, step: int) -> list[Array]:
    """Windows slide along axis 1. View k holds the k-th member of every window."""
    return [array[:, k : array.shape[1] - size + k + 1 : step] for k in range(size)]


def _weights(token: str, codec: Codec[Array], *shape: str, **details: Any) -> Any:
    below = laid_out(codec, before="\n")
    return field(below, token, shape=shape, trainable=True, on_device=True, **details)


class ConvolutionalComponent(Updatable):
    """The input is channels of `patch_stride` columns; the output, all filters for each patch.

    As in Kaldi, it learns without momentum and without the L1 and L2 penalties.
    """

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

    @property
    def channels(self) -> int:
        return whole_blocks(self.input_dim, "inputs", self.patch_stride, "<PatchStride>")

    @property
    def num_patches(self) -> int:
        names = "<PatchDim>, <PatchStep> and <PatchStride>"
        return _windows(self.patch_stride, self.patch_dim, self.patch_step, names)

    @property
    def num_filters(self) -> int:
        return whole_blocks(self.output_dim, "outputs", self.num_patches, "the number of patches")

    @property
    def filter_dim(self) -> int:
        return self.channels * self.patch_dim

    def _patches(self, x: Array) -> Array:
        """A row for each patch of each frame, with channels innermost and a 1 for the bias.

        In that order a patch is one run of memory, which is many times faster to copy.
        """
        places = _transposed_rows(x, self.channels)
        patches = empty(x, len(x), self.num_patches, self.filter_dim + 1)
        strides = (places.strides[0], self.patch_step * self.channels * x.itemsize, x.itemsize)
        patches[:, :, :-1] = namespace(x).lib.stride_tricks.as_strided(
            places, (len(x), self.num_patches, self.filter_dim), strides
        )
        patches[:, :, -1] = 1
        return patches.reshape(-1, self.filter_dim + 1)

    def forward(self, x: Array, trace: Trace) -> Array:
        filters = _transposed_rows(self.filters, self.channels)
        weights = namespace(x).concatenate([filters, self.bias[:, None]], axis=1)
        trace.memo = patches, _ = self._patches(x), filters
        return gemm(patches, weights.T).reshape(len(x), self.output_dim)

    def backward(self, dy: Array, trace: Trace) -> Array:
        by_patch = gemm(dy.reshape(-1, self.num_filters), trace.memo[1])
        by_patch = by_patch.reshape(len(dy), self.num_patches, self.patch_dim, self.channels)
        dx = zeros(dy, len(dy), self.patch_stride, self.channels)
        for k, tap in enumerate(_taps(dx, self.patch_dim, self.patch_step)):
            tap += by_patch[:, :, k]
        return _transposed_rows(dx.reshape(len(dy), self.input_dim), self.patch_stride)

    def gradients(self, dy: Array, trace: Trace) -> dict[str, Gradient]:
        both = gemm(dy.reshape(-1, self.num_filters).T, trace.memo[0])
        return {
            "filters": _transposed_rows(both[:, :-1], self.patch_dim),
            "bias": both[:, -1].copy(),
        }

    def after_step(self) -> None:
        limit_row_norms(self.filters, self.max_norm)

    def _describe(self, suffix: str, filters: Array, bias: Array) -> str:
        return (
            f"\n  filters{suffix}{moments(filters)}, lr-coef {self.learn_rate_coef:g}, "
            f"max-norm {self.max_norm:g}"
            f"\n  bias{suffix}{moments(bias)}, lr-coef {self.bias_learn_rate_coef:g}"
        )

    def info(self) -> str:
        return self._describe("", *self.parameters())

    def info_gradient(self, trace: Trace) -> str:
        return self._describe("_grad", *self.gradient())


def _transposed_rows(matrix: Array, height: int) -> Array:
    """Each row, read as a matrix of `height` rows, transposed."""
    cube = by_block(matrix, matrix.shape[1] // height)
    return cube.transpose(0, 2, 1).copy(order="C").reshape(matrix.shape)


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
        return _taps(by_block(matrix, self.stride), self.size, self.step)

    def _pooled(self, x: Array, combine: Any) -> Array:
        first, *rest = self._members(x)
        y: Array = combine(first, rest.pop()) if rest else first.copy()
        for member in rest:
            combine(y, member, out=y)
        return y.reshape(len(x), self.output_dim)

    def _share(self, dy: Array, member: Array, y: Array, out: Array | None = None) -> Array:
        """The derivative by one member of every window."""
        raise NotImplementedError

    def backward(self, dy: Array, trace: Trace) -> Array:
        dx = (empty if self.size == self.step else zeros)(dy, len(dy), self.input_dim)
        dy, y = by_block(dy, self.stride), by_block(trace.y, self.stride)
        for member, target in zip(self._members(trace.x), self._members(dx), strict=True):
            if self.size > self.step:
                target += self._share(dy, member, y)
            else:
                self._share(dy, member, y, out=target)
        if self.size > self.step:
            windows = np.zeros((1, self.input_dim), dx.dtype)
            for count in self._members(windows):
                count += 1
            dx /= beside(dx, windows)
        return dx


@fused
def _where_equal(dy: Any, x: Any, y: Any) -> Any:
    return (x == y) * dy


class MaxPoolingComponent(_Pooling):
    def forward(self, x: Array, trace: Trace) -> Array:
        return self._pooled(x, namespace(x).maximum)

    def _share(self, dy: Array, member: Array, y: Array, out: Array | None = None) -> Array:
        return _where_equal(dy, member, y, out=out)


class AveragePoolingComponent(_Pooling):
    def forward(self, x: Array, trace: Trace) -> Array:
        y = self._pooled(x, namespace(x).add)
        y *= 1 / self.size
        return y

    def _share(self, dy: Array, member: Array, y: Array, out: Array | None = None) -> Array:
        share: Array = namespace(dy).multiply(dy, 1 / self.size, out=out)
        return share
