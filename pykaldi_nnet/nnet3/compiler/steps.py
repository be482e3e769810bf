"""Steps: the rows of one node that are computed together, and that make one matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np

from pykaldi_nnet.errors import NnetError, located, require, unknown
from pykaldi_nnet.nnet3.compiler.computability import Computability, Wiring
from pykaldi_nnet.nnet3.compiler.epochs import Reached, RowSets
from pykaldi_nnet.nnet3.compiler.explain import describe_rows
from pykaldi_nnet.nnet3.compiler.graph import needed_rows, phases
from pykaldi_nnet.nnet3.compiler.keys import NO_KEYS, contains, groups, run_starts, union
from pykaldi_nnet.nnet3.compiler.limits import MAX_ROWS, MAX_STEPS, too_large
from pykaldi_nnet.nnet3.compiler.reads import Locations, Read, Stack, reads_by_step
from pykaldi_nnet.nnet3.component import Property
from pykaldi_nnet.nnet3.indexes import NO_TIME, Indexes, Keys, T, pack, unpack
from pykaldi_nnet.nnet3.network import ComponentInput, ComponentNode, DescriptorNode, Nnet
from pykaldi_nnet.nnet3.request import ComputationRequest, IoSpecification


@dataclass(eq=False, slots=True)
class Step:
    """A component's step comes right after that of its input, which may have no rows.

    Dim-range nodes have no steps: they are read as columns of their source's.
    """

    node: int
    segment: int
    indexes: Indexes
    keys: Keys
    has_deriv: bool = False
    """What the request says of this input or output."""
    reads: list[list[Read]] = field(default_factory=list)
    """For each part of a descriptor, what it adds up."""


class _Planner:
    """Adds the steps of one segment after another. Each can use all that was computed before."""

    def __init__(self, nnet: Nnet) -> None:
        self.nnet, self.wiring = nnet, Wiring(nnet)
        self.steps: list[Step] = []
        self.segment = 0
        self.supplied: RowSets = {}
        self.computed: RowSets = {}
        self.locations = Locations(nnet)

    def add_segment(self, request: ComputationRequest) -> None:
        first = len(self.steps)
        inputs = self._io_steps("input", request.inputs, self.nnet.input_names, self.supplied)
        outputs = self._io_steps("output", request.outputs, self.nnet.output_names, self.computed)
        require(outputs, "the request asks for no output")
        for node, step in sorted(inputs.items()):
            self.supplied[node] = union([self.supplied.get(node, NO_KEYS), step.keys])
            self.steps.append(step)
        known = Computability(self.wiring, dict(self.supplied))
        wanted = {node: np.sort(step.keys) for node, step in outputs.items()}
        for reached in needed_rows(known, wanted, self.computed):
            self._add_epoch(known, reached)
            self.steps += [outputs[node] for node in reached.rows if node in outputs]
        self._connect(known, first)
        # A later segment gathers a component's input afresh.
        for number, each in enumerate(self.nnet.nodes):
            if isinstance(each, ComponentInput):
                self.computed.pop(number, None)
        self.segment += 1

    def _io_steps(
        self, kind: str, ios: Sequence[IoSpecification], names: list[str], earlier: RowSets
    ) -> dict[int, Step]:
        steps = {}
        for io in ios:
            if io.name not in names:
                raise unknown(f"{kind} node", io.name, names)
            node = self.nnet.node_index(io.name)
            require(node not in steps, f"the request has two {kind}s named {io.name}")
            with located(f"{kind} {io.name}"):
                keys = _checked_keys(io.indexes, earlier.get(node, NO_KEYS))
            steps[node] = Step(node, self.segment, io.indexes, keys, io.has_deriv)
        return {node: step for node, step in steps.items() if len(step.keys)}

    def _add_epoch(self, known: Computability, reached: Reached) -> None:
        """One pair of steps for each component and phase, by phase and then by node."""
        numbers = phases(known, reached.rows) if reached.epoch.recurrent else None
        pairs = []
        for node, keys in reached.rows.items():
            if isinstance(self.nnet.nodes[node], ComponentNode):
                indexes, aligned = unpack(keys), self._is_row_for_row(known, node, keys)
                for rows in groups(numbers[node]) if numbers else [slice(None)]:
                    step = Step(node, self.segment, indexes[rows], keys[rows])
                    phase = numbers[node][rows][0] if numbers else 0
                    pairs.append(((phase, node), self._with_input(known, step, aligned)))
        for _, pair in sorted(pairs, key=itemgetter(0)):
            self.steps += pair
        if len(self.steps) > MAX_STEPS:
            raise too_large(MAX_STEPS, "steps")

    def _is_row_for_row(self, known: Computability, node: int, keys: Keys) -> bool:
        if node in self.wiring.same_rows:
            return True
        if self.nnet.component_of(node).properties & Property.REORDERS_INDEXES:
            return False
        (link,) = known.links(node, keys)
        return np.array_equal(link.keys, keys) and np.array_equal(link.rows, np.arange(len(keys)))

    def _with_input(self, known: Computability, step: Step, aligned: bool) -> tuple[Step, Step]:
        node, indexes, keys = step.node, step.indexes, step.keys
        if not aligned:
            keys = union([link.keys for link in known.links(node, step.keys)])
            indexes = unpack(keys)
            if (component := self.nnet.component_of(node)).properties & Property.REORDERS_INDEXES:
                with located(f"node {self.nnet.nodes[node].name}"):
                    indexes, step.indexes = component.reorder(indexes, step.indexes)
                keys, step.keys = pack(indexes), pack(step.indexes)
        return Step(node - 1, self.segment, indexes, keys), step

    def _stacks(self, first: int) -> Iterator[tuple[int, Stack]]:
        by_node: dict[int, dict[int, Keys]] = {}
        for number, step in enumerate(self.steps[first:], first):
            if len(step.keys):
                by_node.setdefault(step.node, {})[number] = step.keys
        return ((node, Stack.of(steps)) for node, steps in by_node.items())

    def _connect(self, known: Computability, first: int) -> None:
        """Find the step and row of everything that the new descriptor steps read."""
        descriptors = []
        for number, stack in self._stacks(first):
            if isinstance(node := self.nnet.nodes[number], DescriptorNode):
                descriptors.append((node.descriptor, stack))
            else:
                self.locations.add(number, stack)
        sizes = np.array([len(step.keys) for step in self.steps])
        for descriptor, stack in descriptors:
            for part in descriptor.parts:
                found = reads_by_step(part, stack, known.available, self.locations, sizes)
                for number, reads in zip(stack.steps.tolist(), found, strict=True):
                    self.steps[number].reads.append(reads)


def _checked_keys(indexes: Indexes, earlier: Keys) -> Keys:
    if len(indexes) > MAX_ROWS:
        raise too_large(MAX_ROWS, "rows")
    require((indexes[:, T] != NO_TIME).all(), "a blank row cannot be requested")
    keys = pack(indexes)
    ordered = np.sort(keys)
    if len(repeated := ordered[~run_starts(ordered) | contains(earlier, ordered)]):
        raise NnetError(f"listed more than once: {describe_rows(repeated)}")
    return keys


def plan_steps(nnet: Nnet, requests: Sequence[ComputationRequest]) -> list[Step]:
    planner = _Planner(nnet)
    for request in requests:
        planner.add_segment(request)
    return planner.steps
