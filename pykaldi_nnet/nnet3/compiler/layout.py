"""Which steps need derivatives, and the matrices that hold each step's value and derivative."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from pykaldi_nnet.nnet3.compiler.reads import SEVERAL, Read
from pykaldi_nnet.nnet3.compiler.steps import Step
from pykaldi_nnet.nnet3.component import Property
from pykaldi_nnet.nnet3.computation import DebugInfo, Matrix, Submatrix
from pykaldi_nnet.nnet3.descriptors import term_dim
from pykaldi_nnet.nnet3.network import ComponentNode, DescriptorNode, DimRangeNode, Nnet


def derivatives_needed(nnet: Nnet, steps: Sequence[Step], of_model: bool) -> list[bool]:
    """A step needs one if the request says so, if it learns, or if one that it reads needs one."""
    learners = {id(c) for c in nnet.updatable().values() if of_model and c.learning_rate != 0}
    needed = np.zeros(len(steps), bool)
    if not learners and not any(step.has_deriv for step in steps):
        return [False] * len(steps)

    def passes_on(read: Read) -> bool:
        return bool(needed[read.steps].any() if read.step == SEVERAL else needed[read.step])

    for number, step in enumerate(steps):
        if isinstance(nnet.nodes[step.node], ComponentNode):
            needed[number] = needed[number - 1] or id(nnet.component_of(step.node)) in learners
        else:
            needed[number] = step.has_deriv or any(passes_on(r) for p in step.reads for r in p)
    return list(needed.tolist())


class Layout:
    """`values[step]` and `derivs[step]` are whole submatrices, or 0 where there is none.

    Matrix m is submatrix m. Parts of matrices get the numbers after those, as they are asked for.
    """

    def __init__(self, nnet: Nnet, steps: Sequence[Step], need_deriv: Sequence[bool]) -> None:
        self._nnet, self._steps = nnet, steps
        self.matrices = [Matrix(0, 0)]
        self.values, self.derivs = [0] * len(steps), [0] * len(steps)
        nodes = {step.node for step in steps}
        shapes = {node: (nnet.node_dim(node), self._is_contiguous(node)) for node in nodes}
        for number, step in enumerate(steps):
            if len(step.keys):
                for holders in (self.values, self.derivs)[: 1 + need_deriv[number]]:
                    holders[number] = len(self.matrices)
                    self.matrices.append(Matrix(len(step.keys), *shapes[step.node]))
        self.submatrices = [Submatrix(n, 0, m.rows, 0, m.cols) for n, m in enumerate(self.matrices)]
        self._columns: dict[tuple[int, int, int], int] = {}
        self._parts = {node: self._part_columns(node) for node in nodes}

    def _is_contiguous(self, node: int) -> bool:
        for owner, need in (
            (node, Property.OUTPUT_CONTIGUOUS),
            (node + 1, Property.INPUT_CONTIGUOUS),
        ):
            if owner < len(self._nnet.nodes) and isinstance(self._nnet.nodes[owner], ComponentNode):
                return bool(self._nnet.component_of(owner).properties & need)
        return False

    def _part_columns(self, number: int) -> list[tuple[int, int]]:
        if not isinstance(node := self._nnet.nodes[number], DescriptorNode):
            return []
        dims = [term_dim(part, self._nnet.node_dim) for part in node.descriptor.parts]
        return list(zip(accumulate(dims, initial=0), dims, strict=False))

    def _column_range(self, matrix: int, offset: int, cols: int) -> int:
        if not matrix or cols == self.matrices[matrix].cols:
            return matrix
        number = self._columns.setdefault((matrix, offset, cols), len(self.submatrices))
        if number == len(self.submatrices):
            self.submatrices.append(Submatrix(matrix, 0, self.matrices[matrix].rows, offset, cols))
        return number

    def parts(self, matrix: int, node: int) -> list[int]:
        """The submatrix of each part of a descriptor."""
        return [self._column_range(matrix, *columns) for columns in self._parts[node]]

    def _as_node(self, matrix: int, number: int) -> int:
        if isinstance(node := self._nnet.nodes[number], DimRangeNode):
            return self._column_range(matrix, node.offset, node.dim)
        return matrix

    def value_of(self, step: int, node: int) -> int:
        """The step's value, seen as `node`: its own node, or a dim-range node of that."""
        return self._as_node(self.values[step], node)

    def deriv_of(self, step: int, node: int) -> int:
        return self._as_node(self.derivs[step], node)

    def debug_info(self) -> tuple[DebugInfo, ...]:
        info = [DebugInfo()]
        for step, value, deriv in zip(self._steps, self.values, self.derivs, strict=True):
            nodes = np.full(len(step.keys), step.node, np.int32)
            info += [DebugInfo(m == deriv, nodes, step.indexes) for m in (value, deriv) if m]
        return tuple(info)
