import time
from typing import Annotated

from pykaldi_nnet.cli.common import ForwardCudaOptions, GpuChoice
from pykaldi_nnet.cli.nnet1_outputs import OutputOptions
from pykaldi_nnet.cli.terminal import progress
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.tables import TableWriter, read_table
from pykaldi_nnet.logs import log, verbosity
from pykaldi_nnet.nnet1.frontend import FrontEnd
from pykaldi_nnet.nnet1.inference import forward_table
from pykaldi_nnet.nnet1.network import Nnet


@tool
def nnet_forward(
    model_in: str,
    feature_rspecifier: str,
    output_wspecifier: str,
    *,
    feature_transform: Annotated[str, "Network applied to each utterance first"] = "",
    output: OutputOptions,
    use_gpu: GpuChoice = "no",
    cuda: ForwardCudaOptions,
) -> None:
    """Run a network on each utterance of a table, and write its outputs."""
    device = cuda.device(use_gpu)
    nnet = Nnet.read(model_in).to(device)
    front_end = FrontEnd.read(feature_transform, nnet.input_dim, device)
    offsets = output.offsets(nnet.output_dim)
    output.trim(nnet, model_in)

    done = frames = 0
    start = time.perf_counter()
    entries = read_table(feature_rspecifier, MATRIX)
    with TableWriter(output_wspecifier, MATRIX) as writer, progress("Forward pass") as advance:
        for key, rows in forward_table(nnet, front_end, entries, output.apply_log, offsets):
            writer.write(key, rows)
            done, frames = done + 1, frames + len(rows)
            log.log(verbosity(2), "Processed utterance %d, %s, %dfrm", done, key, len(rows))
            advance(len(rows))
        require(done, f"there are no utterances in {feature_rspecifier}")
    seconds = time.perf_counter() - start
    log.info("Done %d files in %gmin, (fps %g)", done, seconds / 60, frames / seconds)
