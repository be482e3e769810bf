"""The expressions of planned layers: their values, and where they can be computed."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.export.onnx.frames import Clock, Frames, Times, as_mask, place
from pykaldi_nnet.export.onnx.layers import Layer, Window
from pykaldi_nnet.export.onnx.loops import Loop
from pykaldi_nnet.export.onnx.planning import Stage
from pykaldi_nnet.export.onnx.rows import blocks, filled, join, take, time_total
from pykaldi_nnet.export.onnx.values import Value, clip, constant, ints, op
from pykaldi_nnet.nnet3.descriptors import (
    Const,
    Failover,
    IfDefined,
    Offset,
    ReplaceIndex,
    Round,
    Source,
    Sum,
    Switch,
    Term,
)


class Signal(NamedTuple):
    """Rows, and a mask of those that can be computed; None if all can. The rest hold anything."""

    rows: Value
    mask: Value | None = None
    is_zeroed: bool = False
    """The rest are known to hold zeros."""

    def zeroed(self) -> Value:
        return (
            op("Where", self.mask, self.rows, 0) if self.mask and not self.is_zeroed else self.rows
        )

    def flags(self) -> Value:
        return self.mask or constant([[[True]]], np.bool_)


def _all(masks: Iterable[Value | None]) -> Value | None:
    given = [mask for mask in masks if mask]
    return reduce(lambda a, b: op("And", a, b), given) if given else None


def _either(chosen: Value, first: Signal, second: Signal) -> Signal:
    rows = op("Where", chosen, first.rows, second.rows)
    if not first.mask and not second.mask:
        return Signal(rows)
    pairs = (chosen, first.flags()), (op("Not", chosen), second.flags())
    return Signal(rows, op("Or", *(op("And", *pair) for pair in pairs)))


def at_each(x: Value, times: Times) -> Value:
    """With a row for each of the times, even if all rows are the same."""
    if x.timed:
        return x
    return op("Gather", x, times.tensor * 0, axis=1, dim=x.dim)


class _Recurrence:
    """The states of a loop: for each node that is read at other frames, one for each step back."""

    def __init__(self, stage: Stage, batch: Value, clock: Clock) -> None:
        frames, self.stage = stage.frames, stage
        width = abs(stage.stride) // frames.period * len(frames.phases)
        self.loop = Loop(batch, clock.count(frames), width, backward=stage.stride > 0)
        self._states: dict[int, list[Signal]] = {}

    def earlier(self, node: int, dim: int, delay: int) -> Signal:
        states, steps = self._states.setdefault(node, []), delay // self.stage.stride
        while len(states) < steps:
            states.append(Signal(self.loop.state(dim), self.loop.mask_state(), is_zeroed=True))
        return states[steps - 1]

    def close(self, signals: dict[int, Signal]) -> None:
        for node, states in self._states.items():
            for state, source in zip(states, [signals[node], *states], strict=False):
                self.loop.carry(state.rows, source.zeroed())
                self.loop.carry(state.flags(), source.flags())
        for node in self.stage.nodes:
            rows, mask, _ = signals[node]
            signals[node] = Signal(self.loop.collect(rows), mask and self.loop.collect(mask))


class Signals:
    """Add the stages in order, and then `read` the output."""

    def __init__(self, layers: dict[int, Layer], batch: Value, clock: Clock) -> None:
        self._layers, self._batch, self._clock = layers, batch, clock
        self._frames: dict[int, Frames] = {}
        self._signals: dict[int, Signal] = {}
        self._recurrence: _Recurrence | None = None

    def supply(self, node: int, frames: Frames, signal: Signal) -> None:
        self._frames[node], self._signals[node] = frames, signal

    def add(self, stage: Stage) -> None:
        times = self._clock.times(stage.frames)
        self._recurrence = _Recurrence(stage, self._batch, self._clock) if stage.stride else None
        for node in stage.nodes:
            layer = self._layers[node]
            if layer.window:
                parts = [self._summed(layer.inputs[0], layer.window, times)]
            else:
                parts = [self._term(term, times) for term in layer.terms]
            rows = layer.function(join([part.rows for part in parts]))
            assert rows.dim == layer.dim, layer.name
            rows.label = rows.label or layer.name
            self.supply(node, stage.frames, Signal(rows, _all(part.mask for part in parts)))
        if self._recurrence:
            self._recurrence.close(self._signals)
            self._recurrence = None

    def _missing(self, node: int) -> Signal:
        zeros = filled(self._batch, np.zeros(self._layers[node].dim))
        return Signal(zeros, constant([[[False]]], np.bool_), is_zeroed=True)

    def read(self, node: int, times: Times) -> Signal:
        if (recurrence := self._recurrence) and node in recurrence.stage.nodes:
            if delay := times.frames.first - recurrence.stage.frames.first:
                return recurrence.earlier(node, self._layers[node].dim, delay)
            return self._signals[node]
        if node not in self._signals:
            return self._missing(node)
        frames, signal = self._frames[node], self._signals[node]
        if times.in_order and times.frames == frames:
            return signal
        places, inside = place(frames, times.tensor), self._clock.inside(frames, times)
        if inside or times.loose:
            places = clip(places, 0, self._clock.count(frames) - 1)
        mask = signal.mask and take(signal.mask, places)
        return Signal(take(signal.rows, places), _all([inside, mask]))

    def _term(self, term: Term, times: Times) -> Signal:
        match term:
            case Source(node, scale):
                signal = self.read(node, times)
                return signal._replace(rows=signal.rows * scale)
            case Offset(source, t):
                return self._term(source, times.shifted(t))
            case Round(source, modulus):
                return self._term(source, times.rounded(modulus))
            case ReplaceIndex(source, variable, value):
                pinned = Times(Frames.only(value), ints([value]))
                return self._term(source, pinned if variable == "t" else times)
            case Switch():
                return self._switch(term, times)
            case Const(value, dim):
                return Signal(filled(self._batch, np.full(dim, value)))
            case IfDefined(source):
                return Signal(self._term(source, times).zeroed())
            case Sum() | Failover():
                first, second = self._term(term.first, times), self._term(term.second, times)
        if isinstance(term, Sum):
            return Signal(first.rows + second.rows, _all([first.mask, second.mask]))
        if not first.mask:
            return first
        rows = op("Where", first.mask, first.rows, second.rows)
        return Signal(rows, second.mask and op("Or", first.mask, second.mask))

    def _switch(self, term: Switch, times: Times) -> Signal:
        result, count = None, len(term.choices)
        for number, choice in enumerate(term.choices):
            if frames := times.frames.congruent(number, count):
                signal = self._term(choice, Times(frames, times.tensor, loose=True))
                chosen = as_mask(op("Equal", times.tensor % count, number))
                result = _either(chosen, signal, result) if result else signal
        assert result
        return result

    def _summed(self, node: int, window: Window, times: Times) -> Signal:
        """The node has just the frames that the windows cover."""
        if node not in self._signals:
            missing = self._missing(node)
            return Signal(window.summand(missing.rows), missing.mask)
        frames, signal = self._frames[node], self._signals[node]
        own, starts = self._clock.times(frames), times.rounded(window.block).tensor
        ends = (place(frames, starts + t) for t in (-window.left, window.right + 1))
        low, high = (clip(end, 0, self._clock.count(frames)) for end in ends)

        def sums(x: Value) -> Value:
            if times.frames.is_single and window.block == 1:
                return time_total(at_each(x, own))
            # Differences of running sums would lose the later frames' digits in single precision.
            running = op("CumSum", op("Cast", at_each(x, own), to=np.float64), ints(1))
            running = op("Pad", running, ints([0, 1, 0, 0, 0, 0]))
            upper, lower = (op("Gather", running, p, axis=1, dim=x.dim) for p in (high, low))
            return op("Cast", upper - lower, to=np.float32, timed=starts.timed)

        parts = blocks(window.summand(signal.rows))
        rows = join([sums(Signal(part, signal.mask).zeroed()) for part in parts])
        masks = [op("Greater", sums(op("Cast", signal.flags(), to=np.float32)), 0)]
        if window.block == 1 and window.step > 1:
            masks.append(as_mask(op("Equal", times.tensor % window.step, 0)))
        return Signal(rows, _all(masks))
