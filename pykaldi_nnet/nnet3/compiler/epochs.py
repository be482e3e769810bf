"""The order of a network's nodes, and the walk from wanted rows back to the rows that they need."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pykaldi_nnet.nnet3.compiler.keys import NO_KEYS, contains, union
from pykaldi_nnet.nnet3.compiler.limits import MAX_ROWS, too_large
from pykaldi_nnet.nnet3.graph import strong_components
from pykaldi_nnet.nnet3.indexes import Keys

RowSets = dict[int, Keys]
"""The sorted rows of each of some nodes."""


class Epoch(NamedTuple):
    """One node, or all the nodes of one recurrence, in the order in which data flows round it."""

    nodes: list[int]
    recurrent: bool


class Reached(NamedTuple):
    epoch: Epoch
    rows: RowSets
    endless: bool
    """The recurrence was still asking for more rows when the walk gave up on it."""


class Epochs:
    """`inputs[i]` lists the nodes that node i reads. An epoch follows all those that it reads."""

    def __init__(self, inputs: Sequence[Iterable[int]]) -> None:
        successors: list[list[int]] = [[] for _ in inputs]
        for node, sources in enumerate(inputs):
            for source in sources:
                successors[source].append(node)
        # Searching along the flow of data, from the first node on, gives Kaldi's order.
        self.order = [
            Epoch(nodes, len(nodes) > 1 or nodes[0] in successors[nodes[0]])
            for nodes in strong_components(successors)
        ][::-1]
        self._rank = {node: rank for rank, epoch in enumerate(self.order) for node in epoch.nodes}

    def of(self, node: int) -> Epoch:
        return self.order[self._rank[node]]

    def walk_back(
        self,
        wanted: RowSets,
        follow: Callable[[int, Keys], Iterable[tuple[int, Keys]]],
        seen: RowSets,
        max_turns: int,
    ) -> Iterator[Reached]:
        """Visit the wanted rows and all that `follow` leads to, latest epoch first.

        Rows in `seen` are skipped, and the others are added to it. A node outside a recurrence is
        visited once, with all its rows.
        """
        pending = {node: [keys] for node, keys in wanted.items()}
        visited = 0

        def visit(node: int) -> Keys:
            nonlocal visited
            keys = union(pending.pop(node))
            if len(old := seen.get(node, NO_KEYS)):
                keys = keys[~contains(old, keys)]
            if (visited := visited + len(keys)) > MAX_ROWS:
                raise too_large(MAX_ROWS, "rows in all nodes together")
            if len(keys):
                seen[node] = union([old, keys]) if len(old) else keys
                for source, needed in follow(node, keys):
                    pending.setdefault(source, []).append(needed)
            return keys

        while pending:
            epoch = self.of(max(pending, key=self._rank.__getitem__))
            found: dict[int, list[Keys]] = {}
            for _ in range(max_turns):
                for node in reversed(epoch.nodes):
                    if node in pending and len(keys := visit(node)):
                        found.setdefault(node, []).append(keys)
                if pending.keys().isdisjoint(epoch.nodes):
                    break
            left_over = [pending.pop(node) for node in epoch.nodes if node in pending]
            yield Reached(epoch, {n: union(sets) for n, sets in found.items()}, bool(left_over))
