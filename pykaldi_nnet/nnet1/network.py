"""A chain of components: its files, its prototypes, and passes through it."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from itertools import pairwise
from typing import Any, Self

import numpy as np

import pykaldi_nnet.nnet1.components  # noqa: F401  (registers the types)
from pykaldi_nnet.errors import NnetError, located, require, unknown
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.fields import flatten, unflatten
from pykaldi_nnet.io.files import Filename, label, read_lines, read_object, write_object
from pykaldi_nnet.io.signatures import mistaken, recognise
from pykaldi_nnet.io.stream import Reader, Writer
from pykaldi_nnet.logs import log, verbosity
from pykaldi_nnet.matrix.device import Array, Device, all_finite
from pykaldi_nnet.nnet1.component import REGISTRY, Component, Trace, component_type
from pykaldi_nnet.nnet1.sgd import Sgd
from pykaldi_nnet.nnet1.streams import Streams

_END = "<!EndOfComponent>"


class Nnet:
    """An empty network passes its input through."""

    def __init__(self, components: Iterable[Component] = ()) -> None:
        self.components = list(components)
        for number, (first, second) in enumerate(pairwise(self.components), 1):
            if first.output_dim != second.input_dim:
                raise NnetError(
                    f"component {number} {first.marker} has {first.output_dim} outputs, but "
                    f"component {number + 1} {second.marker} takes {second.input_dim} inputs"
                )

    def __len__(self) -> int:
        return len(self.components)

    def __iter__(self) -> Iterator[Component]:
        return iter(self.components)

    @property
    def input_dim(self) -> int:
        require(self.components, "the network has no components")
        return self.components[0].input_dim

    @property
    def output_dim(self) -> int:
        require(self.components, "the network has no components")
        return self.components[-1].output_dim

    def walk(self) -> Iterator[Component]:
        """Every component, those of nested networks included."""
        for component in self:
            yield component
            for nested in component.networks():
                yield from nested.walk()

    def copy(self) -> Self:
        return deepcopy(self)

    def move(self, convert: Callable[[Array], Array]) -> None:
        for component in self:
            component.move(convert)

    def to(self, device: Device) -> Self:
        self.move(device.put)
        return self

    # Parameters

    def parameters(self) -> list[Array]:
        return [array for component in self for array in component.parameters()]

    def gradient(self) -> list[Array]:
        return [array for component in self for array in component.gradient()]

    @property
    def num_params(self) -> int:
        return sum(array.size for array in self.parameters())

    def get_params(self) -> Array:
        return flatten(self.parameters())

    def set_params(self, vector: Array) -> None:
        unflatten(vector, self.parameters())

    def get_gradient(self) -> Array:
        """The last step's gradient, momentum included."""
        return flatten(self.gradient())

    def set_gradient(self, vector: Array) -> None:
        """Set what the next step's momentum carries on from."""
        unflatten(vector, self.gradient())

    def check_finite(self) -> None:
        for number, component in enumerate(self, 1):
            require(
                all(map(all_finite, component.parameters())),
                f"component {number} {component.marker} has NaN or infinite weights",
            )

    # Passes

    def _check_input(self, x: Array) -> None:
        if self.components and (x.ndim != 2 or x.shape[1] != self.input_dim):
            raise NnetError(f"the network takes {self.input_dim} columns, not shape {x.shape}")

    def forward(self, x: Array, streams: Streams | None = None, rng: Any = None) -> Array:
        """The output for one utterance, or for interleaved `streams`. Dropout needs `rng`."""
        self._check_input(x)
        streams = streams or Streams([len(x)])
        for component in self:
            x = component.forward(x, Trace(x, streams, rng))
        return x

    def propagate(
        self, x: Array, streams: Streams | None = None, rng: Any = None
    ) -> tuple[Array, list[Trace]]:
        """Like `forward`, but also return the traces that `backpropagate` needs."""
        self._check_input(x)
        streams = streams or Streams([len(x)])
        traces = []
        for component in self:
            traces.append(trace := Trace(x, streams, rng))
            x = trace.y = component.forward(x, trace)
        return x, traces

    def backpropagate(
        self, dy: Array, traces: list[Trace], sgd: Sgd | None = None, want_dx: bool = False
    ) -> Array | None:
        """Pass `dy` back, taking a step if `sgd` is given. Return the input's if wanted."""
        learners = (number for number, component in enumerate(self) if component.parameters())
        first = 0 if want_dx else next(learners, len(self))
        derivative: Any = dy
        for number in reversed(range(first, len(self))):
            component, trace = self.components[number], traces[number]
            trace.dy = derivative
            derivative = component.backpropagate(derivative, trace, sgd, want_dx or number > first)
        return derivative if want_dx else None

    def info(self) -> str:
        lines = [f"num-components {len(self)}"]
        if self.components:
            lines += [f"input-dim {self.input_dim}", f"output-dim {self.output_dim}"]
            lines += [f"number-of-parameters {self.num_params / 1e6:g} millions"]
        lines += [
            f"component {number} : {component.marker}, input-dim {component.input_dim}, "
            f"output-dim {component.output_dim}, {component.info()}"
            for number, component in enumerate(self, 1)
        ]
        return "\n".join(lines) + "\n"

    # Files

    @classmethod
    def read(cls, filename: Filename) -> "Nnet":
        nnet = read_object(filename, NNET)
        if not nnet.components:
            log.warning("The network %s is empty", label(filename))
        return nnet

    def write(self, filename: Filename, *, binary: bool = True) -> None:
        with located(f"{filename} is not written"):
            self.check_finite()
        write_object(filename, NNET, self, binary=binary)

    @classmethod
    def from_prototype(cls, filename: Filename, rng: "np.random.Generator") -> "Nnet":
        components, lines = [], list(read_lines(filename))
        require(lines, f"{label(filename)}: the prototype is empty")
        for number, line in lines:
            if line.split()[0] not in ("<NnetProto>", "</NnetProto>"):
                log.log(verbosity(1), "%s", line)
                with located(f"{label(filename)}: line {number}"):
                    components.append(component_from_line(line, rng))
        with located(label(filename)):
            return cls(components)


def component_from_line(line: str, rng: "np.random.Generator") -> Component:
    """Initialise a component from a line like `<Sigmoid> <InputDim> 8 <OutputDim> 8`."""
    reader = Reader.of(line)
    if what := recognise(reader.peek(32)):
        raise NnetError(f"expected a prototype, but this is {what}")
    kind = component_type(reader.token())
    settings, values = kind.settings(), {}
    with located(kind.marker):
        while reader.upcoming():
            if (key := reader.token()) not in settings:
                raise unknown("setting", key, settings)
            with located(key):
                values[settings[key]] = kind.fields[settings[key]].codec.read(reader)
        return kind.initialised(values, rng)


def _read(reader: Reader) -> Nnet:
    start, head = reader.upcoming(), reader.peek(32)
    foreign = head.startswith(b"<Nnet> <NumComponents>") or not head.startswith(b"<Nnet>")
    if start != b"<" or (foreign and recognise(head)):
        raise mistaken(reader, "an nnet1 model")
    components: list[Component] = []
    opened, followers = False, [_END, "<Nnet>", "</Nnet>", *REGISTRY]
    while not reader.accept("</Nnet>"):
        if not reader.upcoming():
            require(not opened, "the model is cut short: it does not end with </Nnet>")
            break
        if reader.accept("<Nnet>"):
            opened = True
            continue
        with located(f"component {len(components) + 1}"):
            kind = component_type(reader.token())
            with located(kind.marker):
                components.append(kind(**kind.read_values(reader, followers)))
        reader.accept(_END)
    nnet = Nnet(components)
    nnet.check_finite()
    return nnet


def _write(writer: Writer, nnet: Nnet) -> None:
    writer.token("<Nnet>")
    writer.text("\n")
    for component in nnet:
        writer.token(component.marker)
        component.write_values(writer)
        writer.token(_END)
        writer.text("\n")
    writer.token("</Nnet>")
    writer.text("\n")


NNET = Codec(_read, _write)
