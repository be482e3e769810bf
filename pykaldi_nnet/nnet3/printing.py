"""Computations as Kaldi prints them for people to read."""

from collections.abc import Iterator

import numpy as np

from pykaldi_nnet.nnet3.cindexes import node_runs
from pykaldi_nnet.nnet3.computation import Command, Compression, Computation, DebugInfo, Ints, Op
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.request import format_indexes

_MAX_LINE = 200  # with the newline; a longer line loses its middle

_LEGEND = """\
# The following show how matrices correspond to network-nodes and
# cindex-ids.  Format is: matrix = <node-id>.[value|deriv][ <list-of-cindex-ids> ]
# where a cindex-id is written as (n,t[,x]) but ranges of t values are compressed
# so we write (n, tfirst:tlast).
"""
_BACKPROP = (
    "{component}.Backprop({precomputed}, {input}, {output}, "
    "{output_deriv}, {update}, {input_deriv})"
)
_TEMPLATES = {
    Op.ALLOC_MATRIX: "{destination} = undefined({height},{width})",
    Op.DEALLOC_MATRIX: "{destination} = []",
    Op.SWAP_MATRIX: "{destination}.swap({source}) [dim = {height} x {width}]",
    Op.SET_CONST: "{destination}.set({alpha}) [dim = {height} x {width}];",
    Op.PROPAGATE: "{component}.Propagate({precomputed}, {input}, &{output})",
    Op.BACKPROP: _BACKPROP,
    Op.BACKPROP_NO_MODEL_UPDATE: _BACKPROP,
    Op.MATRIX_COPY: "{destination} = {factor}{source}",
    Op.MATRIX_ADD: "{destination} += {factor}{source}",
    Op.COPY_ROWS: "{destination}.CopyRows({alpha}, {source}{rows})",
    Op.ADD_ROWS: "{destination}.AddRows({alpha}, {source}{rows})",
    Op.COPY_ROWS_MULTI: "{destination}.CopyRowsMulti({alpha}, {locations})",
    Op.COPY_TO_ROWS_MULTI: "{source}.CopyToRowsMulti({alpha}, {locations})",
    Op.ADD_ROWS_MULTI: "{destination}.AddRowsMulti({alpha}, {locations})",
    Op.ADD_TO_ROWS_MULTI: "{source}.AddToRowsMulti({alpha}, {locations})",
    Op.ADD_ROW_RANGES: "{destination}.AddRowRanges({alpha}, {source}, {ranges})",
    Op.COMPRESS_MATRIX: "CompressMatrix({destination}, {alpha}, {compression}, {truncate})",
    Op.DECOMPRESS_MATRIX: "DecompressMatrix({destination})",
    Op.ACCEPT_INPUT: "{destination} = user input [for node: '{node}']",
    Op.PROVIDE_OUTPUT: "output {source} to user [for node: '{node}']",
    Op.NO_OPERATION: "[no-op]",
    Op.NO_OPERATION_PERMANENT: "[no-op-permanent]",
    Op.NO_OPERATION_MARKER: "# computation segment separator [e.g., begin backward commands]",
    Op.NO_OPERATION_LABEL: "[label for goto statement]",
    Op.GOTO_LABEL: "goto c{label}",
}


def _runs(values: Ints) -> Iterator[str]:
    """Runs of equal or consecutive numbers: `5x3` is three fives, and `2:4` is 2, 3, 4."""
    steps = np.diff(values)
    bends = np.append(np.flatnonzero(np.diff(steps)) + 1, len(steps))
    start = 0
    while start < len(values):
        last = start
        if start < len(steps) and steps[start] in (0, 1):
            last = int(bends[np.searchsorted(bends, start, side="right")])
        if last - start < 2:
            yield ", ".join(map(str, values[start : last + 1]))
        elif steps[start] == 0:
            yield f"{values[start]}x{last - start + 1}"
        else:
            yield f"{values[start]}:{values[last]}"
        start = last + 1


def _ends(pairs: Ints) -> list[list[int]]:
    """As much of a long list as can show in a shortened line."""
    kept = pairs if len(pairs) <= 2 * _MAX_LINE else np.r_[pairs[:_MAX_LINE], pairs[-_MAX_LINE:]]
    return kept.tolist()  # type: ignore[no-any-return]


def _submatrix(computation: Computation, number: int) -> str:
    matrix, row, rows, column, columns = computation.submatrices[number]
    if number == 0 or computation.is_whole(number):
        return f"m{matrix}" if number else "[]"
    return f"m{matrix}({row}:{row + rows - 1}, {column}:{column + columns - 1})"


def _location(computation: Computation, submatrix: int, row: int) -> str:
    if submatrix == -1:
        return "NULL"
    matrix, offset, _, column, columns = computation.submatrices[submatrix]
    whole = columns == computation.matrices[matrix].cols
    return f"m{matrix}({offset + row},{':' if whole else f'{column}:{column + columns - 1}'})"


class _Operands:
    """The text for each name in the template of one command."""

    def __init__(self, command: Command, computation: Computation, nnet: Nnet) -> None:
        self.command, self.computation, self.nnet = command, computation, nnet

    def __getitem__(self, name: str) -> object:
        command, computation = self.command, self.computation
        match name:
            case "alpha":
                return f"{command.alpha:g}"
            case "factor":
                return "" if command.alpha == 1 else f"{command.alpha:g} * "
            case "height":
                return computation.submatrices[command.destination].rows
            case "width":
                return computation.submatrices[command.destination].cols
            case "update":
                updates = computation.need_model_derivative and command.op == Op.BACKPROP
                return "[component-pointer]" if updates else "NULL"
        return self._operand(name, getattr(command, name))

    def _operand(self, name: str, value: int) -> object:
        computation = self.computation
        match name:
            case "component":
                return self.nnet.component_names[value]
            case "node":
                return self.nnet.nodes[value].name
            case "precomputed":
                return f"precomputed_indexes[{value}]" if value else "NULL"
            case "input_deriv":
                return f"&{_submatrix(computation, value)}" if value else "NULL"
            case "rows":
                return f"[{', '.join(_runs(computation.indexes[value])) or ' '}]"
            case "locations":
                pairs = _ends(computation.indexes_multi[value])
                return f"[{','.join(_location(computation, *pair) for pair in pairs)}]"
            case "ranges":
                pairs = _ends(computation.indexes_ranges[value])
                return f"[{','.join('null' if a == -1 else f'{a}:{b - 1}' for a, b in pairs)}]"
            case "compression":
                return Compression(value).name.lower()
            case "truncate":
                return "true" if value else "false"
            case "label":
                return value
        return _submatrix(computation, value)


def format_commands(computation: Computation, nnet: Nnet) -> list[str]:
    """One line for each command, without its newline."""
    lines, half = [], _MAX_LINE // 2
    for position, command in enumerate(computation.commands):
        line = f"c{position}: "
        line += _TEMPLATES[command.op].format_map(_Operands(command, computation, nnet))
        lines.append(line if len(line) < _MAX_LINE else f"{line[:half]} ... {line[1 - half :]}")
    return lines


def _cindexes(info: DebugInfo, nnet: Nnet) -> str:
    runs = [
        nnet.nodes[info.nodes[run.start]].name + format_indexes(info.indexes[run])
        for run in node_runs(info.nodes)
    ]
    return "".join(runs) or "[ ]"


def format_preamble(computation: Computation, nnet: Nnet) -> str:
    """The sizes of the matrices and, with debug information, what they hold."""
    sizes = [f"m{number}({m.rows}, {m.cols})" for number, m in enumerate(computation.matrices)]
    contents = [
        f"m{number} == {'deriv' if info.is_deriv else 'value'}: {_cindexes(info, nnet)}\n"
        for number, info in enumerate(computation.debug_info)
    ]
    return f"matrix {', '.join(sizes[1:])}\n{_LEGEND if contents else ''}{''.join(contents[1:])}"


def format_computation(computation: Computation, nnet: Nnet) -> str:
    lines = ["# begin forward commands", *format_commands(computation, nnet), ""]
    return format_preamble(computation, nnet) + "\n".join(lines)
