from typing import Annotated

from pykaldi_nnet.cli.nnet3_examples import write_examples
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import located
from pykaldi_nnet.nnet3.egs.merging import MinibatchSizes, merged_examples
from pykaldi_nnet.nnet3.egs.records import read_records

_NO_EFFECT = "Accepted for old scripts; as in Kaldi, it has no effect"


@tool
def nnet3_merge_egs(
    egs_rspecifier: str,
    egs_wspecifier: str,
    *,
    minibatch_size: Annotated[
        str,
        "Permitted sizes, as in 128 or 1:64,128; all but the largest serve only for what is left "
        "at the end. 128=64,32/256=16 gives a rule for each example size",
    ] = "256",
    compress: Annotated[bool, "Compress dense matrices"] = False,
    measure_output_frames: Annotated[str, _NO_EFFECT] = "deprecated",
    discard_partial_minibatches: Annotated[str, _NO_EFFECT] = "deprecated",
    multilingual_eg: Annotated[bool, _NO_EFFECT] = False,
) -> None:
    """Merge examples that have the same names, frames and dimensions into minibatches."""
    with located("--minibatch-size"):
        sizes = MinibatchSizes.parse(minibatch_size)
    examples = merged_examples(read_records(egs_rspecifier), sizes, compress)
    write_examples(examples, egs_wspecifier)
