"""At which frames each layer is computed: those that are wanted, where it can exist at all.

Both are bounded from outside, for every length at once. Masks settle the rest when the graph runs.
"""

import math
from collections.abc import Collection, Iterator
from functools import reduce
from itertools import count
from operator import and_, or_
from typing import NamedTuple

from pykaldi_nnet.errors import located, require
from pykaldi_nnet.export.onnx.frames import ALWAYS, NEVER, Frames, Span
from pykaldi_nnet.export.onnx.layers import Layer
from pykaldi_nnet.nnet3.descriptors import (
    Const,
    IfDefined,
    Offset,
    ReplaceIndex,
    Round,
    Source,
    Sum,
    Switch,
    Term,
    children,
    sources,
)
from pykaldi_nnet.nnet3.graph import strong_components

_MAX_STEPS_KEPT = 256


class Stage(NamedTuple):
    """One layer or, if `stride` is not 0, a recurrence that reads only multiples of it away."""

    nodes: list[int]
    frames: Frames
    stride: int = 0


def _term_span(term: Term, spans: dict[int, Span]) -> Span:
    if isinstance(term, Source):
        return spans[term.node]
    if isinstance(term, Const | IfDefined):
        return ALWAYS
    inner = (_term_span(child, spans) for child in children(term))
    first, last = span = reduce(and_ if isinstance(term, Sum) else or_, inner)
    match term:
        case Offset(_, t):
            return Span(first - t, last - t)
        case Round(_, modulus):
            return Span(first, last + modulus - 1)
        case ReplaceIndex(_, "t") if span != NEVER:
            return ALWAYS
    return span


def _layer_span(layer: Layer, spans: dict[int, Span]) -> Span:
    span = reduce(and_, (_term_span(term, spans) for term in layer.terms))
    if window := layer.window:
        return Span(span.first - window.right, span.last + window.left + window.block - 1)
    return span


def _settle_spans(group: list[int], layers: dict[int, Layer], spans: dict[int, Span]) -> None:
    """An end that keeps moving round a recurrence has no limit."""
    spans.update(dict.fromkeys(group, NEVER))
    for turn in count():
        before = [spans[node] for node in group]
        for node in group:
            old = spans[node]
            new = old | _layer_span(layers[node], spans)
            if turn > len(group):
                ends = zip(old, new, ALWAYS, strict=True)
                new = Span(*(now if now == was else endless for was, now, endless in ends))
            spans[node] = new
        if before == [spans[node] for node in group]:
            return


def _term_reads(term: Term, frames: Frames | None) -> Iterator[tuple[int, Frames]]:
    if not frames:
        return
    match term:
        case Source(node):
            yield node, frames
        case Offset(_, t):
            frames = frames.shifted(t)
        case Round(_, modulus):
            frames = frames.rounded(modulus)
        case ReplaceIndex(_, "t", value):
            frames = Frames.only(value)
        case Switch(choices):
            for number, choice in enumerate(choices):
                yield from _term_reads(choice, frames.congruent(number, len(choices)))
            return
    for child in children(term):
        yield from _term_reads(child, frames)


def _layer_reads(layer: Layer, frames: Frames) -> Iterator[tuple[int, Frames]]:
    read: Frames | None = frames
    if window := layer.window:
        starts = frames.rounded(window.block)
        ends = starts.first - window.left, starts.last + window.right, starts.cap + window.right
        read = Frames.of(*ends, window.step, [0])
    for term in layer.terms:
        yield from _term_reads(term, read)


def _delays(term: Term, loop: Collection[int], t: int = 0) -> Iterator[tuple[int, int]]:
    """The nodes of the recurrence that the term reads, and how many frames away."""
    if not any(source.node in loop for source in sources(term)):
        return
    pinned = isinstance(term, ReplaceIndex) and term.variable == "t"
    require(
        not pinned and not isinstance(term, Round | Switch),
        f"{type(term).__name__} inside a recurrence cannot be exported",
    )
    if isinstance(term, Source):
        yield term.node, t
    for child in children(term):
        yield from _delays(child, loop, t + term.t if isinstance(term, Offset) else t)


def _groups(inputs: dict[int, list[int]]) -> list[list[int]]:
    """The strong components among these nodes, each after those that it reads."""
    nodes = list(inputs)
    places = {node: number for number, node in enumerate(nodes)}
    edges = [[places[source] for source in inputs[node] if source in places] for node in nodes]
    return [[nodes[number] for number in group] for group in strong_components(edges)]


def _in_order(inputs: dict[int, list[int]], refusal: str) -> list[int]:
    order = [group[0] for group in _groups(inputs)]
    require(len(order) == len(inputs) and all(n not in inputs[n] for n in order), refusal)
    return order


def _recurrence(layers: dict[int, Layer], spans: dict[int, Span], wanted: Frames) -> Stage:
    """`layers` are those of the loop, which must start where the first of them can exist."""
    reads: dict[int, list[tuple[int, int]]] = {}
    for node, layer in layers.items():
        with located(f"node {layer.name}"):
            require(not layer.window, "statistics inside a recurrence cannot be exported")
            reads[node] = [read for term in layer.terms for read in _delays(term, layers)]
    delays = [t for own in reads.values() for _, t in own]
    refusal = f"the recurrence through node {layers[max(layers)].name} cannot be exported: it "
    require(min(delays) * max(delays) >= 0, refusal + "has offsets both back and ahead")
    same_frame = {node: [source for source, t in own if t == 0] for node, own in reads.items()}
    order = _in_order(same_frame, refusal + "reads its own output at the same frame")
    stride, ahead = math.gcd(*delays), max(delays) > 0
    require(
        max(map(abs, delays)) <= stride * _MAX_STEPS_KEPT,
        refusal + f"looks more than {_MAX_STEPS_KEPT} steps away",
    )

    # Layers that exist however far out may be read there, but only along chains that end.
    endless = {node for node in layers if spans[node][ahead] == ALWAYS[ahead]}
    chains = {node: [source for source, _ in reads[node]] for node in endless}
    _in_order(chains, refusal + "has no first frame, as no input limits it")
    slack = sum(abs(t) for own in reads.values() for source, t in own if source in endless)
    first, last = wanted.first, wanted.last
    limits = reduce(or_, (spans[node] for node in layers.keys() - endless), Span(first, last))
    period = math.gcd(wanted.period, stride)
    if ahead:
        frames = Frames.of(first, int(limits.last) + slack, math.inf, period, wanted.phases)
    else:
        frames = Frames.of(int(limits.first) - slack, last, wanted.cap, period, wanted.phases)
    assert frames
    return Stage(order, frames, stride if ahead else -stride)


def plan(
    layers: dict[int, Layer], supplied: dict[str, Frames], output: int, frames: Frames
) -> list[Stage]:
    """The stages, in order, that give the output at these frames. It is last, if it can exist."""
    groups = _groups({node: layer.inputs for node, layer in sorted(layers.items())})
    spans: dict[int, Span] = {}
    for group in groups:
        if (layer := layers[group[0]]).terms:
            _settle_spans(sorted(group), layers, spans)
        else:
            spans[group[0]] = Span(supplied[layer.name].first, supplied[layer.name].last)

    stages, wanted = [], {output: frames}
    for group in reversed(groups):
        possible = [own for n in group if n in wanted and (own := wanted[n].within(spans[n]))]
        if not possible:
            continue
        stage = Stage(group, reduce(or_, possible))
        if len(group) > 1:
            stage = _recurrence({node: layers[node] for node in group}, spans, stage.frames)
        stages.append(stage)
        for node in group:
            with located(f"node {layers[node].name} cannot be exported"):
                for source, read in _layer_reads(layers[node], stage.frames):
                    wanted[source] = read | wanted.get(source)
    return stages[::-1]
