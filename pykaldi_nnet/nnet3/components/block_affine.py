"""Affine maps whose matrix is block-diagonal."""

from collections.abc import Iterator
from typing import Any, Self

from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.nnet3.component import Call, Property, Updatable
from pykaldi_nnet.nnet3.components.affine import TRAINED_PRODUCT
from pykaldi_nnet.nnet3.declare import (
    COUNT,
    NON_NEGATIVE,
    config_only,
    gaussian,
    implied_dim,
    option,
    param,
    require_multiple,
)
from pykaldi_nnet.nnet3.natural_gradient import Preconditioner, update_affine
from pykaldi_nnet.nnet3.rows import Rows
from pykaldi_nnet.nnet3.summaries import parameter_stats

_WEIGHTS, _BIAS = gaussian("param_stddev"), gaussian("bias_stddev", "bias_mean")


def _per_block(component: Any, name: str, dim: int) -> int:
    require_multiple(name, dim, component.fields["blocks"].key, component.blocks)
    return int(dim // component.blocks)


def _block_in(component: Any) -> int:
    return _per_block(component, "input-dim", component.input_dim)


def _block_out(component: Any) -> int:
    return _per_block(component, "output-dim", component.output_dim)


class _BlockDiagonal(Updatable, abstract=True):
    blocks: int
    linear_params: Array
    bias_params: Array

    input_dim: int = implied_dim("input-dim")
    output_dim: int = implied_dim("output-dim")
    param_stddev: float | None = config_only("param-stddev", None, NON_NEGATIVE)
    bias_mean: float = config_only("bias-mean", 0.0)

    def check(self) -> None:
        self.input_dim = self.input_dim or self.linear_params.shape[1] * self.blocks
        self._block_shape = _block_out(self), _block_in(self)

    def info(self) -> str:
        return (
            f"{super().info()}, {self.fields['blocks'].key}={self.blocks}"
            + parameter_stats("linear-params", self.linear_params)
            + parameter_stats("bias", self.bias_params, mean=True)
        )


class BlockAffineComponent(_BlockDiagonal):
    """Each block has parameters of its own; they are stacked."""

    properties = TRAINED_PRODUCT

    bias_stddev: float = config_only("bias-stddev", 1.0, NON_NEGATIVE)
    blocks: int = option("<NumBlocks>", "num-blocks", codec=COUNT)
    linear_params: Array = param("<LinearParams>", "output_dim", _block_in, init=_WEIGHTS)
    bias_params: Array = param("<BiasParams>", "output_dim", init=_BIAS)

    def check(self) -> None:
        self.output_dim = self.output_dim or len(self.linear_params)
        super().check()

    def _ranges(self) -> Iterator[tuple[slice, slice]]:
        """The input and output columns of each block."""
        high, wide = self._block_shape
        for block in range(self.blocks):
            yield slice(block * wide, (block + 1) * wide), slice(block * high, (block + 1) * high)

    def forward(self, x: Array, y: Array, call: Call) -> None:
        y[...] = self.bias_params
        for inputs, outputs in self._ranges():
            gemm(x[:, inputs], self.linear_params[outputs].T, y[:, outputs], beta=1.0)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        for inputs, outputs in self._ranges():
            if dx is not None:
                gemm(dy[:, outputs], self.linear_params[outputs], dx[:, inputs], beta=call.add)
            if update is not None:
                weights, bias = update.linear_params[outputs], update.bias_params[outputs]
                update_affine(weights, bias, [x[:, inputs]], dy[:, outputs], update.learning_rate)


class RepeatedAffineComponent(_BlockDiagonal):
    """All blocks share their parameters."""

    properties = TRAINED_PRODUCT | Property.INPUT_CONTIGUOUS | Property.OUTPUT_CONTIGUOUS

    bias_stddev: float = config_only("bias-stddev", 0.0, NON_NEGATIVE)
    blocks: int = option("<NumRepeats>", "num-repeats", codec=COUNT)
    linear_params: Array = param("<LinearParams>", _block_out, _block_in, init=_WEIGHTS)
    bias_params: Array = param("<BiasParams>", _block_out, init=_BIAS)

    def check(self) -> None:
        self.output_dim = self.output_dim or len(self.linear_params) * self.blocks
        super().check()

    def _stacked(self, matrix: Array) -> Array:
        return matrix.reshape(len(matrix) * self.blocks, -1)

    def forward(self, x: Array, y: Array, call: Call) -> None:
        self._stacked(y)[...] = self.bias_params
        gemm(self._stacked(x), self.linear_params.T, self._stacked(y), beta=1.0)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is not None:
            gemm(self._stacked(dy), self.linear_params, self._stacked(dx), beta=call.add)
        if update is None:
            return
        step = Rows(self._stacked(x), ones=True).correlate(self._stacked(dy))
        rate = update.learning_rate
        for preconditioner in update.preconditioners:
            step, scale = preconditioner.precondition(step)
            rate *= scale
        update.linear_params += rate * step[:, :-1]
        update.bias_params += rate * step[:, -1]


class NaturalGradientRepeatedAffineComponent(RepeatedAffineComponent):
    """Preconditions the rows of the gradient itself."""

    def new_preconditioners(self) -> tuple[Preconditioner, ...]:
        return (Preconditioner(rank=min(40, _block_in(self) // 2) or 1, update_period=4),)
