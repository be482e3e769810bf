from pykaldi_nnet.cli.common import ForwardCudaOptions, GpuChoice
from pykaldi_nnet.cli.nnet3_forward import compute_frames
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.nnet3.inference import options


@tool
def nnet3_compute_batch(
    nnet_in: str,
    features_rspecifier: str,
    matrix_wspecifier: str,
    *,
    chunking: options.ChunkOptions,
    batching: options.BatchOptions,
    ivectors: options.IvectorOptions,
    output: options.OutputOptions,
    use_gpu: GpuChoice = "yes",
    cuda: ForwardCudaOptions,
    running: options.RunOptions,
) -> None:
    """Like nnet3-compute, but with chunks of one length: the last overlaps the one before."""
    files = nnet_in, features_rspecifier, matrix_wspecifier
    device = cuda.device(use_gpu)
    compute_frames(*files, device, chunking, ivectors, output, running, batching)
