"""The decision tree from phones in context to pdfs, as far as a new transition model needs it."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.errors import located, require
from pykaldi_nnet.io.arrays import INT_VECTOR
from pykaldi_nnet.io.files import Filename, label, open_input
from pykaldi_nnet.io.signatures import mistaken
from pykaldi_nnet.io.stream import Reader
from pykaldi_nnet.nnet3.hmm.topology import NO_PDF, State, Topology
from pykaldi_nnet.nnet3.hmm.transitions import TransitionModel, list_transitions

_PDF_CLASS = -1  # the key that asks for the pdf class; others are positions in the context
_MAX_DEPTH = 400


class _Table(NamedTuple):
    key: int
    branches: list["_Branch"]


class _Split(NamedTuple):
    key: int
    values: frozenset[int]
    yes: "_Branch"
    no: "_Branch"


_Branch = _Table | _Split | int | None
_Contexts = dict[int, frozenset[int]]
"""The phones that each position may still hold; any, for a position left out."""


class Tree(NamedTuple):
    centre: int
    root: _Branch


def _read_branch(reader: Reader, depth: int = 0) -> _Branch:
    require(depth < _MAX_DEPTH, f"the tree is more than {_MAX_DEPTH} questions deep")
    if reader.accept("NULL"):
        return None
    if reader.accept("CE"):
        return reader.int32()
    if reader.accept("TE"):
        key = reader.int32()
        # The size is unsigned, and so has another size byte than other integers.
        size = int.from_bytes(reader.read(5)[1:], "little") if reader.binary else reader.count()
        reader.expect("(")
        table = _Table(key, [_read_branch(reader, depth + 1) for _ in range(size)])
        reader.expect(")")
        return table
    reader.expect("SE")
    key, values = reader.int32(), frozenset(INT_VECTOR.read(reader).tolist())
    reader.expect("{")
    split = _Split(key, values, _read_branch(reader, depth + 1), _read_branch(reader, depth + 1))
    reader.expect("}")
    return split


def read_tree(filename: Filename) -> Tree:
    with located(label(filename)), open_input(filename) as reader:
        reader.begin_object()
        if not reader.accept("ContextDependency"):
            raise mistaken(reader, "a decision tree")
        _, centre = reader.int32(), reader.int32()
        if reader.accept("ToLength"):
            _read_branch(reader)
        reader.expect("ToPdf")
        tree = Tree(centre, _read_branch(reader))
        reader.expect("EndContextDependency")
    return tree


def _leaves(
    root: _Branch, known: dict[int, int], phones: frozenset[int]
) -> Iterator[tuple[int, _Contexts]]:
    """The pdfs that the known answers leave open, each with the contexts that lead to it."""
    pending: list[tuple[_Branch, _Contexts]] = [(root, {})]
    while pending:
        branch, contexts = pending.pop()
        match branch:
            case int(pdf):
                yield pdf, contexts
            case _Table(key, branches) if key in known:
                pending += [(chosen, contexts) for chosen in branches[known[key] :][:1]]
            case _Split(key, values, yes, no) if key in known:
                pending.append((yes if known[key] in values else no, contexts))
            case _Table(key, branches):
                left = contexts.get(key, phones)
                pending += [(b, contexts | {key: left & {n}}) for n, b in enumerate(branches)]
            case _Split(key, values, yes, no):
                left = contexts.get(key, phones)
                pending.append((yes, contexts | {key: left & values}))
                pending.append((no, contexts | {key: left - values}))


def _pdf_pairs(
    tree: Tree, phone: int, state: State, phones: frozenset[int]
) -> set[tuple[int, int]]:
    """The forward and self-loop pdfs that the state has together in some context."""

    def leaves(pdf_class: int) -> list[tuple[int, _Contexts]]:
        found = list(_leaves(tree.root, {tree.centre: phone, _PDF_CLASS: pdf_class}, phones))
        require(found, f"the tree has no pdf for class {pdf_class} of phone {phone}")
        return found

    forward = leaves(state.forward_class)
    if state.self_loop_class == state.forward_class:
        return {(pdf, pdf) for pdf, _ in forward}
    return {
        (pdf, loop_pdf)
        for (pdf, mine), (loop_pdf, theirs) in product(forward, leaves(state.self_loop_class))
        if all(mine.get(key, phones) & theirs.get(key, phones) for key in mine | theirs)
    }


def new_transition_model(tree: Tree, topology: Topology) -> TransitionModel:
    phones = frozenset([0, *topology.entry_of])  # 0 is the edge of the utterance
    rows = sorted(
        (phone, number, *pair)
        for phone in topology.entry_of
        for number, state in enumerate(topology.states(phone))
        if state.forward_class != NO_PDF
        for pair in _pdf_pairs(tree, phone, state, phones)
    )
    tuples = np.array(rows, np.int32).reshape(-1, 4)
    initial = list_transitions(topology, tuples).initial
    return TransitionModel(topology, tuples, np.log([1.0, *initial.tolist()]).astype(np.float32))
