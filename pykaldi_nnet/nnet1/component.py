"""What every nnet1 component is. Subclassing registers the marker `<ClassName>`."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from pykaldi_nnet.errors import require, unknown
from pykaldi_nnet.io.codec import INT
from pykaldi_nnet.io.fields import MAX_DIM, Record, field
from pykaldi_nnet.matrix.device import Array, zeros
from pykaldi_nnet.nnet1.sgd import Gradient, Sgd, dense, descend, with_momentum
from pykaldi_nnet.nnet1.streams import Streams

if TYPE_CHECKING:
    from collections.abc import Sequence

    from pykaldi_nnet.nnet1.network import Nnet

REGISTRY: dict[str, type["Component"]] = {}
"""Component types by marker, old markers included."""


def component_type(marker: str) -> type["Component"]:
    for known, kind in REGISTRY.items():
        if known.lower() == marker.lower():
            return kind
    raise unknown("component", marker, REGISTRY)


class Reach(Enum):
    """Which input rows an output row depends on; this decides how utterances can be batched."""

    FRAME = auto()
    STREAM = auto()  # those of its stream, as `Streams` lays them out
    MATRIX = auto()  # any: the matrix is taken to be one utterance


@dataclass
class Trace:
    """One component's part in one minibatch. Components keep nothing of a minibatch themselves."""

    x: Array
    streams: Streams
    rng: Any = None
    """The generator for dropout; None outside training."""
    y: Any = None
    dy: Any = None
    memo: Any = None
    """Whatever `forward` leaves for the backward pass."""


class Component(Record):
    """Maps rows of `input_dim` values to rows of `output_dim`.

    No method changes an array that it is given, so a result may be the argument itself.
    """

    marker: ClassVar[str]
    reach: ClassVar[Reach] = Reach.FRAME

    output_dim: int = field(INT, key="<OutputDim>")
    input_dim: int = field(INT, key="<InputDim>", newline=True)

    def __init_subclass__(cls, abstract: bool = False, old_marker: str | None = None) -> None:
        super().__init_subclass__()
        if not abstract:
            cls.marker = f"<{cls.__name__}>"
            REGISTRY.update(dict.fromkeys([cls.marker, old_marker or cls.marker], cls))

    def check(self) -> None:
        require(
            0 < self.input_dim <= MAX_DIM and 0 < self.output_dim <= MAX_DIM,
            f"dimensions run from 1 to {MAX_DIM}, "
            f"but the input has {self.input_dim} and the output {self.output_dim}",
        )

    def forward(self, x: Array, trace: Trace) -> Array:
        raise NotImplementedError

    def backward(self, dy: Array, trace: Trace) -> Array:
        """The derivative of the loss by the input, from that by the output."""
        raise NotImplementedError

    def backpropagate(
        self, dy: Array, trace: Trace, sgd: Sgd | None, want_dx: bool = True
    ) -> Array | None:
        """Return the input derivative if it is wanted, and take a step if `sgd` is given."""
        return self.backward(dy, trace) if want_dx else None

    def gradient(self) -> list[Array]:
        """The last step's gradient, momentum included, in the order of `parameters`."""
        return []

    def networks(self) -> "Sequence[Nnet]":
        """The networks nested in this component."""
        return ()

    def set_learn_rate_coefs(self, weights: float, bias: float) -> None:
        """Set whichever of the two coefficients this type has."""
        for name, value in ("learn_rate_coef", weights), ("bias_learn_rate_coef", bias):
            if name in self.fields:
                setattr(self, name, value)

    def info(self) -> str:
        return ""

    def info_gradient(self, trace: Trace) -> str:
        return ""


class SameSize(Component, abstract=True):
    """A component with as many outputs as inputs."""

    def check(self) -> None:
        super().check()
        require(
            self.input_dim == self.output_dim,
            f"there are {self.input_dim} inputs, so there cannot be {self.output_dim} outputs",
        )


class Updatable(Component, abstract=True):
    """A component with weights. It gives their gradients; the step is taken here."""

    uses_momentum: ClassVar[bool] = True
    learn_rate_coef: float = 1.0
    bias_learn_rate_coef: float = 1.0

    @cached_property
    def velocity(self) -> dict[str, Gradient]:
        """For each trainable field, the last step's gradient with its momentum."""
        return {}

    def gradients(self, dy: Array, trace: Trace) -> dict[str, Gradient]:
        """The derivative of the loss by each trainable field."""
        raise NotImplementedError

    def rate_coef(self, name: str) -> float:
        return self.learn_rate_coef if getattr(self, name).ndim == 2 else self.bias_learn_rate_coef

    def before_step(self, sgd: Sgd, frames: int) -> None:
        """Apply penalties or clipping, once `velocity` is up to date."""

    def after_step(self) -> None:
        """Enforce constraints on the weights."""

    def backpropagate(
        self, dy: Array, trace: Trace, sgd: Sgd | None, want_dx: bool = True
    ) -> Array | None:
        dx = super().backpropagate(dy, trace, sgd, want_dx)
        if sgd:
            momentum, velocity = sgd.momentum * self.uses_momentum, self.velocity
            for name, gradient in self.gradients(dy, trace).items():
                velocity[name] = with_momentum(velocity.get(name), gradient, momentum)
            self.before_step(sgd, len(dy))
            for name, gradient in velocity.items():
                descend(getattr(self, name), gradient, sgd.learn_rate * self.rate_coef(name))
            self.after_step()
        return dx

    def gradient_of(self, name: str) -> Array:
        """The entry of `velocity` as an array, which the caller may change; zero before a step."""
        weights = getattr(self, name)
        known = self.velocity.get(name)
        self.velocity[name] = array = (
            zeros(weights, *weights.shape) if known is None else dense(known)
        )
        return array

    def gradient(self) -> list[Array]:
        return [self.gradient_of(name) for name, kind in self.fields.items() if kind.trainable]

    def move(self, convert: Any) -> None:
        super().move(convert)
        self.velocity.update({name: convert(dense(g)) for name, g in self.velocity.items()})
