"""Components that stand in for trained ones in a frozen network. They have no file form."""

import numpy as np

from pykaldi_nnet.matrix.device import Array, Device, empty, namespace
from pykaldi_nnet.matrix.frozen import TILED_ROWS, FrozenProduct, has_small_kernels
from pykaldi_nnet.nnet3.component import Call, Component, Dependencies, Precomputed, Property
from pykaldi_nnet.nnet3.indexes import Indexes

_MIN_PAIRED_DIM = 96  # in a narrower layer, the additions cost what the products save


class Layer(Component, abstract=True):
    """y = max(x `weights`ᵀ + `bias`, `floor`), on the rows that the component `original` uses."""

    def __init__(
        self, original: Component, weights: Array, bias: Array, floor: Array | None, device: Device
    ) -> None:
        self._original = original
        self._bias = device.put(bias) if bias.any() else None
        self._floor = None if floor is None else device.put(floor)
        self._tiled = not device.is_gpu and has_small_kernels()
        self._prepare(device.put(weights).T)

    @property
    def properties(self) -> Property:
        return self._original.properties & (Property.SIMPLE | Property.REORDERS_INDEXES)

    @property
    def input_dim(self) -> int:
        return self._original.input_dim

    @property
    def output_dim(self) -> int:
        return self._original.output_dim

    def dependencies(self, outputs: Indexes) -> Dependencies:
        return self._original.dependencies(outputs)

    def reorder(self, inputs: Indexes, outputs: Indexes) -> tuple[Indexes, Indexes]:
        return self._original.reorder(inputs, outputs)

    def precompute(self, inputs: Indexes, outputs: Indexes, backward: bool) -> Precomputed | None:
        return self._original.precompute(inputs, outputs, backward)

    def _prepare(self, matrix: Array) -> None:
        # Splicing copies the input, and separate products pass over the output: choose the smaller.
        width = len(matrix) if self.input_dim <= self.output_dim else self.input_dim
        blocks = (matrix[start : start + width] for start in range(0, len(matrix), width))
        self._products = [FrozenProduct(block, self._tiled) for block in blocks]

    def forward(self, x: Array, y: Array, call: Call) -> None:
        self._apply(call.precomputed.parts(x, len(y)) if call.precomputed else [x], y)

    def _apply(self, sources: list[Array], y: Array) -> None:
        height = TILED_ROWS if self._tiled else len(y)
        for start in range(0, len(y), height):
            out, *parts = (matrix[start : start + height] for matrix in (y, *sources))
            if len(parts) > len(self._products):
                parts = [namespace(y).concatenate(parts, axis=1)]
            for number, (product, part) in enumerate(zip(self._products, parts, strict=True)):
                product(part, out, add=number > 0)
            if self._bias is not None:
                out += self._bias
            if self._floor is not None:
                namespace(out).maximum(out, self._floor, out=out)


class _PairedLayer(Layer, abstract=True):
    """With two offsets, as in a TDNN-F, two outputs take three products instead of four:

    y₀ = x₀ A + x₁ B = x₁ (A + B) + (x₀ - x₁) A
    y₁ = x₁ A + x₂ B = x₁ (A + B) + (x₂ - x₁) B
    """

    def _prepare(self, matrix: Array) -> None:
        first, second = np.split(matrix, 2)
        self._products = [FrozenProduct(block, self._tiled) for block in (first, second)]
        self._shared = FrozenProduct(first + second, self._tiled)

    def forward(self, x: Array, y: Array, call: Call) -> None:
        early, late = call.precomputed.parts(x, len(y))
        (gap,), done = np.diff(call.precomputed.row_offsets).tolist(), 0
        if call.precomputed.row_stride == 1 and 0 < gap <= TILED_ROWS:
            height, done = 2 * gap * (TILED_ROWS // gap), len(y) - len(y) % (2 * gap)
            for start in range(0, done, height):
                rows = slice(start, min(start + height, done))
                self._pairs(early[rows], late[rows], y[rows], gap)
        self._apply([early[done:], late[done:]], y[done:])

    def _pairs(self, early: Array, late: Array, out: Array, gap: int) -> None:
        """Each row is paired with the one `gap` below it."""
        (x0, x1), (_, x2), outputs = (
            matrix.reshape(-1, 2, gap, matrix.shape[1]).swapaxes(0, 1)
            for matrix in (early, late, out)
        )
        shared, own = empty(out, 2, len(out) // 2, self.output_dim)
        change = empty(out, *x1.shape)
        self._shared(x1.reshape(-1, self.input_dim), shared)
        if self._bias is not None:
            shared += self._bias
        for product, x, y in zip(self._products, (x0, x2), outputs, strict=True):
            product(np.subtract(x, x1, out=change).reshape(-1, self.input_dim), own)
            own += shared
            if self._floor is None:
                y[...] = own.reshape(y.shape)
            else:
                np.maximum(own.reshape(y.shape), self._floor, out=y)


def make_layer(
    original: Component, weights: Array, bias: Array, floor: Array | None, device: Device
) -> Layer:
    two_offsets = weights.shape[1] == 2 * original.input_dim
    wide = min(original.input_dim, original.output_dim) >= _MIN_PAIRED_DIM
    paired = two_offsets and wide and not device.is_gpu and has_small_kernels()
    return (_PairedLayer if paired else Layer)(original, weights, bias, floor, device)
