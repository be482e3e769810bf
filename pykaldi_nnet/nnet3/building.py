"""Networks from config lines, and the lines that describe a network's nodes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import numpy as np

from pykaldi_nnet.errors import located, require, shown, unknown
from pykaldi_nnet.io.codec import INT, TOKEN
from pykaldi_nnet.io.fields import MAX_DIM
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.component import component_from_config
from pykaldi_nnet.nnet3.config import NAME, ConfigLine
from pykaldi_nnet.nnet3.descriptor_syntax import format_descriptor, parse_descriptor
from pykaldi_nnet.nnet3.descriptors import Descriptor
from pykaldi_nnet.nnet3.graph import orphan_components, orphan_nodes, refuse_same_frame_cycles
from pykaldi_nnet.nnet3.network import (
    ComponentInput,
    ComponentNode,
    DescriptorNode,
    DimRangeNode,
    InputNode,
    Nnet,
    Node,
    Objective,
    OutputNode,
)

Lines = Iterable[tuple[int, str]]
"""Config lines that are not blank or comments, each with its number."""

_KINDS = ("component", "input-node", "component-node", "dim-range-node", "output-node")


def numbered(text: str) -> Iterator[tuple[int, str]]:
    """The `Lines` of a config held in a string."""
    for number, line in enumerate(text.split("\n"), 1):
        if content := line.partition("#")[0].strip():
            yield number, content


def node_lines(nnet: Nnet, names: Sequence[str] = (), *, dims: bool = False) -> dict[int, str]:
    """The config line of each node that has one. Nodes are referred to by `names`, if given."""
    names = names or nnet.node_names

    def reading(index: int) -> str:
        node = nnet.nodes[index]
        assert isinstance(node, DescriptorNode)
        return f"input={format_descriptor(node.descriptor, names)}"

    lines = {}
    for index, node in enumerate(nnet.nodes):
        name = f"name={node.name}"
        match node:
            case InputNode():
                lines[index] = f"input-node {name} dim={node.dim}"
            case OutputNode():
                size = f" dim={nnet.node_dim(index)}" if dims else ""
                lines[index] = (
                    f"output-node {name} {reading(index)}{size} objective={node.objective}"
                )
            case ComponentNode():
                component = nnet.component_names[node.component]
                lines[index] = f"component-node {name} component={component} {reading(index - 1)}"
                if dims:
                    sizes = nnet.node_dim(index - 1), nnet.node_dim(index)
                    lines[index] += " input-dim={} output-dim={}".format(*sizes)
            case DimRangeNode():
                lines[index] = (
                    f"dim-range-node {name} input-node={names[node.source]} "
                    f"dim-offset={node.offset} dim={node.dim}"
                )
    return lines


def check_name(name: str) -> None:
    require(
        NAME.fullmatch(name),
        f"{shown(name)} is not a valid name: it needs a letter or _, then letters, digits and _-.",
    )


class _Statement(NamedTuple):
    place: str
    name: str
    line: ConfigLine

    @classmethod
    def parse(cls, place: str, text: str) -> "_Statement":
        with located(place):
            line = ConfigLine(text)
            if line.first_word not in _KINDS:
                raise unknown("kind of line", line.first_word or text, _KINDS)
            check_name(name := line.take("name", TOKEN))
        return cls(f"{place} ({name})", name, line)


class _NodeMaker:
    """Numbers all nodes first, since a line may refer to a later one."""

    def __init__(self, statements: Iterable[_Statement], component_names: list[str]) -> None:
        self.components = {name: number for number, name in enumerate(component_names)}
        self.readable: dict[str, int] = {}  # what a descriptor may name
        self.sliceable: dict[str, int] = {}  # what a dim-range node may name
        count = 0
        for _, name, line in statements:
            count += 2 if line.first_word == "component-node" else 1
            if line.first_word != "output-node":
                self.readable[name] = count - 1
            if line.first_word in ("input-node", "component-node"):
                self.sliceable[name] = count - 1

    def descriptor(self, line: ConfigLine) -> Descriptor:
        return parse_descriptor(line.take("input", TOKEN), self.readable)

    def nodes(self, name: str, line: ConfigLine) -> list[Node]:
        match line.first_word:
            case "input-node":
                return [InputNode(name, _dim(line))]
            case "component-node":
                component = _looked_up("component", line.take("component", TOKEN), self.components)
                reader = ComponentInput(f"{name}_input", self.descriptor(line))
                return [reader, ComponentNode(name, component)]
            case "dim-range-node":
                source = line.take("input-node", TOKEN)
                number = _looked_up("input or component node", source, self.sliceable)
                return [DimRangeNode(name, number, line.take("dim-offset", INT), _dim(line))]
            case _:
                objective: Any = line.take("objective", TOKEN, "linear")
                if objective not in get_args(Objective):
                    raise unknown("objective", objective, get_args(Objective))
                return [OutputNode(name, self.descriptor(line), objective)]


def _looked_up(kind: str, name: str, numbers: dict[str, int]) -> int:
    if name not in numbers:
        raise unknown(kind, name, numbers)
    return numbers[name]


def _dim(line: ConfigLine) -> int:
    dim = line.take("dim", INT)
    require(0 < dim <= MAX_DIM, f"dimensions run from 1 to {MAX_DIM}, but dim={dim}")
    return dim


def _check_dims(nnet: Nnet, index: int) -> None:
    node, dim = nnet.nodes[index], nnet.node_dim(index)
    require(dim <= MAX_DIM, f"dimensions run up to {MAX_DIM}, but the input has {dim}")
    if isinstance(node, ComponentNode):
        given, wanted = nnet.node_dim(index - 1), nnet.component_of(index).input_dim
        component = nnet.component_names[node.component]
        require(given == wanted, f"the input has dimension {given}, but {component} takes {wanted}")
    elif isinstance(node, DimRangeNode):
        whole, source = nnet.node_dim(node.source), nnet.nodes[node.source].name
        require(
            0 <= node.offset <= whole - dim,
            f"dim-offset={node.offset} dim={dim} does not fit in the {whole} columns of {source}",
        )


def _connected(nnet: Nnet, statements: Sequence[_Statement]) -> Nnet:
    """A network of these nodes and the components of `nnet`."""
    maker = _NodeMaker(statements, nnet.component_names)
    nnet, places, names = replace(nnet, nodes=[]), [], set()
    for place, name, line in statements:
        with located(place):
            for node in maker.nodes(name, line):
                require(node.name not in names, f"there is already a node called {node.name}")
                names.add(node.name)
                nnet.nodes.append(node)
                places.append(place)
            line.finish()
    for index, place in enumerate(places):
        with located(place):
            _check_dims(nnet, index)
    require(nnet.input_names, "the network has no input-node")
    require(nnet.output_names, "the network has no output-node")
    refuse_same_frame_cycles(nnet)
    return nnet


def _node_statements(lines: Iterable[str]) -> list[_Statement]:
    statements = [_Statement.parse("the model's node", text) for text in lines]
    for place, _, line in statements:
        require(line.first_word != "component", f"{place}: expected a node, found a component")
    return statements


def with_nodes(nnet: Nnet, lines: Iterable[str]) -> Nnet:
    """A network with the components of `nnet`, shared, and the nodes that `lines` describe."""
    return _connected(nnet, _node_statements(lines))


def configured(nnet: Nnet, lines: Lines, rng: "np.random.Generator") -> Nnet:
    """The network with a config applied. Components that the config leaves alone are shared.

    A new component takes the place of one of the same name; a node given again moves to the end.
    """
    components = dict(nnet.named_components())
    new_nodes, new_components = [], set()
    for number, text in lines:
        place, name, line = statement = _Statement.parse(f"line {number}", text)
        if line.first_word != "component":
            new_nodes.append(statement)
            continue
        with located(place):
            require(name not in new_components, f"there is already a component called {name}")
            new_components.add(name)
            components[name] = component_from_config(line, rng)
    replaced = {statement.name for statement in new_nodes}
    kept = [s for s in _node_statements(node_lines(nnet).values()) if s.name not in replaced]
    nnet = _connected(Nnet.of_components(components), kept + new_nodes)
    for index in orphan_components(nnet):
        log.warning("No node uses the component %s", nnet.component_names[index])
    for index in orphan_nodes(nnet):
        if not isinstance(nnet.nodes[index], ComponentInput):
            log.warning("No output depends on the node %s", nnet.nodes[index].name)
    return nnet
