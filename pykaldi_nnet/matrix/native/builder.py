"""Writing a function in LLVM's language with Python's operators.

One that Python calls takes a pointer to a frame of 8-byte words, which `struct.pack` fills. The
text is written directly, since importing and running `llvmlite.ir` takes longer than compiling.
"""

import contextlib
import itertools
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from pykaldi_nnet.matrix.native import machine

_DATA = object.__basicsize__  # where numpy's C interface puts the address of an array's data
_INTEGER = {"add": "add", "sub": "sub", "mul": "mul", "div": "sdiv"}


@dataclass(slots=True)
class Value:
    """An integer, a pointer, or a vector of floats, integers or truths."""

    code: "Function"
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def real(self) -> bool:
        return "float" in self.type

    def like(self, other: Any) -> "Value":
        return other if isinstance(other, Value) else self.code.constant(self.type, other)

    def operate(self, instruction: str, other: Any) -> "Value":
        return self.code.emit(self.type, f"{instruction} {self}, {self.like(other).name}")

    def _arithmetic(self, name: str, other: Any) -> "Value":
        return self.operate(f"f{name} contract" if self.real else _INTEGER[name], other)

    def __add__(self, other: Any) -> "Value":
        return self._arithmetic("add", other)

    def __sub__(self, other: Any) -> "Value":
        return self._arithmetic("sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self._arithmetic("div", other)

    def over(self, other: Any) -> "Value":
        """Division of integers, rounded up."""
        return self._arithmetic("add", other - 1)._arithmetic("div", other)

    __radd__, __rmul__ = __add__, __mul__

    def compare(self, relation: str, other: Any) -> "Value":
        """With one of the relations of LLVM's `fcmp` or `icmp`."""
        kind = self.code.vector("i1") if self.type.startswith("<") else "i1"
        instruction = "fcmp" if self.real else "icmp"
        return self.code.emit(kind, f"{instruction} {relation} {self}, {self.like(other).name}")

    def choose(self, yes: Any, no: Any) -> "Value":
        model: Value = yes if isinstance(yes, Value) else no
        return self.code.emit(model.type, f"select {self}, {model.like(yes)}, {model.like(no)}")

    def at_most(self, limit: Any) -> "Value":
        """A NaN stays."""
        return self.compare("ogt" if self.real else "sgt", limit).choose(limit, self)

    def at_least(self, limit: Any) -> "Value":
        return self.compare("olt" if self.real else "slt", limit).choose(limit, self)

    def cast(self, instruction: str, kind: str) -> "Value":
        return self.code.emit(kind, f"{instruction} {self} to {kind}")

    def splat(self) -> "Value":
        kind = self.code.vector(self.type)
        first = self.code.emit(kind, f"insertelement {kind} poison, {self}, i32 0")
        order = self.code.constant(self.code.vector("i32"), 0)
        return self.code.emit(kind, f"shufflevector {first}, {kind} poison, {order}")

    def at(self, offset: Any, unit: str = "float") -> "Value":
        index = offset if isinstance(offset, Value) else f"i64 {offset}"
        return self.code.emit("ptr", f"getelementptr {unit}, {self}, {index}")

    def load(self, kind: str, mask: "Value | None" = None) -> "Value":
        if mask is None:
            return self.code.emit(kind, f"load {kind}, {self}, align 1")
        zero = self.code.constant(kind, 0)
        return self.code.intrinsic(kind, "masked.load.{}.p0", self, "i32 1", mask, zero)

    def exists(self) -> "Value":
        return self.compare("ne", "null")

    def __call__(self, *arguments: "Value") -> None:
        self.code.call("void", self.name, *arguments)

    def words(self) -> Callable[..., "Value"]:
        """A function that loads the next word of this frame, by default as an integer."""
        places = itertools.count()
        return lambda kind="i64": self.at(next(places), "i64").load(kind)

    def data(self) -> "Value":
        """Where the elements are, given the `id` of a numpy array."""
        return self.at(_DATA, "i8").load("ptr")

    def watch(self) -> "Value":
        """Load a word that other threads change."""
        return self.code.emit("i64", f"load atomic i64, {self} seq_cst, align 8")

    def exchange(self, old: int, new: int) -> "Value":
        """Whether the word here was `old`; if so, it is now `new`."""
        pair = self.code.emit("{i64, i1}", f"cmpxchg {self}, i64 {old}, i64 {new} seq_cst seq_cst")
        return self.code.emit("i1", f"extractvalue {pair}, 1")

    def prefetch(self) -> None:
        """Into the second cache. Any address will do."""
        self.code.intrinsic("void", "prefetch.p0", self, "i32 0", "i32 2", "i32 1")

    def store(self, value: "Value", mask: "Value | None" = None) -> None:
        if mask is None:
            self.code.emit("void", f"store {value}, {self}, align 1")
        else:
            self.code.intrinsic("void", "masked.store.{}.p0", value, self, "i32 1", mask)


class Loop(NamedTuple):
    counter: Value
    carried: list[Value]
    """Replace these inside the loop; after it they hold the final values."""


class Function:
    """By default, a vector fills one register."""

    def __init__(self, lanes: int = 0) -> None:
        self.host = machine.host()
        self.lanes = lanes or self.host.lanes
        self._arguments: list[Value] = []
        self._lines, self._block = ["entry:"], "entry"
        self._declarations: set[str] = set()
        self._numbers = itertools.count()

    def take(self, *types: str) -> list[Value]:
        """Further arguments."""
        added = [Value(self, kind, f"%v{next(self._numbers)}") for kind in types]
        self._arguments += added
        return added

    def vector(self, kind: str = "float") -> str:
        return f"<{self.lanes} x {kind}>"

    def constant(self, kind: str, number: Any) -> Value:
        if "float" in kind:  # spelt as the bits of the equal double
            number = "0x" + struct.pack(">d", *struct.unpack("f", struct.pack("f", number))).hex()
        element = kind.split()[-1].rstrip(">")
        return Value(self, kind, f"{number}" if element == kind else f"splat ({element} {number})")

    def emit(self, kind: str, instruction: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self._lines.append(instruction if kind == "void" else f"{name} = {instruction}")
        return Value(self, kind, name)

    def call(self, kind: str, function: str, *arguments: Value | str) -> Value:
        return self.emit(kind, f"call {kind} {function}({', '.join(map(str, arguments))})")

    def intrinsic(self, kind: str, name: str, *arguments: Value | str) -> Value:
        """`{}` in the name stands for the type of a vector of floats."""
        name = "@llvm." + name.format(f"v{self.lanes}f32")
        kinds = (x.type if isinstance(x, Value) else x.split()[0] for x in arguments)
        self._declarations.add(f"declare {kind} {name}({', '.join(kinds)})")
        return self.call(kind, name, *arguments)

    def numbers(self, numbers: Iterable[int]) -> Value:
        return Value(self, self.vector("i32"), f"<{', '.join(f'i32 {n}' for n in numbers)}>")

    def first(self, count: Value) -> Value:
        """The mask of so many lanes."""
        bounded = count.at_most(self.lanes).cast("trunc", "i32")
        return bounded.splat().compare("sgt", self.numbers(range(self.lanes)))

    def shuffle(self, a: Value, b: Value, order: Iterable[int]) -> Value:
        return self.emit(a.type, f"shufflevector {a}, {b}, {self.numbers(order)}")

    def _begin(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    @contextlib.contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1, *carried: Value) -> Iterator[Loop]:
        """Over `range(start, stop, step)`, or for as long as a function `stop` of that holds."""
        number, before = next(self._numbers), self._block
        test, body, done = (f"{part}{number}" for part in ("test", "body", "done"))
        self._lines.append(f"br label %{test}")
        self._begin(test)
        first, initial = len(self._lines), [self.constant("i64", 0).like(start), *carried]
        index, *current = (self.emit(value.type, f"phi {value.type}") for value in initial)
        going = index.compare("slt", stop) if isinstance(stop, Value) else stop(index)
        self._lines.append(f"br {going}, label %{body}, label %{done}")
        self._begin(body)
        yield (loop := Loop(index, list(current)))
        for line, (old, new) in enumerate(zip(initial, [index + step, *loop.carried], strict=True)):
            self._lines[first + line] += f" [{old.name}, %{before}], [{new.name}, %{self._block}]"
        self._lines.append(f"br label %{test}")
        self._begin(done)
        loop.carried[:] = current

    def when(self, condition: Value) -> contextlib.AbstractContextManager[object]:
        return self.loop(0, condition.cast("zext", "i64"))

    def provided(self, condition: Value, value: Value, change: Callable[[Value], Value]) -> Value:
        """`change(value) if condition else value`."""
        with self.loop(0, condition.cast("zext", "i64"), 1, value) as (_, carried):
            carried[0] = change(carried[0])
        return carried[0]

    def vectors(
        self, count: Value, carried: list[Value] | None = None
    ) -> Iterator[tuple[Value, Value | None, list[Value]]]:
        """Loops along `count` elements: the offset, the mask if one is needed, and `carried`."""
        carried = [] if carried is None else carried
        whole = count.like(0) if self.host.masks else count.operate("and", -self.lanes)
        for start, stop, masked in [(0, whole, False), (whole, count, True)][self.host.masks :]:
            with self.loop(start, stop, self.lanes, *carried) as loop:
                yield (
                    loop.counter,
                    self.first(count - loop.counter) if masked else None,
                    loop.carried,
                )
            carried[:] = loop.carried

    def compile(self) -> int:
        """The address of the machine code."""
        traits = f'nounwind "min-legal-vector-width"="{32 * self.host.lanes}"'
        head = f"({', '.join(map(str, self._arguments))}) {traits} {{"
        body = "\n".join([head, *self._lines, "ret void", "}"])
        return machine.load("\n".join(self._declarations), body)
