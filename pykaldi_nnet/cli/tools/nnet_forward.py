import time
from typing import Annotated

from pykaldi_nnet.cli.common import ForwardCudaOptions, GpuChoice
from pykaldi_nnet.cli.terminal import progress
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import located, require
from pykaldi_nnet.io.arrays import DOUBLE_VECTOR, MATRIX
from pykaldi_nnet.io.files import read_object
from pykaldi_nnet.io.tables import TableWriter, read_table
from pykaldi_nnet.logs import log, verbosity
from pykaldi_nnet.nnet1.frontend import FrontEnd
from pykaldi_nnet.nnet1.inference import forward_table, log_priors
from pykaldi_nnet.nnet1.network import Nnet


@tool
def nnet_forward(
    model_in: str,
    feature_rspecifier: str,
    output_wspecifier: str,
    *,
    feature_transform: Annotated[str, "Network applied to each utterance first"] = "",
    no_softmax: Annotated[bool, "Leave out a final <Softmax> or <BlockSoftmax>"] = False,
    apply_log: Annotated[bool, "Write the logarithm of the output"] = False,
    class_frame_counts: Annotated[
        str, "Vector of class counts; their log-priors are subtracted"
    ] = "",
    prior_scale: Annotated[float, "Factor on the log-priors"] = 1.0,
    prior_floor: Annotated[
        float, "Classes with a smaller share of the counts are disabled"
    ] = 1e-10,
    use_gpu: GpuChoice = "no",
    cuda: ForwardCudaOptions,
) -> None:
    """Run a network on each utterance of a table, and write its outputs."""
    require(not (apply_log and no_softmax), "--apply-log and --no-softmax exclude each other")
    device = cuda.device(use_gpu)
    nnet = Nnet.read(model_in).to(device)
    front_end, outputs = FrontEnd.read(feature_transform, nnet.input_dim, device), nnet.output_dim
    if no_softmax and (last := nnet.components[-1].marker) not in ("<Softmax>", "<BlockSoftmax>"):
        log.warning("--no-softmax removes nothing: the last component is %s", last)
    elif no_softmax:
        log.info("Removing %s from the nnet %s", nnet.components.pop().marker, model_in)
    offsets = None
    if class_frame_counts:
        counts = read_object(class_frame_counts, DOUBLE_VECTOR)
        with located(class_frame_counts):
            require(len(counts) == outputs, f"{len(counts)} counts for {outputs} network outputs")
            offsets = -prior_scale * log_priors(counts, prior_floor)

    done = frames = 0
    start = time.perf_counter()
    entries = read_table(feature_rspecifier, MATRIX)
    with TableWriter(output_wspecifier, MATRIX) as writer, progress("Forward pass") as advance:
        for key, output in forward_table(nnet, front_end, entries, apply_log, offsets):
            writer.write(key, output)
            done, frames = done + 1, frames + len(output)
            log.log(verbosity(2), "Processed utterance %d, %s, %dfrm", done, key, len(output))
            advance(len(output))
        require(done, f"there are no utterances in {feature_rspecifier}")
    seconds = time.perf_counter() - start
    log.info("Done %d files in %gmin, (fps %g)", done, seconds / 60, frames / seconds)
