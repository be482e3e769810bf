"""Descriptors as text. Parsing builds the normal form directly, from the inside out.

Append moves outermost; then come Sum, Failover and IfDefined; then the index mappings, with
neighbouring offsets merged; and Scale sits on the node itself.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pykaldi_nnet.errors import NnetError, require, shown, unknown
from pykaldi_nnet.io.fields import MAX_DIM
from pykaldi_nnet.io.stream import parse_float, parse_int, single
from pykaldi_nnet.nnet3.descriptors import (
    Const,
    Descriptor,
    Failover,
    Forwarding,
    IfDefined,
    Offset,
    ReplaceIndex,
    Round,
    Source,
    Sum,
    Switch,
    Term,
    children,
    with_children,
)
from pykaldi_nnet.nnet3.indexes import MAX_T, MAX_X

MAX_DEPTH = 128
_TOO_DEEP = f"descriptors nest at most {MAX_DEPTH} deep, where each term of a Sum is one level"
_TOKEN = re.compile(r"[(),]|[^\s(),]+")


def _mapped(term: Term, wrap: Callable[[Forwarding], Forwarding]) -> Term:
    """Apply an index mapping to each forwarding expression of a term."""
    if isinstance(term, Forwarding):
        return wrap(term)
    return with_children(term, [_mapped(child, wrap) for child in children(term)])


def _offset(source: Forwarding, t: int, x: int) -> Forwarding:
    if isinstance(source, Offset):
        return _offset(source.source, t + source.t, x + source.x)
    require(abs(t) < MAX_T and abs(x) < MAX_X, f"offsets stay below {MAX_T} in t and {MAX_X} in x")
    return Offset(source, t, x) if t or x else source


def _scaled(term: Term, factor: float) -> Term:
    if isinstance(term, Source):
        return replace(term, scale=_finite(term.scale * factor))
    if isinstance(term, Const):
        return replace(term, value=_finite(term.value * factor))
    return with_children(term, [_scaled(child, factor) for child in children(term)])


def _finite(value: float) -> float:
    require(math.isfinite(single(value)), f"a scale or constant must be finite, not {value}")
    return single(value)


def _sum(*terms: Term) -> Term:
    require(len(terms) <= MAX_DEPTH, _TOO_DEEP)
    total = terms[-1]
    for term in reversed(terms[:-1]):
        total = Sum(term, total)
    return total


def _switch(*choices: Any) -> Term:
    if len(choices) == 1:
        return _mapped(choices[0], lambda source: Switch((source,)))
    require(
        all(isinstance(choice, Forwarding) for choice in choices),
        "Sum, Failover, IfDefined and Const cannot be inside Switch; move them outside it",
    )
    return Switch(choices)


def _depth(terms: Sequence[Term]) -> int:
    depth = 0
    while terms:
        depth, terms = depth + 1, [child for term in terms for child in children(term)]
    return depth


class _Parser:
    """Each expression gives a list of terms: the parts that Append puts side by side."""

    def __init__(self, text: str, nodes: Mapping[str, int]) -> None:
        self.tokens = ["", *reversed(_TOKEN.findall(text))]
        self.nodes = nodes
        self.depth = 0

    def unexpected(self, wanted: str) -> NnetError:
        rest = "".join(self.tokens[:-12:-1])
        return NnetError(f"expected {wanted}, found {shown(rest) if rest else 'the end'}")

    def accept(self, token: str) -> bool:
        return self.tokens[-1] == token and bool(self.tokens.pop())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(f"'{token}'")

    def word(self, wanted: str) -> str:
        if self.tokens[-1] in ("", "(", ")", ","):
            raise self.unexpected(wanted)
        return self.tokens.pop()

    def next_integer(self) -> int:
        self.expect(",")
        return parse_int(self.word("an integer"))

    def number(self) -> float:
        return _finite(parse_float(self.word("a number")))

    def expression(self) -> list[Term]:
        name = self.word("a node name or a descriptor")
        if not self.accept("("):
            if name not in self.nodes:
                raise unknown("node", name, self.nodes)
            return [Source(self.nodes[name])]
        if name not in _FUNCTIONS:
            raise unknown("descriptor", name, _FUNCTIONS)
        self.depth += 1
        require(self.depth <= MAX_DEPTH, _TOO_DEEP)
        parts = _FUNCTIONS[name](self)
        self.expect(")")
        self.depth -= 1
        require(_depth(parts) <= MAX_DEPTH, _TOO_DEEP)
        return parts

    def operands(self) -> list[list[Term]]:
        operands = [self.expression()]
        while self.accept(","):
            operands.append(self.expression())
        return operands

    def joined(self, name: str, join: Callable[..., Term], count: int = 0) -> list[Term]:
        """Join the operands part by part."""
        operands = self.operands()
        require(count in (0, len(operands)), f"{name} takes {count}, not {len(operands)} operands")
        sizes = sorted({len(operand) for operand in operands})
        require(len(sizes) == 1, f"{name} joins Appends of {sizes[0]} and {sizes[-1]} parts")
        return [join(*terms) for terms in zip(*operands, strict=True)]

    def append(self) -> list[Term]:
        return [part for operand in self.operands() for part in operand]

    def offset(self) -> list[Term]:
        parts, t = self.expression(), self.next_integer()
        x = self.next_integer() if self.tokens[-1] == "," else 0
        return [_mapped(part, partial(_offset, t=t, x=x)) for part in parts]

    def round(self) -> list[Term]:
        parts, modulus = self.expression(), self.next_integer()
        require(0 < modulus < MAX_T, f"Round needs a modulus from 1 to {MAX_T}, not {modulus}")
        return [_mapped(part, partial(Round, modulus=modulus)) for part in parts]

    def replace_index(self) -> list[Term]:
        parts = self.expression()
        self.expect(",")
        if self.tokens[-1] not in ("t", "x"):
            raise self.unexpected("t or x")
        variable: Any = self.tokens.pop()
        wrap = partial(ReplaceIndex, variable=variable, value=self.next_integer())
        return [_mapped(part, wrap) for part in parts]

    def scale(self) -> list[Term]:
        factor = self.number()
        self.expect(",")
        return [_scaled(part, factor) for part in self.expression()]

    def const(self) -> list[Term]:
        value, dim = self.number(), self.next_integer()
        require(0 < dim <= MAX_DIM, f"Const needs a dimension from 1 to {MAX_DIM}, not {dim}")
        return [Const(value, dim)]


_FUNCTIONS: dict[str, Callable[[_Parser], list[Term]]] = {
    "Append": _Parser.append,
    "Sum": lambda parser: parser.joined("Sum", _sum),
    "Failover": lambda parser: parser.joined("Failover", Failover, 2),
    "IfDefined": lambda parser: parser.joined("IfDefined", IfDefined, 1),
    "Switch": lambda parser: parser.joined("Switch", _switch),
    "Offset": _Parser.offset,
    "Round": _Parser.round,
    "ReplaceIndex": _Parser.replace_index,
    "Scale": _Parser.scale,
    "Const": _Parser.const,
}


def parse_descriptor(text: str, nodes: Mapping[str, int]) -> Descriptor:
    """`nodes` gives the number of each node that the text may name."""
    parser = _Parser(text, nodes)
    parts = parser.expression()
    if parser.tokens[-1]:
        raise parser.unexpected("the end of the descriptor")
    return Descriptor(tuple(parts))


def _format(term: Term, names: Sequence[str]) -> str:
    if isinstance(term, Source):
        return names[term.node] if term.scale == 1 else f"Scale({term.scale:g}, {names[term.node]})"
    operands: list[object] = [_format(child, names) for child in children(term)]
    match term:
        case Offset(_, t, x):
            operands += [t, x] if x else [t]
        case Round(_, modulus):
            operands += [modulus]
        case ReplaceIndex(_, variable, value):
            operands += [variable, value]
        case Const(constant, dim):
            operands += [f"{constant:g}", dim]
    return f"{type(term).__name__}({', '.join(map(str, operands))})"


def format_descriptor(descriptor: Descriptor, names: Sequence[str]) -> str:
    parts = [_format(part, names) for part in descriptor.parts]
    return parts[0] if len(parts) == 1 else f"Append({', '.join(parts)})"
