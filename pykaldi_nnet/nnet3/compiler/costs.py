"""What a computation costs: its commands, its memory and its arithmetic."""

from collections import Counter

import numpy as np

from pykaldi_nnet.nnet3.component import Property
from pykaldi_nnet.nnet3.computation import Command, Computation, Op
from pykaldi_nnet.nnet3.network import Nnet

_BYTES_PER_ELEMENT = 4


def peak_bytes(computation: Computation) -> int:
    """The most that its matrices hold at once, uncompressed."""
    held: dict[int, int] = {}
    total = peak = 0
    for command in computation.commands:
        if command.op in (Op.ALLOC_MATRIX, Op.ACCEPT_INPUT, Op.DEALLOC_MATRIX, Op.SWAP_MATRIX):
            matrix, *other = (computation.submatrices[s].matrix for s in command.submatrices)
            if other:
                held[matrix], held[other[0]] = held.get(other[0], 0), held.get(matrix, 0)
                continue
            rows, cols, _ = computation.matrices[matrix]
            size = 0 if command.op == Op.DEALLOC_MATRIX else rows * cols
            total += size - held.get(matrix, 0)
            held[matrix], peak = size, max(peak, total)
    return peak * _BYTES_PER_ELEMENT


def _component_operations(command: Command, computation: Computation, nnet: Nnet) -> int:
    component, passes = nnet.components[command.component], 1
    if command.op != Op.PROPAGATE:
        learns = computation.need_model_derivative and Property.UPDATABLE in component.properties
        passes = bool(command.input_deriv) + (learns and command.op == Op.BACKPROP)
    output = command.output if command.op == Op.PROPAGATE else command.output_deriv
    weights = getattr(component, "linear_params", None)
    per_row = max(component.input_dim, component.output_dim)
    if weights is not None:
        per_row = 2 * weights.shape[1] * component.output_dim
    return passes * computation.submatrices[output].rows * per_row


def _operations(command: Command, computation: Computation, nnet: Nnet) -> int:
    match command.op:
        case Op.PROPAGATE | Op.BACKPROP | Op.BACKPROP_NO_MODEL_UPDATE:
            return _component_operations(command, computation, nnet)
        case Op.MATRIX_ADD:
            rows = computation.submatrices[command.destination].rows
        case Op.ADD_ROWS:
            rows = int((computation.indexes[command.rows] >= 0).sum())
        case Op.ADD_ROWS_MULTI | Op.ADD_TO_ROWS_MULTI:
            rows = int((computation.indexes_multi[command.locations][:, 0] >= 0).sum())
        case Op.ADD_ROW_RANGES:
            rows = int(np.diff(computation.indexes_ranges[command.ranges]).sum())
        case _:
            return 0
    return rows * computation.submatrices[command.arg1].cols


def operation_count(computation: Computation, nnet: Nnet) -> int:
    """Two for each multiply-add of a weight matrix, and one for each element of other work."""
    return sum(_operations(command, computation, nnet) for command in computation.commands)


def command_counts(computation: Computation) -> Counter[Op]:
    return Counter(command.op for command in computation.commands)


def format_costs(computation: Computation, nnet: Nnet) -> str:
    counts = sorted(command_counts(computation).items())
    lines = [
        f"commands: {len(computation.commands)}",
        *(f"  {op.name.lower()}: {count}" for op, count in counts),
        f"peak memory: {peak_bytes(computation)} bytes",
        f"operations: {operation_count(computation, nnet)}",
    ]
    return "".join(f"# {line}\n" for line in lines)


def format_change(name: str, before: Computation, after: Computation) -> str:
    """One line on what a pass did."""
    old, new = command_counts(before), command_counts(after)
    changes = [f"{op.name.lower()} {new[op] - old[op]:+}" for op in Op if new[op] != old[op]]
    growth = {
        "matrices": len(after.matrices) - len(before.matrices),
        "peak bytes": peak_bytes(after) - peak_bytes(before),
    }
    changes += [f"{label} {amount:+}" for label, amount in growth.items() if amount]
    otherwise = "no change" if before.commands == after.commands else "commands moved or altered"
    return f"# pass {name}: {', '.join(changes) or otherwise}\n"
