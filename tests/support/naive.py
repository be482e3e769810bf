"""What a network means, worked out one index at a time in float64: the compiler's reference.

case = random_case(seed)
assert_agrees(case.nnet, case.request, computation)
"""

import sys

import numpy as np

from pykaldi_nnet.nnet3 import descriptors as d
from pykaldi_nnet.nnet3.compiler.trial import in_float64, zero_gradient
from pykaldi_nnet.nnet3.component import Call, Property
from pykaldi_nnet.nnet3.execution.executor import Executor
from pykaldi_nnet.nnet3.network import ComponentNode, DescriptorNode, DimRangeNode
from tests.support.data import randn

sys.setrecursionlimit(max(sys.getrecursionlimit(), 20000))


class Row:
    """A vector, its derivative, and the function that passes the derivative on."""

    def __init__(self, value, backward=None):
        self.value, self.deriv, self.backward = value, np.zeros_like(value), backward


class Naive:
    """`inputs` maps each input's name to its indexes and their rows."""

    def __init__(self, nnet, inputs):
        self.nnet, self.gradient = nnet, zero_gradient(nnet)
        self.tape = []
        self.rows = {
            (nnet.node_index(name), *index): Row(row)
            for name, (indexes, matrix) in inputs.items()
            for index, row in zip(indexes.tolist(), matrix, strict=True)
        }

    def at(self, node, n, t, x):
        """The node's row, or None if it cannot be computed."""
        if (node, n, t, x) not in self.rows:
            self.rows[node, n, t, x] = self._compute(node, n, t, x)
        return self.rows[node, n, t, x]

    def backward(self):
        for row in reversed(self.tape):
            row.backward(row.deriv)

    def _made(self, value, backward):
        self.tape.append(Row(value, backward))
        return self.tape[-1]

    def _placed(self, dim, pieces, constant=0.0):
        """The sum of (row, scale, columns of the row, columns of the result) pieces."""
        value = np.full(dim, constant, np.float64)
        for row, scale, taken, put in pieces:
            value[put] += scale * row.value[taken]

        def backward(deriv):
            for row, scale, taken, put in pieces:
                row.deriv[taken] += scale * deriv[put]

        return self._made(value, backward)

    def _sum(self, rows, scale=1.0):
        if None in rows:
            return None
        return self._placed(len(rows[0].value), [(row, scale, ..., ...) for row in rows])

    def _append(self, rows):
        """`rows` is lazy: a recurrence is not followed once a required part is missing."""
        pieces, dim = [], 0
        for row in rows:
            if row is None:
                return None
            pieces.append((row, 1.0, ..., slice(dim, dim := dim + len(row.value))))
        return self._placed(dim, pieces)

    def _term(self, term, n, t, x):
        match term:
            case d.Source(node, scale):
                return self._sum([self.at(node, n, t, x)], scale)
            case d.Offset(source, dt, dx):
                return self._term(source, n, t + dt, x + dx)
            case d.Round(source, modulus):
                return self._term(source, n, t // modulus * modulus, x)
            case d.ReplaceIndex(source, variable, value):
                return self._term(source, n, *((value, x) if variable == "t" else (t, value)))
            case d.Switch(choices):
                return self._term(choices[t % len(choices)], n, t, x)
            case d.Const(value, dim):
                return self._placed(dim, [], value)
            case d.Sum(first, second):
                row = self._term(first, n, t, x)
                return row and self._sum([row, self._term(second, n, t, x)])
            case d.Failover(first, second):
                return self._term(first, n, t, x) or self._term(second, n, t, x)
            case d.IfDefined(source):
                dim = d.term_dim(source, self.nnet.node_dim)
                return self._term(source, n, t, x) or self._placed(dim, [])

    def _compute(self, number, n, t, x):
        match node := self.nnet.nodes[number]:
            case DescriptorNode():
                return self._append(self._term(part, n, t, x) for part in node.descriptor.parts)
            case DimRangeNode():
                row = self.at(node.source, n, t, x)
                columns = slice(node.offset, node.offset + node.dim)
                return row and self._placed(node.dim, [(row, 1.0, columns, ...)])
            case ComponentNode():
                pair = (each.components[node.component] for each in (self.nnet, self.gradient))
                return self._component(*pair, lambda dt: self.at(number - 1, n, t + dt, x))

    def _component(self, component, gradient, input_at):
        if component.type == "TdnnComponent":
            spliced = self._append(input_at(int(offset)) for offset in component.time_offsets)
            return spliced and self._affine(component, gradient, spliced)
        if component.type == "ConstantComponent":
            (value,), (change,) = component.parameters(), gradient.parameters()
            return self._made(value.copy(), change.__iadd__)
        assert component.properties & Property.SIMPLE, component.type
        return (row := input_at(0)) and self._simple(component, gradient, row)

    def _affine(self, component, gradient, row):
        def backward(deriv):
            row.deriv += deriv @ component.linear_params
            gradient.linear_params += np.outer(deriv, row.value)
            gradient.bias_params += deriv

        return self._made(component.linear_params @ row.value + component.bias_params, backward)

    def _simple(self, component, gradient, row):
        x, y, call = row.value[None], np.zeros((1, component.output_dim)), Call()
        component.forward(x, y, call)

        def backward(deriv):
            dx = np.zeros_like(x)
            update = gradient if component.properties & Property.UPDATABLE else None
            component.backward(x, y, deriv[None].copy(), dx, update, call)
            row.deriv += dx[0]

        return self._made(y[0], backward)


def random_matrices(nnet, ios, seed):
    """Float64 values, or derivatives, for each of a request's inputs or outputs."""
    shapes = {io.name: (len(io.indexes), nnet.node_dim(nnet.node_index(io.name))) for io in ios}
    return {
        name: randn(seed + i, *shape, dtype=np.float64)
        for i, (name, shape) in enumerate(shapes.items())
    }


def _with_gradients(results, nnet, gradient, request):
    """A component whose learning rate is zero may or may not get its gradient."""
    for name, component in nnet.updatable().items() if request.need_model_derivative else ():
        if component.learning_rate != 0:
            arrays = gradient.updatable()[name].parameters()
            results[f"gradient of {name}"] = np.concatenate([array.ravel() for array in arrays])
    return results


def naive_results(nnet, request):
    """The outputs, input derivatives and gradients that the request asks for, by name."""
    nnet = in_float64(nnet)
    values = random_matrices(nnet, request.inputs, 0)
    naive = Naive(nnet, {io.name: (io.indexes, values[io.name]) for io in request.inputs})

    def rows(io):
        return [naive.at(nnet.node_index(io.name), *index) for index in io.indexes.tolist()]

    results = {io.name: np.array([row.value for row in rows(io)]) for io in request.outputs}
    if not request.need_derivatives():
        return results
    derivs = random_matrices(nnet, request.outputs, 100)
    for io in request.outputs:
        for row, deriv in zip(rows(io), derivs[io.name], strict=True):
            row.deriv += deriv * io.has_deriv
    naive.backward()
    for io in request.inputs:
        if io.has_deriv:
            results[f"derivative of {io.name}"] = np.array([row.deriv for row in rows(io)])
    return _with_gradients(results, nnet, naive.gradient, request)


def computed_results(nnet, request, computation):
    """The same as `naive_results`, from running the computation."""
    nnet = in_float64(nnet)
    gradient = zero_gradient(nnet)
    computer = Executor(nnet, update=gradient, dtype=np.float64).start(computation)
    outputs = computer.run(random_matrices(nnet, request.inputs, 0))
    results = {name: array.copy() for name, array in outputs.items()}
    if not request.need_derivatives():
        return results
    derivs = random_matrices(nnet, request.outputs, 100)
    found = computer.run({io.name: derivs[io.name] * io.has_deriv for io in request.outputs})
    results |= {f"derivative of {name}": array.copy() for name, array in found.items()}
    return _with_gradients(results, nnet, gradient, request)


def assert_same_results(got, wanted):
    assert got.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(got[name], wanted[name], rtol=1e-6, atol=1e-9, err_msg=name)


def assert_agrees(nnet, request, computation):
    assert_same_results(computed_results(nnet, request, computation), naive_results(nnet, request))
