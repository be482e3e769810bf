from typing import Annotated

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.io.files import check_writable, open_output
from pykaldi_nnet.io.stream import Writer
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.model_files import read_model
from pykaldi_nnet.nnet3.training.lda import gather_lda_stats


@tool
def nnet3_acc_lda_stats(
    raw_model_in: str,
    examples_rspecifier: str,
    stats_out: str,
    *,
    rand_prune: Annotated[
        float, "Raise smaller weights to this or drop them, at random, to save time", AtLeast(0)
    ] = 0.0,
    binary: Binary = True,
) -> None:
    """Gather LDA statistics of a network's output, with the examples' targets as the classes."""
    check_writable(stats_out)
    stats = gather_lda_stats(read_model(raw_model_in), examples_rspecifier, rand_prune)
    with open_output(stats_out) as stream:
        (writer := Writer(stream, binary=binary)).begin_object()
        stats.write(writer)
    log.info("Wrote the statistics of %g weighted frames to %s", stats.counts.sum(), stats_out)
