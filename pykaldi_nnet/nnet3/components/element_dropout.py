"""Dropout of single elements or of whole rows."""

from typing import Any, Self

from pykaldi_nnet.io.codec import BOOL
from pykaldi_nnet.matrix.device import Array, namespace
from pykaldi_nnet.matrix.fusion import fused
from pykaldi_nnet.nnet3.component import Call, Property, SameDim
from pykaldi_nnet.nnet3.declare import COUNT, PROPORTION, option
from pykaldi_nnet.nnet3.summaries import settings


@fused
def _diff_dropout(x: Any, y: Any, dy: Any) -> Any:
    """The mask is y / x; where x is zero it is unknown, and taken to be one."""
    unknown = x == 0
    return (y + unknown) / (x + unknown) * dy


class DropoutComponent(SameDim):
    """Survivors keep their value, so test mode scales by the share that survives."""

    properties = (
        Property.SIMPLE
        | Property.BACKPROP_IN_PLACE
        | Property.BACKPROP_NEEDS_INPUT
        | Property.BACKPROP_NEEDS_OUTPUT
        | Property.RANDOM
    )

    dim: int = option("<Dim>", "dim", codec=COUNT)
    dropout_proportion: float = option(
        "<DropoutProportion>", "dropout-proportion", codec=PROPORTION
    )
    per_frame: bool = option("<DropoutPerFrame>", "dropout-per-frame", False, BOOL)
    test_mode: bool = option("<TestMode>", "test-mode", False, BOOL)

    def set_test_mode(self, test_mode: bool) -> None:
        self.test_mode = test_mode

    def info(self) -> str:
        return self.type + settings(
            dim=self.dim,
            dropout_proportion=self.dropout_proportion,
            dropout_per_frame=self.per_frame,
        )

    def forward(self, x: Array, y: Array, call: Call) -> None:
        kept = 1 - self.dropout_proportion
        if not self.test_mode and self.dropout_proportion:
            kept = call.rng.random((len(x), 1) if self.per_frame else x.shape, "float32") < kept
        namespace(x).multiply(x, kept, out=y)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is not None:
            _diff_dropout(x, y, dy, out=dx)
