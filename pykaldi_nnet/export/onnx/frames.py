"""Sets of frames that grow with the utterance, and the tensors that list them.

The length enters through one number, `end`, which is 0 for the shortest input.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.export.onnx.rows import reshape
from pykaldi_nnet.export.onnx.values import Value, arange, ints, op

_MAX_PERIOD = 1 << 14


class Span(NamedTuple):
    """From frame `first` to frame `end + last`. Either may be infinite."""

    first: float
    last: float

    def __or__(self, other: "Span") -> "Span":
        return Span(min(self.first, other.first), max(self.last, other.last))

    def __and__(self, other: "Span") -> "Span":
        return Span(max(self.first, other.first), min(self.last, other.last))


ALWAYS, NEVER = Span(-math.inf, math.inf), Span(math.inf, -math.inf)


@dataclass(frozen=True)
class Frames:
    """The frames t from `first` to min(end + `last`, `cap`) with t % `period` among `phases`.

    `first` is always one of them, so that no tensor is empty.
    """

    first: int
    last: int
    cap: float = math.inf
    period: int = 1
    phases: frozenset[int] = frozenset([0])

    @classmethod
    def of(
        cls, first: int, last: int, cap: float, period: int, phases: Iterable[int]
    ) -> "Frames | None":
        """In normal form, or None if there are none at any length."""
        if not (kept := frozenset(phase % period for phase in phases)):
            return None
        first += min((phase - first) % period for phase in kept)
        if first > cap:
            return None
        shifts = (n for n in range(1, period + 1) if period % n == 0)
        least = next(n for n in shifts if all((p + n) % period in kept for p in kept))
        last = int(min(max(last, first), cap))
        return cls(first, last, cap, least, frozenset(phase % least for phase in kept))

    @classmethod
    def only(cls, t: int) -> "Frames":
        return cls(t, t, t)

    @property
    def is_single(self) -> bool:
        return self.first == self.cap

    def _unrolled(self, modulus: int) -> tuple[int, list[int]]:
        """A period that is also a multiple of `modulus`, and the phases in it."""
        period = math.lcm(self.period, modulus)
        require(period <= _MAX_PERIOD, f"its frames repeat only after {period}, which is too long")
        return period, [t for t in range(period) if t % self.period in self.phases]

    def shifted(self, t: int) -> "Frames":
        phases = frozenset((phase + t) % self.period for phase in self.phases)
        return Frames(self.first + t, self.last + t, self.cap + t, self.period, phases)

    def rounded(self, modulus: int) -> "Frames":
        period, phases = self._unrolled(modulus)
        first = self.first - self.first % modulus
        found = Frames.of(first, self.last, self.cap, period, (t - t % modulus for t in phases))
        assert found
        return found

    def congruent(self, remainder: int, modulus: int) -> "Frames | None":
        period, phases = self._unrolled(modulus)
        kept = (t for t in phases if t % modulus == remainder)
        return Frames.of(self.first, self.last, self.cap, period, kept)

    def within(self, span: Span) -> "Frames | None":
        """Where only a longer utterance would have any, the first frame stays."""
        if span.first == math.inf:
            return None
        first, last = map(int, Span(self.first, self.last) & span)
        return Frames.of(first, last, self.cap, self.period, self.phases)

    def __or__(self, other: "Frames | None") -> "Frames":
        """A set that holds both."""
        if not other:
            return self
        period, phases = self._unrolled(other.period)
        ends = min(self.first, other.first), max(self.last, other.last), max(self.cap, other.cap)
        found = Frames.of(*ends, period, phases + other._unrolled(period)[1])
        assert found
        return found

    def spans(self, other: "Frames") -> bool:
        return self.first <= other.first and self.last >= other.last and self.cap >= other.cap


class Times(NamedTuple):
    """The frame that each row reads. The rows that matter read within `frames`."""

    frames: Frames
    tensor: Value
    in_order: bool = False
    """The tensor is just the list of `frames`."""
    loose: bool = False
    """Rows that do not matter may read anywhere."""

    def shifted(self, t: int) -> "Times":
        return self._replace(frames=self.frames.shifted(t), tensor=self.tensor + t)

    def rounded(self, modulus: int) -> "Times":
        if modulus == 1:
            return self
        tensor = self.tensor - self.tensor % modulus
        return Times(self.frames.rounded(modulus), tensor, loose=self.loose)


def as_mask(flags: Value) -> Value:
    return reshape(flags, 1, -1, 1)


def _offsets(frames: Frames) -> list[int]:
    return sorted((phase - frames.first) % frames.period for phase in frames.phases)


def place(frames: Frames, t: Value) -> Value:
    """How many frames come before `t`, if the pattern went on for ever."""
    since, period, offsets = t - frames.first, frames.period, _offsets(frames)
    if period == 1:
        return since
    rest = since % period
    ranks = ints(np.searchsorted(offsets, np.arange(period)))
    return (since - rest) / period * len(offsets) + op("Gather", ranks, rest)


class Clock:
    """Lists frames for an utterance of the length that the graph is given."""

    def __init__(self, end: Value) -> None:
        self._end = end
        self._counts: dict[Frames, Value] = {}
        self._lists: dict[Frames, Value] = {}

    def _last(self, frames: Frames) -> Value:
        last = self._end + frames.last
        return last if frames.cap == math.inf else op("Min", last, frames.cap)

    def count(self, frames: Frames) -> Value:
        if frames not in self._counts:
            self._counts[frames] = place(frames, self._last(frames) + 1)
        return self._counts[frames]

    def times(self, frames: Frames) -> Times:
        if frames not in self._lists:
            self._lists[frames] = self._list(frames)
        return Times(frames, self._lists[frames], in_order=True)

    def _list(self, frames: Frames) -> Value:
        if frames.is_single:
            return ints([frames.first])
        if (each := len(frames.phases)) == 1:
            return arange(frames.first, self._last(frames) + 1, frames.period)
        numbers = arange(0, self.count(frames))
        offsets = op("Gather", ints(_offsets(frames)), numbers % each)
        return numbers / each * frames.period + offsets + frames.first

    def inside(self, frames: Frames, times: Times) -> Value | None:
        """A mask of the rows that read between the ends of `frames`, or None if all must."""
        if frames.spans(times.frames):
            return None
        after = op("GreaterOrEqual", times.tensor, frames.first)
        return as_mask(op("And", after, op("LessOrEqual", times.tensor, self._last(frames))))
