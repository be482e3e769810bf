from functools import partial
from typing import Annotated

from pykaldi_nnet.cli.nnet3_examples import write_examples
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.nnet3.egs.making import ExampleOptions, TargetKind, chunked_examples, dense_rows


@tool
def nnet3_get_egs_dense_targets(
    features_rspecifier: str,
    targets_rspecifier: str,
    egs_wspecifier: str,
    *,
    num_targets: Annotated[int, "If not negative, refuse targets of another dimension"] = -1,
    options: ExampleOptions,
) -> None:
    """Cut utterances into training examples, with the rows of a matrix as their targets."""
    kind = TargetKind(MATRIX, partial(dense_rows, dim=num_targets))
    examples = chunked_examples(features_rspecifier, targets_rspecifier, kind, options)
    write_examples(examples, egs_wspecifier)
