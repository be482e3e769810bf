"""Convolution over time and one more axis, the height. A row holds each height's filters."""

from operator import attrgetter
from typing import Any, Self

import numpy as np

from pykaldi_nnet.errors import require, shown
from pykaldi_nnet.io.codec import BOOL, TOKEN
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.io.stream import parse_int
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.blas import add_scaled
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.nnet3 import declare
from pykaldi_nnet.nnet3.component import Call, Dependencies, Precomputed, Property, Updatable
from pykaldi_nnet.nnet3.config import ConfigLine
from pykaldi_nnet.nnet3.convolution import FILTER, PLAN, Filter, Plan
from pykaldi_nnet.nnet3.declare import (
    COUNT,
    INT_LIST,
    NON_NEGATIVE,
    POSITIVE,
    config_only,
    gaussian,
    option,
    param,
)
from pykaldi_nnet.nnet3.indexes import Indexes
from pykaldi_nnet.nnet3.natural_gradient import Preconditioner
from pykaldi_nnet.nnet3.summaries import parameter_stats, settings
from pykaldi_nnet.nnet3.time_grid import at_offsets


class TimeHeightConvolutionComponentPrecomputedIndexes(Precomputed):
    plan: Plan = field(PLAN, "<Computation>")

    def fits(self, component: Any, inputs: int, outputs: int, backward: bool) -> bool:
        plan, shape = self.plan, component.filter
        sizes = plan.times_in * plan.images * plan.height_in, plan.times_out * plan.images
        kept = attrgetter("filters_in", "filters_out", "height_out")
        return bool(
            kept(plan) == kept(shape)
            and sizes == (inputs * shape.height_in, outputs)
            and sum(len(step.height_map) for step in plan.steps) == shape.heights().size
            and plan.scratch_rows >= 0
            and plan.convolution
        )


def _offsets(line: ConfigLine) -> list[tuple[int, ...]]:
    """Either `offsets=t,h;t,h;...`, or every pair of `time-offsets` and `height-offsets`."""
    if (listed := line.take("offsets", TOKEN, None)) is None:
        times, heights = (line.take(f"{axis}-offsets", INT_LIST) for axis in ("time", "height"))
        return [(time, height) for time in times.tolist() for height in heights.tolist()]
    pairs = [tuple(map(parse_int, pair.split(","))) for pair in listed.split(";")]
    require({*map(len, pairs)} == {2}, f"offsets= takes pairs like -1,0;0,1, not {shown(listed)}")
    return sorted(pairs)


def _configured_filter(line: ConfigLine) -> Filter:
    offsets = np.array(_offsets(line), np.int32).reshape(-1, 2)
    shape = Filter(
        filters_in=line.take("num-filters-in", COUNT),
        filters_out=line.take("num-filters-out", COUNT),
        height_in=line.take("height-in", COUNT),
        height_out=line.take("height-out", COUNT),
        subsampling=line.take("height-subsample-out", COUNT, 1),
        offsets=offsets,
        required_times=line.take("required-time-offsets", INT_LIST, np.unique(offsets[:, 0])),
    )
    if unused := shape.height_in - len({*shape.heights().ravel().tolist()} - {-1}):
        log.warning("A convolution never reads %d of its %d input heights", unused, shape.height_in)
    return shape


def _initial_weights(owner: Any, shape: tuple[int, ...], rng: "np.random.Generator") -> Any:
    if not owner.init_unit:
        return gaussian("param_stddev")(owner, shape, rng)
    filters, offsets = owner.filter.filters_in, owner.filter.offsets.tolist()
    require(filters == shape[0], "init-unit needs as many filters out as in")
    require([0, 0] in offsets, "init-unit needs the offset 0,0")
    return np.eye(filters, shape[1], offsets.index([0, 0]) * filters, np.float32)


class TimeHeightConvolutionComponent(Updatable):
    """The natural gradient acts on the whole minibatch's gradient, not on rows of data."""

    properties = (
        Property.UPDATABLE
        | Property.REORDERS_INDEXES
        | Property.BACKPROP_ADDS
        | Property.BACKPROP_NEEDS_INPUT
        | Property.INPUT_CONTIGUOUS
        | Property.OUTPUT_CONTIGUOUS
    )

    param_stddev: float | None = config_only("param-stddev", None, NON_NEGATIVE)
    bias_stddev: float = config_only("bias-stddev", 0.0, NON_NEGATIVE)
    init_unit: bool = config_only("init-unit", False, BOOL)
    filter: Filter = field(FILTER, "<Model>")
    linear_params: Array = param(
        "<LinearParams>",
        lambda self: self.filter.filters_out,
        lambda self: self.filter.filters_in * len(self.filter.offsets),
        init=_initial_weights,
    )
    bias_params: Array = param(
        "<BiasParams>", lambda self: self.filter.filters_out, init=gaussian("bias_stddev")
    )
    max_memory_mb: float = option("<MaxMemoryMb>", "max-memory-mb", 200.0, POSITIVE)
    use_natural_gradient: bool = declare.use_natural_gradient()
    history: float = option("<NumMinibatchesHistory>", "num-minibatches-history", 4.0, POSITIVE)
    alpha_in: float = declare.alpha("<AlphaInOut>", "alpha-in")
    alpha_out: float = declare.alpha(None, "alpha-out")
    rank_in: int = declare.rank("<RankInOut>", "rank-in")
    rank_out: int = declare.rank(None, "rank-out")

    @classmethod
    def from_config(cls, line: ConfigLine, rng: "np.random.Generator") -> Self:
        values = {"filter": _configured_filter(line)}
        for key, name in cls.settings().items():
            values[name] = line.take(key, cls.fields[name].codec, cls.fields[name].default)
        line.finish()
        return cls.initialised(values, rng)

    def check(self) -> None:
        rows, columns = self.linear_params.shape
        self.rank_in = declare.chosen_rank(self.rank_in, 80, columns + 1)
        self.rank_out = declare.chosen_rank(self.rank_out, 80, rows)
        require(self.history > 1, "num-minibatches-history must be more than 1")

    @property
    def input_dim(self) -> int:
        return self.filter.height_in * self.filter.filters_in

    @property
    def output_dim(self) -> int:
        return self.filter.height_out * self.filter.filters_out

    def new_preconditioners(self) -> tuple[Preconditioner, ...]:
        return tuple(
            Preconditioner(rank, alpha=alpha, num_minibatches_history=self.history)
            for rank, alpha in [(self.rank_in, self.alpha_in), (self.rank_out, self.alpha_out)]
            if self.use_natural_gradient
        )

    def info(self) -> str:
        shape = self.filter
        sizes = settings(
            num_filters_in=shape.filters_in,
            num_filters_out=shape.filters_out,
            height_in=shape.height_in,
            height_out=shape.height_out,
            height_subsample_out=shape.subsampling,
        )
        offsets = " ".join(f"{time},{height}" for time, height in shape.offsets)
        natural = settings(
            num_minibatches_history=self.history,
            rank_in=self.rank_in,
            rank_out=self.rank_out,
            alpha=self.alpha_in,
        )
        return (
            f"{super().info()}{sizes[1:]}, {{time,height}}-offsets=[{offsets}]"
            + settings(
                required_time_offsets=f"[{','.join(map(str, shape.required_times))}]",
                input_dim=self.input_dim,
                output_dim=self.output_dim,
            )
            + parameter_stats("filter-params", self.linear_params)
            + parameter_stats("bias-params", self.bias_params, mean=True)
            + settings(
                num_params=self.linear_params.size + self.bias_params.size,
                max_memory_mb=self.max_memory_mb,
                use_natural_gradient=int(self.use_natural_gradient),
            )
            + (natural if self.use_natural_gradient else "")
        )

    def dependencies(self, outputs: Indexes) -> Dependencies:
        times = self.filter.times
        return at_offsets(outputs, times, [time in self.filter.required_times for time in times])

    def reorder(self, inputs: Indexes, outputs: Indexes) -> tuple[Indexes, Indexes]:
        return self.filter.grid(inputs, outputs).rows(inputs, outputs)

    def precompute(self, inputs: Indexes, outputs: Indexes, backward: bool) -> Precomputed:
        plan = self.filter.plan(self.filter.grid(inputs, outputs), self.max_memory_mb)
        return TimeHeightConvolutionComponentPrecomputedIndexes(plan=plan)

    def forward(self, x: Array, y: Array, call: Call) -> None:
        plan: Plan = call.precomputed.plan
        x, y = plan.input_view(x), plan.output_view(y)
        plan.convolution.forward(x, self.linear_params, self.bias_params, y)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        plan: Plan = call.precomputed.plan
        if dx is not None:
            if not call.add:
                dx[...] = 0
            plan.convolution.backward(plan.output_view(dy), self.linear_params, plan.input_view(dx))
        if update is not None and update.learning_rate:
            x, dy = plan.input_view(x), plan.output_view(dy)
            update._step(plan.convolution.gradient(x, dy, self.linear_params))

    def _step(self, gradient: Array) -> None:
        rate = self.learning_rate
        for preconditioner in self.preconditioners:  # of its rows, and then of its columns
            directions, scale = preconditioner.precondition(gradient)
            gradient, rate = directions.T.copy(), rate * scale
        add_scaled(self.linear_params, gradient[:, :-1], rate)
        add_scaled(self.bias_params, gradient[:, -1], rate)
