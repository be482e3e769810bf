"""From steps to commands: allocate, run forward, run backward, release."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from pykaldi_nnet.errors import located
from pykaldi_nnet.nnet3.compiler.explain import config_name
from pykaldi_nnet.nnet3.compiler.layout import Layout, derivatives_needed
from pykaldi_nnet.nnet3.compiler.row_commands import RowCommands
from pykaldi_nnet.nnet3.compiler.steps import Step
from pykaldi_nnet.nnet3.compiler.terms import constant
from pykaldi_nnet.nnet3.component import Property
from pykaldi_nnet.nnet3.computation import Command, Computation, Op, PrecomputedInfo
from pykaldi_nnet.nnet3.indexes import N
from pykaldi_nnet.nnet3.network import ComponentNode, DescriptorNode, InputNode, Nnet, OutputNode
from pykaldi_nnet.nnet3.request import ComputationRequest

_MARKER = Command(Op.NO_OPERATION_MARKER)


def consolidate_io(commands: Iterable[Command]) -> tuple[Command, ...]:
    """Between markers, accept every input first and provide every output last."""
    rank = {Op.ACCEPT_INPUT: -1, Op.PROVIDE_OUTPUT: 1}
    return tuple(
        command
        for _, stretch in groupby(commands, lambda command: command.op == Op.NO_OPERATION_MARKER)
        for command in sorted(stretch, key=lambda command: rank.get(command.op, 0))
    )


class _Generator:
    def __init__(
        self, nnet: Nnet, requests: Sequence[ComputationRequest], steps: Sequence[Step]
    ) -> None:
        self.nnet, self.steps = nnet, steps
        self.store_stats = requests[0].store_component_stats
        self.segment_has_backward = [request.need_derivatives() for request in requests]
        need_deriv = derivatives_needed(nnet, steps, requests[0].need_model_derivative)
        self.layout = Layout(nnet, steps, need_deriv)
        self.rows = RowCommands(self.layout.submatrices)
        self.precomputed = [PrecomputedInfo()]
        self.precomputed_of: dict[int, int] = {}
        self.flags = [set(component.properties) for component in nnet.components]
        self.constants = {node: self._constants(node) for node in {step.node for step in steps}}

    def _constants(self, number: int) -> list[float]:
        if not isinstance(node := self.nnet.nodes[number], DescriptorNode):
            return []
        with located(f"node {config_name(self.nnet, number)}"):
            return [constant(part) for part in node.descriptor.parts]

    def _is_input(self, step: int) -> bool:
        return step < len(self.steps) and isinstance(
            self.nnet.nodes[self.steps[step].node], InputNode
        )

    def commands(self) -> Iterator[Command]:
        body: list[Command] = []
        for number, step in enumerate(self.steps):
            if number and step.segment != self.steps[number - 1].segment:
                body.append(_MARKER)
            body += self._forward(number, step)
        body.append(_MARKER)
        for number in reversed(range(len(self.steps))):
            if self.layout.derivs[number]:
                body += self._backward(number, self.steps[number])
        # The caller brings the matrices that are accepted, and takes those that are provided.
        accepted = {c.destination for c in body if c.op == Op.ACCEPT_INPUT}
        provided = {c.source for c in body if c.op == Op.PROVIDE_OUTPUT}
        matrices = range(1, len(self.layout.matrices))
        for matrix in matrices:
            if matrix not in accepted:
                yield Command(Op.ALLOC_MATRIX, matrix)
                yield Command(Op.SET_CONST, matrix, alpha=0.0)
        yield from body
        yield from (Command(Op.DEALLOC_MATRIX, m) for m in matrices if m not in provided)

    def _after_input(self, number: int) -> Iterator[Command]:
        """Marks the point, after a segment's last input, at which a loop can be closed."""
        if not self._is_input(number + 1):
            yield Command(Op.NO_OPERATION_PERMANENT)

    def _forward(self, number: int, step: Step) -> Iterator[Command]:
        node, value = self.nnet.nodes[step.node], self.layout.values[number]
        if isinstance(node, InputNode):
            yield Command(Op.ACCEPT_INPUT, value, step.node)
            yield from self._after_input(number)
        elif isinstance(node, ComponentNode):
            yield self._propagate(number, node.component)
        elif value:
            parts = self.layout.parts(value, step.node)
            for part, offset, reads in zip(
                parts, self.constants[step.node], step.reads, strict=True
            ):
                if offset:
                    yield Command(Op.SET_CONST, part, alpha=offset)
                yield from self.rows.forward(part, reads, self.layout.value_of)
            if isinstance(node, OutputNode):
                yield Command(Op.PROVIDE_OUTPUT, value, step.node)

    def _backward(self, number: int, step: Step) -> Iterator[Command]:
        node, deriv = self.nnet.nodes[step.node], self.layout.derivs[number]
        if isinstance(node, InputNode):
            yield Command(Op.PROVIDE_OUTPUT, deriv, step.node)
            yield from self._after_input(number)
        elif isinstance(node, ComponentNode):
            yield self._backprop(number, node.component)
        else:
            if isinstance(node, OutputNode):
                yield Command(Op.ACCEPT_INPUT, deriv, step.node)
            for part, reads in zip(self.layout.parts(deriv, step.node), step.reads, strict=True):
                yield from self.rows.backward(part, reads, self.layout.deriv_of)

    def _precompute(self, number: int, component: int) -> int:
        step = self.steps[number]
        both = self.steps[number - 1].indexes, step.indexes
        with located(f"node {self.nnet.nodes[step.node].name}"):
            backward = self.segment_has_backward[step.segment]
            data = self.nnet.components[component].precompute(*both, backward)
        if data is None:
            return 0
        expandable = all(len(indexes) and indexes[-1, N] == 1 for indexes in both)
        self.precomputed.append(
            PrecomputedInfo(data, *both) if expandable else PrecomputedInfo(data)
        )
        return len(self.precomputed) - 1

    def _memo(self, number: int, component: int) -> int:
        """The step's number labels the memo that its backward pass will read."""
        used = Property.USES_MEMO in self.flags[component] and self.layout.derivs[number]
        return number if used else 0

    def _propagate(self, number: int, component: int) -> Command:
        values = self.layout.values
        precomputed = self.precomputed_of[number] = self._precompute(number, component)
        stats = int(self.store_stats and Property.STORES_STATS in self.flags[component])
        memo = self._memo(number, component)
        return Command(
            Op.PROPAGATE, component, precomputed, values[number - 1], values[number], memo, stats
        )

    def _backprop(self, number: int, component: int) -> Command:
        values, derivs, flags = self.layout.values, self.layout.derivs, self.flags[component]
        return Command(
            Op.BACKPROP,
            component,
            self.precomputed_of[number],
            values[number - 1] if Property.BACKPROP_NEEDS_INPUT in flags else 0,
            values[number] if Property.BACKPROP_NEEDS_OUTPUT in flags else 0,
            derivs[number],
            derivs[number - 1],
            self._memo(number, component),
        )


def generate(
    nnet: Nnet, requests: Sequence[ComputationRequest], steps: Sequence[Step], debug_info: bool
) -> Computation:
    generator = _Generator(nnet, requests, steps)
    commands = consolidate_io(generator.commands())
    return Computation(
        matrices=tuple(generator.layout.matrices),
        submatrices=tuple(generator.layout.submatrices),
        commands=commands,
        indexes=tuple(generator.rows.indexes),
        indexes_multi=tuple(generator.rows.indexes_multi),
        indexes_ranges=tuple(generator.rows.indexes_ranges),
        precomputed=tuple(generator.precomputed),
        debug_info=generator.layout.debug_info() if debug_info else (),
        need_model_derivative=requests[0].need_model_derivative,
    )
