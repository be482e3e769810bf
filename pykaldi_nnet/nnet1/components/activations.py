"""Nonlinearities without weights, and dropout."""

from typing import Any

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.codec import FLOAT, Codec
from pykaldi_nnet.io.stream import single
from pykaldi_nnet.matrix.activations import diff_sigmoid, diff_tanh, sigmoid, softmax, tanh
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.matrix.fusion import fused
from pykaldi_nnet.nnet1.component import SameSize, Trace
from pykaldi_nnet.nnet1.declare import option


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
