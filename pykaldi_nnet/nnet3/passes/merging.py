"""Passes that let the two sides of a copy, or of an in-place component, share their memory."""

from dataclasses import replace

import numpy as np

from pykaldi_nnet.nnet3.component import Property
from pykaldi_nnet.nnet3.computation import Command, Computation, DebugInfo, Op, Submatrix
from pykaldi_nnet.nnet3.indexes import NO_TIME, T
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.analysis import BACKPROPS, Accesses, Flags, Numbers, slot
from pykaldi_nnet.nnet3.passes.editing import Draft, as_tuples
from pykaldi_nnet.nnet3.passes.options import OptimizeOptions

_LEAST_SHARE = 0.8
_IO = (Op.ACCEPT_INPUT, Op.PROVIDE_OUTPUT)


def _lengthened(info: DebugInfo, extra: int) -> DebugInfo:
    """With blank rows that repeat the last ones' sequences, as expansion needs."""
    blanks = info.indexes[-extra:].copy()
    blanks[:, T] = NO_TIME
    return DebugInfo(
        info.is_deriv, np.r_[info.nodes, info.nodes[-extra:]], np.r_[info.indexes, blanks]
    )


def extend_matrices(computation: Computation) -> Computation:
    """Where a copy takes all but the last few rows of a matrix, take those too.

    The destination grows to make room. Only a whole matrix can merge into another.
    """
    draft, changes = Draft(computation), {}
    matrices, parts, commands = computation.matrices, computation.submatrices, computation.commands
    fixed = {parts[command.arg1].matrix for command in commands if command[0] in _IO}
    for position, command in enumerate(commands):
        if command[0] != Op.MATRIX_COPY or command.alpha != 1:
            continue
        source, target = parts[command.source], parts[command.destination]
        rows, cols, _ = matrices[source.matrix]
        if (
            _LEAST_SHARE * rows <= source.rows < rows
            and (source.row_offset, source.cols) == (0, cols)
            and target.row_offset + target.rows == matrices[target.matrix].rows
            and target.matrix != source.matrix
            and target.matrix not in fixed
        ):
            old = draft.matrices[target.matrix]
            draft.matrices[target.matrix] = old._replace(
                rows=max(old.rows, target.row_offset + rows)
            )
            longer = (draft.submatrix(part._replace(rows=rows)) for part in (target, source))
            changes[position] = [Command(Op.MATRIX_COPY, *longer)]

    grown = {m for m, matrix in enumerate(matrices) if matrix is not draft.matrices[m]}
    for m in grown if draft.debug_info else ():
        draft.debug_info[m] = _lengthened(
            draft.debug_info[m], draft.matrices[m].rows - matrices[m].rows
        )
    for position, command in enumerate(commands if grown else ()):
        sizing = command[0] in (Op.ALLOC_MATRIX, Op.DEALLOC_MATRIX, Op.SET_CONST)
        if sizing and parts[command.arg1].matrix in grown and computation.is_whole(command.arg1):
            changes[position] = [command._replace(arg1=draft.whole(parts[command.arg1].matrix))]
    return draft.rewritten(changes)


def _candidates(accesses: Accesses, nnet: Nnet, options: OptimizeOptions) -> Numbers:
    """A row for each command that could work in place: its position, and its two arguments."""
    commands = accesses.commands
    forward = commands.with_property(nnet, Property.PROPAGATE_IN_PLACE, Op.PROPAGATE)
    backward = commands.with_property(nnet, Property.BACKPROP_IN_PLACE, *BACKPROPS)
    copies = commands.where(Op.MATRIX_COPY)
    found = np.zeros((0, 3), np.int64)
    for wanted, positions, op, operands in [
        (options.remove_assignments, copies, Op.MATRIX_COPY, ("source", "destination")),
        (options.propagate_in_place, forward, Op.PROPAGATE, ("input", "output")),
        (options.backprop_in_place, backward, Op.BACKPROP, ("output_deriv", "input_deriv")),
    ]:
        if wanted:
            columns = np.broadcast_arrays(positions, *(slot(op, name) for name in operands))
            found = np.concatenate([found, np.stack(columns, axis=1)])
    found = found[np.argsort(found[:, 0])]
    return found[(commands.arguments[found[:, :1], found[:, 1:]] > 0).all(axis=1)]


def _is_assignment(accesses: Accesses, positions: Numbers) -> Flags:
    ops, _, alphas = accesses.commands
    plain: Flags = (ops[positions] == Op.MATRIX_COPY) & (alphas[positions] == 1)
    return plain


def _can_share(accesses: Accesses, position: Numbers, source: Numbers, target: Numbers) -> Flags:
    """Whether the command's two accesses could be to the same memory."""
    cells = accesses.cells
    last_use = cells.latest(cells.last(cells.is_use))[source]
    last_write = cells.latest(cells.last(cells.writes))[source]
    rewrites = cells.writes & (cells.position > cells.first_use[cells.cell])
    next_write = cells.earliest(cells.first(rewrites))[target]
    # After a plain copy, the source may still be read for as long as the two stay equal.
    stay_equal = (last_write < position) & (last_use < next_write)
    possible: Flags = (
        np.where(_is_assignment(accesses, position), stay_equal, last_use == position)
        & (cells.earliest(cells.first_use)[target] == position)
        & (accesses.matrix[source] != accesses.matrix[target])
        & ~accesses.is_output[accesses.matrix[source]]
    )
    return possible


def _can_move(accesses: Accesses, contiguous: Flags, guest: Numbers, host: Numbers) -> Flags:
    """Whether the matrix of access `guest` can be replaced by the submatrix of access `host`."""
    matrix, parts = accesses.matrix, accesses.parts[accesses.submatrix]
    whole = (parts[:, [2, 4]] == accesses.shapes[matrix]).all(axis=1)
    is_io = (accesses.is_input | accesses.is_output)[matrix]
    needs_whole = is_io[guest] | is_io[host] | contiguous[matrix[guest]]
    possible: Flags = whole[guest] & (whole[host] | ~needs_whole)
    return possible


def _independent(accesses: Accesses, source: Numbers, target: Numbers) -> Flags:
    """Choose pairs that share no cell with an earlier choice, so that the analysis holds."""
    cells = accesses.cells
    touched, bounds = cells.cell.tolist(), [*cells.starts.tolist(), len(cells.cell)]
    taken: set[int] = set()
    chosen = []
    for a, b in zip(source.tolist(), target.tolist(), strict=True):
        own = touched[bounds[a] : bounds[a + 1]] + touched[bounds[b] : bounds[b + 1]]
        chosen.append(taken.isdisjoint(own))
        if chosen[-1]:
            taken.update(own)
    return np.array(chosen, bool)


def _moved(accesses: Accesses, guest: Numbers, host: Numbers) -> Numbers:
    """The submatrices, once each guest's matrix lies at its host's submatrix."""
    corner = [0, 1, 3]  # matrix, row offset and column offset
    shifts = np.zeros((len(accesses.shapes), 3), np.int64)
    shifts[accesses.matrix[guest]] = accesses.parts[accesses.submatrix[host]][:, corner]
    shifts[accesses.matrix[guest], 0] -= accesses.matrix[guest]
    parts = accesses.parts.copy()
    parts[:, corner] += shifts[parts[:, 0]]
    return parts


def merge_variables(computation: Computation, nnet: Nnet, options: OptimizeOptions) -> Computation:
    """Remove copies and work in place, wherever no value that is still needed would be lost.

    Each round makes the merges that do not touch one another; the others are tried again.
    """
    accesses = Accesses.of(computation, nnet)
    candidates = _candidates(accesses, nnet, options)
    contiguous = np.array([matrix.contiguous for matrix in computation.matrices])
    accesses = start = accesses.without(accesses.position[~accesses.is_use], accesses.parts)
    while len(candidates):
        position = candidates[:, 0]
        source, target = accesses.by_operand[candidates[:, :1], candidates[:, 1:]].T
        left = _can_move(accesses, contiguous, target, source) & options.allow_left_merge
        right = _can_move(accesses, contiguous, source, target) & options.allow_right_merge
        possible = np.flatnonzero((left | right) & _can_share(accesses, position, source, target))
        if not len(possible):
            break
        now = _independent(accesses, source[possible], target[possible])
        chosen, candidates = possible[now], candidates[possible[~now]]
        guest, host = np.where(left, [target, source], [source, target])[:, chosen]
        contiguous[accesses.matrix[host]] |= contiguous[accesses.matrix[guest]]
        copies = position[chosen][_is_assignment(accesses, position[chosen])]
        accesses = accesses.without(copies, _moved(accesses, guest, host))
    return computation if accesses is start else _rebuilt(computation, accesses, contiguous)


def _rebuilt(computation: Computation, accesses: Accesses, contiguous: Flags) -> Computation:
    """The remaining commands, between new allocations and releases of the remaining matrices."""
    draft = Draft(replace(computation, submatrices=as_tuples(Submatrix, accesses.parts.tolist())))
    for m in np.flatnonzero(contiguous).tolist():
        draft.matrices[m] = draft.matrices[m]._replace(contiguous=True)
    opening, closing = [], []
    for m in np.flatnonzero(accesses.last() >= 0).tolist():
        whole = draft.whole(m)
        if not accesses.is_input[m]:
            opening += [Command(Op.ALLOC_MATRIX, whole), Command(Op.SET_CONST, whole, alpha=0.0)]
        if not accesses.is_output[m]:
            closing.append(Command(Op.DEALLOC_MATRIX, whole))
    remaining = accesses.commands.ops >= Op.NO_OPERATION_PERMANENT
    remaining[accesses.position] = True
    body = [computation.commands[position] for position in np.flatnonzero(remaining).tolist()]
    return draft.finish([*opening, *body, *closing])
