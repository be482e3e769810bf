"""The compiler zeroes every matrix and then adds to it. These passes undo what is needless."""

import numpy as np

from pykaldi_nnet.nnet3.computation import Command, Computation, Op, Submatrix
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.analysis import NEVER, Accesses, greatest, least
from pykaldi_nnet.nnet3.passes.editing import Draft

AS_COPY = {
    Op.MATRIX_ADD: Op.MATRIX_COPY,
    Op.ADD_ROWS: Op.COPY_ROWS,
    Op.ADD_ROWS_MULTI: Op.COPY_ROWS_MULTI,
    Op.ADD_TO_ROWS_MULTI: Op.COPY_TO_ROWS_MULTI,
}


def convert_addition(computation: Computation, nnet: Nnet) -> Computation:
    """Adding into untouched zeros is copying, which may make the zeroing dead."""
    accesses = Accesses.of(computation, nnet)
    cells, commands = accesses.cells, accesses.commands
    used_before = cells.earliest(cells.first_use) < accesses.position
    # Kaldi's executor skips a row copy whose scale is 0, and scatters only with scale 1.
    scaled = (commands.ops == Op.ADD_TO_ROWS_MULTI) & (commands.alphas != 1)
    blocked = scaled | (commands.alphas == 0)
    blocked[accesses.position[used_before & accesses.writes]] = True
    additions = commands.where(*AS_COPY)
    changes = {}
    for position in additions[~blocked[additions]].tolist():
        op, *rest = computation.commands[position]
        changes[position] = [Command._make([AS_COPY[Op(op)], *rest])]
    return Draft(computation).rewritten(changes)


def trim_zeroing(computation: Computation, nnet: Nnet) -> Computation:
    """Zero only the smallest block that holds every element that is not simply overwritten."""
    accesses, draft = Accesses.of(computation, nnet), Draft(computation)
    cells, count = accesses.cells, len(computation.matrices)
    # Cells that nothing uses count too, since Kaldi's checker refuses a part without any access.
    needed = np.flatnonzero(cells.first(cells.reads) == cells.first_use)
    owners, (top, bottom, left, right) = cells.matrix[needed], cells.edges(needed)
    top, left = least(owners, top, count), least(owners, left, count)
    rows, cols = greatest(owners, bottom, count) - top, greatest(owners, right, count) - left
    blocks = np.stack([np.arange(count), top, rows, left, cols], axis=1)

    changes: dict[int, list[Command]] = {}
    zeroings = ~accesses.is_use
    for position, block in zip(
        accesses.position[zeroings].tolist(),
        map(Submatrix._make, blocks[accesses.matrix[zeroings]].tolist()),
        strict=True,
    ):
        if block.row_offset == NEVER:
            changes[position] = []
        elif block != computation.submatrices[computation.commands[position].destination]:
            changes[position] = [Command(Op.SET_CONST, draft.submatrix(block), alpha=0.0)]
    return draft.rewritten(changes)
