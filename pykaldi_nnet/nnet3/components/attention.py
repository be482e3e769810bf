"""Self-attention over a fixed window of frames."""

from typing import Any, Self

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import DOUBLE_MATRIX, DOUBLE_VECTOR
from pykaldi_nnet.io.codec import BOOL, INT, Codec
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.io.stream import Reader, Writer, single
from pykaldi_nnet.matrix.activations import diff_softmax
from pykaldi_nnet.matrix.device import Array, namespace, to_host
from pykaldi_nnet.matrix.windows import window_dots, window_softmax, window_spread, window_sums
from pykaldi_nnet.nnet3.component import Call, Component, Dependencies, Precomputed, Property
from pykaldi_nnet.nnet3.components.recurrent import tally
from pykaldi_nnet.nnet3.declare import COUNT, option
from pykaldi_nnet.nnet3.indexes import Indexes
from pykaldi_nnet.nnet3.summaries import settings
from pykaldi_nnet.nnet3.time_grid import Grid, Times, at_offsets, check_reach, images_of

_STATS_PROBABILITY = 2 / 3


def _read_grid(reader: Reader) -> Grid:
    reader.expect("<ConvCompIo>")
    images, *times, interleave = (reader.int32() for _ in range(8))
    reader.expect("</ConvCompIo>")
    return Grid(images, Times(*times[:3]), Times(*times[3:]), interleave)


def _write_grid(writer: Writer, grid: Grid) -> None:
    writer.token("<ConvCompIo>")
    for value in (grid.images, *grid.inputs, *grid.outputs, grid.interleave):
        writer.int32(value)
    writer.token("</ConvCompIo>")


class RestrictedAttentionComponentPrecomputedIndexes(Precomputed):
    grid: Grid = field(Codec(_read_grid, _write_grid), "<Io>")

    def fits(self, component: Any, inputs: int, outputs: int, backward: bool) -> bool:
        images, step = self.grid.images, self.grid.inputs.step
        if min(images, step) < 1 or component.time_stride % step:
            return False
        shift: int = component.time_stride // step * images
        return inputs - outputs == shift * int(component.width - 1)


def _put(target: Array, values: Array, add: bool) -> None:
    if add:
        target += values
    else:
        target[...] = values


class RestrictedAttentionComponent(Component):
    """Each head's input is a key, a value, a query, and a score for each place in the window.

    The weights are the softmax of `key_scale` query · key + score. A head's output is the weighted
    sum of the values and, with `output_context`, the weights. Missing frames count as zeros.
    """

    properties = (
        Property.REORDERS_INDEXES
        | Property.BACKPROP_NEEDS_INPUT
        | Property.PROPAGATE_ADDS
        | Property.BACKPROP_ADDS
        | Property.STORES_STATS
        | Property.USES_MEMO
    )
    statistics = ("count", "entropy_sum", "weight_sum")

    heads: int = option("<NumHeads>", "num-heads", 1, COUNT)
    key_dim: int = option("<KeyDim>", "key-dim", codec=COUNT)
    value_dim: int = option("<ValueDim>", "value-dim", codec=COUNT)
    left: int = option("<NumLeftInputs>", "num-left-inputs", codec=INT)
    right: int = option("<NumRightInputs>", "num-right-inputs", codec=INT)
    time_stride: int = option("<TimeStride>", "time-stride", 1, COUNT)
    left_required: int = option("<NumLeftInputsRequired>", "num-left-inputs-required", -1, INT)
    right_required: int = option("<NumRightInputsRequired>", "num-right-inputs-required", -1, INT)
    output_context: bool = option("<OutputContext>", "output-context", True, BOOL)
    key_scale: float = option("<KeyScale>", "key-scale", -1.0)
    count: float = tally("<StatsCount>")
    entropy_sum: Array = field(DOUBLE_VECTOR, "<EntropyStats>", default=np.zeros(0), on_device=True)
    weight_sum: Array = field(
        DOUBLE_MATRIX, "<PosteriorStats>", default=np.zeros((0, 0)), on_device=True
    )

    def check(self) -> None:
        self.width = self.left + 1 + self.right
        require(
            min(self.left, self.right) >= 0 and self.width > 1,
            "num-left-inputs and num-right-inputs cannot be negative, or both 0",
        )
        check_reach(self.left * self.time_stride, self.right * self.time_stride)
        self.left_required = self.left if self.left_required < 0 else self.left_required
        self.right_required = self.right if self.right_required < 0 else self.right_required
        require(
            self.left_required <= self.left and self.right_required <= self.right,
            "more inputs are required than the window has",
        )
        self.key_scale = single(self.key_dim**-0.5) if self.key_scale < 0 else self.key_scale
        require(
            0 < self.key_scale <= 1, f"key-scale is {self.key_scale:g}, not above 0 and up to 1"
        )
        require(
            (self.entropy_sum.shape, self.weight_sum.shape)
            in [((0,), (0, 0)), ((self.heads,), (self.heads, self.width))],
            "the statistics do not fit the number of heads and the window",
        )

    @property
    def input_dim(self) -> int:
        return self.heads * (2 * self.key_dim + self.value_dim + self.width)

    @property
    def output_dim(self) -> int:
        return self.heads * (self.value_dim + self.width * self.output_context)

    def info(self) -> str:
        text = super().info() + settings(
            num_heads=self.heads,
            time_stride=self.time_stride,
            key_dim=self.key_dim,
            value_dim=self.value_dim,
            num_left_inputs=self.left,
            num_right_inputs=self.right,
            context_dim=self.width,
            num_left_inputs_required=self.left_required,
            num_right_inputs_required=self.right_required,
            output_context=self.output_context,
            key_scale=self.key_scale,
        )
        if not self.count:
            return text

        def averages(totals: Array) -> str:
            return "".join(f"{total / self.count:g}," for total in to_host(totals))

        text += f", entropy={averages(self.entropy_sum)}"
        for head, totals in enumerate(self.weight_sum[:5]):
            text += f" posterior-stats[{head}]={averages(totals)}"
        return f"{text} stats-count={self.count:g}"

    def dependencies(self, outputs: Indexes) -> Dependencies:
        places = np.arange(-self.left, self.right + 1)
        required = (places >= -self.left_required) & (places <= self.right_required)
        return at_offsets(outputs, places * self.time_stride, required)

    def _grid(self, inputs: Indexes, outputs: Indexes) -> Grid:
        """Inputs and outputs share one step, and every window is complete."""
        times, stride = Times.of(outputs), self.time_stride
        step = int(np.gcd.reduce([Times.of(inputs).step, times.step, stride]))
        return Grid(
            len(images_of(inputs)),
            Times.between(times.start - self.left * stride, times.last + self.right * stride, step),
            Times.between(times.start, times.last, step),
        )

    def reorder(self, inputs: Indexes, outputs: Indexes) -> tuple[Indexes, Indexes]:
        return self._grid(inputs, outputs).rows(inputs, outputs)

    def precompute(self, inputs: Indexes, outputs: Indexes, backward: bool) -> Precomputed:
        return RestrictedAttentionComponentPrecomputedIndexes(grid=self._grid(inputs, outputs))

    def _shift(self, call: Call) -> int:
        """The rows from one place in a window to the next."""
        grid: Grid = call.precomputed.grid
        return self.time_stride // grid.inputs.step * grid.images

    def _inputs(self, x: Array, rows: int, shift: int) -> tuple[Array, ...]:
        """Keys and values at all frames; queries and scores at those of the outputs."""
        x = x.reshape(len(x), self.heads, -1)
        keys, rest = x[..., : self.key_dim], x[..., self.key_dim :]
        own = rest[self.left * shift :][:rows, :, self.value_dim :]
        return keys, rest[..., : self.value_dim], own[..., : self.key_dim], own[..., self.key_dim :]

    def _outputs(self, y: Array) -> tuple[Array, Array]:
        y = y.reshape(len(y), self.heads, -1)
        return y[..., : self.value_dim], y[..., self.value_dim :]

    def forward(self, x: Array, y: Array, call: Call) -> None:
        shift = self._shift(call)
        keys, values, queries, scores = self._inputs(x, len(y), shift)
        dots = window_dots(queries, keys, self.width, shift)
        call.memo = weights = window_softmax(dots * self.key_scale + scores)
        mixed, context = self._outputs(y)
        window_sums(weights, values, shift, mixed, call.add)
        if self.output_context:
            _put(context, weights, call.add)

    def store_stats(self, x: Array, y: Array, call: Call) -> None:
        if call.sometimes(_STATS_PROBABILITY):
            xp, weights = namespace(y), call.memo
            surprise = -xp.log(xp.maximum(weights, 1e-20))
            self.accumulate("entropy_sum", (weights * surprise).sum(axis=0).sum(axis=1))
            self.accumulate("weight_sum", weights.sum(axis=0))
            self.count += len(y)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is None:
            return
        shift, weights = self._shift(call), call.memo
        keys, values, queries, _ = self._inputs(x, len(dy), shift)
        dmixed, dcontext = self._outputs(dy)
        dweights = window_dots(dmixed, values, self.width, shift)
        if self.output_context:
            dweights += dcontext
        flat = (array.reshape(-1, self.width) for array in (weights, dweights))
        dscores = diff_softmax(*flat).reshape(weights.shape)
        ddots = dscores * self.key_scale
        if not call.add:  # frames at the edges have no query
            dx[: self.left * shift], dx[self.left * shift + len(dy) :] = 0, 0
        dkeys, dvalues, dqueries, dgiven_scores = self._inputs(dx, len(dy), shift)
        window_spread(ddots, queries, shift, dkeys, call.add)
        window_spread(weights, dmixed, shift, dvalues, call.add)
        window_sums(ddots, keys, shift, dqueries, call.add)
        _put(dgiven_scores, dscores, call.add)
