"""A chain of simple components that acts as one, and so keeps no values between its links."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from pykaldi_nnet.errors import located, require
from pykaldi_nnet.io.codec import INT, TOKEN, Codec
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.io.stream import Reader, Writer
from pykaldi_nnet.matrix.device import Array, empty
from pykaldi_nnet.nnet3.component import (
    COMPONENT,
    Call,
    Component,
    Property,
    Updatable,
    component_from_config,
)
from pykaldi_nnet.nnet3.config import ConfigLine
from pykaldi_nnet.nnet3.declare import COUNT

_NESTED = "a CompositeComponent cannot hold another"
_FROM_FIRST = Property.BACKPROP_ADDS | Property.INPUT_CONTIGUOUS
_FROM_LAST = Property.PROPAGATE_ADDS | Property.BACKPROP_NEEDS_OUTPUT | Property.OUTPUT_CONTIGUOUS


def _read_link(reader: Reader) -> Component:
    require(reader.peek_token() != "<CompositeComponent>", _NESTED)
    return COMPONENT.read(reader)


def _write_links(writer: Writer, links: list[Component]) -> None:
    writer.int32(len(links))
    for link in links:
        COMPONENT.write(writer, link)


_LINKS = Codec(lambda reader: [_read_link(reader) for _ in range(COUNT.read(reader))], _write_links)


class CompositeComponent(Updatable):
    """It takes at most `max_rows` rows at a time, and repeats the forward pass when going back."""

    max_rows: int = field(INT, "<MaxRowsProcess>")
    links: list[Component] = field(_LINKS, "<NumComponents>")

    @classmethod
    def from_config(cls, line: ConfigLine, rng: "np.random.Generator") -> Self:
        links = []
        for number in range(1, line.take("num-components", COUNT) + 1):
            text = line.take(f"component{number}", TOKEN)
            with located(f"component{number}"):
                inner = ConfigLine(text)
                require(inner.values.get("type") != cls.__name__, _NESTED)
                links.append(component_from_config(inner, rng))
        self = cls(max_rows=line.take("max-rows-process", INT, 4096), links=links)
        line.finish()
        return self

    def check(self) -> None:
        for link in self.links:
            allowed = link.properties & (Property.SIMPLE | Property.RANDOM) == Property.SIMPLE
            require(allowed, f"it cannot hold a {link.type}, which is random or not simple")
        for number, (first, second) in enumerate(pairwise(self.links), 1):
            require(
                first.output_dim == second.input_dim,
                f"component{number} gives {first.output_dim} dimensions, "
                f"but the next takes {second.input_dim}",
            )

    @property
    def input_dim(self) -> int:
        return self.links[0].input_dim

    @property
    def output_dim(self) -> int:
        return self.links[-1].output_dim

    @property
    def properties(self) -> Property:
        first, last = self.links[0].properties, self.links[-1].properties
        flags = (
            Property.SIMPLE
            | Property.BACKPROP_NEEDS_INPUT
            | first & _FROM_FIRST
            | last & _FROM_LAST
        )
        flags |= Property.BACKPROP_NEEDS_OUTPUT if last & Property.STORES_STATS else 0
        return flags | (Property.UPDATABLE if any(self._updatable()) else 0)

    def info(self) -> str:
        parts = (f"sub-component{n} = {{ {link.info()} }}" for n, link in enumerate(self.links, 1))
        return f"{self.type} {', '.join(parts)}"

    # Everything else that a component does, it passes on

    def _updatable(self) -> Iterator[Updatable]:
        for link in self.links:
            if isinstance(link, Updatable) and link.properties & Property.UPDATABLE:
                yield link

    def parameters(self) -> list[Array]:
        return [array for link in self._updatable() for array in link.parameters()]

    def move(self, convert: Callable[[Array], Array]) -> None:
        for link in self.links:
            link.move(convert)

    def zero_stats(self) -> None:
        for link in self.links:
            link.zero_stats()

    def scale(self, factor: float) -> None:
        for link in self.links:
            link.scale(factor)

    def add(self, factor: float, other: Self) -> None:
        for mine, theirs in zip(self.links, other.links, strict=True):
            mine.add(factor, theirs)

    def set_learning_rate(self, rate: float) -> None:
        super().set_learning_rate(rate)
        for link in self._updatable():
            link.set_learning_rate(self.learning_rate)

    def set_as_gradient(self) -> None:
        super().set_as_gradient()
        for link in self._updatable():
            link.set_as_gradient()

    def freeze_natural_gradient(self, frozen: bool) -> None:
        for link in self._updatable():
            link.freeze_natural_gradient(frozen)

    # Mathematics

    def _batches(self, rows: int) -> Iterator[slice]:
        size = self.max_rows if self.max_rows > 0 else rows
        return (slice(start, start + size) for start in range(0, rows, size))

    def _through(
        self, x: Array, links: list[Component], call: Call
    ) -> tuple[list[Any], list[Call]]:
        """The input and these links' outputs, and a call for each of all the links."""
        values, calls = [x], [replace(call, add=False) for _ in self.links]
        for link, own in zip(links, calls, strict=False):
            values.append(empty(x, len(x), link.output_dim))
            link.forward(values[-2], values[-1], own)
        return values, calls

    def forward(self, x: Array, y: Array, call: Call) -> None:
        for rows in self._batches(len(x)):
            values, _ = self._through(x[rows], self.links[:-1], call)
            self.links[-1].forward(values[-1], y[rows], replace(call))

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        repeated = self.links if self.links[-1].properties & Property.USES_MEMO else self.links[:-1]
        for rows in self._batches(len(x)):
            values, calls = self._through(x[rows], repeated, call)
            values.append(None if y is None else y[rows])
            calls[0].add = call.add
            derivs = [None if dx is None else dx[rows]]
            derivs += [empty(x, *value.shape) for value in values[1 : len(self.links)]] + [dy[rows]]
            for n, link in reversed(list(enumerate(self.links))):
                twin = update and update.links[n]
                if twin and link.properties & Property.STORES_STATS:
                    twin.store_stats(values[n], values[n + 1], calls[n])
                if derivs[n] is not None or link.properties & Property.UPDATABLE:
                    dlink: Any = derivs[n + 1]
                    link.backward(values[n], values[n + 1], dlink, derivs[n], twin, calls[n])
