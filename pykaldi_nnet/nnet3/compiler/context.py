"""How many frames of input a simple network needs on each side of an output frame."""

import math

import numpy as np

from pykaldi_nnet.errors import NnetError, require
from pykaldi_nnet.nnet3.compiler.computability import Computability, Wiring
from pykaldi_nnet.nnet3.compiler.keys import Mask
from pykaldi_nnet.nnet3.compiler.limits import MAX_CONTEXT_WINDOW, MAX_ROWS
from pykaldi_nnet.nnet3.descriptors import Round, Switch, Term, children
from pykaldi_nnet.nnet3.indexes import Keys, make_indexes, pack
from pykaldi_nnet.nnet3.network import DescriptorNode, Nnet

_FIRST_WINDOW = 40


def _term_period(term: Term) -> int:
    own = len(term.choices) if isinstance(term, Switch) else 1
    return math.lcm(
        term.modulus if isinstance(term, Round) else own, *map(_term_period, children(term))
    )


def true_period(nnet: Nnet) -> int:
    """Unlike Kaldi's modulus, this counts what lies inside a Round or a ReplaceIndex."""
    descriptors = (node.descriptor for node in nnet.nodes if isinstance(node, DescriptorNode))
    return math.lcm(*(_term_period(part) for each in descriptors for part in each.parts))


def _computable_frames(wiring: Wiring, window: int) -> Mask:
    """Row s tells which outputs can be had from `window` frames of input that start at frame s."""
    nnet, modulus = wiring.nnet, wiring.nnet.modulus
    # Each is tried as a sequence of its own. Like Kaldi, this tries one beyond the period.
    shifts = np.arange(modulus + 1)[:, None]

    def frames(start: int) -> Keys:
        return pack(make_indexes(shifts, shifts + np.arange(start, window)))

    supplied = {nnet.node_index("input"): np.sort(frames(0))}
    if "ivector" in nnet.input_names:
        supplied[nnet.node_index("ivector")] = np.sort(frames(-modulus))
    found = Computability(wiring, supplied).available(nnet.node_index("output"), frames(0))
    return found.reshape(-1, window)


def simple_context(nnet: Nnet) -> tuple[int, int]:
    """The left and right context: the most that any alignment of the frames needs."""
    require(
        nnet.is_simple,
        "the network has no left and right context: that takes nodes named input and output, "
        "and ivector if there are other inputs",
    )
    wiring, window, modulus = Wiring(nnet), _FIRST_WINDOW, nnet.modulus
    while window <= MAX_CONTEXT_WINDOW:
        require(
            modulus * (modulus + window) <= MAX_ROWS,
            f"the network repeats only every {modulus} frames, too seldom to find its context",
        )
        found = _computable_frames(wiring, window)
        if found.any(axis=1).all():
            gaps = np.logical_or.accumulate(found, axis=1) & ~found
            from_first_gap = np.logical_or.accumulate(gaps, axis=1).sum(axis=1)
            return int(found.argmax(axis=1).max()), int(from_first_gap.max())
        window *= 2
    raise NnetError(
        f"no frame of the output can be computed from {window // 2} frames of input: "
        "the context may be longer, a recurrence may lack IfDefined, or another input be needed"
    )
