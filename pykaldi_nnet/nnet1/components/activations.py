"""Nonlinearities, and dropout."""

from typing import Any

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import INT_VECTOR
from pykaldi_nnet.io.codec import FLOAT, Codec
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.io.stream import Reader, single
from pykaldi_nnet.matrix.activations import (
    diff_sigmoid,
    diff_softmax,
    diff_tanh,
    sigmoid,
    softmax,
    tanh,
)
from pykaldi_nnet.matrix.device import Array, empty, namespace
from pykaldi_nnet.matrix.fusion import fused
from pykaldi_nnet.matrix.reductions import column_dot, row_dot, row_sum
from pykaldi_nnet.nnet1.component import SameSize, Trace, Updatable
from pykaldi_nnet.nnet1.declare import OUT, constant, option, param, proto_only
from pykaldi_nnet.nnet1.layout import column_blocks, parse_sizes
from pykaldi_nnet.nnet1.moments import moments
from pykaldi_nnet.nnet1.sgd import Gradient


def require_probabilities(rows: Array, what: str) -> None:
    """Rows of zeros pass, because streams are padded with them."""
    sums = row_sum(rows)
    strange = ((abs(sums - 1) > 1e-3) & (sums != 0)).any() | (rows < 0).any()
    require(not strange, f"{what} must be probabilities that add up to 1, as after a <Softmax>")


class Sigmoid(SameSize):
    def forward(self, x: Array, trace: Trace) -> Array:
        return sigmoid(x)

    def backward(self, dy: Array, trace: Trace) -> Array:
        return diff_sigmoid(trace.y, dy)


class Tanh(SameSize):
    def forward(self, x: Array, trace: Trace) -> Array:
        return tanh(x)

    def backward(self, dy: Array, trace: Trace) -> Array:
        return diff_tanh(trace.y, dy)


class Softmax(SameSize):
    """The output layer. Cross-entropy hands back the derivative by its input, so that passes."""

    def forward(self, x: Array, trace: Trace) -> Array:
        return softmax(x)

    def backward(self, dy: Array, trace: Trace) -> Array:
        return dy


class HiddenSoftmax(Softmax):
    """A softmax with its true derivative, for use inside a network."""

    def backward(self, dy: Array, trace: Trace) -> Array:
        return diff_softmax(trace.y, dy)


def _read_dims(reader: Reader) -> Array:
    return np.array(parse_sizes(reader.token()), np.int32)


class BlockSoftmax(Softmax):
    """An output layer with a softmax for each task."""

    given_dims: Array | None = proto_only(
        "<BlockDims>", default=None, codec=Codec(_read_dims, INT_VECTOR.write)
    )
    dims: Array = field(INT_VECTOR, init=lambda owner, *_: owner.given_dims)

    def check(self) -> None:
        super().check()
        require(self.dims is not None, "<BlockDims> is missing")
        require(
            self.dims.sum() == self.output_dim and self.dims.min() > 0,
            f"the blocks must have positive sizes that add up to {self.output_dim}, "
            f"not {self.dims[:20].tolist()}",
        )

    def forward(self, x: Array, trace: Trace) -> Array:
        y = empty(x, *x.shape)
        for block in column_blocks(self.dims.tolist()):
            softmax(x[:, block], out=y[:, block])
        return y

    def backward(self, dy: Array, trace: Trace) -> Array:
        """Cross-entropy's derivative adds up to 1 in a block without a target: that is silenced."""
        dx = dy.copy()
        for block in column_blocks(self.dims.tolist()):
            dx[:, block] *= (1 - row_sum(dy[:, block]))[:, None]
        return dx

    def info(self) -> str:
        return f"\n  softmax-dims {' '.join(map(str, self.dims))} "


@fused
def _two_slopes(values: Any, x: Any, alpha: Any, beta: Any) -> Any:
    return ((x >= 0) * alpha + (x < 0) * beta) * values


class ParametricRelu(Updatable, SameSize):
    """y = α ∘ x where x ≥ 0, and β ∘ x elsewhere. A slope learns if its coefficient is positive."""

    first_alpha: float = proto_only("<Alpha>", default=1.0)
    first_beta: float = proto_only("<Beta>", default=0.0)
    alpha_learn_rate_coef: float = option("<AlphaLearnRateCoef>", default=0.0)
    beta_learn_rate_coef: float = option("<BetaLearnRateCoef>", default=0.0, newline=True)
    alpha: Array = param(OUT, init=constant("first_alpha"))
    beta: Array = param(OUT, init=constant("first_beta"))

    def forward(self, x: Array, trace: Trace) -> Array:
        return _two_slopes(x, x, self.alpha, self.beta)

    def backward(self, dy: Array, trace: Trace) -> Array:
        return _two_slopes(dy, trace.x, self.alpha, self.beta)

    def rate_coef(self, name: str) -> float:
        return self.alpha_learn_rate_coef if name == "alpha" else self.beta_learn_rate_coef

    def gradients(self, dy: Array, trace: Trace) -> dict[str, Gradient]:
        xp = namespace(dy)
        return {
            name: column_dot(dy, side(trace.x, 0))
            for name, side in [("alpha", xp.maximum), ("beta", xp.minimum)]
            if self.rate_coef(name) > 0
        }

    def _describe(self, suffix: str, arrays: list[Array]) -> str:
        return "".join(
            f"\n  {name}{suffix}{moments(array)}, {name}-lr-coef {self.rate_coef(name):g}"
            for name, array in zip(["alpha", "beta"], arrays, strict=True)
        )

    def info(self) -> str:
        return self._describe("", self.parameters())

    def info_gradient(self, trace: Trace) -> str:
        return self._describe("_grad", self.gradient())


class LengthNormComponent(SameSize):
    """Scales each row to length 1; a row of zeros stays so."""

    def forward(self, x: Array, trace: Trace) -> Array:
        length = namespace(x).sqrt(row_dot(x, x))
        trace.memo = ((length > 0) / (length + (length == 0)))[:, None]
        return self.backward(x, trace)

    def backward(self, dy: Array, trace: Trace) -> Array:
        """As in Kaldi, the scale is taken to be a constant."""
        dx: Array = dy * trace.memo
        return dx


@fused
def _drop(x: Any, draws: Any, rate: Any, scale: Any) -> Any:
    return (draws >= rate) * scale * x


_RETENTION = Codec(lambda reader: single(1 - reader.float32()), FLOAT.write)


class Dropout(SameSize):
    """In training, zeroes each value with probability `rate` and scales up the rest."""

    rate: float = option(
        "<DropoutRate>", default=0.5, old_tokens={"<DropoutRetention>": _RETENTION}
    )

    def check(self) -> None:
        super().check()
        require(0 <= self.rate < 1, f"the dropout rate must be in [0, 1), not {self.rate:g}")

    def forward(self, x: Array, trace: Trace) -> Array:
        if trace.rng is not None and self.rate > 0:
            trace.memo = trace.rng.random(x.shape, dtype=x.dtype)
        return self.backward(x, trace)

    def backward(self, dy: Array, trace: Trace) -> Array:
        return dy if trace.memo is None else _drop(dy, trace.memo, self.rate, 1 / (1 - self.rate))

    def info(self) -> str:
        return f"<DropoutRate> {self.rate:g}"
