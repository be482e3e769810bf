"""Cutting utterances into chunks of a few permitted sizes, by Kaldi's rules."""

import random
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, combinations_with_replacement, groupby, pairwise
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.errors import located, require
from pykaldi_nnet.io.stream import parse_int
from pykaldi_nnet.logs import log

MAX_FRAMES = 1 << 20
_MAX_SIZES, _MAX_SIZE_RATIO = 32, 128
_COST_MARGIN = 1.9999  # any split that costs less than this above the best may be chosen


@dataclass(frozen=True)
class ChunkOptions:
    num_frames: Annotated[
        str,
        "Labelled frames in an example. Further sizes, as in 40,25,50, serve at most twice in an "
        "utterance to fit its length; -1 keeps utterances whole",
    ] = "1"
    num_frames_overlap: Annotated[int, "Frames that neighbours should share", AtLeast(0)] = 0
    left_context: Annotated[int, "Input frames before the labelled ones", AtLeast(0)] = 0
    right_context: Annotated[int, "Input frames after the labelled ones", AtLeast(0)] = 0
    left_context_initial: Annotated[int, "If not negative, the first chunk's left context"] = -1
    right_context_final: Annotated[int, "If not negative, the last chunk's right context"] = -1
    frame_subsampling_factor: Annotated[int, "Input frames for each label", AtLeast(1)] = 1


class Chunks(NamedTuple):
    """Chunks of one utterance that differ only in their first labelled frame."""

    starts: NDArray[np.intp]
    size: int
    left: int
    right: int


def _permitted_sizes(options: ChunkOptions) -> list[int]:
    factor = options.frame_subsampling_factor
    with located("--num-frames"):
        given = [parse_int(word) for word in options.num_frames.split(",")]
        require(min(given) > 0 and max(given) <= MAX_FRAMES, f"sizes run from 1 to {MAX_FRAMES}")
        require(len(given) <= _MAX_SIZES, f"at most {_MAX_SIZES} sizes can be given")
    sizes = [size + -size % factor for size in given]
    if sizes != given:
        log.info("Rounded --num-frames up to multiples of %d: %s", factor, sizes)
    require(
        (sizes[0] - options.num_frames_overlap) * _MAX_SIZE_RATIO >= max(sizes),
        "the first size of --num-frames, less --num-frames-overlap, must be at least "
        f"1/{_MAX_SIZE_RATIO} of the largest size",
    )
    return sizes


class Splitter:
    """A long utterance gets chunks of the first size until what is left is short. For that rest
    the cheapest splits are tabulated: a frame used twice costs 1, and a frame left out costs 2."""

    def __init__(self, options: ChunkOptions, rng: random.Random) -> None:
        self.options, self.rng = options, rng
        contexts = [options.left_context, options.left_context_initial]
        contexts += [options.right_context, options.right_context_final]
        require(max(contexts) <= MAX_FRAMES, f"a context can have at most {MAX_FRAMES} frames")
        self.sizes = [] if options.num_frames == "-1" else _permitted_sizes(options)
        self._longest_rest = 2 * max(self.sizes, default=0) + sum(self.sizes[:1])
        self._durations = self._candidates() if self.sizes else {}
        self._cheapest: dict[int, list[tuple[int, ...]]] = {}
        self.chunk_counts: Counter[int] = Counter()
        self.utterances = self.frames = self.overlap = 0

    def _candidates(self) -> dict[tuple[int, ...], float]:
        """Each split with at most two odd sizes, and the frames it spans at the wanted overlap."""
        primary, *others = self.sizes
        share, durations = self.options.num_frames_overlap / primary, {}
        for odd in (c for n in range(3) for c in combinations_with_replacement(others, n)):
            split = sorted(odd) or [primary]
            while (span := sum(split) - share * sum(split[:-1])) <= self._longest_rest + primary:
                durations[tuple(split)] = span
                split = sorted([*split, primary])
        return durations

    def _cheapest_splits(self, length: int) -> list[tuple[int, ...]]:
        if length not in self._cheapest:
            costs = {
                split: span - length if span > length else 2 * (length - span)
                for split, span in self._durations.items()
                if split[-1] <= length
            }
            limit = min(costs.values(), default=0) + _COST_MARGIN
            self._cheapest[length] = [split for split, cost in costs.items() if cost < limit]
        return self._cheapest[length]

    def _chunk_sizes(self, length: int) -> list[int]:
        primary = self.sizes[0]
        stride = primary - self.options.num_frames_overlap
        repeats = max(0, -((self._longest_rest - length) // stride))
        if not (splits := self._cheapest_splits(length - repeats * stride)):
            return []
        sizes = [*self.rng.choice(splits), *[primary] * repeats]
        return sorted(sizes, reverse=self.rng.random() < 0.5)

    def _gaps(self, length: int, sizes: list[int]) -> list[int]:
        """The frames skipped before each chunk; negative where chunks overlap."""
        spare = length - sum(sizes)
        if spare >= 0:
            even, extra = divmod(spare, len(sizes) + 1)
            gaps = [even] * (len(sizes) + 1)
            for place in self.rng.sample(range(len(gaps)), extra):
                gaps[place] += 1
            return gaps[:-1]
        rooms = list(map(min, sizes, sizes[1:]))
        total = sum(rooms)
        overlaps = [-spare * room // total for room in rooms]
        extra = -spare - sum(overlaps)
        return [0, *(-overlap - (place < extra) for place, overlap in enumerate(overlaps))]

    def split(self, length: int) -> list[Chunks]:
        """The chunks in order; none if the utterance is too short."""
        options, factor = self.options, self.options.frame_subsampling_factor
        self.utterances, self.frames = self.utterances + 1, self.frames + length
        sizes = self._chunk_sizes(length) if self.sizes else [length] * (length >= factor)
        if not sizes:
            return []
        labels = [size // factor for size in sizes]
        gaps = self._gaps(-(-length // factor), labels) if self.sizes else [0]
        starts = factor * (np.cumsum(np.add(gaps, labels)) - labels)
        self.chunk_counts.update(sizes)
        self.overlap -= factor * min(sum(gaps), 0)
        lefts, rights = [options.left_context] * len(sizes), [options.right_context] * len(sizes)
        if options.left_context_initial >= 0:
            lefts[0] = options.left_context_initial
        if options.right_context_final >= 0:
            rights[-1] = options.right_context_final
        kinds = [
            (kind, len(list(run))) for kind, run in groupby(zip(sizes, lefts, rights, strict=True))
        ]
        bounds = pairwise(accumulate((count for _, count in kinds), initial=0))
        return [Chunks(starts[a:b], *kind) for (kind, _), (a, b) in zip(kinds, bounds, strict=True)]

    def report(self) -> None:
        counts, frames = self.chunk_counts, max(self.frames, 1)
        covered = {size: size * counts[size] for size in sorted(counts)}
        log.info(
            "Split %d utterances of %d frames into %d chunks, which hold %.4g%% as many frames, "
            "with %.4g%% overlap; frames by chunk size: %s",
            self.utterances,
            self.frames,
            counts.total(),
            100 * sum(covered.values()) / frames,
            100 * self.overlap / frames,
            covered if self.sizes else "whole utterances",
        )
