import time
from typing import Annotated

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.cli.common import Binary, CudaOptions, GpuChoice
from pykaldi_nnet.cli.terminal import progress
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.io.files import check_writable
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import select_device
from pykaldi_nnet.nnet1.components.generative import Rbm
from pykaldi_nnet.nnet1.frontend import FrontEnd
from pykaldi_nnet.nnet1.network import Nnet
from pykaldi_nnet.nnet1.pretraining import (
    ContrastiveDivergence,
    RbmShuffling,
    Reconstruction,
    Schedule,
    Unlabelled,
)


@tool
def rbm_train_cd1_frmshuff(
    model_in: str,
    feature_rspecifier: str,
    model_out: str,
    *,
    schedule: Schedule,
    shuffling: RbmShuffling,
    num_iters: Annotated[int, "Passes over the features", AtLeast(1)] = 1,
    feature_transform: Annotated[str, "Network applied to each utterance first; not trained"] = "",
    max_frames: Annotated[int, "Skip utterances that are longer"] = 6000,
    loss_report_frames: Annotated[int, "Log the loss after this many frames; 0: never"] = 1800000,
    binary: Binary = False,
    use_gpu: GpuChoice = "yes",
    cuda: CudaOptions,
) -> None:
    """Train an <Rbm> by one-step contrastive divergence, on minibatches of shuffled frames."""
    check_writable(model_out)
    device = select_device(use_gpu, tf32=cuda.cuda_use_tf32_compute)
    rbm = Rbm.read(model_in)
    rbm.move(device.put)
    front_end = FrontEnd.read(feature_transform, rbm.input_dim, device)
    data = Unlabelled(feature_rspecifier, front_end, num_iters, max_frames)
    loss = Reconstruction(rbm.input_dim, loss_report_frames)
    trainer = ContrastiveDivergence(rbm, schedule, loss, shuffling.randomizer_seed + 1)
    start = time.perf_counter()
    log.info("RBM TRAINING STARTED")
    with progress("Pre-training") as advance:
        trainer.train(data, shuffling, advance)
    Nnet([rbm]).write(model_out, binary=binary)
    seconds = time.perf_counter() - start
    log.info(
        "Done %d iterations, %d files, skipped %d files. [%g min, processing %g frames per sec.]",
        num_iters, data.done, data.skipped, seconds / 60, trainer.frames / seconds,
    )  # fmt: skip
    log.info("%s", *loss.reports())
