"""Whether a computation makes sense for a network. Each refusal names the command or matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pykaldi_nnet.errors import NnetError, located, require
from pykaldi_nnet.nnet3.component import Precomputed, Property
from pykaldi_nnet.nnet3.computation import Command, Compression, Computation, Op, Submatrix
from pykaldi_nnet.nnet3.network import InputNode, Nnet, OutputNode
from pykaldi_nnet.nnet3.passes.analysis import (
    BACKPROPS,
    NEVER,
    Accesses,
    as_array,
    least,
)
from pykaldi_nnet.nnet3.passes.editing import TABLE_OPERAND, table_of
from pykaldi_nnet.nnet3.request import ComputationRequest


def check(computation: Computation, nnet: Nnet) -> None:
    """Raise NnetError unless the computation can run and reads only what it has written."""
    _check_tables(computation)
    operands = _Operands(computation, nnet)
    for position, command in enumerate(computation.commands):
        try:
            operands.check(position, command)
        except NnetError:
            with located(f"command c{position}, {command}"):
                raise
    require(not operands.memos, f"no backward command takes memo {min(operands.memos, default=0)}")
    accesses = Accesses.of(computation, nnet)
    _check_lifetimes(computation, accesses)
    _check_compression(accesses)
    cells = accesses.cells
    first_read = cells.first(
        cells.reads & (accesses.commands.ops[cells.position] != Op.COMPRESS_MATRIX)
    )
    for cell in np.flatnonzero((first_read < NEVER) & (first_read <= cells.first(cells.writes))):
        raise NnetError(
            f"command c{first_read[cell]} reads m{cells.matrix[cell]} before it is written"
        )


def check_serves(computation: Computation, request: ComputationRequest, nnet: Nnet) -> None:
    """Refuse a sound computation that exchanges other matrices than the request asks for."""
    found = {
        (c.op, nnet.nodes[c.node].name, computation.submatrices[c.arg1].rows)
        for c in computation.commands
        if c.op in (Op.ACCEPT_INPUT, Op.PROVIDE_OUTPUT)
    }
    values, derivatives = set(), set()
    for ios, forward, backward in [
        (request.inputs, Op.ACCEPT_INPUT, Op.PROVIDE_OUTPUT),
        (request.outputs, Op.PROVIDE_OUTPUT, Op.ACCEPT_INPUT),
    ]:
        values |= {(forward, io.name, len(io.indexes)) for io in ios if len(io.indexes)}
        derivatives |= {(backward, io.name, len(io.indexes)) for io in ios if io.has_deriv}
    for _, name, _ in sorted((found - derivatives) ^ values):
        raise NnetError(f"the computation and its request disagree about {name}")


def _refuse_any(kind: str, wrong: Any, fault: str) -> None:
    """Entry 0 is the placeholder."""
    if wrong[1:].any():
        raise NnetError(f"{kind}{wrong[1:].argmax() + 1} {fault}")


def _check_tables(computation: Computation) -> None:
    shapes, parts = as_array(computation.matrices, 3)[:, :2], as_array(computation.submatrices, 5)
    require(len(shapes) and len(parts) and not parts[0].any(), "the placeholder matrix is missing")
    _refuse_any("matrix m", (shapes < 1).any(axis=1), "is empty")
    _refuse_any("submatrix ", (parts[:, 0] < 1) | (parts[:, 0] >= len(shapes)), "has no matrix")
    corner, size = parts[:, [1, 3]], parts[:, [2, 4]]
    outside = (corner < 0) | (size < 1) | (corner + size > shapes[parts[:, 0]])
    _refuse_any("submatrix ", outside.any(axis=1), "is empty or lies outside its matrix")
    if described := [len(info.indexes) for info in computation.debug_info]:
        require(len(described) == len(shapes), "the debug info is not one entry for each matrix")
        _refuse_any("matrix m", shapes[:, 0] != described, "has debug info of another length")


class _Operands:
    """The checks of each command on its own."""

    def __init__(self, computation: Computation, nnet: Nnet) -> None:
        self.computation, self.nnet = computation, nnet
        self.properties = [set(component.properties) for component in nnet.components]
        self.memos: dict[int, int] = {}

    def check(self, position: int, command: Command) -> None:
        if command.op == Op.GOTO_LABEL:
            commands, label = self.computation.commands, command.label
            is_label = 0 <= label < position and commands[label].op == Op.NO_OPERATION_LABEL
            require(is_label, "it does not go back to a label")
            require(position == len(commands) - 1, "it is not the last command")
        elif rule := _RULES.get(command.op):
            rule(self, command)

    def part(self, submatrix: int) -> Submatrix:
        if not 0 < submatrix < len(self.computation.submatrices):
            raise NnetError(f"there is no submatrix {submatrix}")
        return self.computation.submatrices[submatrix]

    def parts(self, command: Command) -> list[Submatrix]:
        return [self.part(submatrix) for submatrix in command.submatrices]

    def whole(self, command: Command) -> None:
        require(len({(p.rows, p.cols) for p in self.parts(command)}) == 1, "the sizes differ")
        require(all(map(self.computation.is_whole, command.submatrices)), "it needs a whole matrix")

    def exchange(self, command: Command) -> None:
        self.whole(command)
        nodes, node = self.nnet.nodes, command.node
        is_io = 0 <= node < len(nodes) and isinstance(nodes[node], InputNode | OutputNode)
        require(is_io, "the node is neither an input nor an output")
        dim, cols = self.nnet.node_dim(node), self.part(command.arg1).cols
        require(dim == cols, f"{nodes[node].name} has {dim} dimensions, but the matrix {cols}")

    def compress(self, command: Command) -> None:
        self.whole(command)
        require(command.compression in list(Compression), "there is no such compression")
        signs = command.alpha == 0 and command.compression == Compression.UINT8
        require(signs or 0 < command.alpha <= 1000, "the range must be positive and at most 1000")

    def move(self, command: Command) -> None:
        target, source = self.parts(command)
        require((target.rows, target.cols) == (source.rows, source.cols), "the sizes differ")
        scales = command.op == Op.MATRIX_COPY and command.alpha != 1
        require(target != source or scales, "the source is the destination")

    def row_op(self, command: Command) -> None:
        own, operand = self.part(command.arg1), TABLE_OPERAND[command.op]
        try:
            table = table_of(self.computation, command)
        except IndexError:
            table = None
        if table is None or getattr(command, operand) < 0 or len(table) != own.rows:
            raise NnetError(f"its table is missing, or has not {own.rows} entries")
        if operand == "locations":
            used = table[table[:, 0] != -1]
            listed, which = np.unique(used[:, 0], return_inverse=True)
            others = [self.part(submatrix) for submatrix in listed.tolist()]
            inside = (used[:, 1] >= 0) & (used[:, 1] < np.array([p.rows for p in others])[which])
            if command.op == Op.COPY_TO_ROWS_MULTI:
                require(len(np.unique(used, axis=0)) == len(used), "two rows are copied to one")
        else:
            others = [self.part(command.source)]
            inside = (table >= -1) & (table < others[0].rows + (operand == "ranges"))
            if operand == "ranges":
                inside &= (table == -1).all(axis=1, keepdims=True) | (table[:, :1] >= 0)
                inside[:, 0] &= table[:, 0] <= table[:, 1]
        require(own not in others, "the source is the destination")
        require(inside.all(), "a row is out of range")
        require(all(part.cols == own.cols for part in others), "the numbers of columns differ")

    def _component(self, command: Command, inputs: list[int], outputs: list[int]) -> set[Property]:
        """Check what both directions share. The lists hold the submatrices on each side."""
        require(0 <= command.component < len(self.properties), "there is no such component")
        component, flags = (
            self.nnet.components[command.component],
            self.properties[command.component],
        )
        heights = []
        for submatrices, dim, needs_contiguous in [
            (inputs, component.input_dim, Property.INPUT_CONTIGUOUS),
            (outputs, component.output_dim, Property.OUTPUT_CONTIGUOUS),
        ]:
            parts = [self.part(submatrix) for submatrix in submatrices if submatrix]
            heights.append({part.rows for part in parts})
            for part in parts:
                if part.cols != dim:
                    raise NnetError(
                        f"the {component.type} has {dim} columns there, not {part.cols}"
                    )
                if needs_contiguous in flags:
                    wide = self.computation.matrices[part.matrix].cols
                    require(wide == dim, f"the {component.type} needs contiguous rows")
        if Property.SIMPLE in flags:
            heights = [heights[0] | heights[1]]
        require(max(map(len, heights)) == 1, "the numbers of rows differ")
        require(0 <= command.precomputed < len(self.computation.precomputed), "no such indexes")
        data = self.computation.precomputed[command.precomputed].data
        wanted = Precomputed.types.get(f"{component.type}PrecomputedIndexes", type(None))
        require(
            type(data) is wanted, f"the precomputed indexes are not those of a {component.type}"
        )
        if data is not None and all(heights):
            require(
                data.fits(component, min(heights[0]), min(heights[1]), command.op in BACKPROPS),
                f"the precomputed indexes do not fit the rows of the {component.type}",
            )
        return flags

    def propagate(self, command: Command) -> None:
        self.part(command.output)
        flags = self._component(command, [command.input], [command.output])
        require(command.input or Property.SIMPLE not in flags, "it has no input")
        in_place = command.input and self.part(command.input) == self.part(command.output)
        require(not in_place or Property.PROPAGATE_IN_PLACE in flags, "it cannot work in place")
        if command.memo > 0:
            require(command.memo not in self.memos, "the memo is already in use")
            self.memos[command.memo] = command.component

    def backprop(self, command: Command) -> None:
        x, y, dy, dx = command.submatrices
        self.part(dy)
        flags = self._component(command, [x, dx], [y, dy])
        require(x or Property.BACKPROP_NEEDS_INPUT not in flags, "it needs the input")
        require(y or Property.BACKPROP_NEEDS_OUTPUT not in flags, "it needs the output")
        require(dx or Property.UPDATABLE in flags, "it has no effect")
        in_place = dx and self.part(dx) == self.part(dy)
        require(not in_place or Property.BACKPROP_IN_PLACE in flags, "it cannot work in place")
        if command.memo > 0:
            maker = self.memos.pop(command.memo, None)
            require(maker == command.component, "this component has left no such memo")


_RULES: dict[Op, Callable[[_Operands, Command], object]] = {
    **dict.fromkeys((Op.ALLOC_MATRIX, Op.DEALLOC_MATRIX, Op.SWAP_MATRIX), _Operands.whole),
    **dict.fromkeys((Op.ACCEPT_INPUT, Op.PROVIDE_OUTPUT), _Operands.exchange),
    **dict.fromkeys((Op.MATRIX_COPY, Op.MATRIX_ADD), _Operands.move),
    **dict.fromkeys(TABLE_OPERAND, _Operands.row_op),
    **dict.fromkeys(BACKPROPS, _Operands.backprop),
    Op.PROPAGATE: _Operands.propagate,
    Op.SET_CONST: _Operands.parts,
    Op.COMPRESS_MATRIX: _Operands.compress,
    Op.DECOMPRESS_MATRIX: _Operands.whole,
}


def _check_lifetimes(computation: Computation, accesses: Accesses) -> None:
    ops, count = accesses.commands.ops, len(computation.matrices)
    swaps, receivers = accesses.named_by(Op.SWAP_MATRIX)
    # The swaps that end a loop hand values on to the next turn; they allocate nothing.
    loops = len(ops) > 0 and ops[-1] == Op.GOTO_LABEL
    loop_end = np.flatnonzero(ops[:-1] != Op.SWAP_MATRIX).max(initial=0) if loops else len(ops)
    allocations = [
        accesses.named_by(Op.ALLOC_MATRIX),
        (swaps[swaps < loop_end], receivers[swaps < loop_end]),
    ]
    releases = [accesses.named_by(Op.DEALLOC_MATRIX), accesses.named_by(Op.SWAP_MATRIX, 1)]
    times = []
    for events, verb in (allocations, "allocated"), (releases, "released"):
        positions, matrices = np.concatenate(events, axis=1)
        _refuse_any("matrix m", np.bincount(matrices, minlength=count) > 1, f"is {verb} twice")
        times.append(least(matrices, positions, count))
    accepts, inputs = accesses.named_by(Op.ACCEPT_INPUT)
    allocated = np.minimum(times[0], least(inputs, accepts, count))
    _refuse_any("matrix m", accesses.first() < allocated, "is used before it is allocated")
    _refuse_any("matrix m", accesses.last() >= times[1], "is used after it is released")


def _check_compression(accesses: Accesses) -> None:
    """Nothing touches a matrix between compressing and decompressing it."""
    order = np.lexsort([accesses.position, accesses.matrix])
    ops, matrices = accesses.commands.ops[accesses.position[order]], accesses.matrix[order]
    packed, unpacked = (
        np.r_[False, ops == Op.COMPRESS_MATRIX],
        np.r_[ops == Op.DECOMPRESS_MATRIX, False],
    )
    same_matrix = np.r_[False, np.diff(matrices) == 0, False][: len(packed)]
    for place in np.flatnonzero((packed | unpacked) & ~(packed & unpacked & same_matrix)):
        matrix = matrices[place - int(packed[place])]
        raise NnetError(f"matrix m{matrix} is not compressed and then at once decompressed")
