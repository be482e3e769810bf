"""Components that copy their input, and may change its derivative."""

from typing import Any, Self

import numpy as np

from pykaldi_nnet.io.arrays import VECTOR
from pykaldi_nnet.io.codec import BOOL, INT
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.matrix.device import Array, namespace
from pykaldi_nnet.matrix.fusion import assign, fused
from pykaldi_nnet.matrix.reductions import row_dot
from pykaldi_nnet.nnet3.component import Call, Property, SameDim
from pykaldi_nnet.nnet3.components.nonlinear import REPAIR_PROBABILITY
from pykaldi_nnet.nnet3.components.scaling import IN_PLACE
from pykaldi_nnet.nnet3.config import ConfigLine
from pykaldi_nnet.nnet3.declare import COUNT, NON_NEGATIVE, obsolete, option
from pykaldi_nnet.nnet3.summaries import settings


class _Copy(SameDim, abstract=True):
    dim: int = option("<Dim>", "dim", codec=COUNT)

    def forward(self, x: Array, y: Array, call: Call) -> None:
        assign(y, x)


class NoOpComponent(_Copy):
    properties = Property.SIMPLE | IN_PLACE

    backprop_scale: float = option("<BackpropScale>", "backprop-scale", 1.0)
    _value_avg = obsolete("<ValueAvg>", VECTOR)
    _deriv_avg = obsolete("<DerivAvg>", VECTOR)
    _count = obsolete("<Count>")
    _oderiv_rms = obsolete("<OderivRms>", VECTOR)
    _oderiv_count = obsolete("<OderivCount>")
    _dims_repaired = obsolete("<NumDimsSelfRepaired>")
    _dims_processed = obsolete("<NumDimsProcessed>")

    def info(self) -> str:
        scale = None if self.backprop_scale == 1 else self.backprop_scale
        return self.type + settings(dim=self.dim, backprop_scale=scale)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is not None:
            dx[...] = dy
            if self.backprop_scale != 1:
                dx *= self.backprop_scale


@fused
def _excess(x: Any, target: Any) -> Any:
    return x - np.clip(x, -target, target)


def _total_norm(matrix: Array) -> float:
    return float(namespace(matrix).sqrt(row_dot(matrix, matrix)).sum())


class ClipGradientComponent(_Copy):
    """Limits the derivative, by element or by the norm of each row.

    If many rows are clipped, self-repair pulls inputs beyond ±`self_repair_target` back.
    """

    properties = Property.SIMPLE | IN_PLACE | Property.BACKPROP_NEEDS_INPUT
    statistics = ("num_clipped", "count")

    threshold: float = option("<ClippingThreshold>", "clipping-threshold", 15.0)
    norm_based: bool = option("<NormBasedClipping>", "norm-based-clipping", False, BOOL)
    repair_threshold: float = option(
        "<SelfRepairClippedProportionThreshold>",
        "self-repair-clipped-proportion-threshold",
        1.0,
        NON_NEGATIVE,
    )
    self_repair_target: float = option(
        "<SelfRepairTarget>", "self-repair-target", 0.0, NON_NEGATIVE
    )
    self_repair_scale: float = option("<SelfRepairScale>", "self-repair-scale", 0.0, NON_NEGATIVE)
    num_clipped: Any = field(INT, "<NumElementsClipped>", default=0)
    count: float = field(INT, "<NumElementsProcessed>", default=0)
    num_self_repaired: int = field(INT, "<NumSelfRepaired>", default=0)
    num_backpropped: int = field(INT, "<NumBackpropped>", default=0)

    @classmethod
    def from_config(cls, line: ConfigLine, rng: "np.random.Generator") -> Self:
        """Self-repair is on in new components, and off in files from before it existed."""
        line.values.setdefault("self-repair-clipped-proportion-threshold", "0.01")
        line.values.setdefault("self-repair-scale", "1")
        line.take("clipping-threshold", NON_NEGATIVE, None)
        return super().from_config(line, rng)

    def file_form(self) -> dict[str, Any]:
        shrink = max(self.count / (2**31 - 1), 1)
        return {name: int(getattr(self, name) / shrink) for name in self.statistics}

    def zero_stats(self) -> None:
        super().zero_stats()
        self.num_self_repaired = self.num_backpropped = 0

    def _clipped_proportion(self) -> float:
        return float(self.num_clipped / self.count) if self.count > 0 else 0.0

    def info(self) -> str:
        text = self.type + settings(
            dim=self.dim,
            norm_based_clipping=self.norm_based,
            clipping_threshold=self.threshold,
            clipped_proportion=self._clipped_proportion(),
        )
        repair = settings(
            self_repair_clipped_proportion_threshold=self.repair_threshold,
            self_repair_target=self.self_repair_target,
            self_repair_scale=self.self_repair_scale,
        )
        return text + repair if self.self_repair_scale else text

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is None:
            return
        xp = namespace(dy)
        if self.threshold <= 0:
            dx[...] = dy if self.threshold else 0
            return
        if self.norm_based:
            excess = xp.sqrt(row_dot(dy, dy)) / self.threshold
            xp.divide(dy, xp.maximum(excess, 1)[:, None], out=dx)
            if update is not None:
                update.accumulate("num_clipped", (excess >= 1).sum())
                update.count += len(dy)
        else:
            xp.clip(dy, -self.threshold, self.threshold, out=dx)
        if update is not None:
            update.num_backpropped += 1
            self._repair(x, dx, update, call)

    def _repair(self, x: Array, dx: Array, update: Self, call: Call) -> None:
        """Mix the pull into the derivative, keeping its size."""
        if not self.self_repair_scale or not call.sometimes(REPAIR_PROBABILITY):
            return
        if (clipped := self._clipped_proportion()) <= self.repair_threshold:
            return
        update.num_self_repaired += 1
        pull, size = _excess(x, self.self_repair_target), _total_norm(dx)
        if pull_size := _total_norm(pull):
            dx -= pull * (self.self_repair_scale * clipped * size / pull_size / REPAIR_PROBABILITY)
        if repaired_size := _total_norm(dx):
            dx *= size / repaired_size
