"""Taking out of a recurrence the work that need not wait for it.

The gates of an LSTM are one product of the layer's input and its own past. With a single sequence
that reads all the weights again for every frame, so the input's share is split off, to be computed
for a whole chunk at once.
"""

import numpy as np

from pykaldi_nnet.nnet3.component import Component
from pykaldi_nnet.nnet3.components.affine import AffineComponent, LinearComponent
from pykaldi_nnet.nnet3.components.passthrough import NoOpComponent
from pykaldi_nnet.nnet3.descriptors import Descriptor, Source, Sum, sources, term_dim
from pykaldi_nnet.nnet3.graph import strong_components
from pykaldi_nnet.nnet3.network import ComponentInput, ComponentNode, Nnet


def _nodes(
    nnet: Nnet, name: str, component: Component, reads: Descriptor
) -> tuple[ComponentInput, ComponentNode]:
    nnet.components.append(component)
    nnet.component_names.append(name)
    return ComponentInput(f"{name}_input", reads), ComponentNode(name, len(nnet.components) - 1)


def _split(nnet: Nnet, index: int, cycle: set[int]) -> None:
    node, reader, product = nnet.nodes[index], nnet.nodes[index - 1], nnet.component_of(index)
    if not isinstance(product, AffineComponent | LinearComponent):
        return
    assert isinstance(reader, ComponentInput)
    parts = reader.descriptor.parts
    waits = [any(source.node in cycle for source in sources(part)) for part in parts]
    columns = np.repeat(waits, [term_dim(part, nnet.node_dim) for part in parts])
    if columns.mean() > 0.5:
        return
    weights, dim = product.linear_params, product.output_dim
    bias = getattr(product, "bias_params", np.zeros_like(weights[:, 0]))
    halves = []
    for waiting, name in (False, f"{node.name} (input)"), (True, node.name):
        own = weights.compress(columns == waiting, axis=1)
        half = AffineComponent(linear_params=own, bias_params=bias * (not waiting))
        reads = tuple(part for part, wait in zip(parts, waits, strict=True) if wait == waiting)
        nnet.nodes += _nodes(nnet, name, half, Descriptor(reads))
        halves.append(Source(len(nnet.nodes) - 1))
    total = _nodes(nnet, f"{node.name} (sum)", NoOpComponent(dim=dim), Descriptor((Sum(*halves),)))
    nnet.nodes[index - 1 : index + 1] = total


def with_short_recurrences(nnet: Nnet) -> Nnet:
    """The same function. `nnet` is on the CPU, and shares its components with the result."""
    split = Nnet(list(nnet.nodes), list(nnet.components), list(nnet.component_names))
    for group in strong_components([nnet.node_inputs(n) for n in range(len(nnet.nodes))]):
        for index in group if len(group) > 1 else ():
            if isinstance(nnet.nodes[index], ComponentNode):
                _split(split, index, set(group))
    return split
