"""One vector for each utterance: the output at t = 0 of a network that pools over time.

Kaldi compiles the whole network for each length. The usual x-vector network is instead cut in two
at its statistics, so that neither half depends on the length.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import Array, Device, namespace
from pykaldi_nnet.matrix.reductions import column_dot, column_sum
from pykaldi_nnet.nnet3.compiler.context import simple_context, true_period
from pykaldi_nnet.nnet3.components.statistics import (
    StatisticsExtractionComponent,
    StatisticsPoolingComponent,
)
from pykaldi_nnet.nnet3.descriptors import Descriptor, Source
from pykaldi_nnet.nnet3.inference.chunking import Span, windows
from pykaldi_nnet.nnet3.inference.freezing import cut_off, freeze
from pykaldi_nnet.nnet3.inference.options import RunOptions, XvectorOptions
from pykaldi_nnet.nnet3.inference.reach import UNUSED, Reach, reach
from pykaldi_nnet.nnet3.inference.runner import Piece, Runner, Shape, Task
from pykaldi_nnet.nnet3.inference.utterances import Utterance
from pykaldi_nnet.nnet3.network import ComponentNode, DescriptorNode, Nnet, OutputNode
from pykaldi_nnet.nnet3.passes.options import CacheOptions

_TAIL_BATCH = 16


@dataclass(eq=False, kw_only=True)
class _Segment(Utterance):
    """A chunk, after any padding."""

    whole: Utterance
    weight: int


def _segments(
    utterances: Iterable[Utterance], options: XvectorOptions, skip: Callable[..., None]
) -> Iterator[_Segment]:
    least = options.min_chunk_size
    for utterance in utterances:
        key, frames = utterance.key, len(utterance.features)
        if frames < least and not options.pad_input:
            skip("%s has %d frames, fewer than --min-chunk-size=%d", key, frames, least)
            continue
        size = frames if options.chunk_size < 0 else options.chunk_size
        for start in range(0, frames, size):
            chunk = Utterance(key, utterance.features[start : start + size])
            padding = max(least - (weight := len(chunk.features)), 0)
            if options.pad_input or not padding:
                features = chunk.frames(-(padding // 2), weight + padding)
                yield _Segment(key, features, whole=utterance, weight=weight)


class _Halves(NamedTuple):
    front: Nnet
    """Its output is what the statistics are taken of."""
    context: tuple[int, int]
    extraction: StatisticsExtractionComponent
    pooling: StatisticsPoolingComponent
    tail: Nnet
    """Its input `statistics` is one row: their total over the frames."""
    statistics: str


def _only_node(nnet: Nnet, kind: type) -> int | None:
    found = [
        index
        for index, node in enumerate(nnet.nodes)
        if isinstance(node, ComponentNode) and isinstance(nnet.component_of(index), kind)
    ]
    return found[0] if len(found) == 1 else None


def _halves(nnet: Nnet, device: Device) -> _Halves | None:
    """None unless the output sees the input only through one pooling of frame-level statistics."""
    sums = _only_node(nnet, StatisticsExtractionComponent)
    pool = _only_node(nnet, StatisticsPoolingComponent)
    if sums is None or pool is None or true_period(nnet) != 1:
        return None
    extraction, pooling = nnet.component_of(sums), nnet.component_of(pool)
    summed, pooled = nnet.nodes[sums - 1], nnet.nodes[pool - 1]
    assert isinstance(extraction, StatisticsExtractionComponent)
    assert isinstance(pooling, StatisticsPoolingComponent)
    assert isinstance(summed, DescriptorNode) and isinstance(pooled, DescriptorNode)

    def fed_at(index: int) -> Nnet:
        cut_off(fed := replace(nnet, nodes=list(nnet.nodes)), index, nnet.node_dim(index))
        return fed

    above, front = fed_at(pool), replace(nnet, nodes=list(nnet.nodes))
    front.nodes[nnet.node_index("output")] = OutputNode("output", summed.descriptor)
    if (
        (extraction.input_period, extraction.output_period, pooling.input_period) != (1, 1, 1)
        or pooled.descriptor != Descriptor((Source(sums),))
        or reach(above) != UNUSED
        or reach(above, nnet.nodes[pool].name) != Reach(0, 0)
        or reach(front) != (context := simple_context(front))
    ):
        return None
    front, tail = freeze(front, device), freeze(fed_at(sums), device)
    return _Halves(front, context, extraction, pooling, tail, nnet.nodes[sums].name)


class XvectorComputer:
    """`nnet` is prepared for test, on the CPU. `compiler` serves the whole network."""

    def __init__(
        self, nnet: Nnet, device: Device, running: RunOptions, cache: CacheOptions
    ) -> None:
        settings = device, running, cache
        self._halves = _halves(nnet, device)
        if halves := self._halves:
            self._front = Runner(halves.front, *settings)
            self._tail = Runner(halves.tail, *settings, halves.statistics, parallel=False)
        # Not frozen, so that its computations are valid for Kaldi's copy of the network too.
        self._whole = Runner(nnet.to(device), *settings)
        self.compiler = self._whole.compiler

    def vectors(
        self,
        utterances: Iterable[Utterance],
        options: XvectorOptions,
        skip: Callable[..., None] = log.warning,
    ) -> Iterator[tuple[str, Array]]:
        """`skip` is given a log message for each utterance that is too short."""
        segments = _segments(utterances, options, skip)
        if halves := self._halves:
            rows = self._tail.map(_output_row, self._totals(segments, halves), on_host=True)
        else:
            tasks = (_task(segment, segment.features) for segment in segments)
            rows = self._whole.map(_output_row, tasks, on_host=True)
        for utterance, group in groupby(rows, lambda row: row[0].whole):
            weights, vectors = zip(*((segment.weight, row) for segment, row in group), strict=True)
            yield utterance.key, np.average(vectors, axis=0, weights=weights)

    def _totals(self, segments: Iterable[_Segment], halves: _Halves) -> Iterator[Task[_Segment]]:
        """For each segment, the tail's task: the count, sums and sums of squares of its frames."""
        left, right = halves.context

        def span(segment: _Segment) -> Span[_Segment]:
            frames = len(segment.features)
            last = min(frames - 1 - right, halves.pooling.right_context)
            require(
                last >= left,
                f"utterance {segment.key}: a chunk of {frames} frames leaves nothing to pool, as "
                f"the network needs {left + right + 1}; raise --min-chunk-size",
            )
            return Span(segment, left, last + 1 - left)

        def statistics(_: _Segment, y: Array) -> Array:
            sums = [column_sum(y), *([column_dot(y, y)] * halves.extraction.include_variance)]
            xp = namespace(y)
            row: Array = xp.concatenate([xp.full(1, len(y), float), *sums])
            return row

        front = self._front
        tasks = windows(map(span, segments), Shape(left, front.batch_frames, right), 1)
        pieces = front.map(statistics, tasks, on_host=True)
        for segment, group in groupby(pieces, lambda piece: piece[0]):
            total = np.sum([sums for _, sums in group], axis=0)
            yield _task(segment, total[None].astype(np.float32))._replace(most=_TAIL_BATCH)


def _task(segment: _Segment, inputs: Array) -> Task[_Segment]:
    return Task(Shape(0, 1, len(inputs) - 1), inputs, [Piece(segment, slice(1))])


def _output_row(segment: _Segment, rows: Array) -> Array:
    row: Array = rows[0].copy()
    return row
