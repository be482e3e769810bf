"""The nonlinearity of an LSTM, and the component that tames derivatives in a recurrence."""

import functools
from typing import Any, Self

import numpy as np

from pykaldi_nnet.io.arrays import DOUBLE_MATRIX, MATRIX, VECTOR
from pykaldi_nnet.io.codec import BOOL, DOUBLE, FLOAT, Codec
from pykaldi_nnet.io.fields import Size, field
from pykaldi_nnet.matrix.blas import add_scaled
from pykaldi_nnet.matrix.device import Array, empty, namespace, to_host
from pykaldi_nnet.matrix.fusion import assign_scaled
from pykaldi_nnet.matrix.lstm import backprop_lstm_nonlinearity, compute_lstm_nonlinearity
from pykaldi_nnet.matrix.reductions import row_dot
from pykaldi_nnet.matrix.row_lists import Resident
from pykaldi_nnet.nnet3.component import Call, Precomputed, Property, SameDim, Updatable
from pykaldi_nnet.nnet3.components.nonlinear import average
from pykaldi_nnet.nnet3.components.scaling import IN_PLACE
from pykaldi_nnet.nnet3.config import ConfigLine
from pykaldi_nnet.nnet3.declare import (
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    PROPORTION,
    SUMS,
    config_only,
    gaussian,
    option,
    param,
    unless,
)
from pykaldi_nnet.nnet3.indexes import Indexes, N, T
from pykaldi_nnet.nnet3.natural_gradient import Preconditioner
from pykaldi_nnet.nnet3.summaries import parameter_stats, settings, summarize_vector

_ACTIVATIONS = ("i_t_sigmoid", "f_t_sigmoid", "c_t_tanh", "o_t_sigmoid", "m_t_tanh")
_NO_LIMIT = 1e10


def sums(token: str, *shape: Size) -> Any:
    """Statistics that start as zeros."""
    codec = SUMS if len(shape) == 1 else Codec(DOUBLE_MATRIX.read, MATRIX.write)
    return field(codec, token, shape=shape, init=lambda _, size, __: np.zeros(size), on_device=True)


def tally(token: str) -> Any:
    """A count. It may be added up on a GPU, and is then fetched only to be shown or written."""
    codec = Codec(DOUBLE.read, lambda writer, value: writer.float64(float(value)))
    return field(codec, token, default=0.0)


def _repair_config(owner: Any, shape: tuple[int, ...], rng: "np.random.Generator") -> Array:
    gate, tanh = owner.sigmoid_threshold, owner.tanh_threshold
    return np.array([gate, gate, tanh, gate, tanh] + [owner.self_repair_scale] * 5, np.float32)


class LstmNonlinearityComponent(Updatable):
    """See `matrix.lstm`. The parameters are the peepholes; statistics come from `backward`."""

    properties = Property.SIMPLE | Property.UPDATABLE | Property.BACKPROP_NEEDS_INPUT
    statistics = ("value_sum", "deriv_sum", "self_repair_total", "count")

    cell_dim: int = config_only("cell-dim", 0, COUNT)
    param_stddev: float = config_only("param-stddev", 1.0, NON_NEGATIVE)
    tanh_threshold: float = config_only("tanh-self-repair-threshold", 0.2, PROPORTION)
    sigmoid_threshold: float = config_only("sigmoid-self-repair-threshold", 0.05, PROPORTION)
    self_repair_scale: float = config_only("self-repair-scale", 1e-5, PROPORTION)
    params: Array = param("<Params>", 3, "cell_dim", init=gaussian("param_stddev"))
    value_sum: Array = sums("<ValueAvg>", 5, "cell_dim")
    deriv_sum: Array = sums("<DerivAvg>", 5, "cell_dim")
    self_repair_config: Array = param(
        "<SelfRepairConfig>", 10, init=_repair_config, trainable=False
    )
    self_repair_total: Array = sums("<SelfRepairProb>", 5)
    use_dropout: bool = option(
        "<UseDropout>", "use-dropout", False, BOOL, written=unless("use_dropout", False)
    )
    count: float = tally("<Count>")

    @classmethod
    def from_config(cls, line: ConfigLine, rng: "np.random.Generator") -> Self:
        line.take("cell-dim", COUNT)
        return super().from_config(line, rng)

    def check(self) -> None:
        self.cell_dim = self.params.shape[1]

    @property
    def input_dim(self) -> int:
        return 5 * self.cell_dim + 3 * self.use_dropout

    @property
    def output_dim(self) -> int:
        return 2 * self.cell_dim

    def new_preconditioners(self) -> tuple[Preconditioner, ...]:
        return (Preconditioner(rank=20, update_period=2, num_samples_history=1000.0),)

    def from_file_form(self) -> None:
        with np.errstate(all="ignore"):
            self.value_sum *= self.count
            self.deriv_sum *= self.count
            self.self_repair_total *= self.count * self.cell_dim

    def file_form(self) -> dict[str, Any]:
        return {
            "value_sum": average(self.value_sum, self.count),
            "deriv_sum": average(self.deriv_sum, self.count),
            "self_repair_total": average(self.self_repair_total, self.count * self.cell_dim),
        }

    def info(self) -> str:
        text = super().info() + settings(cell_dim=self.cell_dim, use_dropout=self.use_dropout)
        for name, row in zip(("w_ic", "w_fc", "w_oc"), self.params, strict=True):
            text += parameter_stats(name, row)
        text += f", count={self.count:.3g}" if self.count > 0 else ""
        stored, config = self.file_form(), to_host(self.self_repair_config)
        for row, name in enumerate(_ACTIVATIONS):
            own = settings(
                self_repair_lower_threshold=config[row], self_repair_scale=config[row + 5]
            )
            if self.count:
                own += settings(
                    self_repaired_proportion=stored["self_repair_total"][row],
                    value_avg=summarize_vector(stored["value_sum"][row]),
                    deriv_avg=summarize_vector(stored["deriv_sum"][row]),
                )
            text += f", {name}={{{own[1:]} }}"
        return text

    def forward(self, x: Array, y: Array, call: Call) -> None:
        compute_lstm_nonlinearity(x, self.params, y)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        given = x, self.params, dy, self.deriv_sum, self.self_repair_config, self.count
        if dx is not None and self.use_dropout:
            dx[:, 5 * self.cell_dim :] = 0
        if update is None:
            backprop_lstm_nonlinearity(*given, input_deriv=dx)
            return
        gradient, repairs = empty(x, 3, self.cell_dim), empty(x, 5, self.cell_dim)
        backprop_lstm_nonlinearity(
            *given,
            input_deriv=dx,
            params_deriv=gradient,
            value_sum=update.value_sum,
            deriv_sum=update.deriv_sum,
            self_repair_sum=repairs,
        )
        update.self_repair_total += repairs.sum(axis=1)
        update.count += len(x)
        scale = 1.0
        for preconditioner in update.preconditioners:
            gradient, scale = preconditioner.precondition(gradient)
        add_scaled(update.params, gradient, update.learning_rate * scale)


class BackpropTruncationComponentPrecomputedIndexes(Precomputed):
    zeroing: Array = field(VECTOR, "<Zeroing>")
    """-1 for the rows at which a large derivative is dropped, and 0 for the others."""
    zeroing_sum: float = field(FLOAT, "<ZeroingSum>")

    def fits(self, component: Any, inputs: int, outputs: int, backward: bool) -> bool:
        return inputs == outputs and (not backward or len(self.zeroing) == outputs)

    @functools.cached_property
    def boundaries(self) -> Resident:
        return Resident(self.zeroing != 0)


class BackpropTruncationComponent(SameDim):
    """Scales its input. Going back it also limits each row's norm, and once in every
    `zeroing_interval` frames drops the rows whose norm is large. A threshold of 0 is no limit."""

    properties = IN_PLACE
    statistics = ("num_clipped", "num_zeroed", "count", "num_boundaries")

    dim: int = option("<Dim>", "dim", codec=COUNT)
    factor: float = option("<Scale>", "scale", 1.0, POSITIVE)
    clipping_threshold: float = option("<ClippingThreshold>", "clipping-threshold", 30.0)
    zeroing_threshold: float = option("<ZeroingThreshold>", "zeroing-threshold", 15.0)
    zeroing_interval: int = option("<ZeroingInterval>", "zeroing-interval", 20, COUNT)
    recurrence_interval: int = option("<RecurrenceInterval>", "recurrence-interval", 1, COUNT)
    num_clipped: Any = tally("<NumElementsClipped>")
    num_zeroed: Any = tally("<NumElementsZeroed>")
    count: float = tally("<NumElementsProcessed>")
    num_boundaries: float = tally("<NumZeroingBoundaries>")

    def info(self) -> str:
        return self.type + settings(
            dim=self.dim,
            scale=self.factor,
            count=f"{self.count:.3g}",
            recurrence_interval=self.recurrence_interval,
            clipping_threshold=self.clipping_threshold,
            clipped_proportion=float(self.num_clipped) / (self.count or np.inf),
            zeroing_threshold=self.zeroing_threshold,
            zeroing_interval=self.zeroing_interval,
            zeroed_proportion=float(self.num_zeroed) / (self.num_boundaries or np.inf),
            count_zeroing_boundaries=f"{self.num_boundaries // 1:.0f}",
        )

    def precompute(self, inputs: Indexes, outputs: Indexes, backward: bool) -> Precomputed:
        """The boundaries fall on other frames in each sequence."""
        phase = (outputs[:, T] - outputs[:, N]) % self.zeroing_interval
        crosses = phase < self.recurrence_interval
        return BackpropTruncationComponentPrecomputedIndexes(
            zeroing=np.float32(0) - crosses, zeroing_sum=np.count_nonzero(crosses) or -0.0
        )

    def forward(self, x: Array, y: Array, call: Call) -> None:
        assign_scaled(y, x, self.factor)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is None:
            return
        xp = namespace(dy)
        clip, drop = (
            (threshold if threshold > 0 else _NO_LIMIT) / self.factor
            for threshold in (self.clipping_threshold, self.zeroing_threshold)
        )
        norms = xp.sqrt(row_dot(dy, dy))
        dropped = (norms > drop) & call.precomputed.boundaries.beside(dy)
        scales = ~dropped * (self.factor * clip / xp.maximum(norms, clip))
        xp.multiply(dy, scales[:, None], out=dx)
        if update is not None:
            update.num_clipped = update.num_clipped + xp.count_nonzero(norms >= clip)
            update.num_zeroed = update.num_zeroed + xp.count_nonzero(dropped)
            update.count += len(dy)
            update.num_boundaries += call.precomputed.zeroing_sum
