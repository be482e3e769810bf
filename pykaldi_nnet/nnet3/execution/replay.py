"""Which steps can be repeated without Python.

On a GPU, runs of steps that leave nothing on the host become graphs. In inference that is usually
a whole stage. In training it is what lies between the steps that toss coins, keep memos or learn,
which includes the time loops. On the CPU, the compiled calls of a network that does not change
are recorded on a tape.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from pykaldi_nnet.matrix.graphs import Replay
from pykaldi_nnet.nnet3.component import Component, Updatable
from pykaldi_nnet.nnet3.execution import moves

_PLAIN = """Affine BackpropTruncation BatchNorm BlockAffine ClipGradient Constant ConstantFunction
    Distribute ElementwiseProduct FixedAffine FixedBias FixedScale GruNonlinearity Linear LogSoftmax
    LstmNonlinearity Maxpooling NaturalGradientAffine NaturalGradientPerElementScale
    NaturalGradientRepeatedAffine NoOp Normalize OutputGruNonlinearity PerElementOffset
    PerElementScale Permute Pnorm RectifiedLinear RepeatedAffine ScaleAndOffset Sigmoid Softmax
    StatisticsExtraction StatisticsPooling SumBlock SumGroup Tanh Tdnn TimeHeightConvolution"""
_RANDOM = "Dropout DropoutMask GeneralDropout SpecAugmentTimeMask"

RANDOM = {f"{name}Component" for name in _RANDOM.split()}
_FROZEN = "Layer", "InPlaceLogSoftmax"
REPLAYABLE = {*_FROZEN, *RANDOM, *(f"{name}Component" for name in _PLAIN.split())}
"""Types that only launch kernels, if they are given no twin and, when random, are in test mode."""

_COMPILED = """BackpropTruncation ClipGradient ElementwiseProduct LogSoftmax LstmNonlinearity
    NoOp OutputGruNonlinearity RectifiedLinear Sigmoid Tanh"""
RECORDABLE = {*_FROZEN, *(f"{name}Component" for name in _COMPILED.split())}
"""Types whose forward pass touches arrays only through `fusion` and `blas`."""

_COUNTERS = {"BackpropTruncationComponent"}
"""These may have a twin. They add to its statistics, and on the host always the same amounts."""

_STATISTICS_READ = {"LstmNonlinearityComponent": ("count", "deriv_sum")}
"""What the backward pass reads. Each minibatch replaces these, so they are a graph's inputs."""

_FEWEST_STEPS = 4


class Bound(NamedTuple):
    """A step with its arrays. One without a component moves data, which can always be replayed."""

    run: partial[None]
    component: Component | None = None
    twin: Component | None = None
    backward: bool = False
    memo: bool = False

    def recordable(self) -> bool:
        if self.component is None:
            return self.run.func in moves.RECORDABLE
        return not (self.backward or self.twin) and self.component.type in RECORDABLE

    def replayable(self) -> bool:
        if self.component is None:
            return True
        twin = self.twin
        changes = twin and (twin.statistics or isinstance(twin, Updatable))
        plain = not changes or self.component.type in _COUNTERS
        return plain and not self.memo and self.component.type in REPLAYABLE and _is_idle(self)


def _is_idle(step: Bound) -> bool:
    component: Any = step.component
    if component.type not in RANDOM or component.test_mode:
        return True
    return not any(value for name, value in vars(component).items() if "proportion" in name)


def _attributes(component: Component) -> Iterable[object]:
    """A batch normalisation's statistics define it; others' change without effect on a graph."""
    ignored = () if component.type == "BatchNormComponent" else component.statistics
    return (value for name, value in vars(component).items() if name not in ignored)


class _Run:
    def __init__(self, steps: list[Bound], xp: Any) -> None:
        self._steps, self._xp, self._replay = [step.run for step in steps], xp, Replay()
        self._random = [s for s in steps if s.component and s.component.type in RANDOM]
        self._components = list(dict.fromkeys(s.component for s in steps if s.component))
        twins = dict.fromkeys(step.twin for step in steps if step.twin)
        readers = dict.fromkeys(s.component for s in steps if s.component and s.backward)
        self._counted = [(twin, name) for twin in twins for name in twin.statistics]
        self._read = [(c, name) for c in readers for name in _STATISTICS_READ.get(c.type, ())]

    def _work(self, *inputs: Any) -> list[Any]:
        """Run the steps on stand-ins for the statistics, and return what they counted."""
        places = self._read + self._counted
        kept = [getattr(*place) for place in places]
        for place, value in zip(places, [*inputs, *[0.0] * len(self._counted)], strict=True):
            setattr(*place, value)
        try:
            for step in self._steps:
                step()
            return [getattr(*place) for place in self._counted]
        finally:
            for place, value in zip(places, kept, strict=True):
                setattr(*place, value)

    def __call__(self) -> None:
        inputs = [self._xp.asarray(getattr(*place), float) for place in self._read]
        if all(map(_is_idle, self._random)):
            objects = [value for component in self._components for value in _attributes(component)]
            counts = self._replay(self._xp, self._work, inputs, objects)
        else:
            counts = self._work(*inputs)
        for (twin, name), count in zip(self._counted, counts, strict=True):
            twin.accumulate(name, count)


def with_graphs(steps: list[Bound], xp: Any) -> list[Callable[[], None]]:
    calls: list[Callable[[], None]] = []
    for replayable, group in groupby(steps, Bound.replayable):
        run = list(group)
        long = replayable and len(run) >= _FEWEST_STEPS
        calls += [_Run(run, xp)] if long else [step.run for step in run]
    return calls


def on_tape(steps: list[Bound]) -> list[Callable[[], None]]:
    from pykaldi_nnet.matrix.native.tapes import Tape

    return [Tape([(step.run, step.recordable()) for step in steps])]
