"""A scale or an offset for each column, fixed or trained."""

from typing import Any, Self

from pykaldi_nnet.io.codec import BOOL
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.matrix.cu import ensure_nonzero
from pykaldi_nnet.matrix.device import Array, namespace
from pykaldi_nnet.matrix.fusion import fused
from pykaldi_nnet.nnet3 import declare
from pykaldi_nnet.nnet3.component import Call, Property, SameDim, Updatable
from pykaldi_nnet.nnet3.declare import (
    COUNT,
    NON_NEGATIVE,
    config_only,
    gaussian,
    implied_dim,
    obsolete,
    option,
    param,
    require_multiple,
)
from pykaldi_nnet.nnet3.natural_gradient import Preconditioner
from pykaldi_nnet.nnet3.summaries import parameter_stats, settings

IN_PLACE = Property.PROPAGATE_IN_PLACE | Property.BACKPROP_IN_PLACE
_TRAINED = Property.SIMPLE | Property.UPDATABLE | IN_PLACE
_SMALLEST_SCALE = 1e-4  # so that the input can be recovered from the output


def contiguous_if(reshapes: bool) -> Property:
    return Property.INPUT_CONTIGUOUS | Property.OUTPUT_CONTIGUOUS if reshapes else Property(0)


@fused
def scale_and_shift(x: Any, scale: Any, offset: Any) -> Any:
    return x * scale + offset


def _block_dim(component: Any) -> int:
    return int(component.block_dim or component.dim)


def _extremes(name: str, vector: Array) -> str:
    return settings(**{f"{name}_min": float(vector.min()), f"{name}_max": float(vector.max())})


class _Scale(SameDim, abstract=True):
    scales: Array

    dim: int = implied_dim("dim")

    def check(self) -> None:
        self.dim = self.dim or len(self.scales)

    def forward(self, x: Array, y: Array, call: Call) -> None:
        namespace(x).multiply(x, self.scales, out=y)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if isinstance(update, Updatable):
            update.step_vector(update.scales, x * dy)
        if dx is not None:
            self.forward(dy, dx, call)


def _fixed_scales(self: Any, shape: tuple[int, ...], rng: Any) -> Any:
    return (gaussian() if self.value is None else gaussian(0.0, self.value))(self, shape, rng)


class FixedScaleComponent(_Scale):
    properties = Property.SIMPLE | IN_PLACE

    value: float | None = config_only("scale", None)
    scales: Array = param("<Scales>", "dim", init=_fixed_scales, key="scales", trainable=False)

    def info(self) -> str:
        return super().info() + parameter_stats("scales", self.scales, mean=True)


_NEAR_MEAN = gaussian("param_stddev", "param_mean")


class PerElementScaleComponent(_Scale, Updatable):
    properties = _TRAINED | Property.BACKPROP_NEEDS_INPUT

    param_mean: float = config_only("param-mean", 1.0)
    param_stddev: float = config_only("param-stddev", 0.0, NON_NEGATIVE)
    scales: Array = param("<Params>", "dim", init=_NEAR_MEAN, key="vector")

    def info(self) -> str:
        extremes = _extremes("scales", self.scales)
        return super().info() + extremes + parameter_stats("scales", self.scales, mean=True)


class NaturalGradientPerElementScaleComponent(PerElementScaleComponent):
    scales: Array = param("<Params>", "dim", init=_NEAR_MEAN, key="scales")
    is_gradient_again: bool = field(BOOL, "<IsGradient>", default=False)
    rank: int = option("<Rank>", "rank", 8, COUNT)
    update_period: int = declare.update_period(10)
    num_samples_history: float = declare.num_samples_history()
    alpha: float = declare.alpha()
    _max_change_per_minibatch = obsolete("<MaxChangePerMinibatch>")

    def from_file_form(self) -> None:
        self.is_gradient = self.is_gradient_again

    def file_form(self) -> dict[str, Any]:
        return {"is_gradient_again": self.is_gradient}

    def new_preconditioners(self) -> tuple[Preconditioner, ...]:
        return (
            Preconditioner(self.rank, self.update_period, self.num_samples_history, self.alpha),
        )

    def info(self) -> str:
        return super().info() + settings(
            rank=self.rank,
            update_period=self.update_period,
            num_samples_history=self.num_samples_history,
            alpha=self.alpha,
        )


class FixedBiasComponent(SameDim):
    properties = Property.SIMPLE | IN_PLACE

    dim: int = implied_dim("dim")
    bias: Array = param("<Bias>", "dim", init=gaussian(), key="bias", trainable=False)

    def check(self) -> None:
        self.dim = self.dim or len(self.bias)

    def info(self) -> str:
        return super().info() + parameter_stats("bias", self.bias, mean=True)

    def forward(self, x: Array, y: Array, call: Call) -> None:
        namespace(x).add(x, self.bias, out=y)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is not None:
            dx[...] = dy


class _Shared(SameDim, Updatable, abstract=True):
    """The blocks of a row share their parameters."""

    offsets: Array

    block_dim: int = implied_dim("block-dim")

    def check(self) -> None:
        self.block_dim = self.block_dim or len(self.offsets)
        self.dim = self.dim or self.block_dim
        require_multiple("dim", self.dim, "block-dim", self.block_dim)

    def _per_column(self, vector: Array) -> Array:
        tiled: Array = namespace(vector).tile(vector, self.dim // self.block_dim)
        return tiled


class PerElementOffsetComponent(_Shared):
    param_mean: float = config_only("param-mean", 0.0)
    param_stddev: float = config_only("param-stddev", 0.0, NON_NEGATIVE)
    offsets: Array = param("<Offsets>", _block_dim, init=_NEAR_MEAN, key="vector")
    dim: int = option("<Dim>", "dim", 0, COUNT)
    use_natural_gradient: bool = declare.use_natural_gradient()

    @property
    def properties(self) -> Property:
        return _TRAINED | (Property.OUTPUT_CONTIGUOUS if self.block_dim != self.dim else 0)

    def new_preconditioners(self) -> tuple[Preconditioner, ...]:
        return (Preconditioner(rank=20, update_period=4),) if self.use_natural_gradient else ()

    def info(self) -> str:
        return (
            super().info()
            + _extremes("offsets", self.offsets)
            + settings(block_dim=self.block_dim, use_natural_gradient=self.use_natural_gradient)
            + parameter_stats("offsets", self.offsets, mean=True)
        )

    def forward(self, x: Array, y: Array, call: Call) -> None:
        namespace(x).add(x, self._per_column(self.offsets), out=y)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if update is not None:
            update.step_vector(update.offsets, dy.reshape(-1, self.block_dim))
        if dx is not None:
            dx[...] = dy


@fused
def _input_times_derivative(y: Any, dy: Any, offset: Any, inverse_scale: Any) -> Any:
    return (y - offset) * inverse_scale * dy


class ScaleAndOffsetComponent(_Shared):
    dim: int = option("<Dim>", "dim", codec=COUNT)
    scales: Array = param("<Scales>", _block_dim, init=gaussian(0.0, 1.0))
    offsets: Array = param("<Offsets>", _block_dim, init=gaussian(0.0))
    use_natural_gradient: bool = declare.use_natural_gradient()
    rank: int = option("<Rank>", "rank", 20, COUNT)

    @property
    def properties(self) -> Property:
        return _TRAINED | Property.BACKPROP_NEEDS_OUTPUT | contiguous_if(self.block_dim != self.dim)

    def new_preconditioners(self) -> tuple[Preconditioner, ...]:
        pair = Preconditioner(self.rank), Preconditioner(self.rank)
        return pair if self.use_natural_gradient else ()

    def info(self) -> str:
        block_size = None if self.block_dim == self.dim else self.block_dim
        return (
            super().info()
            + settings(rank=self.rank, block_size=block_size)
            + parameter_stats("scales", self.scales, mean=True)
            + parameter_stats("offsets", self.offsets, mean=True)
        )

    def _transform(self) -> tuple[Array, Array]:
        scales = ensure_nonzero(self.scales, _SMALLEST_SCALE)
        return self._per_column(scales), self._per_column(self.offsets)

    def forward(self, x: Array, y: Array, call: Call) -> None:
        scale_and_shift(x, *self._transform(), out=y)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        scales, offsets = self._transform()
        if update is not None:
            products = _input_times_derivative(y, dy, offsets, 1 / scales)
            update.step_vector(update.scales, products.reshape(-1, self.block_dim), 0)
            update.step_vector(update.offsets, dy.reshape(-1, self.block_dim), 1)
        if dx is not None:
            namespace(dy).multiply(dy, scales, out=dx)
