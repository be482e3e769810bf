"""The nonlinearities of gated recurrent units.

Both give (h, c), where h = tanh(h's part of the input + a recurrent term), and
c = (1 - z) h + z c₋.
"""

from typing import Any, Self

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.codec import INT
from pykaldi_nnet.matrix import fusion
from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.matrix.fusion import fused
from pykaldi_nnet.matrix.reductions import column_dot, column_sum
from pykaldi_nnet.nnet3 import declare
from pykaldi_nnet.nnet3.component import Call, Property, Updatable
from pykaldi_nnet.nnet3.components.nonlinear import REPAIR_PROBABILITY, average
from pykaldi_nnet.nnet3.components.recurrent import sums, tally
from pykaldi_nnet.nnet3.declare import COUNT, NON_NEGATIVE, config_only, gaussian, option, param
from pykaldi_nnet.nnet3.natural_gradient import Preconditioner, update_affine
from pykaldi_nnet.nnet3.summaries import parameter_stats, settings, summarize_vector


@fused
def _mix(z: Any, drive: Any, recurrent: Any, before: Any, weight: Any) -> Any:
    h = np.tanh(drive + recurrent * weight)
    return h, h + z * (before - h)


@fused
def _diff_mix(z: Any, before: Any, h: Any, dh: Any, dc: Any) -> Any:
    """The derivatives of z, of the argument of the tanh, and of the previous c."""
    kept = dc * z
    return dc * (before - h), (dh + dc - kept) * (1 - h * h), kept


class _Weights(Updatable, abstract=True):
    """Each type's own fields, which precede the shared ones in files."""

    cell_dim: int = option("<CellDim>", "cell-dim", codec=COUNT)
    w_h: Array


class _Gru(_Weights, abstract=True):
    properties = (
        Property.SIMPLE
        | Property.UPDATABLE
        | Property.BACKPROP_NEEDS_INPUT
        | Property.BACKPROP_NEEDS_OUTPUT
        | Property.BACKPROP_ADDS
    )
    statistics = ("value_sum", "deriv_sum", "self_repair_total", "count")

    value_sum: Array = sums("<ValueAvg>", "cell_dim")
    deriv_sum: Array = sums("<DerivAvg>", "cell_dim")
    self_repair_total: Any = tally("<SelfRepairTotal>")
    count: float = tally("<Count>")
    threshold: float = option("<SelfRepairThreshold>", "self-repair-threshold", 0.2, NON_NEGATIVE)
    self_repair_scale: float = option("<SelfRepairScale>", "self-repair-scale", 1e-5, NON_NEGATIVE)
    alpha: float = declare.alpha()

    @property
    def output_dim(self) -> int:
        return 2 * self.cell_dim

    def from_file_form(self) -> None:
        with np.errstate(all="ignore"):
            self.value_sum *= self.count
            self.deriv_sum *= self.count

    def file_form(self) -> dict[str, Any]:
        return {name: average(getattr(self, name), self.count) for name in self.statistics[:2]}

    def _info(self, recurrent_dim: int | None = None) -> str:
        text = (
            super().info()
            + settings(cell_dim=self.cell_dim, recurrent_dim=recurrent_dim)
            + parameter_stats("w_h", self.w_h)
            + settings(
                self_repair_threshold=self.threshold, self_repair_scale=self.self_repair_scale
            )
        )
        if self.count > 0:
            text += settings(
                count=f"{self.count:.3g}",
                self_repaired_proportion=float(self.self_repair_total) / self.count / self.cell_dim,
                value_avg=summarize_vector(average(self.value_sum, self.count)),
                deriv_avg=summarize_vector(average(self.deriv_sum, self.count)),
            )
        return text + settings(alpha=self.alpha)

    def _halves(self, matrix: Array) -> tuple[Array, Array]:
        return matrix[:, : self.cell_dim], matrix[:, self.cell_dim :]

    def _backward_mix(
        self, z: Array, before: Array, y: Array, dy: Array, update: Self | None, call: Call
    ) -> tuple[Array, ...]:
        h = y[:, : self.cell_dim]
        dz, ddrive, dbefore = _diff_mix.results(z, before, h, *self._halves(dy))
        if update is not None and call.sometimes(REPAIR_PROBABILITY):
            update.count += len(h)
            update.value_sum += column_sum(h)
            update.deriv_sum += len(h) - column_dot(h, h)
            saturated = update.deriv_sum < update.threshold * update.count
            update.self_repair_total = update.self_repair_total + saturated.sum()
            pulls = saturated * (-update.self_repair_scale / REPAIR_PROBABILITY)
            fusion.plus_scaled(ddrive, h, pulls.astype(h.dtype), out=ddrive)
        return dz, ddrive, dbefore


def _store(dx: Array, parts: tuple[Array, ...], derivatives: list[Array], add: bool) -> None:
    if not add:
        fusion.assign(dx, 0)
    for part, derivative in zip(parts, derivatives, strict=True):
        fusion.add(part, derivative, out=part)


def _recurrent_dim(owner: Any) -> int:
    return int(owner.cell_dim if owner.recurrent_dim < 0 else owner.recurrent_dim)


def _initial_matrix(owner: Any, shape: tuple[int, ...], rng: "np.random.Generator") -> Any:
    require(0 < shape[1] <= shape[0], "recurrent-dim runs from 1 to cell-dim")
    return gaussian(shape[0] ** -0.5 if owner.param_stddev is None else "param_stddev")(
        owner, shape, rng
    )


class _Matrix(_Weights, abstract=True):
    recurrent_dim: int = option("<RecurrentDim>", "recurrent-dim", -1, INT)
    param_stddev: float | None = config_only("param-stddev", None, NON_NEGATIVE)
    w_h: Array = param("<w_h>", "cell_dim", _recurrent_dim, init=_initial_matrix)


class GruNonlinearityComponent(_Matrix, _Gru):
    """The input is (z, r, h's part, c₋, s₋), and the recurrent term is (r s₋) Wᵀ.

    Without a projection, s₋ is c₋ and is not repeated.
    """

    rank_in: int = option("<RankInOut>", "rank-in", 20, COUNT)
    rank_out: int = option(None, "rank-out", 80, COUNT)
    update_period: int = declare.update_period()

    def check(self) -> None:
        self.recurrent_dim = _recurrent_dim(self)
        require(0 < self.recurrent_dim <= self.cell_dim, "recurrent-dim runs from 1 to cell-dim")

    @property
    def input_dim(self) -> int:
        projected = self.recurrent_dim < self.cell_dim
        return 3 * self.cell_dim + (1 + projected) * self.recurrent_dim

    def new_preconditioners(self) -> tuple[Preconditioner, ...]:
        ranks = self.rank_in, self.rank_out
        return tuple(Preconditioner(rank, self.update_period, alpha=self.alpha) for rank in ranks)

    def info(self) -> str:
        return self._info(self.recurrent_dim) + settings(
            rank_in=self.rank_in, rank_out=self.rank_out, update_period=self.update_period
        )

    def _parts(self, x: Array) -> tuple[Array, ...]:
        c, r = self.cell_dim, self.recurrent_dim
        return (
            x[:, :c],
            x[:, c : c + r],
            x[:, c + r : 2 * c + r],
            x[:, 2 * c + r :][:, :c],
            x[:, -r:],
        )

    def forward(self, x: Array, y: Array, call: Call) -> None:
        z, r, drive, before, state = self._parts(x)
        _mix.results(z, drive, gemm(r * state, self.w_h.T), before, 1.0, out=self._halves(y))

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        z, r, _, before, state = self._parts(x)
        dz, ddrive, dbefore = self._backward_mix(z, before, y, dy, update, call)
        if dx is not None:
            dgated = gemm(ddrive, self.w_h)
            _store(dx, self._parts(dx), [dz, dgated * state, ddrive, dbefore, dgated * r], call.add)
        if update is not None:
            update_affine(
                update.w_h, None, [r * state], ddrive, update.learning_rate, update.preconditioners
            )


class _Diagonal(_Weights, abstract=True):
    param_mean: float = config_only("param-mean", 0.0)
    param_stddev: float = config_only("param-stddev", 1.0, NON_NEGATIVE)
    w_h: Array = param("<w_h>", "cell_dim", init=gaussian("param_stddev", "param_mean"))


class OutputGruNonlinearityComponent(_Diagonal, _Gru):
    """The input is (z, h's part, c₋), and the recurrent term is w c₋, element by element."""

    rank: int = option("<Rank>", "rank", 8, COUNT)
    update_period: int = declare.update_period(10)

    @property
    def input_dim(self) -> int:
        return 3 * self.cell_dim

    def new_preconditioners(self) -> tuple[Preconditioner, ...]:
        return (Preconditioner(self.rank, self.update_period, alpha=self.alpha),)

    def info(self) -> str:
        return self._info() + settings(rank=self.rank, update_period=self.update_period)

    def _parts(self, x: Array) -> tuple[Array, ...]:
        return x[:, : self.cell_dim], *self._halves(x[:, self.cell_dim :])

    def forward(self, x: Array, y: Array, call: Call) -> None:
        z, drive, before = self._parts(x)
        _mix.results(z, drive, before, before, self.w_h, out=self._halves(y))

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        z, _, before = self._parts(x)
        dz, ddrive, dbefore = self._backward_mix(z, before, y, dy, update, call)
        if dx is not None:
            fusion.plus_scaled(dbefore, ddrive, self.w_h, out=dbefore)
            _store(dx, self._parts(dx), [dz, ddrive, dbefore], call.add)
        if update is not None:
            update.step_vector(update.w_h, fusion.multiply(ddrive, before))
