"""How far in time an output can look, counting the inputs that it uses only if they are there.

Frames beyond that reach cannot change a result, so chunks may be joined, padded or trimmed there.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from pykaldi_nnet.nnet3.component import Property
from pykaldi_nnet.nnet3.descriptors import (
    Offset,
    ReplaceIndex,
    Round,
    Source,
    Term,
    children,
)
from pykaldi_nnet.nnet3.graph import strong_components
from pykaldi_nnet.nnet3.indexes import T, make_indexes
from pykaldi_nnet.nnet3.network import ComponentNode, DescriptorNode, Nnet


class Reach(NamedTuple):
    """At most `left` frames back and `right` ahead: infinite under recurrence or pooling."""

    left: float
    right: float


UNUSED = Reach(-math.inf, -math.inf)
_UNLIMITED = Reach(math.inf, math.inf)

Edge = tuple[int, Reach]


def _term_edges(term: Term, reach: Reach, pinned: Reach) -> Iterator[Edge]:
    match term:
        case Source(node):
            yield node, reach
        case Offset(_, t):
            reach = Reach(reach.left - t, reach.right + t)
        case Round(_, modulus):
            reach = Reach(reach.left + modulus - 1, reach.right)
        case ReplaceIndex(_, "t"):
            reach = pinned
    for child in children(term):
        yield from _term_edges(child, reach, pinned)


def _edges(nnet: Nnet, index: int, pinned: Reach) -> list[Edge]:
    node, reach = nnet.nodes[index], Reach(0, 0)
    if isinstance(node, DescriptorNode):
        return [edge for part in node.descriptor.parts for edge in _term_edges(part, reach, pinned)]
    if isinstance(node, ComponentNode):
        component = nnet.component_of(index)
        if Property.SIMPLE not in component.properties:
            used = component.dependencies(make_indexes(0, 0))
            frames = used.inputs[:, T]
            reach = Reach(-int(frames.min()), int(frames.max())) if len(frames) else UNUSED
            reach = _UNLIMITED if used.needs_any else reach
    return [(source, reach) for source in nnet.node_inputs(index)]


def _longest_paths(edges: list[list[tuple[int, float]]], source: int) -> list[float]:
    lengths = [-math.inf] * len(edges)
    lengths[source] = 0
    for group in strong_components([[node for node, _ in own] for own in edges]):
        for _ in range(len(group) + 1):
            before = [lengths[index] for index in group]
            for index in group:
                for node, weight in edges[index]:
                    if -math.inf not in (lengths[node], weight):
                        lengths[index] = max(lengths[index], lengths[node] + weight)
            if before == [lengths[index] for index in group]:
                break
        else:  # still growing: each turn round the loop goes further
            for index in group:
                lengths[index] = math.inf
    return lengths


def reach(nnet: Nnet, source: str = "input", pinned: Reach = _UNLIMITED) -> Reach:
    """From `output` to the node `source`. A step that sets t to a constant counts as `pinned`."""
    edges = [_edges(nnet, index, pinned) for index in range(len(nnet.nodes))]
    start, end = nnet.node_index(source), nnet.node_index("output")
    sides = ([[(node, step[side]) for node, step in own] for own in edges] for side in (0, 1))
    return Reach(*(_longest_paths(side, start)[end] for side in sides))


def is_recurrent(nnet: Nnet) -> bool:
    inputs = [nnet.node_inputs(index) for index in range(len(nnet.nodes))]
    return any(len(group) > 1 for group in strong_components(inputs))
