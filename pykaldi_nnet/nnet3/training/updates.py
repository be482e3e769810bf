"""From a minibatch's proposed change to new parameters: L2, max-change and orthonormality."""

import math
from collections import Counter

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.blas import add_scaled, gemm
from pykaldi_nnet.matrix.device import Array, namespace
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.operations import dot_products

_ORTHONORMAL_PROBABILITY = 0.25


def add_l2_term(delta: Nnet, nnet: Nnet, weight: float) -> None:
    """The step that `weight` times each component's penalty on its squared parameters asks for."""
    for change, component in zip(
        delta.updatable().values(), nnet.updatable().values(), strict=True
    ):
        if factor := -2 * weight * change.learning_rate * change.l2_regularize:
            change.add(factor, component)


class MaxChange:
    """Limits the norm of each component's change, then of all together, and counts how often."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._steps = self._limited_overall = 0
        self._limited: Counter[str] = Counter()

    def apply(self, nnet: Nnet, delta: Nnet, scale: float, slack: float = 1.0) -> None:
        """Add `scale` times `delta`, within `slack` times the limits."""
        changes, self._steps = delta.updatable(), self._steps + 1
        norms = np.sqrt(dot_products(delta, delta)) * abs(scale)
        for name, norm in zip(changes, norms, strict=True):
            require(math.isfinite(norm), f"the change of {name} is {norm}")
        factors = {
            name: min(change.max_change * slack / norm, 1.0) if change.max_change and norm else 1.0
            for (name, change), norm in zip(changes.items(), norms.tolist(), strict=True)
        }
        total = float(np.linalg.norm(norms * list(factors.values())))
        overall = min(self._limit * slack / total, 1.0) if self._limit and total else 1.0
        self._note(factors, overall, delta)
        for name, component in nnet.updatable().items():
            component.add(scale * overall * factors[name], changes[name])

    def _note(self, factors: dict[str, float], overall: float, delta: Nnet) -> None:
        limited = [name for name, factor in factors.items() if factor < 1]
        self._limited.update(limited)
        self._limited_overall += overall < 1
        text = ""
        if limited:
            worst = min(limited, key=factors.__getitem__)
            text = (
                f"Per-component max-change active on {len(limited)} / {len(factors)} Updatable "
                f"Components. (Smallest factor={factors[worst]:g} on {worst} "
                f"with max-change={delta.updatable()[worst].max_change:g}). "
            )
        if overall < 1:
            text += f"Global max-change factor was {overall:g} with max-change={self._limit:g}."
        if text:
            log.info("%s", text)

    def report(self) -> None:
        for name, count in self._limited.items():
            share = 100 * count / self._steps
            log.info(
                "For %s, per-component max-change was enforced %g %% of the time.", name, share
            )
        if self._limited_overall:
            share = 100 * self._limited_overall / self._steps
            log.info("The global max-change was enforced %g %% of the time.", share)


def towards_semi_orthogonal(matrix: Array, scale: float) -> None:
    """Bring M Mᵀ closer to scale² I, in place; Mᵀ M if M is tall. A negative scale floats.

    This is a gradient step on ‖M Mᵀ - scale² I‖², of the size that converges quadratically.
    """
    wide = matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T
    xp, gram = namespace(matrix), gemm(wide, wide.T)
    square, speed = scale * scale, 0.5
    if scale < 0:  # without branches, which would wait for a GPU
        trace, squares = gram.trace().astype(float), (gram * gram).sum().astype(float)
        vanishes = trace < 1e-15
        square = (squares + vanishes) / (trace + vanishes)
        unevenness = square * len(gram) / (trace + vanishes)  # 1 if the singular values are equal
        speed = 0.5 * ~vanishes / (1 + (unevenness > 1.02)) / (1 + (unevenness > 1.1))
    gram -= xp.asarray(square, gram.dtype) * xp.eye(len(gram), dtype=gram.dtype)
    if xp is np:
        wide += gemm(gram, wide, alpha=-speed / square)
    else:
        add_scaled(wide, gemm(gram, wide), -speed / square)


def constrain_orthonormal(nnet: Nnet, rng: "np.random.Generator") -> None:
    """Give a random share of the constrained components one step."""
    for component in nnet.components:
        scale = getattr(component, "orthonormal_constraint", 0.0)
        if scale and rng.random() < _ORTHONORMAL_PROBABILITY:
            towards_semi_orthogonal(component.linear_params, scale)  # type: ignore[attr-defined]
