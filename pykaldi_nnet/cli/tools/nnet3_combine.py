from pykaldi_nnet.cli.common import Binary, CudaOptions, GpuChoice
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.io.files import check_writable
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import select_device
from pykaldi_nnet.nnet3.training.combination import CombineOptions, combine


@tool
def nnet3_combine(
    models_in: list[str],
    examples_rspecifier: str,
    model_out: str,
    *,
    options: CombineOptions,
    binary: Binary = True,
    use_gpu: GpuChoice = "yes",
    cuda: CudaOptions,
) -> None:
    """Average the first few models: as many as give the best objective on the examples.

    List the newest model first. Batch-norm statistics are then gathered anew.
    """
    check_writable(model_out)
    device = select_device(use_gpu, tf32=cuda.cuda_use_tf32_compute)
    combine(models_in, examples_rspecifier, options, device).write(model_out, binary=binary)
    log.info("Wrote the combined model to %s", model_out)
