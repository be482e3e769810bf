"""An nnet3 network as layers: each a function of terms side by side, or of a sum over a window."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from pykaldi_nnet.errors import located, require
from pykaldi_nnet.export.onnx.nnet3_components import converter
from pykaldi_nnet.export.onnx.rows import columns
from pykaldi_nnet.export.onnx.values import Value
from pykaldi_nnet.nnet3.compiler.terms import constant
from pykaldi_nnet.nnet3.component import Component
from pykaldi_nnet.nnet3.components.statistics import (
    StatisticsExtractionComponent,
    StatisticsPoolingComponent,
)
from pykaldi_nnet.nnet3.descriptors import (
    Const,
    IfDefined,
    Offset,
    ReplaceIndex,
    Source,
    Term,
    children,
    sources,
)
from pykaldi_nnet.nnet3.indexes import T, make_indexes
from pykaldi_nnet.nnet3.network import ComponentNode, DescriptorNode, DimRangeNode, Nnet, Node

Function = Callable[[Value], Value]


def _same(x: Value) -> Value:
    return x


class Window(NamedTuple):
    """The multiples of `step` from `left` before to `right` after t, rounded down to `block`.

    It can be computed if any of them can, and the rounded t is a multiple of `step` itself.
    """

    step: int
    block: int
    left: int
    right: int
    summand: Function = _same


@dataclass(frozen=True)
class Layer:
    """An input has no terms. With a `window`, the only term is a plain source."""

    name: str
    dim: int
    terms: tuple[Term, ...] = ()
    function: Function = _same
    window: Window | None = None

    @property
    def inputs(self) -> list[int]:
        return sorted({source.node for term in self.terms for source in sources(term)})


def _extra_indexes(term: Term, x: int = 0) -> Iterator[int]:
    match term:
        case Source():
            yield x
        case Offset():
            x += term.x
        case ReplaceIndex(_, "x", value):
            x = value
    for child in children(term):
        yield from _extra_indexes(child, x)


def _taps(component: Component, source: Source) -> tuple[Term, ...]:
    """What a component reads. One that reads nothing gets zeros."""
    used = component.dependencies(make_indexes(0, 0))
    frames = (Offset(source, t) for t in used.inputs[:, T].tolist())
    pairs = zip(frames, used.required, strict=True)
    return tuple(tap if needed else IfDefined(tap) for tap, needed in pairs) or (Const(0, 1),)


def _component_layer(name: str, component: Component, source: Source) -> Layer:
    layer, function = partial(Layer, name, component.output_dim), converter(component)
    if isinstance(component, StatisticsExtractionComponent):
        step, block = component.input_period, component.output_period
        if block == 1:
            return layer((source,), function)
        return layer((source,), window=Window(step, block, 0, block - step, function))
    if isinstance(component, StatisticsPoolingComponent):
        reach = component.left_context, component.right_context
        return layer((source,), function, Window(component.input_period, 1, *reach))
    return layer(_taps(component, source), function)


def _require_zero_padding(layer: Layer, feeder: Node) -> None:
    """Kaldi adds a Const to the blank rows that stand for missing frames, too."""
    if isinstance(feeder, DescriptorNode) and any(isinstance(t, IfDefined) for t in layer.terms):
        require(
            not any(map(constant, feeder.descriptor.parts)),
            "it pads missing frames, which cannot be exported with a Const in its input",
        )


def _layer(nnet: Nnet, index: int) -> Layer:
    node, dim = nnet.nodes[index], nnet.node_dim(index)
    match node:
        case ComponentNode():
            with located(f"component {nnet.component_names[node.component]}"):
                layer = _component_layer(node.name, nnet.component_of(index), Source(index - 1))
                _require_zero_padding(layer, nnet.nodes[index - 1])
                return layer
        case DescriptorNode(name, descriptor):
            return Layer(name, dim, descriptor.parts)
        case DimRangeNode(name, source, start):
            return Layer(name, dim, (Source(source),), lambda x: columns(x, start, start + dim))
    require(
        node.name in ("input", "ivector"),
        f"node {node.name} cannot be exported: the only inputs are input and ivector",
    )
    return Layer(node.name, dim)


def layers_below(nnet: Nnet, output: int) -> dict[int, Layer]:
    """Those that the output depends on, by the numbers of their nodes."""
    layers, pending = {}, [output]
    while pending:
        if (index := pending.pop()) not in layers:
            layers[index] = _layer(nnet, index)
            pending += layers[index].inputs
    for layer in layers.values():  # last, since a component's type is the better reason
        require(
            not any(x for term in layer.terms for x in _extra_indexes(term)),
            f"node {layer.name} cannot be exported: it reads rows whose index x is not 0",
        )
    return layers
