"""Descriptors applied to whole arrays of rows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.nnet3.compiler.keys import Mask, Rows, delayed, times
from pykaldi_nnet.nnet3.descriptors import (
    Const,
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
)
from pykaldi_nnet.nnet3.indexes import Keys, X, pack, unpack

Available = Callable[[int, Keys], Mask]
"""Tells which rows of a node can be computed."""


class Link(NamedTuple):
    """Row number `rows[i]` of those asked about reads `keys[i]` of `node`."""

    node: int
    rows: Rows
    keys: Keys
    scale: float = 1.0


def _with_x(keys: Keys, keep: bool, add: int) -> Keys:
    indexes = unpack(keys).astype(np.int64)
    indexes[:, X] = indexes[:, X] * keep + add
    return pack(indexes)


def route(term: Forwarding, rows: Rows, keys: Keys) -> Iterator[Link]:
    """Where a forwarding expression sends each row."""
    match term:
        case Source(node, scale):
            yield Link(node, rows, keys, scale)
        case Offset(source, t, x):
            yield from route(source, rows, delayed(_with_x(keys, True, x) if x else keys, t))
        case Round(source, modulus):
            yield from route(source, rows, delayed(keys, -(times(keys) % modulus)))
        case ReplaceIndex(source, "t", value):
            yield from route(source, rows, delayed(keys, value - times(keys)))
        case ReplaceIndex(source, _, value):
            yield from route(source, rows, _with_x(keys, False, value))
        case Switch(choices):
            remainders = times(keys) % len(choices)
            for remainder, choice in enumerate(choices):
                chosen = remainders == remainder
                yield from route(choice, rows[chosen], keys[chosen])


def always_defined(term: Term) -> bool:
    match term:
        case Const() | IfDefined():
            return True
        case Sum(first, second):
            return always_defined(first) and always_defined(second)
        case Failover(first, second):
            return always_defined(first) or always_defined(second)
        case _:
            return False


def deciding(term: Term) -> Iterator[Forwarding]:
    """The forwarding expressions that bear on whether the term can be computed."""
    if isinstance(term, Forwarding):
        yield term
    elif not always_defined(term):
        for child in children(term):
            yield from deciding(child)


def defined(term: Term, keys: Keys, available: Available) -> Mask:
    """Where the term can be computed."""
    if always_defined(term):
        return np.ones(len(keys), bool)
    if isinstance(term, Forwarding):
        found = np.empty(len(keys), bool)
        for link in route(term, np.arange(len(keys)), keys):
            found[link.rows] = available(link.node, link.keys)
        return found
    first, second = (defined(child, keys, available) for child in children(term))
    return first & second if isinstance(term, Sum) else first | second


def links(term: Term, rows: Rows, keys: Keys, available: Available) -> Iterator[Link]:
    """What the term adds up, at rows where it can be computed."""
    match term:
        case Const():
            return
        case Sum(first, second):
            yield from links(first, rows, keys, available)
            yield from links(second, rows, keys, available)
        case IfDefined(source):
            found = defined(source, keys, available)
            yield from links(source, rows[found], keys[found], available)
        case Failover(first, second):
            found = defined(first, keys, available)
            yield from links(first, rows[found], keys[found], available)
            yield from links(second, rows[~found], keys[~found], available)
        case _:
            yield from (link for link in route(term, rows, keys) if len(link.rows))


def constant(term: Term) -> float:
    """What the term adds to every row. No command sets a constant in only some rows."""
    if isinstance(term, Const):
        return term.value
    if isinstance(term, Forwarding):
        return 0.0
    values = [constant(child) for child in children(term)]
    if isinstance(term, Sum):
        return sum(values)
    otherwise = values[1] if isinstance(term, Failover) else 0.0
    require(
        values[0] == otherwise or always_defined(children(term)[0]),
        f"{type(term).__name__} would add the constant {values[0]:g} to some rows and "
        f"{otherwise:g} to others; move Const outside it, or use a ConstantComponent",
    )
    return values[0]
