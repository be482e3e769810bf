from typing import Annotated

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.cli.nnet3_examples import Seed, write_examples
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.matrix.device import seeded
from pykaldi_nnet.nnet3.egs.records import read_records
from pykaldi_nnet.nnet3.egs.sampling import shuffled


@tool
def nnet3_shuffle_egs(
    egs_rspecifier: str,
    egs_wspecifier: str,
    *,
    srand: Seed = 0,
    buffer_size: Annotated[
        int, "Hold only this many examples, and shuffle partly; 0 holds them all", AtLeast(0)
    ] = 0,
) -> None:
    """Copy examples in a random order."""
    examples = shuffled(read_records(egs_rspecifier), seeded(srand), buffer_size)
    write_examples(examples, egs_wspecifier)
