"""How a network follows a stream of chunks, and the refusal of those that cannot."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.nnet3 import descriptors as d
from pykaldi_nnet.nnet3.compiler.chunks import Chunks
from pykaldi_nnet.nnet3.compiler.computability import Computability, Wiring
from pykaldi_nnet.nnet3.compiler.epochs import Reached, RowSets
from pykaldi_nnet.nnet3.compiler.explain import config_name
from pykaldi_nnet.nnet3.compiler.graph import needed_rows
from pykaldi_nnet.nnet3.compiler.limits import MAX_CONTEXT_WINDOW, MAX_SEGMENTS
from pykaldi_nnet.nnet3.graph import upstream
from pykaldi_nnet.nnet3.indexes import Keys, pack
from pykaldi_nnet.nnet3.network import ComponentNode, DescriptorNode, Nnet
from pykaldi_nnet.nnet3.request import IoSpecification


def _streamed(nnet: Nnet, term: d.Term, period: int) -> d.Term:
    """With each ReplaceIndex(ivector, t, 0) turned into Round(ivector, period)."""
    if isinstance(term, d.ReplaceIndex) and term.variable == "t":
        read = [source.node for source in d.sources(term)]
        if term.value or nnet.node_index("input") in upstream(nnet, read):
            raise NnetError(f"it reads the fixed frame {term.value} of {nnet.nodes[read[0]].name}")
        return d.Round(term.source, period)
    return d.with_children(term, [_streamed(nnet, child, period) for child in d.children(term)])


def _refusal(nnet: Nnet, node: int, reason: object) -> NnetError:
    return NnetError(f"node {config_name(nnet, node)} cannot be computed in a loop: {reason}")


def streaming_network(nnet: Nnet, chunks: Chunks) -> Nnet:
    """The same components, wired to take a new i-vector in each chunk."""
    nodes = list(nnet.nodes)
    for number in sorted(upstream(nnet, [nnet.node_index("output")])):
        if isinstance(node := nodes[number], DescriptorNode):
            try:
                parts = [_streamed(nnet, part, chunks.frames) for part in node.descriptor.parts]
            except NnetError as error:
                raise _refusal(nnet, number, error) from None
            nodes[number] = replace(node, descriptor=d.Descriptor(tuple(parts)))
        elif (
            isinstance(node, ComponentNode)
            and "StatisticsPooling" in nnet.component_of(number).type
        ):
            raise _refusal(nnet, number, "its pooling takes in frames from all over the utterance")
    return replace(nnet, nodes=nodes)


def _rows(nnet: Nnet, ios: Sequence[IoSpecification]) -> RowSets:
    return {nnet.node_index(io.name): np.sort(pack(io.indexes)) for io in ios}


def _differing_source(
    one: Computability, other: Computability, node: int, keys: Keys
) -> int | None:
    """A node that these rows read otherwise under the two sets of inputs, if there is one."""
    for first, second in zip_longest(one.links(node, keys), other.links(node, keys)):
        if not (first and second):
            return int((second or first).node)
        if first.node != second.node or not np.array_equal(first.keys, second.keys):
            return int(second.node)
    return None


def _refuse_looking_ahead(now: Computability, later: Computability, reached: Reached) -> None:
    for node, keys in reached.rows.items():
        if (source := _differing_source(now, later, node, keys)) is None:
            continue
        reason = f"it would read frames of {config_name(now.nnet, source)} that come later"
        backward = reached.epoch.recurrent and source in reached.epoch.nodes
        raise _refusal(now.nnet, node, "it is a backward recurrence" if backward else reason)


def first_steady_chunk(nnet: Nnet, chunks: Chunks) -> int:
    """The first chunk that reads just what it would if the stream had no beginning.

    A network is refused if any chunk would read more, had more of the stream arrived.
    """
    wiring, chunks = Wiring(nnet), replace(chunks, sequences=1)

    def given(count: int, left: int = chunks.left) -> Computability:
        inputs = replace(chunks, left=left).request(0, count).inputs
        return Computability(wiring, _rows(nnet, inputs))

    far = 2 + MAX_CONTEXT_WINDOW // chunks.frames
    later, endless = given(far), given(far, chunks.left + MAX_CONTEXT_WINDOW)
    computed: RowSets = {}
    for number in range(min(far, MAX_SEGMENTS)):
        now, steady = given(number + 1), True
        for reached in needed_rows(now, _rows(nnet, chunks.request(number).outputs), computed):
            _refuse_looking_ahead(now, later, reached)
            steady &= all(_differing_source(now, endless, *r) is None for r in reached.rows.items())
        if steady:
            return number
    return MAX_SEGMENTS
