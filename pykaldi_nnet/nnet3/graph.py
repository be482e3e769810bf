"""Questions about the graph of nodes: what no output needs, and what depends on itself."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.nnet3.descriptors import (
    Offset,
    ReplaceIndex,
    Round,
    Source,
    Switch,
    Term,
    children,
)
from pykaldi_nnet.nnet3.indexes import T, make_indexes
from pykaldi_nnet.nnet3.network import (
    ComponentInput,
    ComponentNode,
    DescriptorNode,
    Nnet,
    OutputNode,
)

_MAX_FRAMES_CHECKED = 1 << 14


def orphan_components(nnet: Nnet) -> list[int]:
    used = {node.component for node in nnet.nodes if isinstance(node, ComponentNode)}
    return [index for index in range(len(nnet.components)) if index not in used]


def upstream(nnet: Nnet, nodes: Iterable[int]) -> set[int]:
    """These nodes, and all that they depend on."""
    needed = set(pending := list(nodes))
    while pending:
        new = set(nnet.node_inputs(pending.pop())) - needed
        needed |= new
        pending += new
    return needed


def orphan_nodes(nnet: Nnet) -> list[int]:
    """The nodes that no output depends on."""
    needed = upstream(
        nnet, (n for n, node in enumerate(nnet.nodes) if isinstance(node, OutputNode))
    )
    return [index for index in range(len(nnet.nodes)) if index not in needed]


def strong_components(inputs: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """The groups of vertices that all reach each other, each after the groups that it reads.

    This is Tarjan's algorithm, without recursion because networks can be thousands of nodes deep.
    """
    done = len(inputs)
    lowest = [-1] * done  # the lowest place on the stack that each vertex is known to reach
    stack: list[int] = []
    for root in range(done):
        path = [(root, iter(inputs[root]), 0)] if lowest[root] < 0 else []
        while path:
            vertex, edges, place = path[-1]
            if lowest[vertex] < 0:
                lowest[vertex] = place
                stack.append(vertex)
            if (unseen := next((v for v in edges if lowest[v] < 0), None)) is not None:
                path.append((unseen, iter(inputs[unseen]), len(stack)))
                continue
            path.pop()
            lowest[vertex] = min([place, *(lowest[v] for v in inputs[vertex])])
            if lowest[vertex] == place:
                group, stack[place:] = stack[place:], []
                for member in group:
                    lowest[member] = done
                yield group


def _loops(inputs: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    return (g for g in strong_components(inputs) if len(g) > 1 or g[0] in inputs[g[0]])


class _Use(NamedTuple):
    """A node is read at frame `t`, which is `fixed` if it is the same for every frame asking."""

    node: int
    t: int
    fixed: bool = False


def _uses(term: Term, t: int, x: int = 0, fixed: bool = False) -> Iterator[_Use]:
    """What the term reads at (t, x), leaving out other values of x."""
    inner = children(term)
    match term:
        case Source(node) if x == 0:
            yield _Use(node, t, fixed)
        case Offset():
            t, x = t + term.t, x + term.x
        case Round():
            t -= t % term.modulus
        case ReplaceIndex(_, "t", value):
            t, fixed = value, True
        case ReplaceIndex():
            x = 0
        case Switch(choices):
            inner = (choices[t % len(choices)],)
    for child in inner:
        yield from _uses(child, t, x, fixed)


def _node_uses(nnet: Nnet, index: int, t: int) -> list[_Use]:
    if isinstance(node := nnet.nodes[index], DescriptorNode):
        return [use for part in node.descriptor.parts for use in _uses(part, t)]
    if isinstance(node, ComponentNode):  # it may read other frames or, like a dropout mask, none
        times = nnet.component_of(index).dependencies(make_indexes(0, t)).inputs[:, T].tolist()
        return [_Use(index - 1, extreme(times)) for extreme in (min, max) if times]
    return [_Use(source, t) for source in nnet.node_inputs(index)]


def _has_cycle_up_to_zero(edges: list[tuple[int, int, int]], size: int) -> bool:
    """Whether the weights of some cycle add up to zero or less, by Bellman and Ford's method."""
    starts, ends, weights = np.array(edges, np.int64).T
    weights = weights * (size + 1) - 1  # so that exactly those cycles are negative
    distances = np.zeros(size, np.int64)
    for _ in range(size + 1):
        reached = distances[starts] + weights
        if (reached >= distances[ends]).all():
            return False
        np.minimum.at(distances, ends, reached)
    return True


def _returns_to_its_frame(nnet: Nnet, loop: list[int]) -> bool:
    """A recurrence is sound if all ways round it go back in time, or all go forward.

    Switch and Round tell frames apart, so there is a vertex for each node and t modulo the period.
    """
    nodes = [nnet.nodes[index] for index in loop]
    period = math.lcm(*(n.descriptor.modulus for n in nodes if isinstance(n, DescriptorNode)))
    if period > 1 and period * len(loop) > _MAX_FRAMES_CHECKED:
        return False  # left to the compiler, which sees the frames that are asked for
    first = {index: period * place for place, index in enumerate(loop)}
    steps = [
        [
            (first[use.node] + use.t % period, use.t - t, use.fixed)
            for use in _node_uses(nnet, index, t)
            if use.node in first
        ]
        for index in loop
        for t in range(period)
    ]
    for group in _loops([[end for end, _, _ in own] for own in steps]):
        place = {vertex: number for number, vertex in enumerate(group)}
        inside = [(v, *step) for v in group for step in steps[v] if step[0] in place]
        if any(fixed for *_, fixed in inside) or all(
            _has_cycle_up_to_zero(
                [(place[start], place[end], sign * shift) for start, end, shift, _ in inside],
                len(group),
            )
            for sign in (1, -1)
        ):
            return True
    return False


def refuse_same_frame_cycles(nnet: Nnet) -> None:
    for loop in _loops([nnet.node_inputs(index) for index in range(len(nnet.nodes))]):
        if _returns_to_its_frame(nnet, loop):
            nodes = (nnet.nodes[index] for index in sorted(loop))
            names = [node.name for node in nodes if not isinstance(node, ComponentInput)]
            listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
            raise NnetError(
                f"the network depends on its own output at the same frame, through {listed}; the "
                "offsets round a recurrence must add up to less than zero on every path, or to more"
            )
