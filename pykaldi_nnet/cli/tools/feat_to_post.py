import numpy as np

from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import NothingDoneError, require
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.posterior import POSTERIOR
from pykaldi_nnet.io.tables import TableWriter, read_table
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet1.targets import dense_targets


@tool
def feat_to_post(feature_rspecifier: str, posterior_wspecifier: str) -> None:
    """Turn features into posteriors, as targets for regression: each column is a label."""
    done = 0
    with TableWriter(posterior_wspecifier, POSTERIOR) as writer:
        for key, features in read_table(feature_rspecifier, MATRIX):
            require(not np.isnan(features).any(), f"the features of utterance {key} have NaN")
            writer.write(key, dense_targets(features))
            done += 1
    log.info("Converted %d feature matrices.", done)
    if not done:
        raise NothingDoneError(f"there are no utterances in {feature_rspecifier}")
