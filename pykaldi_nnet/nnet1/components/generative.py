"""Components that are estimated by other means than backpropagation, which only passes through."""

from typing import Any

import numpy as np

from pykaldi_nnet.errors import NnetError, require, unknown
from pykaldi_nnet.io.arrays import DOUBLE_MATRIX, MATRIX
from pykaldi_nnet.io.codec import TOKEN, Codec
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.io.stream import Reader
from pykaldi_nnet.matrix.activations import diff_sigmoid, sigmoid
from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.device import Array, all_finite, namespace
from pykaldi_nnet.matrix.reductions import row_dot, row_sum
from pykaldi_nnet.nnet1 import network  # which imports this package: use it only in functions
from pykaldi_nnet.nnet1.component import Component, Trace
from pykaldi_nnet.nnet1.components.activations import Sigmoid, require_probabilities
from pykaldi_nnet.nnet1.components.affine import AddShift, AffineTransform
from pykaldi_nnet.nnet1.declare import IN, OUT, gaussian, param, proto_only, uniform

_UNITS = {"bern": "bern", "Bernoulli": "bern", "gauss": "gauss", "Gaussian": "gauss"}
_PROBABILITY_FLOOR = 1e-20


def _read_units(reader: Reader) -> str:
    if (name := reader.token()) not in _UNITS:
        raise unknown("type of unit", name, _UNITS)
    return _UNITS[name]


def _first_visible_bias(owner: "Rbm", shape: tuple[int, ...], rng: "np.random.Generator") -> Any:
    """Random, or the log-odds of the input's mean, which a network from cmvn-to-nnet subtracts."""
    if not owner.cmvn_file:
        return uniform("visible_bias_range", "visible_bias_mean")(owner, shape, rng)
    shift = next(iter(network.Nnet.read(owner.cmvn_file)), None)
    if not isinstance(shift, AddShift) or shift.input_dim != owner.input_dim:
        raise NnetError(f"{owner.cmvn_file} must start with an <AddShift> of {shape[0]} inputs")
    mean = np.clip(-shift.weights, 1e-4, 1 - 1e-4)
    return np.log(mean / (1 - mean))


def activate(values: Array, bias: Array, units: str) -> Array:
    """The mean of units of the given type, in place of what they receive."""
    values += bias
    return sigmoid(values, out=values) if units == "bern" else values


class Rbm(Component):
    """A restricted Boltzmann machine. As a layer it gives the mean of its hidden units."""

    param_stddev: float = proto_only("<ParamStddev>", default=0.1)
    visible_bias_mean: float = proto_only("<VisibleBiasMean>", default=0.0)
    visible_bias_range: float = proto_only("<VisibleBiasRange>", default=0.0)
    hidden_bias_mean: float = proto_only("<HiddenBiasMean>", default=0.0)
    hidden_bias_range: float = proto_only("<HiddenBiasRange>", default=0.0)
    cmvn_file: str = proto_only("<VisibleBiasCmvnFilename>", default="", codec=TOKEN)
    visible_type: str = field(Codec(_read_units, TOKEN.write), key="<VisibleType>")
    hidden_type: str = field(Codec(_read_units, TOKEN.write), key="<HiddenType>")
    weights: Array = param(OUT, IN, init=gaussian("param_stddev"), trainable=False)
    visible_bias: Array = param(IN, init=_first_visible_bias, trainable=False)
    hidden_bias: Array = param(
        OUT, init=uniform("hidden_bias_range", "hidden_bias_mean"), trainable=False
    )

    @classmethod
    def read(cls, filename: str) -> "Rbm":
        """From a model that holds nothing else."""
        match network.Nnet.read(filename).components:
            case [Rbm() as rbm]:
                return rbm
            case others:
                found = " ".join(component.marker for component in others[:8]) or "nothing"
                raise NnetError(f"{filename}: expected a single <Rbm>, found {found}")

    @property
    def arrays(self) -> list[Array]:
        return [self.weights, self.visible_bias, self.hidden_bias]

    def check(self) -> None:
        super().check()
        require(all(map(all_finite, self.arrays)), "there are NaN or infinite weights")

    def forward(self, x: Array, trace: Trace) -> Array:
        return activate(gemm(x, self.weights.T), self.hidden_bias, self.hidden_type)

    def backward(self, dy: Array, trace: Trace) -> Array:
        return gemm(diff_sigmoid(trace.y, dy) if self.hidden_type == "bern" else dy, self.weights)

    def as_layers(self) -> list[Component]:
        """Components that compute the same, and that backpropagation trains."""
        inputs, dim = self.input_dim, self.output_dim
        affine = AffineTransform(
            input_dim=inputs, output_dim=dim, linearity=self.weights, bias=self.hidden_bias
        )
        bernoulli = self.hidden_type == "bern"
        return [affine, Sigmoid(input_dim=dim, output_dim=dim)] if bernoulli else [affine]


def _floored_log(probabilities: Array) -> Array:
    xp = namespace(probabilities)
    logs: Array = xp.log(xp.maximum(probabilities, _PROBABILITY_FLOOR))
    return logs


class KlHmm(Component):
    """Output j is minus the divergence KL(x ‖ qⱼ), where qⱼ is row j of `counts`, normalised."""

    counts: Array = field(DOUBLE_MATRIX, shape=(OUT, IN), init=lambda _, shape, __: np.zeros(shape))
    log_states: Array = field(MATRIX, default=None, stored=False, on_device=True)

    def check(self) -> None:
        super().check()
        require(all_finite(self.counts), "there are NaN or infinite counts")
        totals = np.maximum(self.counts.sum(axis=1, keepdims=True), _PROBABILITY_FLOOR)
        self.log_states = _floored_log(self.counts / totals).astype(np.float32)

    def forward(self, x: Array, trace: Trace) -> Array:
        require_probabilities(x, "the inputs of <KlHmm>")
        y = gemm(x, self.log_states.T)
        y -= row_dot(x, _floored_log(x))[:, None]
        return y

    def backward(self, dy: Array, trace: Trace) -> Array:
        dx = gemm(dy, self.log_states)
        dx -= (_floored_log(trace.x) + 1) * row_sum(dy)[:, None]
        return dx
