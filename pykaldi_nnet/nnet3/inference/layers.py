"""Components that stand in for trained ones in a frozen network. They have no file form."""

import functools
from typing import Any

import numpy as np

from pykaldi_nnet.matrix import native, winograd
from pykaldi_nnet.matrix.blas import FixedProduct
from pykaldi_nnet.matrix.device import Array, Device
from pykaldi_nnet.nnet3.component import Call, Component, Dependencies, Precomputed, Property
from pykaldi_nnet.nnet3.components.nonlinear import LogSoftmaxComponent
from pykaldi_nnet.nnet3.indexes import Indexes

_MIN_FILTER_DIM = 96  # in a narrower layer, the additions cost what the products save
_MIN_FILTER_ROWS, _MIN_GROUPS = 128, 4  # with fewer, reading the larger weights costs more


def filters_quickly(taps: int, input_dim: int, output_dim: int, device: Device) -> bool:
    """Whether a layer that reads so many evenly spaced frames can save products."""
    wide = min(input_dim, output_dim) >= _MIN_FILTER_DIM
    return taps in winograd.OUTPUTS and wide and not device.is_gpu and native.available()


class Layer(Component, abstract=True):
    """y = max(`scale` (x Wᵀ) + `bias`, `floor`), with the rows and the W of `original`."""

    def __init__(
        self, original: Any, scale: Array | None, bias: Array, floor: Array | None, device: Device
    ) -> None:
        self._original: Component = original
        self.linear_params, self._scale, self._device = original.linear_params, scale, device
        self._bias = device.put(bias) if bias.any() else None
        self._floor = None if floor is None else device.put(floor)
        self._tap_count = self.linear_params.shape[1] // self.input_dim
        self._filters = filters_quickly(self._tap_count, self.input_dim, self.output_dim, device)

    def _taps(self) -> list[Array]:
        """Not kept, since a product on the CPU has its own copy."""
        weights, dim = self.linear_params, self.input_dim
        weights = self._device.put(
            weights if self._scale is None else weights * self._scale[:, None]
        )
        return [weights[:, start : start + dim] for start in range(0, weights.shape[1], dim)]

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

    @functools.cached_property
    def _product(self) -> FixedProduct:
        return FixedProduct(*(tap.T for tap in self._taps()), bias=self._bias, floor=self._floor)

    @functools.cached_property
    def _filter(self) -> winograd.FastFilter:
        return winograd.FastFilter(self._taps(), self._bias, self._floor)

    def _gap(self, places: Any, rows: int) -> int:
        """The rows from one tap to the next, if the fast filter suits them; else 0."""
        if not self._filters or places.row_stride != 1 or rows < _MIN_FILTER_ROWS:
            return 0
        gap, *others = set(np.diff(places.row_offsets).tolist())
        groups = gap > 0 and rows // (gap * winograd.OUTPUTS[self._tap_count])
        return gap if groups >= _MIN_GROUPS and not others else 0

    def forward(self, x: Array, y: Array, call: Call) -> None:
        if gap := self._gap(call.precomputed, len(y)):
            self._filter(x[call.precomputed.row_offsets[0] :], y, gap)
            return
        parts = call.precomputed.parts(x, len(y)) if call.precomputed else [x]
        self._product(parts, y)


class InPlaceLogSoftmax(LogSoftmaxComponent, abstract=True):
    """Its input is as large as anything in the network, so it works in place."""

    properties = LogSoftmaxComponent.properties | Property.PROPAGATE_IN_PLACE
