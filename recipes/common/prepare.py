"""Copy features and pdf alignments into a working folder, with what a recipe needs to know.

    prepare.py TRAIN_FEATS TRAIN_ALI CV_FEATS CV_ALI DIR

DIR gets {train,cv}.scp (train in shuffled order), {train,cv}.ali, cmvn.stats, counts.vec and
`sizes`, which a shell can source.
"""

import random
from pathlib import Path

import numpy as np

from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import DOUBLE_MATRIX, DOUBLE_VECTOR, MATRIX
from pykaldi_nnet.io.entries import ALIGNMENT
from pykaldi_nnet.io.files import outputs_together, write_object
from pykaldi_nnet.io.tables import TableWriter, read_table
from pykaldi_nnet.matrix.device import Array


def copy_features(source: str, stem: Path) -> Array:
    """Returns the CMVN statistics: sums with the count, and sums of squares."""
    stats = None
    with TableWriter(f"ark,scp:{stem}.ark,{stem}.scp", MATRIX) as writer:
        for key, features in read_table(source, MATRIX):
            if features.size:
                padded = np.column_stack([features, np.ones(len(features))])
                stats = np.zeros((2, padded.shape[1])) if stats is None else stats
                require(padded.shape[1] == stats.shape[1], f"{key} differs in dimension")
                require(np.isfinite(features).all(), f"{key} has NaN or infinite features")
                stats += padded.sum(axis=0), (padded * padded).sum(axis=0)
                writer.write(key, features)
        require(stats is not None, f"there are no features in {source}")
    return np.asarray(stats)


def copy_alignments(source: str, stem: Path) -> Array:
    """Returns the number of frames of each label."""
    counts = np.zeros(0)
    with TableWriter(f"ark:{stem}.ali", ALIGNMENT) as writer:
        for key, labels in read_table(source, ALIGNMENT):
            require(labels.min(initial=0) >= 0, f"{key} has a negative label")
            more = np.bincount(labels, minlength=len(counts))
            counts = np.pad(counts, (0, len(more) - len(counts))) + more
            writer.write(key, labels)
    return counts


@tool
def prepare(train_feats: str, train_ali: str, cv_feats: str, cv_ali: str, folder: str) -> None:
    """Copy a recipe's data into its working folder."""
    out = Path(folder)
    with outputs_together():  # puts train.scp in place for the shuffling below
        stats = copy_features(train_feats, out / "train")
        copy_features(cv_feats, out / "cv")
        counts = copy_alignments(train_ali, out / "train")
        pdfs = max(len(counts), len(copy_alignments(cv_ali, out / "cv")))

    lines = (out / "train.scp").read_bytes().splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    (out / "train.scp").write_bytes(b"".join(lines))
    write_object(out / "cmvn.stats", DOUBLE_MATRIX, stats)
    write_object(out / "counts.vec", DOUBLE_VECTOR, np.pad(counts, (0, pdfs - len(counts))))
    sizes = f"feat_dim={stats.shape[1] - 1} num_pdfs={pdfs} num_frames={int(stats[0, -1])}\n"
    (out / "sizes").write_text(sizes)


if __name__ == "__main__":
    prepare.main()
