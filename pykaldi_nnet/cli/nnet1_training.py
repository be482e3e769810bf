"""What the nnet1 trainers share: their common options, and the run from files to log lines."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated

from pykaldi_nnet.cli.common import Binary, CudaOptions, GpuChoice
from pykaldi_nnet.cli.terminal import progress
from pykaldi_nnet.cli.tool import UsageError
from pykaldi_nnet.errors import require
from pykaldi_nnet.io.files import check_writable
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import seeded, select_device
from pykaldi_nnet.nnet1.corpus import Corpus, Frames
from pykaldi_nnet.nnet1.frontend import FrontEnd
from pykaldi_nnet.nnet1.losses import make_loss
from pykaldi_nnet.nnet1.network import Nnet
from pykaldi_nnet.nnet1.sgd import Sgd
from pykaldi_nnet.nnet1.training import run_epoch

UnusedRandomize = Annotated[bool, "Has no effect, as in Kaldi; its scheduler script passes it"]


@dataclass(frozen=True)
class TrainerOptions:
    sgd: Sgd
    cuda: CudaOptions
    cross_validate: Annotated[bool, "Only evaluate the loss; there is then no output model"] = False
    feature_transform: Annotated[str, "Network applied to each utterance first; not trained"] = ""
    objective_function: Annotated[str, "xent, mse, or multitask,KIND,DIM,WEIGHT,..."] = "xent"
    frame_weights: Annotated[str, "Table of vectors that weight each frame"] = ""
    length_tolerance: Annotated[
        int, "Features, targets and weights that differ by fewer frames are cut to the shortest"
    ] = 5
    loss_report_frames: Annotated[int, "Log the loss after this many frames; 0: never"] = 1800000
    binary: Binary = True
    use_gpu: GpuChoice = "yes"


def train(
    files: tuple[str, str, str, str],
    options: TrainerOptions,
    minibatches: Callable[[Corpus], Iterable[Frames]],
    *,
    max_frames: float = float("inf"),
    utt_weights: str = "",
    seed: int = 777,
    shuffled: bool = False,
) -> None:
    """`files` are a trainer's arguments: features, targets, input model and output model."""
    features, targets, model_in, model_out = files
    training = not options.cross_validate
    if training != bool(model_out):
        raise UsageError("training needs an output model, and --cross-validate takes none")
    if training:
        check_writable(model_out)
    device = select_device(options.use_gpu, tf32=options.cuda.cuda_use_tf32_compute)
    nnet = Nnet.read(model_in).to(device)
    front_end = FrontEnd.read(options.feature_transform, nnet.input_dim, device)
    loss = make_loss(options.objective_function, nnet.output_dim, options.loss_report_frames)
    sgd, rng = (options.sgd, seeded(seed + 1, device.xp)) if training else (None, None)
    corpus = Corpus(
        features,
        targets,
        front_end,
        nnet.output_dim,
        options.frame_weights,
        utt_weights,
        options.length_tolerance,
        max_frames,
        rng,
    )

    mode, start = "TRAINING" if training else "CROSS-VALIDATION", time.perf_counter()
    log.info("%s STARTED", mode)
    with corpus, progress(mode.capitalize()) as advance:
        frames = run_epoch(nnet, minibatches(corpus), loss, sgd, rng, advance)
    require(frames, f"no usable frames in {features} with targets {targets}: {corpus.summary()}")
    if training:
        nnet.write(model_out, binary=options.binary)
    seconds = time.perf_counter() - start
    log.info(
        "Done %s [%s, %s, %g min, processing %g frames per sec.]",
        corpus.summary(),
        mode,
        "RANDOMIZED" if shuffled else "NOT-RANDOMIZED",
        seconds / 60,
        frames / seconds,
    )
    for report in loss.reports():
        log.info("%s", report)
