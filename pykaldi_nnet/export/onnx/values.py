"""Expressions of ONNX operators. Only those that the output depends on are written.

Rows of data have the axes (batch, frame, column), and masks (1, frame, 1). A value that is the
same at all frames is not `timed`, and has a single frame, which broadcasts.
"""

import itertools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from pykaldi_nnet.export.onnx.loops import Loop

_RESULT_TYPES = {"Shape": np.int64} | dict.fromkeys(
    ["Equal", "Greater", "GreaterOrEqual", "LessOrEqual"], np.bool_
)
_serials = itertools.count()


@dataclass(eq=False, repr=False)
class Value:
    kind: str
    """An operator, or one of Input, Constant, and the Step, State and Steps of `loops`."""
    inputs: list["Value"]
    dtype: Any
    dim: int
    """The number of columns, for rows of data."""
    timed: bool = False
    loop: "Loop | None" = None
    """The loop at each step of which it is computed."""
    attributes: dict[str, Any] = field(default_factory=dict)
    blocks: tuple["Value", ...] = ()
    """The values that it puts side by side, if it is made so."""
    label: str = ""
    serial: int = field(default_factory=lambda: next(_serials))

    def __add__(self, other: Any) -> "Value":
        return self if _is_all(other, 0) else op("Add", self, other)

    def __sub__(self, other: Any) -> "Value":
        return self if _is_all(other, 0) else op("Sub", self, other)

    def __mul__(self, other: Any) -> "Value":
        return self if _is_all(other, 1) else op("Mul", self, other)

    def __truediv__(self, other: Any) -> "Value":
        """Integers round towards zero."""
        return self if _is_all(other, 1) else op("Div", self, other)

    def __mod__(self, modulus: int) -> "Value":
        return op("Mod", self, modulus)


def _is_all(operand: Any, number: int) -> bool:
    return not isinstance(operand, Value) and bool(np.all(operand == number))


def constant(values: Any, dtype: Any = np.float32) -> Value:
    array = np.asarray(values, dtype)
    return Value("Constant", [], dtype, 1, attributes={"value": array})


def ints(values: Any) -> Value:
    return constant(values, np.int64)


def graph_input(name: str, *shape: int | str) -> Value:
    """An input of (batch, frames, dim), or of (batch, dim)."""
    attributes = {"name": name, "shape": shape}
    return Value("Input", [], np.float32, int(shape[-1]), len(shape) == 3, None, attributes)


def op(
    kind: str, *operands: Any, dim: int = 0, timed: bool | None = None, **attributes: Any
) -> Value:
    """Apply an operator. Numbers and arrays become constants of the first value's type.

    It runs inside a loop only if an operand is computed there, so whatever does not depend on a
    recurrence is computed for all frames at once.
    """
    values = [x for x in operands[kind == "Where" :] if isinstance(x, Value)]
    dtype = values[0].dtype
    inputs = [x if isinstance(x, Value) else constant(x, dtype) for x in operands]
    if loop := next((x.loop for x in inputs if x.loop), None):
        inputs = [loop.step(x) if x.timed else x for x in inputs]
    return Value(
        kind,
        inputs,
        attributes.get("to", _RESULT_TYPES.get(kind, dtype)),
        dim or max(x.dim for x in values),
        any(x.timed for x in inputs) if timed is None else timed,
        loop,
        attributes,
    )


def clip(x: Value, low: Any, high: Any) -> Value:
    return op("Min", op("Max", x, low), high)


def size(x: Value, axis: int) -> Value:
    """As a scalar."""
    return op("Gather", op("Shape", x, timed=False), ints(axis))


def arange(start: Any, stop: Value, step: int = 1) -> Value:
    """Numbers that stand for frames."""
    return op("Range", start, stop, step, timed=True)
