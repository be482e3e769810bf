from typing import Annotated

from pykaldi_nnet.cli.common import CudaOptions, GpuChoice
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.tables import TableWriter
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import all_finite, select_device, to_host
from pykaldi_nnet.nnet3.model_files import read_model
from pykaldi_nnet.nnet3.training.engine import Engine
from pykaldi_nnet.nnet3.training.minibatches import read_minibatches


@tool
def nnet3_compute_from_egs(
    raw_model_in: str,
    examples_rspecifier: str,
    matrices_wspecifier: str,
    *,
    apply_exp: Annotated[bool, "Write the exponential of the output"] = False,
    output_name: Annotated[str, "The output node to compute"] = "output",
    binary: Annotated[bool, "Has no effect, as in Kaldi: the specifier chooses the form"] = True,
    use_gpu: GpuChoice = "yes",
    cuda: CudaOptions,
) -> None:
    """Write a network's output for each example. The components are not put in test mode."""
    device = select_device(use_gpu, tf32=cuda.cuda_use_tf32_compute)
    engine, done = Engine(read_model(raw_model_in, device), device), 0
    with TableWriter(matrices_wspecifier, MATRIX) as writer:
        for minibatch in read_minibatches(examples_rspecifier, engine.nnet, only=output_name):
            y = engine.outputs(minibatch)[output_name]
            y = to_host(device.xp.exp(y, out=y) if apply_exp else y)
            require(all_finite(y), f"example {minibatch.key}: the output holds NaN or infinity")
            writer.write(minibatch.key, y)
            done += 1
    require(done, f"{examples_rspecifier} holds no examples")
    log.info("Processed %d examples.", done)
