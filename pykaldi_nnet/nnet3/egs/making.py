"""Examples from tables of features and targets."""

import functools
import math
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.errors import located, require
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.compressed import CompressedMatrix, Method
from pykaldi_nnet.io.posterior import Posterior
from pykaldi_nnet.io.sparse import GENERAL_MATRIX, GeneralMatrix, SparseMatrix, shape_of
from pykaldi_nnet.io.stacks import Rows, pack_windows
from pykaldi_nnet.io.stream import encode
from pykaldi_nnet.io.tables import RandomAccessTable, read_table
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.egs.chunks import ChunkOptions, Chunks, Splitter
from pykaldi_nnet.nnet3.egs.example import packed
from pykaldi_nnet.nnet3.egs.records import Part, Record, make_records
from pykaldi_nnet.nnet3.indexes import make_indexes

_BATCH_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class ExampleOptions:
    chunks: ChunkOptions
    compress: Annotated[bool, "Compress dense matrices; compressed features always stay so"] = True
    online_ivectors: Annotated[str, "Table with a matrix of i-vectors for each utterance"] = ""
    ivectors: Annotated[str, "Old name of --online-ivectors"] = ""
    online_ivector_period: Annotated[int, "Frames from one i-vector to the next", AtLeast(1)] = 1
    length_tolerance: Annotated[int, "Frames by which i-vectors and features may differ"] = 100
    targets_length_tolerance: Annotated[
        int, "Frames by which the targets and the subsampled features may differ"
    ] = 2


class TargetKind(NamedTuple):
    """`rows(targets, shares)` gives one row for each element of `shares`, which is 1 over the
    number of chunks that hold the frame."""

    codec: Codec[Any]
    rows: Callable[[Any, NDArray[np.float32]], Rows]


def posterior_rows(posterior: Posterior, shares: NDArray[np.float32], num_pdfs: int) -> Rows:
    """Missing frames have no label. A frame in several chunks has its weight shared among them."""
    with located(f"--num-pdfs={num_pdfs}"):
        matrix = SparseMatrix(posterior.merged(), num_pdfs)
    values = matrix.values * shares.take(matrix.rows, mode="clip")
    kept = (values != 0) & (matrix.rows < len(shares))
    counts = np.bincount(matrix.rows[kept], minlength=len(shares))
    return SparseMatrix(Posterior(counts, matrix.columns[kept], values[kept]), num_pdfs)


def dense_rows(targets: NDArray[np.float32], shares: NDArray[np.float32], dim: int) -> Rows:
    """Missing frames repeat the last. A negative `dim` is not checked."""
    found = targets.shape[1]
    require(dim < 0 or found == dim, f"the targets have dimension {found}, not --num-targets={dim}")
    return targets.take(np.arange(len(shares)), axis=0, mode="clip")


def _check_finite(name: str, matrix: GeneralMatrix) -> None:
    if isinstance(matrix, CompressedMatrix):
        finite: Any = math.isfinite(matrix.minimum + matrix.span)
    else:
        finite = np.isfinite(matrix.values if isinstance(matrix, SparseMatrix) else matrix).all()
    require(finite, f"there is a NaN or infinity in the {name}")


@functools.lru_cache(4096)
def _part(name: str, times: range, dim: int) -> Part:
    return Part.of(name, make_indexes(0, times), dim)


class _Utterance(NamedTuple):
    key: str
    features: GeneralMatrix
    targets: Any
    ivectors: NDArray[np.float32] | None

    @property
    def frames(self) -> int:
        return shape_of(self.features)[0]


class _Cutter:
    def __init__(self, kind: TargetKind, options: ExampleOptions) -> None:
        self.kind, self.options = kind, options
        self.factor = options.chunks.frame_subsampling_factor
        self.method = Method.AUTOMATIC if options.compress else None
        self.rng = random.Random(0)
        self.splitter = Splitter(options.chunks, self.rng)
        self.dims: dict[str, int] = {}

    def mismatch(self, utterance: _Utterance) -> str:
        """Why the utterance cannot be used, if its parts differ too much in length."""
        options, frames = self.options, utterance.frames
        if not frames:
            return "it has no frames"
        wanted, found = -(-frames // self.factor), len(utterance.targets)
        if not found or abs(found - wanted) > options.targets_length_tolerance:
            return f"its {frames} frames need {wanted} targets, but there are {found}"
        if utterance.ivectors is not None:
            covered = len(utterance.ivectors) * options.online_ivector_period
            if not covered or abs(covered - frames) > options.length_tolerance:
                return f"it has {frames} frames, but its i-vectors cover {covered}"
        return ""

    def _label_frames(self, chunks: Chunks) -> NDArray[np.intp]:
        return (chunks.starts // self.factor)[:, None] + np.arange(chunks.size // self.factor)

    def _check(self, name: str, matrix: GeneralMatrix | None) -> None:
        if matrix is not None:
            _check_finite(name, matrix)
            first = self.dims.setdefault(name, dim := shape_of(matrix)[1])
            require(dim, f"the {name} have no columns")
            require(dim == first, f"the {name} have dimension {dim}, but earlier ones had {first}")

    def cut(self, utterance: _Utterance, groups: list[Chunks]) -> Iterator[list[Record]]:
        uses = np.bincount(np.concatenate([self._label_frames(g).ravel() for g in groups]))
        targets = self.kind.rows(utterance.targets, (1 / np.maximum(uses, 1)).astype(np.float32))
        self._check("features", utterance.features)
        self._check("targets", targets)
        self._check("i-vectors", utterance.ivectors)
        for group in groups:
            elements = (group.left + group.size + group.right) * self.dims["features"]
            step = max(1, _BATCH_ELEMENTS // elements)
            for start in range(0, len(group.starts), step):
                some = group._replace(starts=group.starts[start : start + step])
                yield self._records(utterance, targets, some)

    def _records(self, utterance: _Utterance, targets: Rows, chunks: Chunks) -> list[Record]:
        starts, size, left, right = chunks
        frames, count = utterance.frames, len(starts)
        windows = (starts[:, None] + np.arange(-left, size + right)).clip(0, frames - 1)
        parts = {"input": (range(-left, size + right), utterance.features, windows)}
        if (ivectors := utterance.ivectors) is not None:
            # As in Kaldi: from any time up to an utterance's length after the chunk begins.
            times = starts - left + [self.rng.randrange(frames) for _ in range(count)]
            rows = (times // self.options.online_ivector_period).clip(0, len(ivectors) - 1)
            parts["ivector"] = range(1), ivectors, rows[:, None]
        labelled = range(0, size - size % self.factor, self.factor)
        parts["output"] = labelled, targets, self._label_frames(chunks)
        name = encode(utterance.key)
        return make_records(
            [b"%b-%d" % (name, start) for start in starts.tolist()],
            tuple(_part(n, span, shape_of(matrix)[1]) for n, (span, matrix, _) in parts.items()),
            [pack_windows(matrix, rows, self.method) for _, matrix, rows in parts.values()],
        )


class _Skips:
    def __init__(self) -> None:
        self.count = 0

    def add(self, key: str, reason: str) -> None:
        log.warning("Skipping the utterance %s: %s", key, reason)
        self.count += 1

    def report(self) -> None:
        if self.count:
            log.warning("Skipped %d utterances", self.count)


def chunked_examples(
    features_rspecifier: str, targets_rspecifier: str, kind: TargetKind, options: ExampleOptions
) -> Iterator[list[Record]]:
    cutter, skips = _Cutter(kind, options), _Skips()
    with ExitStack() as stack:
        target_table = stack.enter_context(RandomAccessTable(targets_rspecifier, kind.codec))
        ivector_table = None
        if rspecifier := options.online_ivectors or options.ivectors:
            ivector_table = stack.enter_context(RandomAccessTable(rspecifier, MATRIX))
        for key, features in read_table(features_rspecifier, GENERAL_MATRIX):
            ivectors = ivector_table.get(key) if ivector_table else None
            utterance = _Utterance(key, features, target_table.get(key), ivectors)
            if utterance.targets is None:
                skips.add(key, "it has no targets")
            elif ivector_table and ivectors is None:
                skips.add(key, "it has no i-vectors")
            elif reason := cutter.mismatch(utterance):
                skips.add(key, reason)
            elif not (groups := cutter.splitter.split(utterance.frames)):
                skips.add(key, f"its {utterance.frames} frames are too few for a chunk")
            else:
                with located(f"utterance {key}"):
                    yield from cutter.cut(utterance, groups)
    cutter.splitter.report()
    skips.report()


def whole_examples(rspecifiers: Mapping[str, str]) -> Iterator[list[Record]]:
    """One example for each key of the first table, with a named part from every table."""
    (first_name, first), *others = rspecifiers.items()
    skips = _Skips()
    with ExitStack() as stack:
        tables = {n: stack.enter_context(RandomAccessTable(r, GENERAL_MATRIX)) for n, r in others}
        for key, matrix in read_table(first, GENERAL_MATRIX):
            found = {first_name: matrix} | {name: table.get(key) for name, table in tables.items()}
            usable = {n: m for n, m in found.items() if m is not None and all(shape_of(m))}
            if missing := [name for name in found if name not in usable]:
                skips.add(key, f"its {missing[0]} is missing or empty")
                continue
            with located(f"utterance {key}"):
                for name, part in usable.items():
                    _check_finite(name, part)
            structure = tuple(
                _part(n, range(shape_of(m)[0]), shape_of(m)[1]) for n, m in usable.items()
            )
            yield [
                Record(
                    encode(key),
                    structure,
                    tuple(packed(GENERAL_MATRIX, m) for m in usable.values()),
                )
            ]
    skips.report()
