"""A model described in plain JSON values. docs/pictures.md explains each key."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypedDict, overload

import numpy as np

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.matrix.device import Array, to_host
from pykaldi_nnet.nnet1 import network as nnet1
from pykaldi_nnet.nnet1.component import Component as Component1
from pykaldi_nnet.nnet3 import network as nnet3
from pykaldi_nnet.nnet3.compiler.context import simple_context
from pykaldi_nnet.nnet3.component import Component as Component3
from pykaldi_nnet.nnet3.descriptor_syntax import format_descriptor
from pykaldi_nnet.nnet3.model_files import AcousticModel
from pykaldi_nnet.nnet3.operations import check_finite

NodeKind = Literal["input", "component", "dim-range", "output"]
_KINDS: dict[type, NodeKind] = {
    nnet3.InputNode: "input",
    nnet3.ComponentNode: "component",
    nnet3.DimRangeNode: "dim-range",
    nnet3.OutputNode: "output",
}


class Statistics(TypedDict):
    min: float
    max: float
    mean: float
    rms: float


class ComponentSummary(TypedDict):
    type: str
    input_dim: int
    output_dim: int
    num_parameters: int
    shapes: list[list[int]]
    statistics: Statistics | None
    finite: bool
    info: str


class Nnet1Component(ComponentSummary):
    networks: list["Nnet1Summary"]


class Nnet1Summary(TypedDict):
    format: Literal["nnet1"]
    input_dim: int | None
    output_dim: int | None
    num_parameters: int
    components: list[Nnet1Component]


class Nnet3Component(ComponentSummary):
    name: str
    learning_rate: float | None


class NodeSummary(TypedDict):
    name: str
    kind: NodeKind
    dim: int
    reads: list[str]
    descriptor: str | None
    component: str | None
    dim_offset: int | None
    objective: nnet3.Objective | None


class AcousticSummary(TypedDict):
    num_pdfs: int
    num_priors: int
    priors: Statistics | None


class Nnet3Summary(TypedDict):
    format: Literal["nnet3"]
    inputs: dict[str, int]
    outputs: dict[str, int]
    left_context: int | None
    right_context: int | None
    modulus: int
    num_parameters: int
    acoustic_model: AcousticSummary | None
    nodes: list[NodeSummary]
    components: list[Nnet3Component]


def _number(value: float) -> float | None:
    """Without the digits that float32 does not have. JSON has no NaN or infinity."""
    return float(f"{value:.7g}") if math.isfinite(value) else None


def _statistics(arrays: Sequence[Array]) -> Statistics | None:
    if not sum(array.size for array in arrays):
        return None
    values = np.concatenate([to_host(array).ravel() for array in arrays], dtype=np.float64)
    low, high = _number(values.min()), _number(values.max())
    if low is None or high is None:
        return None
    mean, rms = _number(values.mean()), _number(math.sqrt(values @ values / len(values)))
    return Statistics(min=low, max=high, mean=mean or 0.0, rms=rms or 0.0)


def _component(component: Component1 | Component3, check: Callable[[], None]) -> ComponentSummary:
    arrays, finite = component.parameters(), True
    try:
        check()
    except NnetError:
        finite = False
    return ComponentSummary(
        type=type(component).__name__,
        input_dim=component.input_dim,
        output_dim=component.output_dim,
        num_parameters=sum(array.size for array in arrays),
        shapes=[list(array.shape) for array in arrays],
        statistics=_statistics(arrays),
        finite=finite,
        info=" ".join(component.info().split()),
    )


def _nnet1(nnet: nnet1.Nnet) -> Nnet1Summary:
    def described(component: Component1) -> Nnet1Component:
        common = _component(component, nnet1.Nnet([component]).check_finite)
        return {**common, "networks": list(map(_nnet1, component.networks()))}

    return Nnet1Summary(
        format="nnet1",
        input_dim=nnet.input_dim if nnet.components else None,
        output_dim=nnet.output_dim if nnet.components else None,
        num_parameters=nnet.num_params,
        components=list(map(described, nnet)),
    )


def _nnet3_components(nnet: nnet3.Nnet) -> Iterator[Nnet3Component]:
    rates = {name: _number(each.learning_rate) for name, each in nnet.updatable().items()}

    def described(name: str, component: Component3) -> Nnet3Component:
        common = _component(
            component, lambda: check_finite(nnet3.Nnet.of_components({name: component}))
        )
        return {"name": name, **common, "learning_rate": rates.get(name)}

    return (described(*named) for named in nnet.named_components())


def reader_of(nnet: nnet3.Nnet, index: int) -> int:
    """The node that says what this one reads: for a component node, the hidden one before it."""
    return index - isinstance(nnet.nodes[index], nnet3.ComponentNode)


def summarize_nodes(nnet: nnet3.Nnet) -> dict[int, NodeSummary]:
    """The nodes that have a config line, by number."""
    names, found = nnet.node_names, {}
    for index, node in enumerate(nnet.nodes):
        if isinstance(node, nnet3.ComponentInput):
            continue
        reader = reader_of(nnet, index)
        descriptor = getattr(nnet.nodes[reader], "descriptor", None)
        component = getattr(node, "component", None)
        found[index] = NodeSummary(
            name=node.name,
            kind=_KINDS[type(node)],
            dim=nnet.node_dim(index),
            reads=[names[source] for source in nnet.node_inputs(reader)],
            descriptor=None if descriptor is None else format_descriptor(descriptor, names),
            component=None if component is None else nnet.component_names[component],
            dim_offset=getattr(node, "offset", None),
            objective=getattr(node, "objective", None),
        )
    return found


def _nnet3(nnet: nnet3.Nnet, acoustic: AcousticSummary | None = None) -> Nnet3Summary:
    nodes = list(summarize_nodes(nnet).values())
    left, right = simple_context(nnet) if nnet.is_simple else (None, None)
    return Nnet3Summary(
        format="nnet3",
        inputs={node["name"]: node["dim"] for node in nodes if node["kind"] == "input"},
        outputs={node["name"]: node["dim"] for node in nodes if node["kind"] == "output"},
        left_context=left,
        right_context=right,
        modulus=nnet.modulus,
        num_parameters=nnet.num_parameters,
        acoustic_model=acoustic,
        nodes=nodes,
        components=list(_nnet3_components(nnet)),
    )


@overload
def summarize(model: nnet1.Nnet) -> Nnet1Summary: ...
@overload
def summarize(model: nnet3.Nnet | AcousticModel) -> Nnet3Summary: ...
def summarize(model: nnet1.Nnet | nnet3.Nnet | AcousticModel) -> Nnet1Summary | Nnet3Summary:
    """What `nnet-info`, `nnet3-info` and `nnet3-am-info` print under `--json`."""
    if isinstance(model, AcousticModel):
        acoustic = AcousticSummary(
            num_pdfs=model.transitions.num_pdfs,
            num_priors=len(model.priors),
            priors=_statistics([model.priors]),
        )
        return _nnet3(model.nnet, acoustic)
    return _nnet1(model) if isinstance(model, nnet1.Nnet) else _nnet3(model)
