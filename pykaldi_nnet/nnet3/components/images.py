"""The older convolution and pooling, which take each row as an image of x by y by z."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from pykaldi_nnet.errors import require, unknown
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.codec import BOOL, INT, Codec
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.device import Array, namespace
from pykaldi_nnet.nnet3.component import Call, Component, Property, Updatable
from pykaldi_nnet.nnet3.components.affine import TRAINED_PRODUCT
from pykaldi_nnet.nnet3.declare import (
    COUNT,
    NON_NEGATIVE,
    config_only,
    from_file,
    gaussian,
    option,
    param,
)
from pykaldi_nnet.nnet3.natural_gradient import update_affine
from pykaldi_nnet.nnet3.summaries import parameter_stats, settings

_ORDERS = ("yzx", "zyx")  # from the axis that varies fastest; files hold the position


def _size(key: str) -> Any:
    return option(f"<{key.title().replace('-', '')}>", key, codec=COUNT)


class _Windowed(Component, abstract=True):
    input_x_dim: int = _size("input-x-dim")
    input_y_dim: int = _size("input-y-dim")
    input_z_dim: int = _size("input-z-dim")

    def _slide(self, sizes: Sequence[int], steps: Sequence[int]) -> None:
        """Set the window, and work out how many places it takes along each of the first axes."""
        self._shape = self.input_x_dim, self.input_y_dim, self.input_z_dim
        self._sizes, self._steps, self._places = sizes, steps, []
        for axis, dim, size, step in zip("xyz", self._shape, sizes, steps, strict=False):
            require(
                size <= dim and (dim - size) % step == 0,
                f"windows of {size} in steps of {step} do not end at input-{axis}-dim {dim}",
            )
            self._places.append((dim - size) // step + 1)

    @property
    def input_dim(self) -> int:
        return math.prod(self._shape)

    def _image(self, matrix: Array) -> Array:
        return matrix.reshape(len(matrix), *self._shape)

    def _members(self, matrix: Array) -> list[Array]:
        """For each element of the window, a view of it in all the window's places."""
        axes = [
            [slice(start, start + step * places, step) for start in range(size)]
            for size, step, places in zip(self._sizes, self._steps, self._places, strict=True)
        ]
        image = self._image(matrix)
        return [image[:, *cuts] for cuts in itertools.product(*axes)]

    def _sizes_info(self) -> str:
        sized = (name for name, kind in self.fields.items() if kind.codec is COUNT and kind.stored)
        return settings(**{name: getattr(self, name) for name in sized})


def _parse_order(text: str) -> int:
    if text not in _ORDERS:
        raise unknown("order", text, _ORDERS)
    return _ORDERS.index(text)


class ConvolutionComponent(Updatable, _Windowed):
    """Filters span all of z. The output is ordered by x, y and filter."""

    properties = TRAINED_PRODUCT | Property.PROPAGATE_ADDS

    filt_x_dim: int = _size("filt-x-dim")
    filt_y_dim: int = _size("filt-y-dim")
    filt_x_step: int = _size("filt-x-step")
    filt_y_step: int = _size("filt-y-step")
    order: int = option(
        "<InputVectorization>",
        "input-vectorization-order",
        1,
        Codec(INT.read, INT.write, _parse_order),
    )
    matrix: Array | None = config_only("matrix", None, from_file(MATRIX))
    num_filters: int = config_only("num-filters", 0, COUNT)
    param_stddev: float | None = config_only("param-stddev", None, NON_NEGATIVE)
    bias_stddev: float = config_only("bias-stddev", 1.0, NON_NEGATIVE)
    linear_params: Array = param(
        "<FilterParams>",
        "num_filters",
        lambda self: self.filt_x_dim * self.filt_y_dim * self.input_z_dim,
        init=gaussian("param_stddev"),
    )
    bias_params: Array = param("<BiasParams>", "num_filters", init=gaussian("bias_stddev"))
    is_gradient_again: bool = field(BOOL, "<IsGradient>", default=False)

    @classmethod
    def initialised(cls, values: Mapping[str, Any], rng: "np.random.Generator") -> Self:
        values = dict(values)
        if (matrix := values.pop("matrix", None)) is not None:
            require(matrix.size, "matrix= needs a row for each filter, with the bias last")
            values |= {"linear_params": matrix[:, :-1], "bias_params": matrix[:, -1]}
        require(matrix is not None or "num_filters" in values, "give num-filters= or matrix=")
        return super().initialised(values, rng)

    def check(self) -> None:
        require(self.order in (0, 1), f"there is no input vectorization {self.order}")
        self.num_filters = len(self.linear_params)
        self._slide((self.filt_x_dim, self.filt_y_dim), (self.filt_x_step, self.filt_y_step))

    def from_file_form(self) -> None:
        self.is_gradient = self.is_gradient_again

    def file_form(self) -> dict[str, Any]:
        return {"is_gradient_again": self.is_gradient}

    @property
    def output_dim(self) -> int:
        return math.prod(self._places) * self.num_filters

    def info(self) -> str:
        return (
            super().info()
            + self._sizes_info()
            + settings(input_vectorization=self.order, num_filters=self.num_filters)
            + parameter_stats("filter-params", self.linear_params)
            + parameter_stats("bias-params", self.bias_params, mean=True)
        )

    def _image(self, matrix: Array) -> Array:
        if _ORDERS[self.order] == "zyx":
            return super()._image(matrix)
        return matrix.reshape(len(matrix), self.input_x_dim, self.input_z_dim, -1).swapaxes(2, 3)

    def _patches(self, x: Array) -> Array:
        patches: Array = namespace(x).stack(self._members(x), axis=3)
        return patches.reshape(-1, self.linear_params.shape[1])

    def forward(self, x: Array, y: Array, call: Call) -> None:
        result = (gemm(self._patches(x), self.linear_params.T) + self.bias_params).reshape(y.shape)
        y[...] = y + result if call.add else result

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        by_place = dy.reshape(-1, self.num_filters)
        if dx is not None:
            if not call.add:
                dx[...] = 0
            dpatches = gemm(by_place, self.linear_params)
            dpatches = dpatches.reshape(len(dy), *self._places, -1, self.input_z_dim)
            for number, member in enumerate(self._members(dx)):
                member += dpatches[:, :, :, number]
        if update is not None:
            weights, bias = update.parameters()
            update_affine(weights, bias, [self._patches(x)], by_place, update.learning_rate)


class MaxpoolingComponent(_Windowed):
    """Every element that equals its window's maximum gets the whole derivative."""

    properties = (
        Property.SIMPLE
        | Property.BACKPROP_NEEDS_INPUT
        | Property.BACKPROP_NEEDS_OUTPUT
        | Property.BACKPROP_ADDS
    )

    pool_x_size: int = _size("pool-x-size")
    pool_y_size: int = _size("pool-y-size")
    pool_z_size: int = _size("pool-z-size")
    pool_x_step: int = _size("pool-x-step")
    pool_y_step: int = _size("pool-y-step")
    pool_z_step: int = _size("pool-z-step")

    def check(self) -> None:
        sizes = self.pool_x_size, self.pool_y_size, self.pool_z_size
        steps = self.pool_x_step, self.pool_y_step, self.pool_z_step
        require(np.less_equal(steps, sizes).all(), "a pool's step cannot exceed its size")
        self._slide(sizes, steps)

    @property
    def output_dim(self) -> int:
        return math.prod(self._places)

    def info(self) -> str:
        return self.type + self._sizes_info()

    def forward(self, x: Array, y: Array, call: Call) -> None:
        best, (first, *others) = y.reshape(len(y), *self._places), self._members(x)
        best[...] = first
        for member in others:
            namespace(x).maximum(best, member, out=best)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is None:
            return
        if not call.add:
            dx[...] = 0
        best, dbest = (matrix.reshape(len(dy), *self._places) for matrix in (y, dy))
        for member, dmember in zip(self._members(x), self._members(dx), strict=True):
            dmember += (member == best) * dbest
