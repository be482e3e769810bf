from typing import Annotated

from pykaldi_nnet.cli.common import ForwardCudaOptions, GpuChoice
from pykaldi_nnet.cli.nnet3_forward import write_results
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.io.arrays import VECTOR
from pykaldi_nnet.io.files import check_writable
from pykaldi_nnet.nnet3.collapse import prepare_for_test
from pykaldi_nnet.nnet3.inference.options import ChunkOptions, RunOptions, XvectorOptions
from pykaldi_nnet.nnet3.inference.utterances import Utterances
from pykaldi_nnet.nnet3.inference.xvectors import XvectorComputer
from pykaldi_nnet.nnet3.model_files import read_model
from pykaldi_nnet.nnet3.passes.options import CacheOptions


@tool
def nnet3_xvector_compute(
    raw_nnet_in: str,
    features_rspecifier: str,
    vector_wspecifier: str,
    *,
    options: XvectorOptions,
    use_gpu: GpuChoice = "no",
    cuda: ForwardCudaOptions,
    cached_compiler_in: Annotated[str, "File of compiled requests to start from"] = "",
    cached_compiler_out: Annotated[str, "File to save the compiled requests in"] = "",
    cache: CacheOptions,
    unused: ChunkOptions,
    running: RunOptions,
) -> None:
    """Extract one vector for each utterance, with a network that pools over its frames.

    As in Kaldi, nnet3-compute's options for chunks, context and scale are taken and do nothing.
    """
    check_writable(cached_compiler_out)
    device = cuda.device(use_gpu)
    nnet = read_model(raw_nnet_in)
    utterances = Utterances(features_rspecifier, nnet)
    computer = XvectorComputer(prepare_for_test(nnet), device, running, cache)
    if cached_compiler_in:
        computer.compiler.read(cached_compiler_in)
    vectors = computer.vectors(utterances, options, utterances.skip)
    write_results(vector_wspecifier, VECTOR, vectors, utterances)
    if cached_compiler_out:
        computer.compiler.write(cached_compiler_out, binary=True)
