from functools import partial
from typing import Annotated

from pykaldi_nnet.cli.nnet3_examples import write_examples
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import require
from pykaldi_nnet.io.posterior import POSTERIOR
from pykaldi_nnet.nnet3.egs.making import (
    ExampleOptions,
    TargetKind,
    chunked_examples,
    posterior_rows,
)


@tool
def nnet3_get_egs(
    features_rspecifier: str,
    posteriors_rspecifier: str,
    egs_wspecifier: str,
    *,
    num_pdfs: Annotated[int, "The number of labels; required"] = -1,
    options: ExampleOptions,
) -> None:
    """Cut utterances into training examples, with posteriors over pdfs as their targets."""
    require(num_pdfs > 0, "--num-pdfs is required: give the dimension of the network's output")
    kind = TargetKind(POSTERIOR, partial(posterior_rows, num_pdfs=num_pdfs))
    examples = chunked_examples(features_rspecifier, posteriors_rspecifier, kind, options)
    write_examples(examples, egs_wspecifier)
