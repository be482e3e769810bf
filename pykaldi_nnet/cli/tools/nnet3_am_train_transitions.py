from typing import Annotated

from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.io.entries import ALIGNMENT
from pykaldi_nnet.io.tables import read_table
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.hmm.estimation import (
    TransitionOptions,
    count_transitions,
    pdf_priors,
    update_transitions,
)
from pykaldi_nnet.nnet3.model_files import read_am, write_am


@tool
def nnet3_am_train_transitions(
    model_in: str,
    alignments_rspecifier: str,
    model_out: str,
    *,
    binary: Binary = True,
    set_priors: Annotated[bool, "Also set the priors, from the frames of each pdf"] = True,
    prior_floor: Annotated[float, "Least prior, since decoders divide by it"] = 5e-06,
    options: TransitionOptions,
) -> None:
    """Estimate an acoustic model's transition probabilities and priors from alignments."""
    model = read_am(model_in)
    counts = count_transitions(model.transitions, read_table(alignments_rspecifier, ALIGNMENT))
    update_transitions(model.transitions, counts, options)
    if set_priors:
        model.set_priors(pdf_priors(model.transitions, counts, prior_floor))
    write_am(model, model_out, binary=binary)
    log.info("Wrote the model with new transitions to %s", model_out)
