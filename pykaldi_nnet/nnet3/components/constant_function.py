"""An output that does not depend on the input."""

from typing import Any, Self

from pykaldi_nnet.io.codec import BOOL
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.nnet3 import declare
from pykaldi_nnet.nnet3.component import Call, Property, Updatable
from pykaldi_nnet.nnet3.declare import COUNT, OUT, config_only, gaussian, implied_dim, option, param
from pykaldi_nnet.nnet3.natural_gradient import Preconditioner
from pykaldi_nnet.nnet3.summaries import parameter_stats, settings


class ConstantRows(Updatable, abstract=True):
    """Every row is the same vector, which may be trained."""

    output_dim: int = implied_dim("output-dim")
    output_mean: float = config_only("output-mean", 0.0)
    output_stddev: float = config_only("output-stddev", 0.0)
    output: Array = param("<Output>", OUT, init=gaussian("output_stddev", "output_mean"))
    is_updatable: bool = option("<IsUpdatable>", "is-updatable", True, BOOL)
    use_natural_gradient: bool = declare.use_natural_gradient()

    def check(self) -> None:
        self.output_dim = len(self.output)

    @property
    def properties(self) -> Property:
        return Property.UPDATABLE if self.is_updatable else Property(0)

    def parameters(self) -> list[Array]:
        return [self.output] if self.is_updatable else []

    def new_preconditioners(self) -> tuple[Preconditioner, ...]:
        return (Preconditioner(),) if self.use_natural_gradient else ()

    def info(self) -> str:
        own = settings(
            input_dim=self.input_dim if self.properties & Property.SIMPLE else None,
            output_dim=self.output_dim,
            is_updatable=self.is_updatable,
            use_natural_gradient=self.use_natural_gradient,
        )
        output = parameter_stats("output", self.output, mean=True)
        return f"{super().info()}, {self.type}{own}{output}"

    def forward(self, x: Array, y: Array, call: Call) -> None:
        y[...] = self.output

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if update is not None and update.is_updatable:
            update.step_vector(update.output, dy)
        if dx is not None and not call.add:
            dx[...] = 0


class _WithInput(Updatable, abstract=True):
    """Puts the input's dimension before the other fields."""

    input_dim: int = option("<InputDim>", "input-dim", codec=COUNT)


class ConstantFunctionComponent(_WithInput, ConstantRows):
    @property
    def properties(self) -> Property:
        in_place = Property.PROPAGATE_IN_PLACE if self.input_dim == self.output_dim else 0
        return super().properties | Property.SIMPLE | Property.BACKPROP_ADDS | in_place
