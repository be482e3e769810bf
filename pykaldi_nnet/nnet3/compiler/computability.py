"""Which rows of which nodes can be computed from the supplied inputs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.errors import located
from pykaldi_nnet.nnet3.compiler.epochs import Epoch, Epochs, Reached, RowSets
from pykaldi_nnet.nnet3.compiler.keys import NO_KEYS, Mask, Rows, contains, union
from pykaldi_nnet.nnet3.compiler.limits import (
    MAX_RECURRENT_FRAMES,
    MAX_ROWS,
    MAX_TURNS_WITHOUT_INPUT,
    too_large,
)
from pykaldi_nnet.nnet3.compiler.terms import Available, Link, deciding, defined, links, route
from pykaldi_nnet.nnet3.component import Property
from pykaldi_nnet.nnet3.descriptors import Source, sources
from pykaldi_nnet.nnet3.indexes import MAX_N, Keys, pack, unpack
from pykaldi_nnet.nnet3.network import ComponentNode, DescriptorNode, DimRangeNode, InputNode, Nnet


class Reach(NamedTuple):
    """A general component's `Dependencies`, with the inputs as keys."""

    rows: Rows
    keys: Keys
    required: Mask
    needs_any: bool


class Wiring:
    """What the compiler needs to know of a network, whatever the request."""

    def __init__(self, nnet: Nnet) -> None:
        self.nnet = nnet
        numbers = range(len(nnet.nodes))
        self.epochs = Epochs([nnet.node_inputs(node) for node in numbers])
        self.same_rows = {n: s for n in numbers if (s := self._row_for_row_source(n)) is not None}
        """The nodes whose every row reads just that row of one other node, and that node."""
        self.decider = [self._decider(node) for node in numbers]
        """For each node, one that can be computed at just the same rows."""
        self.deciding = {
            number: [term for part in node.descriptor.parts for term in deciding(part)]
            for number, node in enumerate(nnet.nodes)
            if isinstance(node, DescriptorNode)
        }
        self.deciding_epochs = Epochs([self._deciding_inputs(node) for node in numbers])
        """IfDefined cuts nearly every real recurrence out of this order."""
        self._last_reach: dict[int, tuple[Keys, Reach]] = {}

    def _row_for_row_source(self, number: int) -> int | None:
        match node := self.nnet.nodes[number]:
            case DimRangeNode():
                return node.source
            case ComponentNode() if self.nnet.component_of(number).properties & Property.SIMPLE:
                return number - 1
            case DescriptorNode() if len(parts := node.descriptor.parts) == 1:
                return parts[0].node if isinstance(parts[0], Source) else None
        return None

    def _decider(self, node: int) -> int:
        passed = set()
        while node in self.same_rows and node not in passed:
            passed.add(node)
            node = self.same_rows[node]
        return node

    def _deciding_inputs(self, node: int) -> set[int]:
        if self.decider[node] != node:
            return set()
        inputs = self.nnet.node_inputs(node)
        if node in self.deciding:
            inputs = [source.node for term in self.deciding[node] for source in sources(term)]
        return {self.decider[source] for source in inputs}

    def reach(self, node: int, keys: Keys) -> Reach:
        """The stages of the compiler mostly ask about the same rows, so the last answer is kept."""
        if node in self._last_reach and np.array_equal(self._last_reach[node][0], keys):
            return self._last_reach[node][1]
        component, outputs = self.nnet.component_of(node), unpack(keys)
        with located(f"node {self.nnet.nodes[node].name}"):
            width = len(component.dependencies(outputs[:1]).rows)
            if width * len(keys) > MAX_ROWS:
                raise too_large(MAX_ROWS, f"links, for {len(keys)} rows that each look at {width}")
            rows, inputs, required, needs_any = component.dependencies(outputs)
            reach = Reach(rows, pack(inputs), required, needs_any)
        self._last_reach[node] = keys, reach
        return reach


class Computability:
    """Answers on demand, since some nodes can be computed at infinitely many rows.

    A question walks back to the inputs, gathering the rows that decide it and that no earlier
    question has settled, and then settles them on the way forward.
    """

    def __init__(self, wiring: Wiring, supplied: RowSets) -> None:
        self.wiring, self.nnet, self.supplied = wiring, wiring.nnet, supplied
        self._settled: RowSets = {}
        self._computable: RowSets = dict(supplied)
        places = [len(union([keys // MAX_N])) for keys in supplied.values()]
        if max(places, default=0) > MAX_RECURRENT_FRAMES and any(
            epoch.recurrent for epoch in wiring.epochs.order
        ):
            raise too_large(MAX_RECURRENT_FRAMES, "frames of a recurrent network, context included")
        self.max_turns = sum(places) + MAX_TURNS_WITHOUT_INPUT

    def available(self, node: int, keys: Keys) -> Mask:
        """Whether each of these rows of the node can be computed."""
        wanted = {self.wiring.decider[node]: keys}
        walk = self.wiring.deciding_epochs.walk_back(
            wanted, self._deciding_rows, self._settled, self.max_turns
        )
        for reached in reversed(list(walk)):
            # In a recurrence, each turn can make more rows computable.
            while self._settle(reached) and reached.epoch.recurrent:
                pass
        return self._known(node, keys)

    def links(self, number: int, keys: Keys) -> Iterator[Link]:
        """The rows that are really read, by rows of a node that can be computed."""
        rows, node = np.arange(len(keys)), self.nnet.nodes[number]
        if number in self.wiring.same_rows:
            yield Link(self.wiring.same_rows[number], rows, keys)
        elif isinstance(node, DescriptorNode):
            for part in node.descriptor.parts:
                yield from links(part, rows, keys, self.available)
        elif isinstance(node, ComponentNode):
            reach = self.wiring.reach(number, keys)
            used = slice(None) if reach.required.all() else self.available(number - 1, reach.keys)
            yield Link(number - 1, reach.rows[used], reach.keys[used])

    def _known(self, node: int, keys: Keys) -> Mask:
        return contains(self._computable.get(self.wiring.decider[node], NO_KEYS), keys)

    def _deciding_rows(self, node: int, keys: Keys) -> Iterator[tuple[int, Keys]]:
        decider, epoch = self.wiring.decider, self.wiring.deciding_epochs.of(node)
        if epoch.recurrent:
            # Follow the recurrence only from rows whose fate the nodes outside it leave open.
            best, worst = (self._assuming(outcome, epoch) for outcome in (True, False))
            keys = keys[self._evaluate(node, keys, best) & ~self._evaluate(node, keys, worst)]
        for term in self.wiring.deciding.get(node, []):
            for link in route(term, np.arange(len(keys)), keys):
                yield decider[link.node], link.keys
        if isinstance(self.nnet.nodes[node], ComponentNode) and len(keys):
            yield decider[node - 1], self.wiring.reach(node, keys).keys

    def _assuming(self, outcome: bool, epoch: Epoch) -> Available:
        return lambda node, keys: (
            np.full(len(keys), outcome)
            if self.wiring.decider[node] in epoch.nodes
            else self.available(node, keys)
        )

    def _settle(self, reached: Reached) -> bool:
        """Note which of the rows can be computed, and tell whether that is news."""
        news = False
        for node, keys in reached.rows.items():
            if not isinstance(self.nnet.nodes[node], InputNode):
                old = self._computable.get(node, NO_KEYS)
                self._computable[node] = union([old, keys[self._evaluate(node, keys, self._known)]])
                news |= len(self._computable[node]) > len(old)
        return news

    def _evaluate(self, number: int, keys: Keys, available: Available) -> Mask:
        if isinstance(node := self.nnet.nodes[number], DescriptorNode):
            parts = [defined(part, keys, available) for part in node.descriptor.parts]
            return np.logical_and.reduce(parts)  # type: ignore[no-any-return]
        reach = self.wiring.reach(number, keys)
        found = available(number - 1, reach.keys)
        possible = np.full(len(keys), not reach.needs_any)
        if reach.needs_any:
            possible[reach.rows[found]] = True
        possible[reach.rows[reach.required & ~found]] = False
        return possible
