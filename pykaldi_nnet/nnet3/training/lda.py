"""Statistics for LDA, in the form that Kaldi's nnet-get-feature-transform and est-lda read."""

from collections.abc import Iterator

import numpy as np

from pykaldi_nnet.errors import NnetError, located, require
from pykaldi_nnet.io.arrays import MATRIX, VECTOR
from pykaldi_nnet.io.sparse import SparseMatrix
from pykaldi_nnet.io.stream import Writer, decode
from pykaldi_nnet.matrix.device import Array, all_finite
from pykaldi_nnet.nnet3.egs import merging
from pykaldi_nnet.nnet3.egs.merging import MinibatchSizes
from pykaldi_nnet.nnet3.egs.records import read_records
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.operations import batchnorms
from pykaldi_nnet.nnet3.training.engine import Engine
from pykaldi_nnet.nnet3.training.minibatches import Minibatch, Preparer
from pykaldi_nnet.nnet3.training.objectives import FrameTargets, Targets


class LdaStats:
    """Weights below `rand_prune` are raised to it or dropped, at random, keeping their mean."""

    def __init__(self, classes: int, dim: int, rand_prune: float = 0.0) -> None:
        self.counts, self.sums = np.zeros(classes), np.zeros((classes, dim))
        self.scatter = np.zeros((dim, dim))
        self._threshold, self._rng = rand_prune, np.random.default_rng(0)

    def _pruned(self, weights: Array) -> Array:
        kept = self._rng.random(len(weights)) * self._threshold < abs(weights)
        pruned: Array = kept * np.copysign(np.maximum(abs(weights), self._threshold), weights)
        return pruned.astype(np.float64)

    def accumulate(self, features: Array, targets: Targets) -> None:
        found, classes = targets.shape[1], len(self.counts)
        require(found == classes, f"the targets have {found} classes, but earlier ones {classes}")
        require(all_finite(features), "the network's output holds NaN or infinity")
        if isinstance(targets, SparseMatrix):
            rows, labels, weights = targets.rows, targets.columns, targets.values
        else:
            rows, labels = targets.nonzero()  # type: ignore[assignment]
            weights = targets[rows, labels]
        weights = self._pruned(weights)
        order = np.flatnonzero(weights)
        order = order[np.argsort(labels[order], kind="stable")]
        rows, labels, weights = rows[order], labels[order], weights[order]

        present, starts = np.unique(labels, return_index=True)
        self.counts[present] += np.add.reduceat(weights, starts)
        self.sums[present] += np.add.reduceat(features[rows] * weights[:, None], starts)
        row_weights = np.bincount(rows, weights, len(features))
        used = features[row_weights != 0].astype(np.float64)
        self.scatter += (used.T * row_weights[row_weights != 0]) @ used

    def write(self, writer: Writer) -> None:
        """The file holds the scatter within the classes, which single precision suits better."""
        seen = self.counts != 0
        within = self.scatter - (self.sums[seen].T / self.counts[seen]) @ self.sums[seen]
        for values in self.counts, self.sums, within:
            require(all_finite(values.astype(np.float32)), "the statistics overflow 32-bit floats")
        writer.token("<LDAACCS> <VECSIZE>")
        writer.int32(len(within))
        writer.token("<NUMCLASSES>")
        writer.int32(len(self.counts))
        writer.token("<ZERO_ACCS>")
        VECTOR.write(writer, self.counts)
        writer.token("<FIRST_ACCS>")
        MATRIX.write(writer, self.sums)
        writer.token("<SECOND_ACCS>")
        _write_symmetric(writer, within.astype("<f4"))
        writer.token("</LDAACCS>")


def _write_symmetric(writer: Writer, matrix: Array) -> None:
    """The lower triangle, row by row."""
    rows = [row[: number + 1] for number, row in enumerate(matrix)]
    if writer.binary:
        writer.token("FP")
        writer.int32(len(rows))
        writer.write(np.concatenate(rows).tobytes())
    else:
        lines = (b"%.7g " * len(row) % tuple(row.tolist()) for row in rows)
        writer.write(b"[\n" + b"\n".join(lines) + b"]\n")


def _merged(rspecifier: str, nnet: Nnet) -> Iterator[Minibatch[FrameTargets]]:
    """Recipes pass single examples, far too small to compute one by one."""
    prepare = Preparer(nnet, only="output")
    # Batch normalisation would make the examples of a minibatch depend on each other.
    sizes = MinibatchSizes.parse("1" if batchnorms(nnet) else "32=1:512/512=1:32/8192=1")
    for group in merging.minibatches(read_records(rspecifier), sizes):
        try:
            yield prepare(decode(group[0].key), merging.merge(b"", group).example())
        except NnetError:  # again, slowly, to name the example
            for record in group:
                prepare(decode(record.key), record.example())
            raise


def gather_lda_stats(nnet: Nnet, rspecifier: str, rand_prune: float = 0.0) -> LdaStats:
    engine, stats = Engine(nnet), None
    for minibatch in _merged(rspecifier, nnet):
        features = engine.outputs(minibatch)["output"]
        targets = minibatch.objective.targets["output"]
        stats = stats or LdaStats(targets.shape[1], features.shape[1], rand_prune)
        with located(f"example {minibatch.key}"):
            stats.accumulate(features, targets)
    if stats is None or not stats.counts.any():
        raise NnetError(f"{rspecifier} holds no examples with any weight")
    return stats
