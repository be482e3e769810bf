"""For test time: merge neighbouring linear components, where that saves work."""

from dataclasses import replace

import numpy as np

from pykaldi_nnet.nnet3.component import Component
from pykaldi_nnet.nnet3.components.affine import AffineComponent, FixedAffineComponent
from pykaldi_nnet.nnet3.components.scaling import FixedScaleComponent
from pykaldi_nnet.nnet3.descriptor_syntax import format_descriptor, parse_descriptor
from pykaldi_nnet.nnet3.descriptors import Descriptor, Offset, Source
from pykaldi_nnet.nnet3.network import ComponentInput, ComponentNode, Nnet
from pykaldi_nnet.nnet3.operations import set_batchnorm_test_mode, set_dropout_test_mode
from pykaldi_nnet.nnet3.surgery import remove_orphans

_MAX_ROUNDS = 10


def _composed(first: Component, second: Component) -> Component | None:
    """One component that does both. `second` may read `first` at several frames, side by side."""
    if not isinstance(first, AffineComponent | FixedAffineComponent):
        return None
    if isinstance(second, AffineComponent) and first.input_dim <= first.output_dim:
        blocks = second.linear_params.reshape(-1, first.output_dim)
        shift = (blocks @ first.bias_params).reshape(second.output_dim, -1).sum(axis=1)
        return AffineComponent(
            linear_params=(blocks @ first.linear_params).reshape(second.output_dim, -1),
            bias_params=second.bias_params + shift,
        )
    scalable = isinstance(first, AffineComponent) and first.output_dim == second.input_dim
    if isinstance(second, FixedScaleComponent) and scalable:
        scaled = first.copy()
        scaled.linear_params *= second.scales[:, np.newaxis]
        scaled.bias_params *= second.scales
        return scaled
    return None


def _spliced_node(descriptor: Descriptor) -> int | None:
    """The node of which the descriptor is just some frames, unscaled."""
    source, *others = {p.source if isinstance(p, Offset) else p for p in descriptor.parts}
    return source.node if isinstance(source, Source) and source.scale == 1 and not others else None


class _Collapser:
    def __init__(self, nnet: Nnet) -> None:
        self.nnet = Nnet(list(nnet.nodes), list(nnet.components), list(nnet.component_names))
        self.made: dict[tuple[int, int], int] = {}

    def merged_component(self, first: int, second: int) -> int | None:
        names, components = self.nnet.component_names, self.nnet.components
        name = f"{names[first]}.{names[second]}"
        if name not in names and (both := _composed(components[first], components[second])):
            self.made[first, second] = len(names)
            names.append(name)
            components.append(both)
        return self.made.get((first, second))

    def absorb_input(self, index: int) -> bool:
        """Let a component node do the work of the one that it reads, if it can."""
        nodes = self.nnet.nodes
        reader, node = nodes[index - 1], nodes[index]
        if not isinstance(node, ComponentNode) or not isinstance(reader, ComponentInput):
            return False
        if (source := _spliced_node(reader.descriptor)) is None:
            return False
        earlier_reader, earlier = nodes[source - 1], nodes[source]
        if not isinstance(earlier, ComponentNode) or not isinstance(earlier_reader, ComponentInput):
            return False
        if (component := self.merged_component(earlier.component, node.component)) is None:
            return False
        names = self.nnet.node_names
        numbers = {name: number for number, name in enumerate(names)}
        names[source] = format_descriptor(earlier_reader.descriptor, names)
        descriptor = parse_descriptor(format_descriptor(reader.descriptor, names), numbers)
        nodes[index - 1] = replace(reader, descriptor=descriptor)
        nodes[index] = replace(node, component=component)
        return True


def collapse(nnet: Nnet) -> Nnet:
    """The same function with fewer components, and no orphans. The network must be on the CPU."""
    collapser = _Collapser(nnet)
    for _ in range(_MAX_ROUNDS):
        if not sum(map(collapser.absorb_input, range(len(nnet.nodes)))):
            break
    return remove_orphans(collapser.nnet)


def prepare_for_test(nnet: Nnet) -> Nnet:
    """Put the components in test mode, in place, and return the collapsed network."""
    set_batchnorm_test_mode(nnet, True)
    set_dropout_test_mode(nnet, True)
    return collapse(nnet)
