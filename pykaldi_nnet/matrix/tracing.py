"""What a formula does, found by calling it with terms that stand for its arrays."""

import enum
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

UFUNCS = frozenset({
    np.add, np.subtract, np.multiply, np.divide, np.negative, np.positive, np.power, np.absolute,
    np.sqrt, np.exp, np.log, np.tanh, np.sign, np.maximum, np.minimum,
    np.greater, np.greater_equal, np.less, np.less_equal, np.equal, np.not_equal,
})  # fmt: skip


class Reduction(enum.Enum):
    """Each is an array's method, and its axis."""

    COLUMN_SUM = "sum", 0
    ROW_SUM = "sum", 1
    ROW_MAX = "max", 1


class Term(NDArrayOperatorsMixin):
    """An argument, or a ufunc or reduction of other terms and numbers."""

    def __init__(self, function: Any = None, *operands: Any) -> None:
        self.function, self.operands = function, operands
        self.terms = [operand for operand in operands if isinstance(operand, Term)]
        if any(term.function is Reduction.COLUMN_SUM for term in self.terms):
            raise TypeError("a fused formula can return a column sum, but not use it")
        self.passes: int = max((term.passes for term in self.terms), default=0) + self.reduces_rows
        """How many passes over a row must come before it is known."""

    @property
    def reduces_rows(self) -> bool:
        return self.function in (Reduction.ROW_SUM, Reduction.ROW_MAX)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc not in UFUNCS or method != "__call__" or options:
            return NotImplemented
        return Term(ufunc, *operands)

    def clip(self, low: Any, high: Any, out: None = None) -> "Term":
        return Term(np.minimum, Term(np.maximum, self, low), high)

    def _reduced(self, method: str, axis: int, keepdims: bool) -> "Term":
        if keepdims != bool(axis):
            raise TypeError("in a fused formula, keepdims goes with axis=1")
        return Term(Reduction((method, axis)), self)

    def sum(self, axis: int, keepdims: bool = False) -> "Term":
        return self._reduced("sum", axis, keepdims)

    def max(self, axis: int, keepdims: bool = False) -> "Term":
        return self._reduced("max", axis, keepdims)

    def __bool__(self) -> bool:
        raise TypeError("a fused formula cannot branch on its arguments")


def needed(targets: Iterable[Term], known: Collection[int] = ()) -> list[Term]:
    """The terms that lead to `targets`, each after its operands. `known` has ids of terms."""
    found: dict[int, Term] = {}

    def visit(term: Term) -> None:
        if id(term) not in found and id(term) not in known:
            for operand in term.terms:
                visit(operand)
            found[id(term)] = term

    for target in targets:
        visit(target)
    return list(found.values())


class Trace(NamedTuple):
    arguments: list[Term]
    steps: list[Term]
    results: list[Term]

    @classmethod
    def of(cls, formula: Callable[..., Any], count: int) -> "Trace":
        arguments = [Term() for _ in range(count)]
        returned = formula(*arguments)
        results = list(returned) if isinstance(returned, tuple) else [returned]
        return cls(arguments, needed(results, set(map(id, arguments))), results)

    def row_reductions(self) -> list[list[Term]]:
        """Those of each pass over a row. A last pass then gives the other results."""
        passes = range(1, max(term.passes for term in self.results) + 1)
        return [[t for t in self.steps if t.reduces_rows and t.passes == n] for n in passes]


def result_shape(result: Term, shape: tuple[int, ...]) -> tuple[int, ...]:
    if result.function is Reduction.COLUMN_SUM:
        return shape[1:]
    return (shape[0], 1) if result.reduces_rows else shape
