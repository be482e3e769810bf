"""Where the rows that a descriptor reads are kept: in which step, and at which row of it.

A node in a recurrence has hundreds of small steps. They are stacked and handled in one go.
"""

from typing import NamedTuple

import numpy as np

from pykaldi_nnet.nnet3.compiler.keys import Rows, times
from pykaldi_nnet.nnet3.compiler.terms import Available, Link, links
from pykaldi_nnet.nnet3.descriptors import Term
from pykaldi_nnet.nnet3.indexes import MAX_T, Keys
from pykaldi_nnet.nnet3.network import DimRangeNode, Nnet

SEVERAL = -1


class Stack(NamedTuple):
    """Steps of one node, end to end."""

    steps: Rows
    starts: Rows
    sizes: Rows
    keys: Keys

    @classmethod
    def of(cls, steps: dict[int, Keys]) -> "Stack":
        sizes = np.array([len(keys) for keys in steps.values()])
        keys = np.concatenate(list(steps.values()))
        return cls(np.array(list(steps)), np.cumsum(sizes) - sizes, sizes, keys)

    def rows_in_step(self) -> Rows:
        return np.arange(len(self.keys)) - self.starts.repeat(self.sizes)


class Locations:
    """The step and row that hold each computed row of the input and component nodes."""

    def __init__(self, nnet: Nnet) -> None:
        self._nnet = nnet
        self._stacks: dict[int, list[Stack]] = {}
        self._tables: dict[int, tuple[Keys, Rows, Rows]] = {}

    def add(self, node: int, stack: Stack) -> None:
        self._stacks.setdefault(node, []).append(stack)
        self._tables.pop(node, None)

    def find(self, node: int, keys: Keys) -> tuple[Rows, Rows]:
        if isinstance(dim_range := self._nnet.nodes[node], DimRangeNode):
            node = dim_range.source
        if node not in self._tables:
            columns = [
                (s.keys, s.steps.repeat(s.sizes), s.rows_in_step()) for s in self._stacks[node]
            ]
            held, steps, rows = map(np.concatenate, zip(*columns, strict=True))
            order = np.argsort(held, kind="stable")
            self._tables[node] = held[order], steps[order], rows[order]
        held, steps, rows = self._tables[node]
        places = np.arange(len(keys)) if np.array_equal(held, keys) else held.searchsorted(keys)
        return steps[places], rows[places]


class Read(NamedTuple):
    """Row `targets[i]` of a step adds `scale` times row `rows[i]` of step `steps[i]`."""

    node: int
    scale: float
    step: int
    """The only step that is read, or SEVERAL."""
    whole: bool
    """Whether each row reads the same row of a step of the same size."""
    targets: Rows
    steps: Rows
    rows: Rows
    keys: Keys


def _cut(link: Link, stack: Stack, locations: Locations, sizes: Rows) -> dict[int, Read]:
    """The link's share of each step that has one, by the step's position in the stack."""
    steps, rows = locations.find(link.node, link.keys)
    edges = link.rows.searchsorted(np.append(stack.starts, len(stack.keys)))
    positions = np.flatnonzero(np.diff(edges))
    starts, stops = edges[positions], edges[positions + 1]
    counts = stops - starts
    targets = link.rows - stack.starts[positions].repeat(counts)
    lowest = np.minimum.reduceat(steps, starts)
    single = lowest == np.maximum.reduceat(steps, starts)
    whole = single & (counts == stack.sizes[positions]) & (counts == sizes[lowest])
    whole &= np.logical_and.reduceat(targets == rows, starts)
    columns = positions, np.where(single, lowest, SEVERAL), whole, starts, stops
    return {
        position: Read(
            link.node,
            link.scale,
            step,
            is_whole,
            targets[a:b],
            steps[a:b],
            rows[a:b],
            link.keys[a:b],
        )
        for position, step, is_whole, a, b in zip(*(c.tolist() for c in columns), strict=True)
    }


def reads_by_step(
    part: Term, stack: Stack, available: Available, locations: Locations, sizes: Rows
) -> list[list[Read]]:
    """What one part of a descriptor reads in each step. `sizes` gives the rows of every step."""
    reads: list[list[Read]] = [[] for _ in stack.steps]
    rows = np.flatnonzero(times(stack.keys) != -MAX_T)  # blank rows read nothing
    for link in links(part, rows, stack.keys[rows], available):
        for position, read in _cut(link, stack, locations, sizes).items():
            reads[position].append(read)
    return reads
