from typing import Annotated

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.cli.nnet1_training import TrainerOptions, UnusedRandomize, train
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.nnet1.multistream import truncated_minibatches


@tool
def nnet_train_multistream(
    feature_rspecifier: str,
    targets_rspecifier: str,
    model_in: str,
    model_out: str = "",
    *,
    options: TrainerOptions,
    num_streams: Annotated[int, "Utterances that are read side by side", AtLeast(1)] = 4,
    batch_size: Annotated[int, "Frames of each stream in a minibatch", AtLeast(1)] = 20,
    randomize: UnusedRandomize = False,
) -> None:
    """Train an LSTM for one epoch, with back-propagation cut off after a few frames."""
    train(
        (feature_rspecifier, targets_rspecifier, model_in, model_out),
        options,
        lambda corpus: truncated_minibatches(corpus, num_streams, batch_size),
    )
