"""A network: a graph of named nodes, and the named components that some of them apply.

Nodes have Kaldi's numbers. A `component-node` line makes two: a `ComponentInput`, named
`NAME_input`, and right after it the `ComponentNode`.
"""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from pykaldi_nnet.errors import unknown
from pykaldi_nnet.io.files import Filename
from pykaldi_nnet.matrix.device import Array, Device
from pykaldi_nnet.nnet3.component import Component, Property, Updatable
from pykaldi_nnet.nnet3.descriptors import Descriptor

Objective = Literal["linear", "quadratic"]


@dataclass(frozen=True, slots=True)
class InputNode:
    name: str
    dim: int


@dataclass(frozen=True, slots=True)
class DescriptorNode:
    name: str
    descriptor: Descriptor


@dataclass(frozen=True, slots=True)
class ComponentInput(DescriptorNode):
    """What the next node's component is applied to."""


@dataclass(frozen=True, slots=True)
class OutputNode(DescriptorNode):
    objective: Objective = "linear"


@dataclass(frozen=True, slots=True)
class ComponentNode:
    name: str
    component: int


@dataclass(frozen=True, slots=True)
class DimRangeNode:
    """Columns `offset` to `offset + dim` of an input or component node."""

    name: str
    source: int
    offset: int
    dim: int


Node = InputNode | DescriptorNode | ComponentNode | DimRangeNode


@dataclass(eq=False)
class Nnet:
    nodes: list[Node] = field(default_factory=list)
    components: list[Component] = field(default_factory=list)
    component_names: list[str] = field(default_factory=list)

    @classmethod
    def of_components(cls, components: Mapping[str, Component]) -> Self:
        """A network that has no nodes yet."""
        return cls([], list(components.values()), list(components))

    # Files and configs. Their modules build on this one, hence the late imports.

    @staticmethod
    def read(filename: Filename) -> "Nnet":
        """Read a raw network, or the network of an acoustic model."""
        from pykaldi_nnet.nnet3.model_files import read_nnet

        return read_nnet(filename)

    def write(self, filename: Filename, *, binary: bool = True) -> None:
        from pykaldi_nnet.nnet3.model_files import write_nnet

        write_nnet(self, filename, binary=binary)

    @staticmethod
    def from_config(text: str, seed: int = 0) -> "Nnet":
        """Build and initialise a network from the text of a config file."""
        from pykaldi_nnet.nnet3.building import configured, numbered

        return configured(Nnet(), numbered(text), np.random.default_rng(seed))

    # Nodes

    @property
    def node_names(self) -> list[str]:
        return [node.name for node in self.nodes]

    @property
    def input_names(self) -> list[str]:
        return [node.name for node in self.nodes if isinstance(node, InputNode)]

    @property
    def output_names(self) -> list[str]:
        return [node.name for node in self.nodes if isinstance(node, OutputNode)]

    def node_index(self, name: str) -> int:
        if name not in (names := self.node_names):
            raise unknown("node", name, names)
        return names.index(name)

    def node_dim(self, index: int) -> int:
        match node := self.nodes[index]:
            case ComponentNode():
                return self.components[node.component].output_dim
            case DescriptorNode():
                return node.descriptor.dim(self.node_dim)
            case _:
                return node.dim

    def node_inputs(self, index: int) -> list[int]:
        """The nodes that this one reads directly."""
        match node := self.nodes[index]:
            case ComponentNode():
                return [index - 1]
            case DescriptorNode():
                return node.descriptor.nodes()
            case DimRangeNode():
                return [node.source]
            case _:
                return []

    def component_of(self, index: int) -> Component:
        """The component that a component node applies."""
        node = self.nodes[index]
        assert isinstance(node, ComponentNode)
        return self.components[node.component]

    def input_dim(self, name: str = "input") -> int | None:
        """None if there is no such input."""
        return self.node_dim(self.node_index(name)) if name in self.input_names else None

    def output_dim(self, name: str = "output") -> int | None:
        """None if there is no such output."""
        return self.node_dim(self.node_index(name)) if name in self.output_names else None

    def objective(self, name: str) -> Objective:
        for node in self.nodes:
            if isinstance(node, OutputNode) and node.name == name:
                return node.objective
        raise unknown("output node", name, self.output_names)

    @property
    def modulus(self) -> int:
        """The period in t of the network's structure."""
        return math.lcm(
            *(n.descriptor.modulus for n in self.nodes if isinstance(n, DescriptorNode))
        )

    @property
    def is_simple(self) -> bool:
        """Whether it has `output` and `input`, and `ivector` if there are further inputs."""
        inputs = self.input_names
        usual = "input" in inputs and (len(inputs) == 1 or "ivector" in inputs)
        return usual and "output" in self.output_names

    # Components

    def named_components(self) -> Iterable[tuple[str, Component]]:
        return zip(self.component_names, self.components, strict=True)

    def updatable(self) -> dict[str, Updatable]:
        """The components that training changes, by name and in order."""
        return {
            name: component
            for name, component in self.named_components()
            if isinstance(component, Updatable) and component.properties & Property.UPDATABLE
        }

    def parameters(self) -> list[Array]:
        """The trainable arrays themselves, in flattening order."""
        return [array for each in self.updatable().values() for array in each.parameters()]

    @property
    def num_parameters(self) -> int:
        return sum(array.size for array in self.parameters())

    def copy(self) -> Self:
        components = copy.deepcopy(self.components)
        return type(self)(list(self.nodes), components, list(self.component_names))

    def move(self, convert: Callable[[Any], Any]) -> None:
        """Pass each array that computation uses through `convert`, to change device or type."""
        for component in self.components:
            component.move(convert)

    def to(self, device: Device) -> Self:
        self.move(device.put)
        return self
