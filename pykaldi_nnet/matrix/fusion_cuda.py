"""A traced formula as CUDA kernels: one, and another before it for each pass along the rows."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pykaldi_nnet.matrix.device import Array, empty
from pykaldi_nnet.matrix.tracing import Reduction, Term, Trace, needed

# Unlike CUDA's own, these let a NaN through, as numpy does.
CUDA_PREAMBLE = """
template <class T> __device__ T upper(T a, T b) { return a > b || a != a ? a : b; }
template <class T> __device__ T lower(T a, T b) { return a < b || a != a ? a : b; }
template <class T> __device__ T sign_of(T a) { return a > 0 ? T(1) : a < 0 ? T(-1) : a; }
"""
_CUDA: dict[Any, str] = {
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
}


class Pass:
    """Computes `targets` from the `known` terms. A reduction is of a temporary array."""

    def __init__(self, name: str, known: list[Term], targets: list[Term]) -> None:
        self.name, self.known, self.targets = name, known, targets

    def source(self) -> tuple[str, str, str]:
        """The inputs, outputs and body of its `cupy.ElementwiseKernel`."""
        names = {id(term): f"in{number}" for number, term in enumerate(self.known)}
        inputs = list(names.values())
        outputs = [f"out{number}" for number in range(len(self.targets))]
        stored = [t.operands[0] if isinstance(t.function, Reduction) else t for t in self.targets]

        def spelled(operand: Any) -> str:
            if isinstance(operand, Term):
                return names[id(operand)]
            assert math.isfinite(operand)
            return f"T({float(operand)!r})"

        body = []
        for number, term in enumerate(needed(stored, set(names))):
            body.append(
                f"T t{number} = {_CUDA[term.function].format(*map(spelled, term.operands))};"
            )
            names[id(term)] = f"t{number}"
        # Results are stored last, because one may share memory with an argument.
        body += [f"T held{n} = {spelled(term)};" for n, term in enumerate(stored)]
        body += [f"{output} = held{n};" for n, output in enumerate(outputs)]
        return "T " + ", T ".join(inputs), "T " + ", T ".join(outputs), "\n".join(body)

    @functools.cached_property
    def _kernel(self) -> Any:
        import cupy

        return cupy.ElementwiseKernel(*self.source(), self.name, preamble=CUDA_PREAMBLE)

    def run(self, values: dict[int, Any], like: Array, results: dict[int, Array]) -> None:
        """Add the targets to `values`; those that are in `results` are stored there."""
        arrays = [
            empty(like, *like.shape) if isinstance(t.function, Reduction) else results[id(t)]
            for t in self.targets
        ]
        self._kernel(*(values[id(term)] for term in self.known), *arrays)
        for term, array in zip(self.targets, arrays, strict=True):
            if isinstance(term.function, Reduction):
                method, axis = term.function.value
                values[id(term)] = getattr(array, method)(axis=axis, keepdims=bool(axis))


class CudaFormula:
    def __init__(self, name: str, trace: Trace) -> None:
        self._trace, known = trace, trace.arguments
        self.passes: list[Pass] = []
        last = [term for term in trace.results if not term.reduces_rows]
        for targets in filter(None, [*trace.row_reductions(), last]):
            self.passes.append(Pass(f"fused_{name.strip('_')}_{len(self.passes)}", known, targets))
            known = known + targets

    def run(self, arguments: Sequence[Any], results: Sequence[Array]) -> None:
        real, trace = results[0].dtype.type, self._trace
        given = (real(x) if np.isscalar(x) else x for x in arguments)
        values = dict(zip(map(id, trace.arguments), given, strict=True))
        places = dict(zip(map(id, trace.results), results, strict=True))
        for each in self.passes:
            each.run(values, arguments[0], places)
        for term, result in zip(trace.results, results, strict=True):
            if isinstance(term.function, Reduction):
                result[...] = values[id(term)]
