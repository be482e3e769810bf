"""Element-wise formulas, written once in plain numpy and run fast on either device.

    @fused
    def diff_tanh(y, dy):
        return dy * (1 - y * y)

    dx = diff_tanh(y, dy)        # or diff_tanh(y, dy, out=dy)

The formula is traced once into a list of steps. On the CPU the steps run as numpy ufuncs on
blocks that fit the cache, without temporaries of full size. On a GPU they become one kernel.

A formula may use arithmetic, comparisons (which give 0 or 1), the ufuncs of `_CUDA`, `np.clip`
and other formulas. It cannot branch on its arguments. These are arrays of one type, the first of
full size and the others broadcast to it, or numbers. A result may overwrite an argument that the
formula has finished with by the time it computes that result.
"""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pykaldi_nnet.matrix.blocks import BLOCK_ELEMENTS, for_row_blocks
from pykaldi_nnet.matrix.device import Array, empty, namespace

_SCRATCH_BLOCKS = 16

# Unlike CUDA's own, these let a NaN through, as numpy does.
CUDA_PREAMBLE = """
template <class T> __device__ T upper(T a, T b) { return a > b || a != a ? a : b; }
template <class T> __device__ T lower(T a, T b) { return a < b || a != a ? a : b; }
template <class T> __device__ T sign_of(T a) { return a > 0 ? T(1) : a < 0 ? T(-1) : a; }
"""
_CUDA: dict[Callable[..., Any], str] = {
    np.add: "{0} + {1}",
    np.subtract: "{0} - {1}",
    np.multiply: "{0} * {1}",
    np.divide: "{0} / {1}",
    np.negative: "-{0}",
    np.positive: "{0}",
    np.power: "pow({0}, {1})",
    np.absolute: "fabs({0})",
    np.sqrt: "sqrt({0})",
    np.exp: "exp({0})",
    np.log: "log({0})",
    np.tanh: "tanh({0})",
    np.sign: "sign_of({0})",
    np.maximum: "upper({0}, {1})",
    np.minimum: "lower({0}, {1})",
    np.greater: "{0} > {1}",
    np.greater_equal: "{0} >= {1}",
    np.less: "{0} < {1}",
    np.less_equal: "{0} <= {1}",
    np.equal: "{0} == {1}",
    np.not_equal: "{0} != {1}",
    np.ndarray.clip: "lower(upper({0}, {1}), {2})",
}


class _Term(NDArrayOperatorsMixin):
    """Stands for an array while a formula is traced. `number` is its place in `terms`."""

    def __init__(self, terms: list["_Term"], function: Any = None, *operands: Any) -> None:
        self.terms, self.function, self.operands = terms, function, operands
        self.number = len(terms)
        terms.append(self)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc not in _CUDA or method != "__call__" or options:
            return NotImplemented
        return _Term(self.terms, ufunc, *operands)

    def clip(self, low: Any, high: Any, out: None = None) -> "_Term":
        return _Term(self.terms, np.ndarray.clip, self, low, high)

    def __bool__(self) -> bool:
        raise TypeError("a fused formula cannot branch on its arguments")


class _Program(NamedTuple):
    """Steps over numbered slots: the arguments, the results, the constants, then scratch."""

    arguments: int
    results: int
    constants: list[float]
    scratch: int
    steps: list[tuple[Any, list[int], int]]


def _compile(formula: Callable[..., Any]) -> _Program:
    terms: list[_Term] = []
    arguments = [_Term(terms) for _ in range(formula.__code__.co_argcount)]
    returned = formula(*arguments)
    slots = {term.number: term.number for term in arguments}
    results = returned if isinstance(returned, tuple) else (returned,)
    for place, term in enumerate(results, len(arguments)):
        slots[(+term if term.number in slots else term).number] = place

    last_use: dict[int, int] = {}
    needed: list[_Term] = []
    for term in reversed(terms[len(arguments) :]):
        if term.number in slots or term.number in last_use:
            needed.insert(0, term)
            for operand in term.operands:
                if isinstance(operand, _Term):
                    last_use.setdefault(operand.number, term.number)

    constants = [x for term in needed for x in term.operands if not isinstance(x, _Term)]
    next_constant = iter(range(len(arguments) + len(results), 1 << 30))
    first_scratch = end = len(arguments) + len(results) + len(constants)
    steps, free = [], []
    for term in needed:
        sources = [
            slots[x.number] if isinstance(x, _Term) else next(next_constant) for x in term.operands
        ]
        finished = {slots[number] for number, user in last_use.items() if user == term.number}
        free += sorted(slot for slot in finished if slot >= first_scratch)
        if term.number not in slots:
            slots[term.number] = free.pop() if free else (end := end + 1) - 1
        steps.append((term.function, sources, slots[term.number]))
    return _Program(len(arguments), len(results), constants, end - first_scratch, steps)


class Kernel:
    """A fused formula. `formula` is the plain function, which tests use as the reference."""

    def __init__(self, formula: Callable[..., Any]) -> None:
        self.formula = formula
        self.__doc__ = formula.__doc__

    @functools.cached_property
    def _program(self) -> _Program:
        return _compile(self.formula)

    def __call__(self, *arguments: Any, out: Array | None = None) -> Array:
        """The result of a formula that has one."""
        if isinstance(arguments[0], _Term):
            return self.formula(*arguments)  # type: ignore[no-any-return]
        (result,) = self.results(*arguments, out=None if out is None else (out,))
        return result

    def results(self, *arguments: Any, out: tuple[Array, ...] | None = None) -> tuple[Array, ...]:
        """The results of a formula that returns a tuple."""
        first = arguments[0]
        program, xp = self._program, namespace(first)
        if len(arguments) != program.arguments:
            raise TypeError(f"{self.formula.__name__} takes {program.arguments} arguments")
        results = out or tuple(empty(first, *first.shape) for _ in range(program.results))
        if xp is np:
            self._run_blocks([*arguments, *results], results[0])
        else:
            real = results[0].dtype.type
            self._gpu_kernel(*(real(x) if np.isscalar(x) else x for x in arguments), *results)
        return results

    def _run_blocks(self, operands: list[Any], result: Array) -> None:
        def run(block: list[Any]) -> None:
            spare = _workspace(self, block[-1].shape, result.dtype, threading.get_ident())
            _run(self._program.steps, block + spare)

        if result.size <= BLOCK_ELEMENTS:
            run(operands)
            return
        cuts = [(x, np.ndim(x) == result.ndim and len(x) > 1) for x in operands]
        for_row_blocks(result, lambda rows: run([x[rows] if tall else x for x, tall in cuts]))

    def cuda_source(self) -> tuple[str, str, str]:
        """The inputs, outputs and body of the equivalent `cupy.ElementwiseKernel`."""
        arguments, results, constants, scratch, steps = self._program
        inputs = [f"in{number}" for number in range(arguments)]
        outputs = [f"out{number}" for number in range(results)]
        # Results are stored last, because one may share memory with an argument.
        held = [f"result{number}" for number in range(results)]
        spare = [f"spare{number}" for number in range(scratch)]
        assert all(map(math.isfinite, constants))
        names = [*inputs, *held, *(f"T({float(value)!r})" for value in constants), *spare]
        body = [f"T {', '.join(held + spare)};"]
        for function, sources, target in steps:
            body.append(
                f"{names[target]} = {_CUDA[function].format(*(names[s] for s in sources))};"
            )
        body += [f"{output} = {value};" for output, value in zip(outputs, held, strict=True)]
        return "T " + ", T ".join(inputs), "T " + ", T ".join(outputs), "\n".join(body)

    @functools.cached_property
    def _gpu_kernel(self) -> Any:
        import cupy

        name = f"fused_{self.formula.__name__.strip('_')}"
        return cupy.ElementwiseKernel(*self.cuda_source(), name, preamble=CUDA_PREAMBLE)


@functools.cache
def _scratch(dtype: np.dtype[Any], thread: int) -> Array:
    """Room for the blocks of any kernel. All share it, so it stays in the cache."""
    return empty(np.empty(0, dtype), _SCRATCH_BLOCKS * BLOCK_ELEMENTS)


@functools.lru_cache(maxsize=256)
def _workspace(
    kernel: Kernel, shape: tuple[int, ...], dtype: np.dtype[Any], thread: int
) -> list[Array]:
    """A program's last slots: its constants (as arrays, which numpy takes faster) and scratch."""
    _, _, constants, count, _ = kernel._program
    size, shared = math.prod(shape), _scratch(dtype, thread)
    pitch = -(-size // 16) * 16  # whole cache lines
    room = shared if count * pitch <= len(shared) else empty(shared, count * pitch)
    blocks = [room[n * pitch :][:size].reshape(shape) for n in range(count)]
    return [np.array(value, dtype) for value in constants] + blocks


def _run(steps: list[tuple[Any, list[int], int]], slots: list[Any]) -> None:
    for function, sources, target in steps:
        if len(sources) == 2:
            function(slots[sources[0]], slots[sources[1]], out=slots[target])
        elif len(sources) == 1:
            function(slots[sources[0]], out=slots[target])
        else:
            function(*[slots[source] for source in sources], out=slots[target])


fused = Kernel


# Unlike the operators, these give aligned results and use two cores on large matrices.


@fused
def add(a: Any, b: Any) -> Any:
    return a + b


@fused
def multiply(a: Any, b: Any) -> Any:
    return a * b
