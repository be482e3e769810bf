"""Cutting utterances into tasks.

Kaldi's chunks decide the result of a network with recurrence, pooling or online i-vectors, so
they are kept wherever they can matter. Elsewhere the cuts are chosen for speed.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple

import numpy as np

from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.blocks import rounded_up
from pykaldi_nnet.nnet3.compiler.context import simple_context, true_period
from pykaldi_nnet.nnet3.inference.options import BatchOptions, ChunkOptions
from pykaldi_nnet.nnet3.inference.reach import UNUSED, is_recurrent, reach
from pykaldi_nnet.nnet3.inference.runner import Piece, Shape, Task, U
from pykaldi_nnet.nnet3.inference.utterances import Utterance
from pykaldi_nnet.nnet3.network import Nnet

_FREE_CHUNK_FRAMES = 384  # where any length gives the same result
_MIN_PADDED_FRAMES = 32


class Span(NamedTuple, Generic[U]):
    """Outputs of an utterance that are wanted, the first of them at frame `start`."""

    utterance: U
    start: int
    outputs: int


def windows(spans: Iterable[Span[U]], shape: Shape, period: int) -> Iterator[Task[U]]:
    """Lay the spans end to end, each with its context, in tasks of one shape but for the last.

    For networks that look no further than that context, and repeat after `period` frames.
    """
    pieces: list[Piece[U]] = []
    used = 0  # outputs of the window, those between the pieces included
    for utterance, start, left_over in spans:
        while left_over:
            if not pieces:
                features = np.zeros((shape.frames, utterance.features.shape[1]), np.float32)
            count = min(left_over, shape.outputs - used)
            first, frames = used * shape.step, shape._replace(outputs=count).frames
            features[first : first + frames] = utterance.frames(start - shape.left, frames)
            pieces.append(Piece(utterance, slice(used, used + count)))
            start, left_over = start + count * shape.step, left_over - count
            used += rounded_up(frames, period) // shape.step
            if used >= shape.outputs:
                yield Task(shape, features, pieces, most=1)
                pieces, used = [], 0
    if pieces:
        # One of four lengths in each octave, so that later calls can reuse its computation.
        count = pieces[-1].rows.stop
        count = rounded_up(count, 1 << max(count.bit_length() - 3, 3))
        last = shape._replace(outputs=min(count, shape.outputs))
        yield Task(last, features[: last.frames], pieces, most=1)


class Chunker:
    """The chunks of nnet3-compute or, with `batching`, those of nnet3-compute-batch."""

    def __init__(self, nnet: Nnet, options: ChunkOptions, batching: BatchOptions | None) -> None:
        self._options, self._batching = options, batching
        self._step = options.frame_subsampling_factor
        self._period = math.lcm(self._step, nnet.modulus)
        self._context, self._reach = simple_context(nnet), reach(nnet)
        frames = rounded_up(options.frames_per_chunk, self._period)
        if frames != options.frames_per_chunk:
            log.info(
                "Increasing --frames-per-chunk from %d to %d, a multiple of the subsampling "
                "factor (%d) and of the network's modulus (%d)",
                *(options.frames_per_chunk, frames, self._step, nnet.modulus),
            )
        self._size = frames // self._step
        self._nnet, self._recurrent = nnet, is_recurrent(nnet)

    def tasks(self, utterances: Iterable[Utterance], frames: int) -> Iterator[Task[Utterance]]:
        """`frames` is the best length for a task that has a batch to itself."""
        free, (left, right) = self._cuts_are_free(), self._margins(False, False)
        if free and "ivector" not in self._nnet.input_names:
            outputs = rounded_up(max(frames, 4 * (left + right)), self._period) // self._step
            spans = (Span(utterance, 0, self.outputs(utterance)) for utterance in utterances)
            yield from windows(spans, Shape(left, outputs, right, self._step), self._period)
            return
        # An i-vector that is fixed, and read alike by all frames, leaves the cuts free too.
        free = free and reach(self._nnet, "ivector", pinned=UNUSED) == UNUSED
        longer = rounded_up(_FREE_CHUNK_FRAMES, self._period) // self._step
        for utterance in utterances:
            yield from self._chunks(
                utterance, longer if free and not utterance.period else self._size
            )

    def outputs(self, utterance: Utterance) -> int:
        return -(-len(utterance.features) // self._step)

    def _margins(self, first: bool, last: bool) -> tuple[int, int]:
        """The frames supplied on each side of a chunk, but for extra ones beyond reach."""
        options = self._options
        left, right = options.extra_left_context, options.extra_right_context
        if first and options.extra_left_context_initial >= 0:
            left = options.extra_left_context_initial
        if last and options.extra_right_context_final >= 0:
            right = options.extra_right_context_final
        right += self._step - 1 if self._batching else 0
        left, right = (
            int(max(needed, min(needed + extra, limit)))
            for needed, extra, limit in zip(self._context, (left, right), self._reach, strict=True)
        )
        return left, right

    def _cuts_are_free(self) -> bool:
        margins = np.array([self._margins(False, False), self._margins(True, True)])
        # Chunks must start in step with the network; nnet3-compute-batch's last starts anywhere.
        in_step = (self._step if self._batching else self._period) % true_period(self._nnet) == 0
        return in_step and bool((margins >= self._reach).all())

    def _chunks(self, utterance: Utterance, size: int) -> Iterator[Task[Utterance]]:
        total, step, batching = self.outputs(utterance), self._step, self._batching
        for done in range(0, total, size):
            start, count = done, min(size, total - done)
            wanted = count
            if batching and (done or not batching.ensure_exact_final_context):
                start, count = max(min(done, total - size), 0), size
            middle = (
                (start + count // 2) * step if batching else (2 * start + count - 1) * step // 2
            )
            left, right = margins = self._margins(start == 0, start + count >= total)
            rows = slice(done - start, done - start + wanted)
            if right >= self._reach.right:
                count = self._padded(rows.stop, size, left + right)
            shape = Shape(left, count, right, step)
            features = utterance.frames(start * step - left, shape.frames)
            task = Task(shape, features, [Piece(utterance, rows)], utterance.ivector(middle))
            if count < size and right < self._reach.right and self._recurrent:
                # It cannot be padded, and a time loop for it alone is slow to compile and to run.
                task = task._replace(short_of=Shape(left, size, right, step))
            if batching:
                edge = margins != self._margins(False, False)
                most = batching.edge_minibatch_size if edge else batching.minibatch_size
                task = task._replace(most=most)
            yield task

    def _padded(self, outputs: int, size: int, context: int) -> int:
        """One of a few lengths, so that chunks can share batches and computations."""
        least = max(outputs, max(2 * context, _MIN_PADDED_FRAMES) // self._step)
        while size // 2 >= max(least, 1):
            size //= 2
        return size
