from typing import Annotated

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.cli.nnet1_training import TrainerOptions, UnusedRandomize, train
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.nnet1.multistream import whole_utterance_minibatches


@tool
def nnet_train_multistream_perutt(
    feature_rspecifier: str,
    targets_rspecifier: str,
    model_in: str,
    model_out: str = "",
    *,
    options: TrainerOptions,
    num_streams: Annotated[int, "Most utterances in a minibatch", AtLeast(1)] = 20,
    max_frames: Annotated[
        float, "Padded frames in a minibatch; longer utterances are skipped", AtLeast(1)
    ] = 8000,
    randomize: UnusedRandomize = False,
) -> None:
    """Train a recurrent network for one epoch, on several whole utterances at a time."""
    train(
        (feature_rspecifier, targets_rspecifier, model_in, model_out),
        options,
        lambda corpus: whole_utterance_minibatches(corpus, num_streams, max_frames),
        max_frames=max_frames,
    )
