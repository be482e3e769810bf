"""A faster equivalent of a network, for running forward only.

Each matrix product absorbs the ReLU and batch normalisation that follow it. A positive scale
passes through a maximum, s max(z, 0) + o = max(s z + o, o), so the three become one product with
other weights, a bias and a floor.
"""

import copy
from collections import defaultdict
from typing import Any

import numpy as np

from pykaldi_nnet.matrix.device import Array, Device
from pykaldi_nnet.nnet3.component import Component
from pykaldi_nnet.nnet3.components.affine import (
    AffineComponent,
    FixedAffineComponent,
    LinearComponent,
)
from pykaldi_nnet.nnet3.components.nonlinear import LogSoftmaxComponent, RectifiedLinearComponent
from pykaldi_nnet.nnet3.components.normalize import BatchNormComponent
from pykaldi_nnet.nnet3.components.tdnn import TdnnComponent
from pykaldi_nnet.nnet3.descriptors import Descriptor, Offset, Source
from pykaldi_nnet.nnet3.graph import orphan_nodes
from pykaldi_nnet.nnet3.inference.layers import InPlaceLogSoftmax, Layer, filters_quickly
from pykaldi_nnet.nnet3.network import ComponentInput, ComponentNode, InputNode, Nnet

Product = AffineComponent | FixedAffineComponent | LinearComponent | TdnnComponent


def _folded(product: Product, followers: list[Component]) -> tuple[Any, Array, Any]:
    """A scale, a bias and a floor for each output. The first and last may be None."""
    zeros = np.zeros_like(product.linear_params[:, 0])
    bias = getattr(product, "bias_params", zeros)
    gain, bias, floor = None, bias if len(bias) else zeros, None
    for follower in followers:
        if isinstance(follower, BatchNormComponent):
            scale, offset = (np.resize(v, len(zeros)) for v in follower.test_transform(zeros))
            gain, bias = scale if gain is None else gain * scale, bias * scale + offset
            floor = None if floor is None else floor * scale + offset
        else:
            floor = zeros if floor is None else np.maximum(floor, 0)
    return gain, bias, floor


def _folds(component: Any) -> bool:
    if isinstance(component, BatchNormComponent):
        return component.test_mode
    return isinstance(component, RectifiedLinearComponent)


def _chain(nnet: Nnet, index: int, readers: dict[int, list[int]]) -> list[int]:
    """The node, and the nodes after it that it can absorb because nothing else reads between."""
    chain = [index]
    while isinstance(nnet.component_of(index), Product) and len(readers[chain[-1]]) == 1:
        node = nnet.nodes[reader := readers[chain[-1]][0]]
        plain = isinstance(node, ComponentInput) and node.descriptor == Descriptor(
            (Source(chain[-1]),)
        )
        if not plain or not _folds(nnet.component_of(reader + 1)):
            break
        chain.append(reader + 1)
    return chain


def _unspliced(product: Product, reads: Descriptor, device: Device) -> tuple[Component, Descriptor]:
    """A product with evenly spaced frames of one node, as a filter on that node if that pays."""
    parts = [part if isinstance(part, Offset) else Offset(part, 0) for part in reads.parts]  # type: ignore[arg-type]
    (source, x), *others = {(part.source, part.x) for part in parts}
    offsets, dims = [part.t for part in parts], product.linear_params.shape
    gaps = set(np.diff(offsets).tolist())
    plain = isinstance(source, Source) and not (x or others or isinstance(product, TdnnComponent))
    if not (plain and len(offsets) > 2 and len(gaps) == 1 and min(gaps) > 0):
        return product, reads
    if not filters_quickly(len(offsets), dims[1] // len(offsets), dims[0], device):
        return product, reads
    filtering = TdnnComponent(
        time_offsets=np.array(offsets, np.int32),
        linear_params=product.linear_params,
        bias_params=np.zeros(0, np.float32),
        alphas=(0.0, 0.0),
    )
    return filtering, Descriptor((source,))


def cut_off(nnet: Nnet, index: int, dim: int) -> None:
    """Make an input of a component node, in place. All nodes keep their numbers."""
    for each in index - 1, index:
        nnet.nodes[each] = InputNode(nnet.nodes[each].name, dim)


def freeze(nnet: Nnet, device: Device) -> Nnet:
    """The result is on `device`. `nnet` is in test mode and on the CPU, and stays there."""
    readers: dict[int, list[int]] = defaultdict(list)
    orphans = set(orphan_nodes(nnet))
    for index in set(range(len(nnet.nodes))) - orphans:
        for source in nnet.node_inputs(index):
            readers[source].append(index)
    chains = [
        _chain(nnet, i, readers)
        for i, node in enumerate(nnet.nodes)
        if isinstance(node, ComponentNode)
    ]
    skipped = {index for chain in chains for index in chain[1:]} | orphans
    frozen = Nnet(list(nnet.nodes))
    for index, *_ in chains:
        cut_off(frozen, index, nnet.node_dim(index))
    for chain in chains:
        if (index := chain[0]) in skipped:
            continue
        component, reader = copy.copy(nnet.component_of(index)), nnet.nodes[index - 1]
        assert isinstance(reader, ComponentInput)
        reads = reader.descriptor
        if isinstance(component, Product):
            folded = _folded(component, [nnet.component_of(i) for i in chain[1:]])
            original, reads = _unspliced(component, reads, device)
            component = Layer(original, *folded, device)
        elif isinstance(component, LogSoftmaxComponent):
            component = InPlaceLogSoftmax(dim=component.dim)
        last = chain[-1]
        frozen.nodes[last - 1] = ComponentInput(nnet.nodes[last - 1].name, reads)
        frozen.nodes[last] = ComponentNode(nnet.nodes[last].name, len(frozen.components))
        frozen.components.append(component)
        frozen.component_names.append("+".join(nnet.nodes[i].name for i in chain))
    return frozen.to(device)
