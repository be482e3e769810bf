"""Online natural gradient: Povey, Zhang and Khudanpur's low-rank preconditioner.

The rows seen so far have a covariance of about Rᵀ diag(d) R + ρ I, with R orthonormal and of low
rank. Multiplying by its smoothed inverse is, up to scale, x ↦ x - x Wᵀ W with W = diag(√e) R,
where e = d / (d + β). The result is then rescaled to the norm that it had.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pykaldi_nnet.matrix.blas import add_scaled, gemm
from pykaldi_nnet.matrix.device import Array, beside, empty, to_host
from pykaldi_nnet.matrix.fusion import fused
from pykaldi_nnet.matrix.reductions import column_sum
from pykaldi_nnet.matrix.transfers import fetch
from pykaldi_nnet.nnet3.rows import Rows

_EPSILON = 1e-10  # floors d and ρ
_DELTA = 5e-4  # floors them relative to the largest eigenvalue
_EAGER_STEPS = 10  # the estimate follows each of the first minibatches, whatever the period
_MAX_CONDITION = 1e6  # beyond it, rounding spoils the orthogonality of R


class Projection(NamedTuple):
    """The preconditioned rows are `scale` (X - `coordinates` `basis`)."""

    basis: Array
    coordinates: Array
    scale: Any
    """A number, which may be on the GPU."""

    def applied(self, rows: Rows) -> Array:
        """The preconditioned rows, without the scale."""
        return gemm(self.coordinates, self.basis, rows.built(), -1.0, 1.0)

    def shrink(self, directions: Array) -> None:
        """Precondition other rows, such as sums of the observed ones: in place, without scale."""
        gemm(gemm(directions, self.basis.T), self.basis, directions, -1.0, 1.0)


class _Sample(NamedTuple):
    """What a minibatch X tells."""

    coordinates: Array  # H = X Wᵀ
    energy: float  # the sum of the squares of X
    scatter: Array  # Hᵀ H, on the host
    correlation: Array  # Hᵀ X, if it is to be learnt from


@fused
def _restoring_scale(change: Any, energy: Any, least_share: Any) -> Any:
    left = np.maximum(energy + change, energy * least_share)
    return np.sqrt((energy + (left == 0)) / (left + (left == 0)))


@dataclass(eq=False)
class Preconditioner:
    """Kaldi's OnlineNaturalGradient. It takes its size, type and device from the first rows."""

    rank: int = 40
    update_period: int = 1
    num_samples_history: float = 2000.0
    alpha: float = 4.0
    num_minibatches_history: float = 0.0
    """If given, it replaces `num_samples_history`."""
    frozen: bool = False

    def __post_init__(self) -> None:
        self._steps = 0
        self._basis: Any = None
        self._energy_weights: Any = None  # on a GPU

    def precondition(self, x: Array) -> tuple[Array, Any]:
        """New rows, and the factor that gives them the norm of `x`."""
        projection = self.observe(rows := Rows(x))
        return projection.applied(rows), projection.scale

    def summed(self, x: Array) -> Array:
        """The sum of the preconditioned rows, with the factor applied."""
        projection, total = self.observe(Rows(x)), column_sum(x)
        projection.shrink(total[None])
        total *= projection.scale
        return total

    def observe(self, rows: Rows) -> Projection:
        """How to precondition these rows, which then join the estimate."""
        like = rows.parts[0]
        if rows.dim == 1:
            return Projection(empty(like, 0, 1), empty(like, rows.count, 0), 1.0)
        if self._basis is None:
            self._start(rows)
        late = self._steps - _EAGER_STEPS
        learning = not self.frozen and (late <= 0 or late % self.update_period == 0)
        if not learning and not isinstance(like, np.ndarray):
            return self._without_waiting(rows)
        basis, seen = self._basis, self._measure(rows, learning)
        # The norm of the result follows from small matrices; the floor only catches rounding.
        left = seen.energy - 2 * np.trace(seen.scatter) + np.vdot(seen.scatter, self._gram)
        left = max(left, seen.energy * self._least_share())
        if learning:
            self._learn(seen)
        self._steps += 1
        return Projection(basis, seen.coordinates, math.sqrt(seen.energy / left) if left else 1.0)

    def _least_share(self) -> float:
        return float(1 - self._shrinkage().max()) ** 2

    def _without_waiting(self, rows: Rows) -> Projection:
        """A step that does not learn, with the scale worked out on the GPU."""
        coordinates, energy, scatter = self._products(rows, learning=False)
        change = (scatter * self._energy_weights).sum(keepdims=True)
        scale = _restoring_scale(change, energy, self._least_share())
        self._steps += 1
        return Projection(self._basis, coordinates, scale.astype(scatter.dtype).reshape(()))

    def _products(self, rows: Rows, learning: bool) -> tuple[Array, Any, Array]:
        """H, the energy, and Hᵀ X if it is to be learnt from or else Hᵀ H."""
        h = rows.project(self._basis)
        return h, rows.energy, rows.correlate(h) if learning else gemm(h.T, h)

    def _measure(self, rows: Rows, learning: bool) -> _Sample:
        coordinates, energy, products = self._products(rows, learning)
        scatter, energy = fetch([gemm(products, self._basis.T) if learning else products, energy])
        scatter = scatter.astype(float)
        return _Sample(coordinates, float(energy), (scatter + scatter.T) / 2, products)

    def _shrinkage(self) -> Array:
        """e, the share of each direction of R that is taken away."""
        beta = self._rho * (1 + self.alpha) + self.alpha * self._d.sum() / self._dim
        shares: Array = self._d / (self._d + beta)
        return shares

    def _set_basis(self, basis: Array) -> None:
        self._basis, self._gram = basis, _gram(basis)
        if not isinstance(basis, np.ndarray):
            self._energy_weights = beside(basis, self._gram - 2 * np.eye(len(basis)))

    def _start(self, rows: Rows) -> None:
        """Begin with directions that each cover every rank-th column, and fit them to `rows`."""
        self._dim, rank = rows.dim, min(self.rank, rows.dim - 1)
        self._rho, self._d = _EPSILON, np.full(rank, _EPSILON)
        columns = np.arange(rows.dim)
        basis = np.zeros((rank, rows.dim))
        basis[columns % rank, columns] = np.where(columns < rank, 1.1, 1.0)
        basis *= (np.sqrt(self._shrinkage()) / np.linalg.norm(basis, axis=1))[:, None]
        self._set_basis(_like(rows.parts[0], basis))
        for _ in range(3 if rows.count > rank else 1):
            self._learn(self._measure(rows, learning=True))

    def _learn(self, seen: _Sample) -> None:
        """One step of the power method on the blend of the old covariance and the sample's."""
        count = len(seen.coordinates)
        if self.num_minibatches_history:
            eta = 1 / self.num_minibatches_history
        else:
            eta = min(1 - math.exp(-count / self.num_samples_history), 0.9)
        new, kept = eta / count, (1 - eta) * (self._d + self._rho)
        unscale = self._shrinkage() ** -0.5
        # R times the blend is diag(unscale) (fresh + diag(kept) W); z is its Gram matrix.
        fresh = new * seen.correlation
        z = _gram(fresh.astype(np.float64)) + new * seen.scatter * (kept[:, None] + kept)
        z = z * unscale[:, None] * unscale + np.diag(kept**2)
        if not (np.isfinite(z).all() and math.isfinite(seen.energy)):
            return
        squares, vectors = np.linalg.eigh(z)
        squares, vectors = squares[::-1], vectors[:, ::-1]
        least = (self._rho * (1 - eta)) ** 2
        doubtful = squares[0] > _MAX_CONDITION * squares[-1] or squares[-1] < least
        values = np.sqrt(np.maximum(squares, least))

        trace = new * seen.energy + (1 - eta) * (self._dim * self._rho + self._d.sum())
        rho = (trace - values.sum()) / (self._dim - len(values))
        floor = max(_EPSILON, _DELTA * values[0])
        self._rho, self._d = max(rho, floor), np.maximum(values - rho, floor)

        lengths = np.sqrt(self._shrinkage())
        fresh += _like(fresh, kept[:, None]) * self._basis
        mixture = (lengths / values)[:, None] * vectors.T * unscale
        self._set_basis(gemm(_like(fresh, mixture), fresh))
        if doubtful:
            self._orthogonalise(lengths)

    def _orthogonalise(self, lengths: Array) -> None:
        """Make the rows of W orthogonal again, with these lengths."""
        overlaps = self._gram / lengths[:, None] / lengths
        if abs(overlaps - np.eye(len(lengths))).max() <= 1e-3:
            return
        try:
            inverse = np.linalg.inv(np.linalg.cholesky(overlaps))
        except np.linalg.LinAlgError:
            inverse = None
        if inverse is not None and inverse.max() < 100:
            mixture = _like(self._basis, lengths[:, None] * inverse / lengths)
            self._set_basis(gemm(mixture, self._basis))
        else:  # QR replaces rows that depend on the others
            rows = np.linalg.qr(np.nan_to_num(to_host(self._basis)).astype(np.float64).T)[0].T
            self._set_basis(_like(self._basis, lengths[:, None] * rows))


def _gram(matrix: Array) -> Array:
    """matrix matrixᵀ, on the host."""
    return to_host(gemm(matrix, matrix.T)).astype(np.float64)


def _like(like: Array, values: Array) -> Array:
    return beside(like, np.ascontiguousarray(values, like.dtype))


def update_affine(
    weights: Array,
    bias: Array | None,
    inputs: Sequence[Array],
    dy: Array,
    rate: float,
    preconditioners: Sequence[Preconditioner] = (),
) -> None:
    """Step the map y = x weightsᵀ + bias, where x is `inputs` side by side.

    `preconditioners` has those of the input and the output, or none for a plain gradient step.
    """
    x = Rows(*inputs, ones=bias is not None)
    if not preconditioners:
        x.correlate(dy, weights, rate, 1.0)
        if bias is not None:
            add_scaled(bias, column_sum(dy), rate)
        return
    before, after = preconditioners[0].observe(x), preconditioners[1].observe(Rows(dy))
    rate *= before.scale * after.scale
    # Preconditioning commutes with the product: do it on the rows or the gradient, as is cheaper.
    late_in, late_out = x.count > dy.shape[1], x.count > x.dim
    if not late_in:
        x = Rows(before.applied(x))
    step = x.correlate(dy if late_out else after.applied(Rows(dy)))
    if late_in:
        before.shrink(step)
    if late_out:
        after.shrink(step.T)
    add_scaled(weights, step[:, : weights.shape[1]], rate)
    if bias is not None:
        add_scaled(bias, step[:, -1], rate)
