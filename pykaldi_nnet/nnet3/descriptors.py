"""Descriptors, the glue between nodes, in Kaldi's normal form.

There are three levels. A `Descriptor` appends `Term`s side by side. A term adds up, or chooses
between, constants and `Forwarding` expressions. A forwarding expression maps each index to
exactly one index of one node. Nodes are referred to by number.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pykaldi_nnet.errors import require


@dataclass(frozen=True, slots=True)
class Source:
    """A node's output at the same index, times `scale`."""

    node: int
    scale: float = 1.0


@dataclass(frozen=True, slots=True)
class Offset:
    """`source` at (n, t + self.t, x + self.x)."""

    source: "Forwarding"
    t: int
    x: int = 0


@dataclass(frozen=True, slots=True)
class Switch:
    """The choice numbered t modulo their count."""

    choices: tuple["Forwarding", ...]


@dataclass(frozen=True, slots=True)
class Round:
    """`source` with t rounded down to a multiple of `modulus`."""

    source: "Forwarding"
    modulus: int


@dataclass(frozen=True, slots=True)
class ReplaceIndex:
    """`source` with t or x set to `value`."""

    source: "Forwarding"
    variable: Literal["t", "x"]
    value: int


@dataclass(frozen=True, slots=True)
class Const:
    value: float
    dim: int


@dataclass(frozen=True, slots=True)
class Sum:
    first: "Term"
    second: "Term"


@dataclass(frozen=True, slots=True)
class Failover:
    """`first` where it can be computed, and `second` elsewhere."""

    first: "Term"
    second: "Term"


@dataclass(frozen=True, slots=True)
class IfDefined:
    """`source` where it can be computed, and zero elsewhere."""

    source: "Term"


Forwarding = Source | Offset | Switch | Round | ReplaceIndex
Term = Forwarding | Const | Sum | Failover | IfDefined


def children(term: Term) -> tuple[Term, ...]:
    match term:
        case Source() | Const():
            return ()
        case Switch(choices):
            return choices
        case Sum(first, second) | Failover(first, second):
            return first, second
        case _:
            return (term.source,)


def with_children(term: Term, new: Sequence[Any]) -> Term:
    """The same kind of term, around other children."""
    match term:
        case Source() | Const():
            return term
        case Switch():
            return Switch(tuple(new))
        case Sum() | Failover():
            return type(term)(*new)
        case _:
            return replace(term, source=new[0])


def sources(term: Term) -> Iterator[Source]:
    """The term's references to nodes, from left to right."""
    if isinstance(term, Source):
        yield term
    for child in children(term):
        yield from sources(child)


def term_dim(term: Term, node_dim: Callable[[int], int]) -> int:
    if isinstance(term, Source):
        return node_dim(term.node)
    if isinstance(term, Const):
        return term.dim
    first, *others = (term_dim(child, node_dim) for child in children(term))
    for dim in others:
        require(dim == first, f"{type(term).__name__} joins dimensions {first} and {dim}")
    return first


def _modulus(term: Term) -> int:
    if isinstance(term, Round | ReplaceIndex):  # whatever lies inside, as in Kaldi
        return term.modulus if isinstance(term, Round) else 1
    own = len(term.choices) if isinstance(term, Switch) else 1
    return math.lcm(own, *map(_modulus, children(term)))


@dataclass(frozen=True, slots=True)
class Descriptor:
    """Terms side by side: Append, when there are several."""

    parts: tuple[Term, ...]

    def nodes(self) -> list[int]:
        """The nodes referred to, sorted, each once."""
        return sorted({source.node for part in self.parts for source in sources(part)})

    def dim(self, node_dim: Callable[[int], int]) -> int:
        return sum(term_dim(part, node_dim) for part in self.parts)

    @property
    def modulus(self) -> int:
        """Shifting t by a multiple of this shifts the dependencies alike."""
        return math.lcm(*map(_modulus, self.parts))
