from typing import Annotated

from pykaldi_nnet.cli.nnet1_training import TrainerOptions, train
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.nnet1.shuffling import Shuffling, frame_minibatches


@tool
def nnet_train_frmshuff(
    feature_rspecifier: str,
    targets_rspecifier: str,
    model_in: str,
    model_out: str = "",
    *,
    options: TrainerOptions,
    shuffling: Shuffling,
    randomize: Annotated[bool, "Shuffle the frames"] = True,
    utt_weights: Annotated[str, "Table of numbers that weight each utterance"] = "",
    max_frames: Annotated[int, "Skip utterances that are longer"] = 360000,
) -> None:
    """Train a feed-forward network for one epoch, on minibatches of shuffled frames.

    Targets are posteriors, such as ali-to-post makes from pdf alignments.
    """
    randomize = randomize and not options.cross_validate
    train(
        (feature_rspecifier, targets_rspecifier, model_in, model_out),
        options,
        lambda corpus: frame_minibatches(corpus, shuffling, randomize),
        max_frames=max_frames,
        utt_weights=utt_weights,
        seed=shuffling.randomizer_seed,
        shuffled=randomize,
    )
