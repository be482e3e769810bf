from typing import Annotated

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import located
from pykaldi_nnet.io.arrays import VECTOR
from pykaldi_nnet.io.files import label, read_object
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.hmm.estimation import normalised
from pykaldi_nnet.nnet3.model_files import read_am, write_am


@tool
def nnet3_am_adjust_priors(
    model_in: str,
    counts_in: str,
    model_out: str,
    *,
    binary: Binary = True,
    prior_floor: Annotated[float, "Least prior, since decoders divide by it", AtLeast(0)] = 1e-15,
) -> None:
    """Set an acoustic model's priors from a vector of counts, such as summed posteriors."""
    model, counts = read_am(model_in), read_object(counts_in, VECTOR)
    with located(label(counts_in)):
        model.set_priors(normalised(counts).clip(prior_floor))
    write_am(model, model_out, binary=binary)
    log.info("Wrote the model with new priors to %s", model_out)
