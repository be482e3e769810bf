"""Making training targets: from features, and from the targets of several tasks."""

from collections.abc import Sequence

import numpy as np

from pykaldi_nnet.errors import NnetError, located, require
from pykaldi_nnet.io.posterior import Posterior
from pykaldi_nnet.matrix.device import Array


def dense_targets(features: Array) -> Posterior:
    """Every column is a label, with the feature as its weight."""
    frames, dim = features.shape
    labels = np.tile(np.arange(dim, dtype=np.int32), frames)
    return Posterior(np.full(frames, dim), labels, features.ravel())


def _shifted(task: Posterior, frames: int, dim: int, offset: int) -> Posterior:
    require(0 <= frames <= len(task), f"there are {len(task)} frames, but the length is {frames}")
    task = task if frames == len(task) else task[:frames]
    if np.count_nonzero(outside := task.labels.view(np.uint32) >= dim):
        raise NnetError(f"label {task.labels[outside][0]} is outside the stream's {dim} dimensions")
    return Posterior(task.counts, task.labels + offset, task.weights)


def paste(tasks: Sequence[Posterior | None], dims: Sequence[int], frames: int) -> Posterior:
    """The first `frames` frames of the tasks that are there, each with its own block of labels."""
    parts = []
    for number, task in enumerate(tasks):
        if task is not None:
            with located(f"stream {number + 1}"):
                parts.append(_shifted(task, frames, dims[number], sum(dims[:number])))
    if all(part.has_one_label_a_frame for part in parts):
        labels = np.array([part.labels for part in parts]).ravel("F")
        weights = np.array([part.weights for part in parts]).ravel("F")
        return Posterior(parts[0].counts * len(parts), labels, weights)
    joined = Posterior.concatenate(parts)
    order = np.concatenate([part.frames for part in parts]).argsort(kind="stable")
    counts = joined.counts.reshape(len(parts), frames).sum(axis=0)
    return Posterior(counts, joined.labels[order], joined.weights[order])
