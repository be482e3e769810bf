"""A traced formula as one loop over its arrays.

An operand is a number, or an array of up to three axes with any strides but the last. Along a
row it either runs contiguously or stays the same. The code is compiled for each pattern of these.
"""

import enum
import functools
import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pykaldi_nnet.matrix.device import Array, zeros
from pykaldi_nnet.matrix.native import elementary, machine, pool
from pykaldi_nnet.matrix.native.builder import Function, Value
from pykaldi_nnet.matrix.tracing import Reduction, Term, Trace, needed, result_shape

_MIN_COLUMNS = 8
_WORK_FOR_A_CORE = 1 << 19  # elements times `cost`: about 20 microseconds


def _truth(relation: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: a.compare(relation, b).choose(a.like(1), 0)


def _extreme(bound: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: b.compare("uno", 0).choose(b, bound(a, b))  # either one's NaN stays


_CODE: dict[Any, Callable[..., Value]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: lambda x: x.code.emit(x.type, f"fneg {x}"),
    np.positive: lambda x: x,
    np.absolute: lambda x: x.code.intrinsic(x.type, "fabs.{}", x),
    np.sqrt: lambda x: x.code.intrinsic(x.type, "sqrt.{}", x),
    np.exp: elementary.exp,
    np.log: elementary.log,
    np.tanh: elementary.tanh,
    np.sign: lambda x: x.compare("ogt", 0).choose(1, x.compare("olt", 0).choose(-1, x)),
    np.maximum: _extreme(Value.at_least),
    np.minimum: _extreme(Value.at_most),
    np.greater: _truth("ogt"),
    np.greater_equal: _truth("oge"),
    np.less: _truth("olt"),
    np.less_equal: _truth("ole"),
    np.equal: _truth("oeq"),
    np.not_equal: _truth("une"),
}
# For each reduction along a row: how it starts, and how it takes in a value.
_FOLDS = {Reduction.ROW_SUM: (0.0, np.add), Reduction.ROW_MAX: (-math.inf, np.maximum)}


def _slow_steps(trace: Trace) -> int:
    return sum(term.function in (np.exp, np.log, np.tanh) for term in trace.steps)


class _Along(enum.Enum):
    """What an operand does along a row."""

    NUMBER = enum.auto()
    STAYS = enum.auto()
    RUNS = enum.auto()


class _Writer:
    """The frame is: first row, stop, share; rows in a slab, columns; each operand's slab stride
    and row stride; then each operand's value, or the `id` of its array."""

    def __init__(self, trace: Trace, pattern: tuple[_Along, ...]) -> None:
        registers = 2 if _slow_steps(trace) or trace.row_reductions() else 1  # to hide latency
        self.trace, self.code = trace, Function(registers * machine.host().lanes)
        word = self.code.take("ptr")[0].words()
        start, stop, share, height, self.columns = (word() for _ in range(5))
        strides = [(word(), word()) for _ in pattern]
        bases = [
            word("float").splat() if kind is _Along.NUMBER else word("ptr").data()
            for kind in pattern
        ]
        with self.code.loop(start, stop) as (row, _):
            slab = row / height
            within = row - slab * height
            places = [
                base if kind is _Along.NUMBER else base.at(slab * far + within * near, "i8")
                for kind, base, (far, near) in zip(pattern, bases, strides, strict=True)
            ]
            self.row(pattern, places, share)

    def row(self, pattern: Sequence[_Along], places: list[Value], share: Value) -> None:
        trace = self.trace
        self.running: dict[int, Value] = {}  # by the id of a term, as is `steady`
        self.steady: dict[int, Value] = {}
        for term, kind, place in zip(trace.arguments, pattern, places, strict=False):
            if kind is _Along.RUNS:
                self.running[id(term)] = place
            else:
                self.steady[id(term)] = (
                    place.load("float").splat() if kind is _Along.STAYS else place
                )
        for reductions in trace.row_reductions():
            self.reduce(reductions)
        stores = []
        for term, place in zip(trace.results, places[len(trace.arguments) :], strict=True):
            if term.reduces_rows:
                place.store(self.lane(self.steady[id(term)]))
            else:
                summed = term.function is Reduction.COLUMN_SUM
                stores.append((term, place.at(share * self.columns) if summed else place, summed))

        def store(column: Value, mask: Value | None, values: list[Value], _: Any) -> None:
            for value, (_, place, summed) in zip(values, stores, strict=True):
                target = place.at(column)
                target.store(target.load(value.type, mask) + value if summed else value, mask)

        if stores:
            self.sweep([term.terms[0] if summed else term for term, _, summed in stores], store)

    def lane(self, vector: Value) -> Value:
        return self.code.emit("float", f"extractelement {vector}, i32 0")

    def reduce(self, reductions: list[Term]) -> None:
        code, folds = self.code, [_FOLDS[term.function] for term in reductions]

        def take_in(_: Value, mask: Value | None, values: list[Value], totals: list[Value]) -> None:
            for n, (value, (start, fold)) in enumerate(zip(values, folds, strict=True)):
                totals[n] = _CODE[fold](
                    totals[n], value if mask is None else mask.choose(value, start)
                )

        starts = [code.constant(code.vector(), start) for start, _ in folds]
        totals = self.sweep([term.terms[0] for term in reductions], take_in, starts)
        for term, total, (_, fold) in zip(reductions, totals, folds, strict=True):
            for bit in range(code.lanes.bit_length() - 1):
                order = (lane ^ 1 << bit for lane in range(code.lanes))
                total = _CODE[fold](total, code.shuffle(total, total, order))
            self.steady[id(term)] = total

    def evaluate(self, term: Term, known: dict[int, Value]) -> Value:
        constant = functools.partial(self.code.constant, self.code.vector())
        operands = (known[id(x)] if isinstance(x, Term) else constant(x) for x in term.operands)
        return _CODE[term.function](*operands)

    def sweep(
        self, targets: list[Term], use: Callable[..., None], carried: Sequence[Value] = ()
    ) -> Sequence[Value]:
        """Pass along the row, giving `use` the column, mask, targets and what it carries."""
        code, varying = self.code, []
        for term in needed(targets, self.steady):
            if term.terms and all(id(operand) in self.steady for operand in term.terms):
                self.steady[id(term)] = self.evaluate(term, self.steady)
            else:
                varying.append(term)
        final = list(carried)
        for column, mask, current in code.vectors(self.columns, final):
            known = dict(self.steady)
            for term in varying:
                if place := self.running.get(id(term)):
                    known[id(term)] = place.at(column).load(code.vector(), mask)
                else:
                    known[id(term)] = self.evaluate(term, known)
            use(column, mask, [known[id(term)] for term in targets], current)
        return final


class _Plan(NamedTuple):
    """What follows from the operands' shapes and strides."""

    function: int
    rows: int
    most_cores: int
    layout: bytes
    pack: Callable[..., bytes]
    whole: bytes


_share = struct.Struct("3q").pack
Layout = tuple[tuple[int, ...], tuple[int, ...], Any]  # shape, strides and type


def _strides(layout: Layout, shape: tuple[int, ...]) -> list[int] | None:
    """Of the array when it is broadcast to `shape`, with three axes; None if it does not suit."""
    own, strides, kind = layout
    pairs = list(zip(own[::-1], shape[::-1], strict=False))
    if kind != np.float32 or len(own) > len(shape) or any(a not in (1, b) for a, b in pairs):
        return None
    steps = [0] * (3 - len(own)) + [step * (n > 1) for n, step in zip(own, strides, strict=True)]
    return steps if steps[2] in (0, 4) else None


class NativeFormula:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._sums = [
            number
            for number, term in enumerate(trace.results, len(trace.arguments))
            if term.function is Reduction.COLUMN_SUM
        ]
        self._compiled = machine.once(lambda pattern: _Writer(trace, pattern).code.compile())
        self._plan = functools.lru_cache(64)(self._make_plan)

    def _make_plan(self, layouts: tuple[Layout | None, ...]) -> _Plan | None:
        trace, shape = self._trace, layouts[0][0]  # type: ignore[index]
        functions = {term.function for term in trace.steps}
        axes = (2,) if functions & set(Reduction) else (1, 2, 3)
        if len(shape) not in axes or shape[-1] < _MIN_COLUMNS or np.power in functions:
            return None
        pattern, strides = [], []
        for layout in layouts:
            if not (steps := _strides(layout, shape) if layout else [0, 0, 0]):
                return None
            pattern.append(_Along.RUNS if steps[2] else _Along.STAYS if layout else _Along.NUMBER)
            strides += steps[:2]
        for number, term in enumerate(trace.results, len(trace.arguments)):
            fits = (layouts[number] or [()])[0] == result_shape(term, shape)
            if not (fits and (term.reduces_rows or pattern[number] is _Along.RUNS)):
                return None
        slabs, height, columns = (1, 1, *shape)[-3:]
        cost = 4 * pattern.count(_Along.RUNS) + 6 * _slow_steps(trace)
        return _Plan(
            self._compiled(tuple(pattern)),
            slabs * height,
            math.prod(shape) * cost // _WORK_FOR_A_CORE,
            struct.pack(f"{2 + len(strides)}q", height, columns, *strides),
            struct.Struct("".join("q" if layout else "f4x" for layout in layouts)).pack,
            _share(0, slabs * height, 0),
        )

    def run(self, arguments: Sequence[Any], results: Sequence[Array]) -> bool:
        """Returns False, having done nothing, if the operands do not suit."""
        operands, array = [*arguments, *results], np.ndarray
        plan = self._plan(
            tuple(
                [(x.shape, x.strides, x.dtype) if isinstance(x, array) else None for x in operands]
            )
        )
        if plan is None or not all([result.flags.writeable for result in results]):  # noqa: C419
            return False
        headers = [plan.whole]
        if plan.most_cores > 1:
            shares = pool.shares(plan.rows, min(pool.cores(), plan.most_cores))
            headers = [_share(*rows, number) for number, rows in enumerate(shares)]
        if self._sums:  # each core adds into rows of its own
            totals = [operands[number] for number in self._sums]
            partial = zeros(totals[0], len(totals), len(headers), len(totals[0]))
            for number, rows in zip(self._sums, partial, strict=True):
                operands[number] = rows
        frame = plan.layout + plan.pack(*[id(x) if isinstance(x, array) else x for x in operands])
        pool.run(plan.function, [header + frame for header in headers], operands)
        if self._sums:
            pool.this_thread.calls = None
            for total, values in zip(totals, partial.sum(axis=1), strict=True):
                total[...] = values
        return True
