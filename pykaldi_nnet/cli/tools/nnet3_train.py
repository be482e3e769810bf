from typing import Annotated

from pykaldi_nnet.cli.common import Binary, CudaOptions, GpuChoice
from pykaldi_nnet.cli.terminal import progress
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import NothingDoneError
from pykaldi_nnet.io.files import check_writable
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import select_device
from pykaldi_nnet.nnet3.model_files import read_model
from pykaldi_nnet.nnet3.training.minibatches import read_minibatches
from pykaldi_nnet.nnet3.training.trainer import Trainer, TrainerOptions

_NO_EFFECT = "Has no effect: GPU memory is taken as it is needed"


@tool
def nnet3_train(
    raw_model_in: str,
    examples_rspecifier: str,
    raw_model_out: str,
    *,
    options: TrainerOptions,
    read_cache: Annotated[str, "Compiled requests of an earlier job; the file may be missing"] = "",
    write_cache: Annotated[str, "Where to save the compiled requests for the next job"] = "",
    binary_write_cache: Annotated[bool, "Write the cache in binary form"] = True,
    binary: Binary = True,
    use_gpu: GpuChoice = "yes",
    cuda: CudaOptions,
    cuda_cache_memory: Annotated[bool, _NO_EFFECT] = True,
    cuda_memory_proportion: Annotated[float, _NO_EFFECT] = 0.5,
) -> None:
    """Train a network for one pass over some examples, with natural-gradient SGD.

    Each example is one minibatch, so they usually come from nnet3-merge-egs.
    """
    for filename in raw_model_out, write_cache:
        check_writable(filename)
    device = select_device(use_gpu, tf32=cuda.cuda_use_tf32_compute)
    trainer = Trainer(nnet := read_model(raw_model_in, device), options, device)
    if read_cache:
        trainer.engine.compiler.read(read_cache)
    with progress("Training") as advance:
        for minibatch in read_minibatches(examples_rspecifier, nnet):
            trainer.train(minibatch)
            advance(minibatch.frames)
    if not any(score.weight for score in trainer.scores.values()):
        raise NothingDoneError(f"{examples_rspecifier} holds no examples with any weight")
    trainer.report()
    if write_cache:
        trainer.engine.compiler.write(write_cache, binary=binary_write_cache)
    nnet.write(raw_model_out, binary=binary)
    log.info("Wrote model to %s", raw_model_out)
