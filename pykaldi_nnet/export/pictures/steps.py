"""The commands of a computation, by pass, layer and step.

A computation does not record the compiler's steps, and the optimiser moves commands between them.
So a step here is one call of a component, with the commands that prepare it and clear up after it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple
from xml.etree.ElementTree import Element

from pykaldi_nnet.export.pictures.markup import add
from pykaldi_nnet.export.pictures.wiring import recurrences
from pykaldi_nnet.export.text import counted, frame_range, printable
from pykaldi_nnet.nnet3.compiler.explain import config_name
from pykaldi_nnet.nnet3.computation import Command, Computation, Op
from pykaldi_nnet.nnet3.indexes import NO_TIME, T
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.analysis import BACKPROPS
from pykaldi_nnet.nnet3.printing import format_commands

_MOST_COMMANDS = 50_000
_MOST_UNFOLDED = 150
_CALLS = (Op.PROPAGATE, *BACKPROPS)
_CLEARING_UP = (Op.DEALLOC_MATRIX, Op.COMPRESS_MATRIX)


class Step(NamedTuple):
    commands: range
    node: int | None
    """None if it calls no component: it only moves or makes matrices."""
    component: str = ""
    note: str = ""


def _forward_calls(plain: Computation) -> dict[int, list[tuple[int, str]]]:
    """The node and frames of each component's calls. Passes keep their order, but not these."""
    calls = defaultdict(list)
    for command in plain.commands:
        if command.op == Op.PROPAGATE:
            info = plain.debug_info[plain.submatrices[command.output].matrix]
            times = info.indexes[info.indexes[:, T] != NO_TIME, T]
            frames = frame_range(times.min(), times.max())
            calls[command.component].append((int(info.nodes[0]), frames))
    return calls


def _stretches(commands: tuple[Command, ...], part: range) -> Iterator[tuple[range, int | None]]:
    """Runs of commands with one call each, and the position of that call."""
    start, call = part.start, None
    for position in part:
        if call is not None and commands[position].op not in _CLEARING_UP:
            yield range(start, position), call
            start, call = position, None
        if commands[position].op in _CALLS:
            call = position
    yield range(start, part.stop), call


def _parts(commands: tuple[Command, ...]) -> Iterator[tuple[str, range]]:
    ops = [command.op for command in commands]
    if Op.NO_OPERATION_LABEL in ops:
        names, cut = ("Before the loop", "The loop"), ops.index(Op.NO_OPERATION_LABEL)
    else:
        names, cut = ("Forward", "Backward"), ops.index(Op.NO_OPERATION_MARKER) + 1
        if {Op.ACCEPT_INPUT, *BACKPROPS}.isdisjoint(ops[cut:]):
            cut = len(ops)
    yield from zip(names, filter(None, (range(cut), range(cut, len(ops)))), strict=False)


def steps(computation: Computation, plain: Computation, nnet: Nnet) -> dict[str, list[Step]]:
    """By the part of the computation that they are in. `plain` is what it was optimised from."""
    calls, made = _forward_calls(plain), Counter[int]()

    def step(commands: range, position: int | None) -> Step:
        if position is None:
            return Step(commands, None)
        call = computation.commands[position]
        own = calls[call.component]
        if call.op == Op.PROPAGATE:
            (node, note), output = own[made[call.component]], call.output
            made[call.component] += 1
        else:  # of nodes that share a component, it could be any
            node, output = own[0][0], call.output_deriv
            note = "derivative" if call.input_deriv else "update"
        rows = counted(computation.submatrices[output].rows, "row")
        return Step(commands, node, nnet.component_names[call.component], f"{rows}, {note}")

    return {
        name: [step(*stretch) for stretch in _stretches(computation.commands, part)]
        for name, part in _parts(computation.commands)
    }


def anchors(parts: dict[str, list[Step]]) -> dict[int, str]:
    """The id of each node's first step."""
    listed = [s for own in parts.values() for s in own if s.commands.start < _MOST_COMMANDS]
    return {s.node: f"c{s.commands.start}" for s in listed[::-1] if s.node is not None}


def _layer_names(nnet: Nnet) -> dict[int | None, str]:
    """Kaldi's configs call nodes LAYER.PART. All of a recurrence goes under its first node's."""
    names: dict[int | None, str] = {None: "(no component)"}
    names |= {node: config_name(nnet, node).partition(".")[0] for node in range(len(nnet.nodes))}
    loops = recurrences(nnet)
    return names | {node: f"{names[loop[0]]} (recurrence)" for node, loop in loops.items()}


def _add_step(table: Element, step: Step, lines: list[str]) -> None:
    row = add(table, "tr", id=f"c{step.commands.start}")
    heading = add(row, "th")
    if step.node is not None:
        heading.text = printable(step.component)
        add(heading, "small", step.note)
    text = "\n".join(map(printable, lines[step.commands.start : step.commands.stop]))
    add(add(row, "td"), "pre", text)


def add_steps(
    parent: Element, parts: dict[str, list[Step]], computation: Computation, nnet: Nnet
) -> None:
    """Each layer is folded, unless there is little to show: browsers skip what is folded."""
    lines, layers = format_commands(computation, nnet), _layer_names(nnet)
    unfolded = {"open": ""} if len(lines) <= _MOST_UNFOLDED else {}
    for title, own in parts.items():
        listed = [step for step in own if step.commands.start < _MOST_COMMANDS]
        if listed:
            add(parent, "h3", title)
        for name, run in groupby(listed, lambda step: layers[step.node]):
            group, details = list(run), add(parent, "details", **unfolded)
            first, last = group[0].commands[0], group[-1].commands[-1]
            summary = add(details, "summary")
            add(summary, "b", name)
            add(summary, "span", f"c{first} to c{last}")
            add(summary, "span", counted(len(group), "step"))
            table = add(details, "table", class_="steps")
            for step in group:
                _add_step(table, step, lines)
    if len(lines) > _MOST_COMMANDS:
        add(parent, "p", f"Steps after c{_MOST_COMMANDS - 1} are only in the printed report.")
