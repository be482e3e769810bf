"""Descriptions of models, in the layout that Kaldi's scripts parse."""

from collections.abc import Iterator

import numpy as np

from pykaldi_nnet.nnet3.building import node_lines
from pykaldi_nnet.nnet3.compiler.context import simple_context
from pykaldi_nnet.nnet3.descriptor_syntax import format_descriptor
from pykaldi_nnet.nnet3.model_files import AcousticModel
from pykaldi_nnet.nnet3.network import ComponentInput, ComponentNode, DescriptorNode, Nnet


def headline(nnet: Nnet) -> list[str]:
    lines = [f"num-parameters: {nnet.num_parameters}", f"modulus: {nnet.modulus}"]
    if not nnet.is_simple:
        return lines
    left, right = simple_context(nnet)
    return [f"left-context: {left}", f"right-context: {right}", *lines]


def nnet_info(nnet: Nnet) -> str:
    components = (f"component name={name} type={c.info()}" for name, c in nnet.named_components())
    return "\n".join([*headline(nnet), *node_lines(nnet, dims=True).values(), *components, ""])


def am_headline(model: AcousticModel) -> list[str]:
    nnet, priors = model.nnet, model.priors
    lines = [
        f"input-dim: {nnet.input_dim() or -1}",
        f"ivector-dim: {nnet.input_dim('ivector') or -1}",
        f"num-pdfs: {nnet.output_dim() or -1}",
        f"prior-dimension: {len(priors)}",
    ]
    if len(priors):
        figures = {"sum": priors.sum(dtype=np.float64), "min": priors.min(), "max": priors.max()}
        lines += [f"prior-{name}: {value:g}" for name, value in figures.items()]
    return lines


def am_info(model: AcousticModel) -> str:
    return "\n".join([*am_headline(model), "# Nnet info follows.", nnet_info(model.nnet)])


NODE_COLUMNS = ("Node", "Type", "Reads", "Dim", "Parameters")


def node_rows(nnet: Nnet) -> Iterator[tuple[object, ...]]:
    """An overview for a person, under `NODE_COLUMNS`."""
    names = nnet.node_names
    for index, node in enumerate(nnet.nodes):
        if isinstance(node, ComponentInput):
            continue
        reader, kind, size = node, type(node).__name__.removesuffix("Node"), 0
        if isinstance(node, ComponentNode):
            reader, component = nnet.nodes[index - 1], nnet.component_of(index)
            kind = component.type.removesuffix("Component")
            size = sum(array.size for array in component.parameters())
        if isinstance(reader, DescriptorNode):
            reads = format_descriptor(reader.descriptor, names)
        else:
            reads = "".join(names[source] for source in nnet.node_inputs(index))
        yield node.name, kind, reads, nnet.node_dim(index), f"{size:,}" if size else ""
