from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import NothingDoneError
from pykaldi_nnet.io.entries import ALIGNMENT
from pykaldi_nnet.io.posterior import POSTERIOR, Posterior
from pykaldi_nnet.io.tables import TableWriter, read_table
from pykaldi_nnet.logs import log


@tool
def ali_to_post(alignment_rspecifier: str, posterior_wspecifier: str) -> None:
    """Turn alignments into posteriors that give each frame's label the weight 1."""
    done = 0
    with TableWriter(posterior_wspecifier, POSTERIOR) as writer:
        for key, labels in read_table(alignment_rspecifier, ALIGNMENT):
            writer.write(key, Posterior.of_alignment(labels))
            done += 1
    log.info("Converted %d alignments.", done)
    if not done:
        raise NothingDoneError(f"there are no alignments in {alignment_rspecifier}")
