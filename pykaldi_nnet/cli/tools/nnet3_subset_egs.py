from typing import Annotated

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.cli.nnet3_examples import Seed
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import NothingDoneError
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import seeded
from pykaldi_nnet.nnet3.egs.records import RecordWriter, read_records
from pykaldi_nnet.nnet3.egs.sampling import permuted, subset


@tool
def nnet3_subset_egs(
    egs_rspecifier: str,
    egs_wspecifier: str,
    *,
    n: Annotated[int, "The number of examples to keep", AtLeast(0)] = 1000,
    randomize_order: Annotated[bool, "Shuffle them; otherwise they keep their order"] = True,
    srand: Seed = 0,
) -> None:
    """Copy a random subset of the examples, holding no more than that in memory."""
    rng = seeded(srand)
    kept, seen = subset(read_records(egs_rspecifier), n, rng)
    with RecordWriter(egs_wspecifier) as writer:
        writer.extend(permuted(kept, rng) if randomize_order else kept)
    if not seen:
        raise NothingDoneError(f"there are no examples in {egs_rspecifier}")
    log.info("Kept %d of %d examples", len(kept), seen)
