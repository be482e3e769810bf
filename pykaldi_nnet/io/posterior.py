"""Posteriors: for each frame, a list of (label, weight) pairs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.errors import NnetError, shown
from pykaldi_nnet.io.arrays import parse_floats, parse_ints
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.entries import CELL, cell_bytes, cell_values
from pykaldi_nnet.io.signatures import mistaken
from pykaldi_nnet.io.stream import Reader, Writer

_WANTED = "a posterior (ali-to-post makes them from alignments)"

# As tools write it, with weights that are not negative.
_TIDY = re.compile(rb"(?:\[ (?:\d{1,9}+ \d{1,9}+(?:\.\d++(?:e-\d++)?+)?+ )*+\](?: |\Z))++")


@dataclass(frozen=True, eq=False)
class Posterior:
    """Frame t has `counts[t]` pairs; `labels` and `weights` hold all pairs in frame order."""

    counts: NDArray[np.integer[Any]]
    labels: NDArray[np.int32]
    weights: NDArray[np.float32]

    @classmethod
    def of_alignment(cls, labels: NDArray[np.integer[Any]]) -> "Posterior":
        frames = len(labels)
        return cls(np.ones(frames, np.int32), labels.astype(np.int32), np.ones(frames, np.float32))

    @classmethod
    def concatenate(cls, parts: Sequence["Posterior"]) -> "Posterior":
        return cls(
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def nbytes(self) -> int:
        """With room for `starts` and `frames`."""
        return 16 * (len(self.counts) + len(self.labels))

    @cached_property
    def starts(self) -> NDArray[np.intp]:
        """Where each frame's pairs begin, and after them where the last frame's end."""
        starts = np.zeros(len(self) + 1, np.intp)
        np.add.accumulate(self.counts, out=starts[1:], dtype=np.intp)
        return starts

    @cached_property
    def frames(self) -> NDArray[np.intp]:
        """The frame of each pair."""
        return np.arange(len(self)).repeat(self.counts)

    @cached_property
    def has_one_label_a_frame(self) -> bool:
        return len(self.labels) == len(self) == np.count_nonzero(self.counts)

    def __getitem__(self, frames: slice | NDArray[np.integer[Any]]) -> "Posterior":
        """The chosen frames, in the order given."""
        counts = self.counts[frames]
        if isinstance(frames, slice) and frames.step is None:
            first, end, _ = frames.indices(len(self))
            run = slice(self.starts[first], self.starts[end])
            return Posterior(counts, self.labels[run], self.weights[run])
        if self.has_one_label_a_frame:
            return Posterior(counts, self.labels[frames], self.weights[frames])
        shifts = self.starts[:-1][frames] - (np.cumsum(counts) - counts)
        pairs = np.repeat(shifts, counts) + np.arange(counts.sum())
        return Posterior(counts, self.labels[pairs], self.weights[pairs])

    def merged(self) -> "Posterior":
        """The same with the weights of a label that a frame lists twice added up."""
        if self.has_one_label_a_frame or self.counts.max(initial=0) <= 1:
            return self
        keys = (self.frames.astype(np.int64) << 32) + self.labels.view(np.uint32)
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        counts = np.bincount(self.frames[first], minlength=len(self))
        weights = np.bincount(which, self.weights).astype(np.float32)
        return Posterior(counts, self.labels[first], weights)


def _of_cells(counts: NDArray[Any], pairs: NDArray[np.int32]) -> Posterior:
    return Posterior(counts, pairs[0::2].copy(), pairs[1::2].copy().view(np.float32))


def _read_binary(reader: Reader) -> Posterior:
    if reader.peek() != b"\4":
        raise mistaken(reader, _WANTED)
    frames = reader.count()
    # Nearly all posteriors have one pair a frame, and can then be read in one piece.
    length = 3 * frames * CELL.itemsize
    if frames < 1 << 24 and len(data := reader.peek(length)) == length:
        cells = np.frombuffer(data, CELL).reshape(frames, 3)
        counts, labels, bits = cells["value"].T.copy()
        if (
            counts.tobytes() == b"\1\0\0\0" * frames
            and cells["size"].tobytes() == b"\4" * cells.size
        ):
            reader.read(length)
            return Posterior(counts, labels, bits.view(np.float32))
    try:
        pieces = [reader.read(2 * CELL.itemsize * reader.count()) for _ in range(frames)]
    except NnetError as error:
        raise NnetError(f"{error}; the entry is damaged, or is not {_WANTED}") from None
    counts = np.fromiter(map(len, pieces), np.intp, frames) // (2 * CELL.itemsize)
    return _of_cells(counts, cell_values(b"".join(pieces), _WANTED))


def _of_tidy_text(line: bytes) -> Posterior:
    """Parse all numbers in one call, with -1 for the end of each frame."""
    kind: Any = np.float64 if b"." in line else np.int32
    numbers = np.fromstring(line.replace(b"]", b"-1").replace(b"[", b" "), kind, sep=" ")
    ends, pairs = np.flatnonzero(numbers < 0), numbers[numbers >= 0]
    counts = ends.copy()
    counts[1:] -= ends[:-1] + 1
    return Posterior(counts // 2, pairs[0::2].astype(np.int32), pairs[1::2].astype(np.float32))


def _read_text(reader: Reader) -> Posterior:
    if _TIDY.fullmatch(line := reader.line()):
        return _of_tidy_text(line)
    *groups, rest = line.replace(b"[", b"[ ").split(b"]")
    frames = [group.split() for group in groups]
    if rest.strip() or any(words[:1] != [b"["] or len(words) % 2 == 0 for words in frames):
        raise NnetError(f"expected {_WANTED}, like [ 3 1 ] [ 4 0.5 7 0.5 ], found {shown(line)}")
    words = [word for frame in frames for word in frame[1:]]
    counts = np.array([len(frame) // 2 for frame in frames], np.intp)
    with np.errstate(over="ignore"):
        weights = parse_floats(words[1::2]).astype(np.float32)
    return Posterior(counts, parse_ints(words[0::2]), weights)


def _cells(posterior: Posterior) -> NDArray[np.int32]:
    """For each frame its count, then its labels and the bits of their weights in turn."""
    counts, labels, bits = posterior.counts, posterior.labels, posterior.weights.view(np.int32)
    if len(counts) and (counts == counts[0]).all():
        cells = np.empty((len(counts), 1 + 2 * int(counts[0])), np.int32)
        cells[:, 0] = counts
        cells[:, 1::2], cells[:, 2::2] = (part.reshape(len(counts), -1) for part in (labels, bits))
        return cells.ravel()
    return np.insert(np.column_stack([labels, bits]).ravel(), 2 * posterior.starts[:-1], counts)


def pairs_as_text(posterior: Posterior, opening: bytes) -> bytes:
    """Each frame's pairs, between `opening` and a bracket."""
    numbers, pair = posterior.labels.tolist(), b"%d 1 "
    if not (posterior.weights == 1).all():
        numbers, pair = 2 * numbers, b"%d %.7g "
        numbers[0::2], numbers[1::2] = posterior.labels.tolist(), posterior.weights.tolist()
    counts = posterior.counts.tolist()
    frames = {count: opening + pair * count + b"] " for count in set(counts)}
    return b"".join(map(frames.__getitem__, counts)) % tuple(numbers)


def _write(writer: Writer, posterior: Posterior) -> None:
    if writer.binary:
        writer.int32(len(posterior))
        writer.write(cell_bytes(_cells(posterior)))
        return
    writer.write(pairs_as_text(posterior, b"[ ") + b"\n")


POSTERIOR = Codec(lambda reader: (_read_binary if reader.binary else _read_text)(reader), _write)
