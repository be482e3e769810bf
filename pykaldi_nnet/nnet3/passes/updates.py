"""One model update for each component, however many steps use it."""

from collections import defaultdict

import numpy as np

from pykaldi_nnet.nnet3.component import Property
from pykaldi_nnet.nnet3.computation import Command, Computation, DebugInfo, Matrix, Op
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.editing import Draft

_WANTED = Property.UPDATABLE | Property.SIMPLE


def _stacked(draft: Draft, submatrices: list[int]) -> tuple[int, list[Command]]:
    """A new matrix for these submatrices, one above the other, and the copies that fill it."""
    parts = [draft.submatrices[s] for s in submatrices]
    debug_info = None
    if draft.debug_info:
        sources = [
            (draft.debug_info[part.matrix], slice(part.row_offset, part.row_offset + part.rows))
            for part in parts
        ]
        debug_info = DebugInfo(
            sources[0][0].is_deriv,
            np.concatenate([info.nodes[rows] for info, rows in sources]),
            np.concatenate([info.indexes[rows] for info, rows in sources]),
        )
    contiguous = any(draft.matrices[part.matrix].contiguous for part in parts)
    rows = sum(part.rows for part in parts)
    whole = draft.matrix(Matrix(rows, parts[0].cols, contiguous), debug_info)
    copies, top = [], 0
    for source, part in zip(submatrices, parts, strict=True):
        copies.append(Command(Op.MATRIX_COPY, draft.rows(whole, top, top + part.rows), source))
        top += part.rows
    return whole, copies


def consolidate_updates(computation: Computation, nnet: Nnet) -> Computation:
    """Collect the rows of a component's backward steps, and update it from all of them at once.

    The products are then large, and the natural gradient sees the whole minibatch. Merging removes
    most of the copies.
    """
    commands = computation.commands
    eligible = [c.properties & (_WANTED | Property.USES_MEMO) == _WANTED for c in nnet.components]
    steps: dict[int, list[int]] = defaultdict(list)
    for position in reversed(range(len(commands))):
        if commands[position][0] == Op.BACKPROP and eligible[commands[position].component]:
            steps[commands[position].component].append(position)
    repeated = {component: found for component, found in steps.items() if len(found) > 1}
    if not (repeated and computation.need_model_derivative):
        return computation

    draft, changes = Draft(computation), defaultdict[int, list[Command]](list)
    opening, closing = [], []
    for component, positions in sorted(repeated.items()):
        stacks = {}
        for operand in "input", "output", "output_deriv":
            if all(submatrices := [getattr(commands[at], operand) for at in positions]):
                stacks[operand], copies = _stacked(draft, submatrices)
                for position, copy in zip(positions, copies, strict=True):
                    changes[position].append(copy)
        for position in positions:
            if commands[position].input_deriv:
                changes[position].append(commands[position].replace(Op.BACKPROP_NO_MODEL_UPDATE))
        closing.append(Command.of(Op.BACKPROP, component=component, **stacks))
        for whole in stacks.values():
            opening += [Command(Op.ALLOC_MATRIX, whole), Command(Op.SET_CONST, whole, alpha=0.0)]
            closing.append(Command(Op.DEALLOC_MATRIX, whole))
    return draft.finish([*opening, *draft.rewritten(changes).commands, *closing])
