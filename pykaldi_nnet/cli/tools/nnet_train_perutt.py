from typing import Annotated

from pykaldi_nnet.cli.nnet1_training import TrainerOptions, UnusedRandomize, train
from pykaldi_nnet.cli.tool import tool


@tool
def nnet_train_perutt(
    feature_rspecifier: str,
    targets_rspecifier: str,
    model_in: str,
    model_out: str = "",
    *,
    options: TrainerOptions,
    max_frames: Annotated[int, "Skip utterances that are longer"] = 6000,
    randomize: UnusedRandomize = False,
) -> None:
    """Train a network for one epoch, with one step for each utterance."""
    files = feature_rspecifier, targets_rspecifier, model_in, model_out
    train(files, options, iter, max_frames=max_frames)
