"""Turning commands into steps on views of planned buffers, once for each computation.

Allocation, release and swaps leave no step behind. Zeroing is put off until a matrix is next
touched, and is dropped if that command can set the values instead of adding to them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.errors import NnetError, require
from pykaldi_nnet.nnet3.component import Property
from pykaldi_nnet.nnet3.computation import Command, Computation, Ints, Op
from pykaldi_nnet.nnet3.execution import moves
from pykaldi_nnet.nnet3.execution.compression import compress, decompress, integer_type
from pykaldi_nnet.nnet3.execution.memory import Buffer, View, place
from pykaldi_nnet.nnet3.execution.moves import Action, Rows
from pykaldi_nnet.nnet3.network import Nnet

_ADDS = {Op.MATRIX_ADD, Op.ADD_ROWS, Op.ADD_ROWS_MULTI, Op.ADD_TO_ROWS_MULTI}
_TRANSFERS = {Op.ACCEPT_INPUT, Op.PROVIDE_OUTPUT}


class Application(NamedTuple):
    """A call of a component, on (y, x) forward and on (dx, x, y, dy) backward."""

    arguments: tuple[View | None, ...]
    add: bool


class Step(NamedTuple):
    position: int
    """Of the command that it carries out."""
    work: Action | Application


@dataclass
class Stage:
    """What runs between two exchanges with the caller."""

    inputs: dict[str, View] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    outputs: dict[str, View] = field(default_factory=dict)


class Schedule(NamedTuple):
    stages: list[Stage]
    loop_start: int | None
    """The stage that follows the last one, in a looped computation."""
    size: int
    """Of the arena, in elements."""


def schedule(computation: Computation, nnet: Nnet, compressing: bool = False) -> Schedule:
    """Without `compressing`, the commands that compress matrices do nothing."""
    return _Scheduler(computation, nnet, compressing).run()


def _by_submatrix(locations: Ints) -> Iterator[tuple[int, Rows, Rows]]:
    """Each submatrix that is named, with the entries that name it and the rows they name."""
    order = np.argsort(locations[:, 0], kind="stable")
    for entries in np.split(order, np.flatnonzero(np.diff(locations[order, 0])) + 1):
        if (submatrix := int(locations[entries[0], 0])) >= 0:
            yield submatrix, entries, locations[entries, 1]


class _Scheduler:
    def __init__(self, computation: Computation, nnet: Nnet, compressing: bool) -> None:
        self.computation, self.nnet, self.compressing = computation, nnet, compressing
        self.properties = [component.properties for component in nnet.components]
        self.buffers: list[Buffer] = []
        self.held: dict[int, Buffer] = {}  # by matrix
        self.compressed: dict[int, tuple[View, int, float]] = {}
        self.zeros: dict[Buffer, View] = {}  # zeroing that is still owed
        self.stages = [Stage()]
        self.exchanging = True  # among the inputs and outputs that precede the last stage
        self.labels: dict[int, tuple[int, int, dict[int, Buffer]]] = {}
        self.loop_start: int | None = None
        self.position = self.time = 0
        self.previous: Action | None = None  # the last step, if the next may merge with it

    def run(self) -> Schedule:
        for position, command in enumerate(self.computation.commands):
            self.position = position
            if command.op not in _TRANSFERS and command.op != Op.NO_OPERATION_MARKER:
                self.time += self.exchanging
                self.exchanging = False
            if handler := self.HANDLERS.get(command.op):
                handler(self, command)
            if command.op == Op.GOTO_LABEL:
                break
        if self.exchanging and len(self.stages) > 1:
            self.stages.pop()
        return Schedule(self.stages, self.loop_start, place(self.buffers))

    # Views and steps

    def new_buffer(self, size: int) -> Buffer:
        self.buffers.append(Buffer(size))
        return self.buffers[-1]

    def matrix(self, submatrix: int) -> int:
        return self.computation.submatrices[submatrix].matrix

    def locate(self, submatrix: int) -> View:
        matrix, row, rows, column, columns = self.computation.submatrices[submatrix]
        if matrix not in self.held:
            raise NnetError(f"command c{self.position} uses m{matrix}, which is not allocated")
        pitch = self.computation.matrices[matrix].cols
        return View(self.held[matrix], row * pitch + column, (rows, columns), (pitch, 1))

    def view(self, submatrix: int) -> View:
        """For reading, or for changing in part."""
        view = self.locate(submatrix)
        if owed := self.zeros.pop(view.buffer, None):
            self.emit(moves.fill(owed, 0))
        return view

    def target(self, submatrix: int, adds: bool) -> tuple[View, bool]:
        """For changing as a whole; and whether the change must be added to what is there."""
        view = self.locate(submatrix)
        if self.zeros.get(view.buffer) == view:
            del self.zeros[view.buffer]
            return view, False
        return self.view(submatrix), adds

    def emit(self, work: Action | Application) -> None:
        if (
            isinstance(work, Action)
            and self.previous
            and (both := moves.merged(self.previous, work))
        ):
            self.stages[-1].steps.pop()
            work = both
        self.previous = work if isinstance(work, Action) and not self.exchanging else None
        for argument in work.arguments:
            if isinstance(argument, View):
                argument.buffer.use(self.time)
        # Zeroing that falls due at an exchange ends the stage before it.
        stage = self.stages[-2 if self.exchanging and len(self.stages) > 1 else -1]
        stage.steps.append(Step(self.position, work))
        self.time += not self.exchanging

    def settle_zeros(self) -> None:
        while self.zeros:
            self.emit(moves.fill(self.zeros.popitem()[1], 0))

    # Memory

    def allocate(self, command: Command) -> None:
        self.release(command)
        rows, columns, _ = self.computation.matrices[matrix := self.matrix(command.destination)]
        self.held[matrix] = self.new_buffer(rows * columns)

    def release(self, command: Command) -> None:
        if buffer := self.held.pop(self.matrix(command.destination), None):
            self.zeros.pop(buffer, None)

    def swap(self, command: Command) -> None:
        pair = self.matrix(command.destination), self.matrix(command.source)
        first, second = (self.computation.matrices[matrix][:2] for matrix in pair)
        require(first == second, f"command c{self.position} swaps matrices of different sizes")
        for matrix, buffer in zip(pair[::-1], [self.held.pop(m, None) for m in pair], strict=True):
            if buffer:
                self.held[matrix] = buffer

    def compress(self, command: Command) -> None:
        if self.compressing:
            matrix = self.view(command.destination)
            words = -(-matrix.buffer.size * integer_type(command.compression).itemsize // 4)
            store = View(self.new_buffer(words), 0, (words,), (1,))
            self.emit(Action(compress, (store, matrix, command.compression, command.alpha)))
            self.release(command)
            packed = store, command.compression, command.alpha
            self.compressed[self.matrix(command.destination)] = packed

    def decompress(self, command: Command) -> None:
        if packed := self.compressed.pop(self.matrix(command.destination), None):
            self.allocate(command)
            self.emit(Action(decompress, (self.view(command.destination), *packed)))

    # Components

    def propagate(self, command: Command) -> None:
        x = self.view(command.input) if command.input else None
        adds = Property.PROPAGATE_ADDS in self.properties[command.component]
        y, add = self.target(command.output, adds)
        self.emit(Application((y, x), add and y != x))

    def backprop(self, command: Command) -> None:
        x, y, dy = (self.view(s) if s else None for s in command.submatrices[:3])
        adds = Property.BACKPROP_ADDS in self.properties[command.component]
        dx, add = self.target(command.input_deriv, adds) if command.input_deriv else (None, False)
        self.emit(Application((dx, x, y, dy), add and dx != dy))

    # Matrices and rows

    def set_const(self, command: Command) -> None:
        view, _ = self.target(command.destination, adds=False)
        if command.alpha == 0:
            self.zeros[view.buffer] = view
        else:
            self.emit(moves.fill(view, command.alpha))

    def move_matrix(self, command: Command) -> None:
        source = self.view(command.source)
        destination, add = self.target(command.destination, command.op in _ADDS)
        if add or destination != source or command.alpha != 1:
            self.emit(moves.move(destination, source, command.alpha, add))

    def gather(
        self, command: Command, sources: Sequence[tuple[View, Rows, Rows]], blank: Rows
    ) -> None:
        destination, add = self.target(command.destination, command.op in _ADDS)
        for source, targets, rows in sources:
            self.emit(moves.move_rows(destination, source, targets, rows, command.alpha, add))
        if len(blank) and not add:
            self.emit(moves.clear_rows(destination, blank))

    def gather_rows(self, command: Command) -> None:
        rows = self.computation.indexes[command.rows]
        targets = np.flatnonzero(rows >= 0)
        sources = [(self.view(command.source), targets, rows[targets])] if len(targets) else []
        self.gather(command, sources, np.flatnonzero(rows < 0))

    def gather_multi(self, command: Command) -> None:
        locations = self.computation.indexes_multi[command.locations]
        sources = [(self.view(s), entries, rows) for s, entries, rows in _by_submatrix(locations)]
        self.gather(command, sources, np.flatnonzero(locations[:, 0] < 0))

    def scatter_multi(self, command: Command) -> None:
        source, add = self.view(command.source), command.op in _ADDS
        for s, entries, rows in _by_submatrix(self.computation.indexes_multi[command.locations]):
            self.emit(moves.move_rows(self.view(s), source, rows, entries, command.alpha, add))

    def add_ranges(self, command: Command) -> None:
        starts, stops = self.computation.indexes_ranges[command.ranges].T
        lengths = stops - starts
        targets = np.repeat(np.arange(len(lengths)), lengths)
        rows = np.arange(len(targets)) + (stops - np.cumsum(lengths))[targets]
        if len(rows):
            views = self.view(command.destination), self.view(command.source)
            self.emit(moves.move_rows(*views, targets, rows, command.alpha, add=True))

    # Exchanges and loops

    def transfer(self, command: Command) -> None:
        if not self.exchanging:
            self.stages.append(Stage())
            self.exchanging, self.previous = True, None
        name = self.nnet.nodes[command.node].name
        if command.op == Op.ACCEPT_INPUT:
            self.allocate(command)
            view = self.stages[-1].inputs[name] = self.view(command.destination)
        else:
            require(len(self.stages) > 1, f"command c{self.position} provides {name} too early")
            view = self.stages[-2].outputs[name] = self.view(command.source)
        view.buffer.use(self.time)

    def label(self, command: Command) -> None:
        self.settle_zeros()
        self.previous = None
        for buffer in self.held.values():
            buffer.use(self.time)
        stage = len(self.stages) - 1
        self.labels[self.position] = stage, len(self.stages[stage].steps), dict(self.held)

    def goto(self, command: Command) -> None:
        """Move the state to where it was at the label, and repeat the rest of the label's stage."""
        require(command.label in self.labels, f"command c{self.position} jumps to no label")
        stage, step, held = self.labels[command.label]
        require(stage < len(self.stages) - 1, "the computation loops without input or output")
        self.settle_zeros()
        moved = [m for m, buffer in held.items() if self.held.get(m, buffer) is not buffer]
        old, new = (
            [View(buffers[m], 0, (buffers[m].size,), (1,)) for m in moved]
            for buffers in (held, self.held)
        )
        if moved:
            self.emit(Action(moves.carry, (*old, *new)))
        for buffer in self.held.values():
            buffer.use(self.time)
        self.stages[-1].steps += self.stages[stage].steps[step:]
        self.stages[-1].outputs = self.stages[stage].outputs
        self.loop_start = stage + 1

    HANDLERS = {  # noqa: RUF012
        Op.ALLOC_MATRIX: allocate,
        Op.DEALLOC_MATRIX: release,
        Op.SWAP_MATRIX: swap,
        Op.SET_CONST: set_const,
        Op.PROPAGATE: propagate,
        Op.BACKPROP: backprop,
        Op.BACKPROP_NO_MODEL_UPDATE: backprop,
        Op.MATRIX_COPY: move_matrix,
        Op.MATRIX_ADD: move_matrix,
        Op.COPY_ROWS: gather_rows,
        Op.ADD_ROWS: gather_rows,
        Op.COPY_ROWS_MULTI: gather_multi,
        Op.ADD_ROWS_MULTI: gather_multi,
        Op.COPY_TO_ROWS_MULTI: scatter_multi,
        Op.ADD_TO_ROWS_MULTI: scatter_multi,
        Op.ADD_ROW_RANGES: add_ranges,
        Op.COMPRESS_MATRIX: compress,
        Op.DECOMPRESS_MATRIX: decompress,
        Op.ACCEPT_INPUT: transfer,
        Op.PROVIDE_OUTPUT: transfer,
        Op.NO_OPERATION_LABEL: label,
        Op.GOTO_LABEL: goto,
    }
