"""Nonlinearities. They keep statistics, which scripts read and which steer self-repair."""

import functools
from typing import Any, ClassVar, Self

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.codec import DOUBLE
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.matrix import activations
from pykaldi_nnet.matrix.device import Array, namespace, to_host
from pykaldi_nnet.matrix.fusion import Kernel, floored, fused
from pykaldi_nnet.matrix.reductions import column_dot, column_sum
from pykaldi_nnet.nnet3.component import Call, Property, SameDim
from pykaldi_nnet.nnet3.declare import COUNT, NON_NEGATIVE, SUMS, option, require_multiple, unless
from pykaldi_nnet.nnet3.summaries import settings, summarize_vector

_UNSET = -1000.0
REPAIR_PROBABILITY = 0.5
"""The share of minibatches in which self-repair acts, with that much more strength."""

_BASIC = Property.SIMPLE | Property.BACKPROP_NEEDS_OUTPUT | Property.STORES_STATS


def average(total: Array, count: float) -> Array:
    """In single precision, rounded as in the files that Kaldi writes."""
    return to_host(total).astype(np.float32) * np.float32(1 / count if count else 1)


def _sums(token: str) -> Any:
    return field(SUMS, token, default=np.zeros(0), on_device=True)


def _threshold(side: str) -> Any:
    token, key = f"<SelfRepair{side.title()}Threshold>", f"self-repair-{side}-threshold"
    return option(token, key, _UNSET, written=unless(f"{side}_threshold", _UNSET))


@functools.cache
def _with_squares(derivative: Kernel) -> Kernel:
    """It also sums the squares in each column of its second argument, while that is at hand."""

    def noting(y: Any, dy: Any, *rest: Any) -> Any:
        return derivative.formula(y, dy, *rest), (dy * dy).sum(axis=0)

    return fused(noting, derivative.arguments)


class _Nonlinearity(SameDim, abstract=True):
    derivative: ClassVar[Kernel]
    """Of y, dy and each column's nudge."""

    statistics = (
        *("value_sum", "deriv_sum", "count", "oderiv_sumsq", "oderiv_count"),
        *("dims_repaired", "dims_processed"),
    )

    dim: int = option("<Dim>", "dim", codec=COUNT)
    block_dim: int = option(
        "<BlockDim>", "block-dim", 0, COUNT, written=lambda self: self.block_dim != self.dim
    )
    value_sum: Array = _sums("<ValueAvg>")
    deriv_sum: Array = _sums("<DerivAvg>")
    count: float = field(DOUBLE, "<Count>", default=0.0)
    oderiv_sumsq: Array = _sums("<OderivRms>")
    oderiv_count: float = field(DOUBLE, "<OderivCount>", default=0.0)
    dims_repaired: Any = field(DOUBLE, "<NumDimsSelfRepaired>", default=0.0)
    dims_processed: float = field(DOUBLE, "<NumDimsProcessed>", default=0.0)
    lower_threshold: float = _threshold("lower")
    upper_threshold: float = _threshold("upper")
    self_repair_scale: float = option(
        "<SelfRepairScale>",
        "self-repair-scale",
        0.0,
        NON_NEGATIVE,
        written=unless("self_repair_scale", 0.0),
    )

    def check(self) -> None:
        self.block_dim = self.block_dim or self.dim
        require_multiple("dim", self.dim, "block-dim", self.block_dim)
        for sums in (self.value_sum, self.deriv_sum, self.oderiv_sumsq):
            require(len(sums) in (0, self.dim), f"{len(sums)} statistics for dim {self.dim}")

    def from_file_form(self) -> None:
        with np.errstate(all="ignore"):
            self.value_sum *= self.count
            self.deriv_sum *= self.count
            self.oderiv_sumsq = self.oderiv_sumsq**2 * self.oderiv_count

    def file_form(self) -> dict[str, Any]:
        return {
            "value_sum": average(self.value_sum, self.count),
            "deriv_sum": average(self.deriv_sum, self.count),
            "oderiv_sumsq": np.sqrt(np.maximum(average(self.oderiv_sumsq, self.oderiv_count), 0)),
            "dims_repaired": float(self.dims_repaired),
        }

    def info(self) -> str:
        stored, lower, upper = self.file_form(), self.lower_threshold, self.upper_threshold
        text = self.type + settings(
            dim=self.dim,
            block_dim=None if self.block_dim == self.dim else self.block_dim,
            self_repair_lower_threshold=None if lower == _UNSET else lower,
            self_repair_upper_threshold=None if upper == _UNSET else upper,
            self_repair_scale=self.self_repair_scale or None,
        )
        if self.count > 0 and len(self.value_sum):
            text += settings(
                count=f"{self.count:.3g}",
                self_repaired_proportion=stored["dims_repaired"] / (self.dims_processed or np.inf),
                value_avg=summarize_vector(stored["value_sum"]),
                deriv_avg=summarize_vector(stored["deriv_sum"]) if len(self.deriv_sum) else None,
            )
        if self.oderiv_count > 0 and len(self.oderiv_sumsq):
            rms = summarize_vector(stored["oderiv_sumsq"])
            text += settings(oderiv_rms=rms, oderiv_count=self.oderiv_count)
        return text

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        noting = update is not None and (not update.oderiv_count or call.sometimes(0.75))
        if dx is None:
            squares = column_dot(dy, dy) if noting else None
        else:
            nudges = None if update is None else self.repairs(update, dx, call)
            arguments = y, dy, 0.0 if nudges is None else nudges
            kernel = _with_squares(self.derivative) if noting else self.derivative
            squares = kernel.results(*arguments, out=(dx,))[-1]
        if update is not None and noting:
            update.accumulate("oderiv_sumsq", squares)
            update.oderiv_count += len(dy)

    def repairs(self, update: Self, like: Array, call: Call) -> Array | None:
        """The strength of self-repair in each column, if there is any in this minibatch."""
        return None


class _Repairable(_Nonlinearity, abstract=True):
    """Units whose average slope is out of range get a nudge in their derivative."""

    usual_lower_threshold: ClassVar[float] = 0.05
    sums: ClassVar[Kernel]
    """Of the values and of the slopes in each column."""

    def store_stats(self, x: Array, y: Array, call: Call) -> None:
        if self.count and not call.sometimes(0.5):
            return
        if not (len(self.value_sum) and len(self.deriv_sum)):
            self.value_sum, self.deriv_sum, self.count = self.value_sum[:0], self.deriv_sum[:0], 0.0
        values, slopes = self.sums.results(y)
        self.accumulate("value_sum", values)
        self.accumulate("deriv_sum", slopes)
        self.count += len(y)

    def repairs_now(self, call: Call) -> bool:
        ready = self.self_repair_scale and self.count and len(self.deriv_sum)
        return bool(ready and call.sometimes(REPAIR_PROBABILITY))

    def too_flat(self, slope_sum: Array) -> Array:
        given = self.lower_threshold
        threshold = self.usual_lower_threshold if given == _UNSET else given
        return slope_sum < threshold * self.count

    def nudges(self, directions: Array, update: Self, like: Array) -> Array:
        """Scale the -1, 0 or 1 of each unit, and count the repairs."""
        update.dims_repaired = update.dims_repaired + abs(directions).sum(dtype=np.float64)
        scaled: Array = directions * (self.self_repair_scale / REPAIR_PROBABILITY)
        return scaled.astype(like.dtype)


class _Saturating(_Repairable, abstract=True):
    """Saturated units are pulled towards the middle of their range."""

    properties = _BASIC | Property.PROPAGATE_IN_PLACE
    centre: ClassVar[float]

    def repairs(self, update: Self, like: Array, call: Call) -> Array | None:
        update.dims_processed += self.dim
        if not self.repairs_now(call):
            return None
        require(
            self.upper_threshold == _UNSET,
            f"self-repair-upper-threshold has no meaning for a {self.type}",
        )
        return self.nudges(self.too_flat(self.deriv_sum), update, like) / (1 - self.centre)


class SigmoidComponent(_Saturating):
    centre = 0.5

    @fused
    @staticmethod
    def derivative(y: Any, dy: Any, nudge: Any) -> Any:
        return activations.diff_sigmoid.formula(y, dy) + (0.5 - y) * nudge

    @fused
    @staticmethod
    def sums(y: Any) -> Any:
        return y.sum(axis=0), (y * (1 - y)).sum(axis=0)

    def forward(self, x: Array, y: Array, call: Call) -> None:
        activations.sigmoid(x, out=y)


class TanhComponent(_Saturating):
    centre, usual_lower_threshold = 0.0, 0.2

    @fused
    @staticmethod
    def derivative(y: Any, dy: Any, nudge: Any) -> Any:
        return activations.diff_tanh.formula(y, dy) - y * nudge

    @fused
    @staticmethod
    def sums(y: Any) -> Any:
        return y.sum(axis=0), (1 - y * y).sum(axis=0)

    def forward(self, x: Array, y: Array, call: Call) -> None:
        activations.tanh(x, out=y)


class RectifiedLinearComponent(_Repairable):
    """Units that are nearly always off or on are repaired; blocks share their statistics."""

    @property
    def properties(self) -> Property:
        blocks = Property.INPUT_CONTIGUOUS if self.block_dim != self.dim else 0
        return _BASIC | Property.PROPAGATE_IN_PLACE | blocks

    def forward(self, x: Array, y: Array, call: Call) -> None:
        floored(x, 0.0, out=y)

    @fused
    @staticmethod
    def derivative(y: Any, dy: Any, nudge: Any) -> Any:
        return (y > 0) * dy + nudge

    @fused
    @staticmethod
    def sums(y: Any) -> Any:
        return y.sum(axis=0), (y > 0).sum(axis=0)

    def repairs(self, update: Self, like: Array, call: Call) -> Array | None:
        if not self.repairs_now(call):
            return None
        update.dims_processed += self.block_dim
        active = self.deriv_sum.reshape(-1, self.block_dim).mean(axis=0)
        upper = 0.95 if self.upper_threshold == _UNSET else self.upper_threshold
        directions = self.too_flat(active).astype(like.dtype) - (active > upper * self.count)
        nudges = self.nudges(directions, update, like)
        per_column: Array = namespace(like).tile(nudges, self.dim // self.block_dim)
        return per_column


class SoftmaxComponent(_Nonlinearity):
    properties = _BASIC | Property.PROPAGATE_IN_PLACE | Property.BACKPROP_IN_PLACE

    def forward(self, x: Array, y: Array, call: Call) -> None:
        namespace(x).maximum(activations.softmax(x, out=y), 1e-20, out=y)

    def store_stats(self, x: Array, y: Array, call: Call) -> None:
        self.count = len(y) + (self.count if len(self.value_sum) else 0.0)
        self.accumulate("value_sum", column_sum(y))

    @fused
    @staticmethod
    def derivative(y: Any, dy: Any, nudge: Any) -> Any:
        return activations.diff_softmax.formula(y, dy)


class LogSoftmaxComponent(_Nonlinearity):
    properties = _BASIC

    def forward(self, x: Array, y: Array, call: Call) -> None:
        activations.log_softmax(x, out=y)

    @fused
    @staticmethod
    def derivative(y: Any, dy: Any, nudge: Any) -> Any:
        # The floor keeps subnormal numbers, which are slow, out of the products that follow.
        return dy - np.exp(y.clip(-60.0, 0.0)) * dy.sum(axis=1, keepdims=True)
