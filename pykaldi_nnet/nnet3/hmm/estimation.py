"""Transition probabilities and pdf priors from counts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.errors import NnetError, require
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.hmm.transitions import TransitionModel, list_transitions


@dataclass(frozen=True)
class TransitionOptions:
    transition_floor: Annotated[float, "Least probability of a transition"] = 0.01
    transition_min_count: Annotated[float, "Leave states alone that have fewer frames"] = 5.0
    share_for_pdfs: Annotated[bool, "Give states with the same pdf the same transitions"] = False


def count_transitions(
    model: TransitionModel, alignments: Iterable[tuple[str, NDArray[np.int32]]]
) -> NDArray[np.int64]:
    """The count of each transition-id, from 1 up."""
    counts = np.zeros(len(model.log_probs), np.int64)
    for key, ids in alignments:
        if len(stray := ids[(ids < 1) | (ids >= len(counts))]):
            raise NnetError(
                f"utterance {key}: {stray[0]} is not among the model's transition-ids, 1 to "
                f"{len(counts) - 1}; the alignments are of another model, or hold pdfs",
            )
        np.add.at(counts, ids, 1)
    require(counts.any(), "the alignments hold no frames")
    return counts[1:]


def _tied_states(model: TransitionModel, share_for_pdfs: bool) -> list[list[int]]:
    if not share_for_pdfs:
        return [[row] for row in range(len(model.tuples))]
    groups: dict[int, list[int]] = {}
    for row, pdfs in enumerate(model.tuples[:, 2:].tolist()):
        for pdf in set(pdfs):
            groups.setdefault(pdf, []).append(row)
    return [groups[pdf] for pdf in sorted(groups)]


def update_transitions(
    model: TransitionModel, counts: NDArray[np.int64], options: TransitionOptions
) -> None:
    require(0 < options.transition_floor < 1, "--transition-floor must be between 0 and 1")
    sizes = np.bincount(list_transitions(model.topology, model.tuples).rows)
    require(sizes.sum() == len(counts), "<LogProbs> does not have one value for each transition")
    starts, log_probs = np.cumsum(sizes) - sizes, model.log_probs.copy()
    gain, frames = 0.0, 0
    for rows in _tied_states(model, options.share_for_pdfs):
        require(
            len(set(sizes[rows].tolist())) == 1,
            "--share-for-pdfs: states with the same pdf differ in their number of transitions",
        )
        ids = starts[rows, None] + np.arange(sizes[rows[0]])
        seen = counts[ids].sum(axis=0)
        if len(seen) < 2:
            continue
        frames += (total := int(seen.sum()))
        if total and total >= options.transition_min_count:
            probabilities = seen / total
            for _ in range(3):  # flooring spoils the sum, and normalising the floor
                probabilities = (probabilities / probabilities.sum()).clip(options.transition_floor)
            gain += seen @ (np.log(probabilities) - log_probs[ids[0] + 1])
            log_probs[ids + 1] = np.log(probabilities)
    model.log_probs = log_probs
    log.info(
        "Transitions gained %g in log-likelihood per frame over %d frames",
        gain / max(frames, 1),
        frames,
    )


def normalised(counts: NDArray[Any]) -> NDArray[np.float32]:
    total = counts.sum(dtype=np.float64)
    require(
        0 < total < np.inf and counts.min() >= 0,
        "counts must be finite, not negative, and not all zero",
    )
    return counts.astype(np.float32) * np.float32(1 / np.float32(total))


def pdf_priors(
    model: TransitionModel, counts: NDArray[np.int64], floor: float
) -> NDArray[np.float32]:
    require(0 < floor < 1, "--prior-floor must be between 0 and 1")
    pdfs = list_transitions(model.topology, model.tuples).pdfs
    return normalised(normalised(np.bincount(pdfs, counts, model.num_pdfs)).clip(floor))
