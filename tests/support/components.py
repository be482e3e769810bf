"""Running one nnet3 component alone. A case is a type and its settings, as on a config line.

The first word after the type may be `t=FIRST:END:STEP`, the frames of the output.
"""

import re
from types import SimpleNamespace

import numpy as np

from pykaldi_nnet.matrix.device import CPU, seeded, to_host
from pykaldi_nnet.nnet3.component import Call, Property, component_from_config
from pykaldi_nnet.nnet3.config import ConfigLine
from pykaldi_nnet.nnet3.indexes import NO_TIME, T, make_indexes, pack, unpack
from tests.support.data import randn

ALWAYS = SimpleNamespace(random=lambda: 0.0)
"""A `host_rng` under which whatever happens in some minibatches happens in all."""

_TIMES = re.compile(r" t=(-?\d+):(-?\d+):(\d+)")
_STEPS = "learning-rate=0.1 learning-rate-factor=0.5 max-change=0.75 l2-regularize=0.01"

SIMPLE_CASES = [
    f"AffineComponent input-dim=5 output-dim=11 orthonormal-constraint=-1 {_STEPS}",
    "NaturalGradientAffineComponent input-dim=5 output-dim=4 bias-mean=1",
    "NaturalGradientAffineComponent input-dim=14 output-dim=3 rank-in=3 orthonormal-constraint=2",
    "NaturalGradientAffineComponent input-dim=3 output-dim=13 alpha=2 num-samples-history=50",
    "NaturalGradientAffineComponent input-dim=12 output-dim=12 rank-in=2 rank-out=3",
    "NaturalGradientAffineComponent input-dim=1 output-dim=1",
    f"LinearComponent input-dim=6 output-dim=4 orthonormal-constraint=-1 update-period=2 {_STEPS}",
    "LinearComponent input-dim=1 output-dim=3 use-natural-gradient=false rank-out=9",
    "FixedAffineComponent input-dim=4 output-dim=3",
    "BlockAffineComponent input-dim=6 output-dim=4 num-blocks=2 bias-mean=2",
    "RepeatedAffineComponent input-dim=6 output-dim=4 num-repeats=2",
    "NaturalGradientRepeatedAffineComponent input-dim=8 output-dim=10 num-repeats=2",
    "SigmoidComponent dim=11",
    "SigmoidComponent dim=6 self-repair-scale=0.01 self-repair-lower-threshold=0.21",
    "TanhComponent dim=4",
    "TanhComponent dim=6 self-repair-scale=0.01 self-repair-lower-threshold=0.6",
    "RectifiedLinearComponent dim=12",
    "RectifiedLinearComponent dim=12 block-dim=6 self-repair-scale=0.01 "
    "self-repair-lower-threshold=0.47 self-repair-upper-threshold=0.53",
    "SoftmaxComponent dim=5",
    "LogSoftmaxComponent dim=5",
    "NormalizeComponent dim=5 target-rms=0.5",
    "NormalizeComponent input-dim=6 block-dim=3 add-log-stddev=true",
    "BatchNormComponent dim=11",
    "BatchNormComponent dim=6 block-dim=3 target-rms=0.5 epsilon=0.1",
    "NoOpComponent dim=3",
    "NoOpComponent dim=3 backprop-scale=0.5",
    "ClipGradientComponent dim=4 clipping-threshold=0.5",
    "ClipGradientComponent dim=4 clipping-threshold=0 self-repair-scale=0",
    "ClipGradientComponent dim=4 clipping-threshold=2 norm-based-clipping=true "
    "self-repair-target=0.3",
    "DropoutComponent dim=4 dropout-proportion=0 dropout-per-frame=true",
    "DropoutComponent dim=4 dropout-proportion=0.25 test-mode=true",
    "PnormComponent input-dim=6 output-dim=2",
    "ElementwiseProductComponent input-dim=6 output-dim=3",
    "ElementwiseProductComponent input-dim=6 output-dim=2",
    "SumGroupComponent sizes=1,3,2",
    "SumGroupComponent input-dim=6 output-dim=2",
    "SumBlockComponent input-dim=6 output-dim=2 scale=0.5",
    "PermuteComponent column-map=2,0,5,1,6,3,4",
    "FixedScaleComponent dim=4",
    "FixedScaleComponent dim=4 scale=2",
    "FixedBiasComponent dim=4",
    "PerElementScaleComponent dim=4 param-mean=2",
    "NaturalGradientPerElementScaleComponent dim=6 rank=2 param-stddev=1",
    "PerElementOffsetComponent dim=6 block-dim=3",
    "PerElementOffsetComponent dim=4 use-natural-gradient=false",
    "ScaleAndOffsetComponent dim=6 block-dim=3 rank=1",
    "ScaleAndOffsetComponent dim=4 use-natural-gradient=false",
    "ConstantFunctionComponent input-dim=3 output-dim=3 output-mean=1",
    "ConstantFunctionComponent input-dim=2 output-dim=4 is-updatable=false output-stddev=1",
]


def config_of(case):
    return "type=" + _TIMES.sub("", case)


def make_component(case, seed=0):
    return component_from_config(ConfigLine(f"component {config_of(case)}"), seeded(seed))


class Bench:
    """A component with the rows that it needs for two sequences of output."""

    def __init__(self, case, component=None, device=CPU, dtype=np.float32):
        self.component, self.device, self.dtype = component or make_component(case), device, dtype
        times = _TIMES.search(case)
        frames = np.arange(*map(int, times.groups())) if times else np.arange(5)
        outputs = make_indexes(np.arange(2), frames[:, None])
        inputs = unpack(np.unique(pack(self.component.dependencies(outputs).inputs)))
        self.unordered = inputs, outputs
        self.inputs, self.outputs = self.component.reorder(inputs, outputs)
        self.precomputed = self.component.precompute(self.inputs, self.outputs, True)
        self.component.move(lambda a: device.put(a.astype(np.promote_types(a.dtype, dtype))))
        self.delta = self.component.copy()
        self.delta.scale(0.0)

    def has(self, flag):
        return bool(self.component.properties & flag)

    def data(self, step):
        """An input and an output derivative, on the host, zero in blank rows."""
        sides = (self.inputs, self.component.input_dim), (self.outputs, self.component.output_dim)
        x, dy = (
            randn(2 * step + side, len(rows), dim, dtype=self.dtype) * (rows[:, T, None] != NO_TIME)
            for side, (rows, dim) in enumerate(sides)
        )
        if self.component.type == "StatisticsPoolingComponent":  # counts, sums, sums of squares
            x[:, 0], x[:, (x.shape[1] + 1) // 2 :] = 2, 5 + abs(x[:, (x.shape[1] + 1) // 2 :])
        return x, dy

    def _placed(self, values, contiguous):
        """On the device, and as a slice of a wider matrix unless the component forbids that."""
        if self.has(contiguous):
            return self.device.put(values.copy())
        return self.device.put(np.pad(values, ((0, 0), (1, 2))))[:, 1:-2]

    def _destination(self, like, adds, add, contiguous):
        """A matrix to write to, and what it holds that must survive."""
        base = 1.0 if self.has(adds) and add else 0.0
        return self._placed(np.full_like(like, base or np.nan), contiguous), base

    def run(self, x, dy, *, add=False, in_place=False, learn=True):
        """One forward and backward pass: the output and the input's derivative, on the host."""
        component, narrow, wide = (
            self.component,
            Property.INPUT_CONTIGUOUS,
            Property.OUTPUT_CONTIGUOUS,
        )
        if in_place:
            narrow = wide = narrow | wide
        call = Call(self.precomputed, seeded(0, self.device.xp), ALWAYS, add)
        y, y_base = self._destination(dy, Property.PROPAGATE_ADDS, add, wide)
        dx, dx_base = self._destination(x, Property.BACKPROP_ADDS, add, narrow)
        source, x, dy = self._placed(x, narrow), self._placed(x, narrow), self._placed(dy, wide)
        if in_place and self.has(Property.PROPAGATE_IN_PLACE):
            y = source[:]
        if in_place and self.has(Property.BACKPROP_IN_PLACE):
            dx = dy[:]
        component.forward(source, y, call)
        if y_base:
            y -= y_base
        if learn and self.has(Property.STORES_STATS):
            component.store_stats(x, y, call)
        component.backward(
            x if self.has(Property.BACKPROP_NEEDS_INPUT) else None,
            y if self.has(Property.BACKPROP_NEEDS_OUTPUT) else None,
            dy,
            dx if len(dx) else None,
            self.delta if self.has(Property.UPDATABLE) else component if learn else None,
            call,
        )
        return self.real(to_host(y), self.outputs), self.real(to_host(dx) - dx_base, self.inputs)

    @staticmethod
    def real(matrix, rows):
        """With zeros in the blank rows, whose values are free."""
        return np.where(rows[:, T, None] != NO_TIME, matrix, 0) if len(rows) else np.zeros((0, 0))
