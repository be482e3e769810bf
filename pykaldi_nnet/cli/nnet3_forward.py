"""What the tools that run an nnet3 network over a table share."""

import time
from collections.abc import Iterable
from typing import TypeVar

from pykaldi_nnet.cli.terminal import progress
from pykaldi_nnet.errors import NothingDoneError
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.streamed import STREAMED_MATRIX
from pykaldi_nnet.io.tables import TableWriter
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import Device
from pykaldi_nnet.nnet3.collapse import prepare_for_test
from pykaldi_nnet.nnet3.inference.frames import FrameComputer
from pykaldi_nnet.nnet3.inference.options import (
    BatchOptions,
    ChunkOptions,
    IvectorOptions,
    OutputOptions,
    RunOptions,
)
from pykaldi_nnet.nnet3.inference.utterances import Utterances
from pykaldi_nnet.nnet3.model_files import read_am, read_model, require_finite

T = TypeVar("T")


def write_results(
    wspecifier: str, codec: Codec[T], results: Iterable[tuple[str, T]], utterances: Utterances
) -> None:
    """Write the table and Kaldi's closing lines."""
    done, start = 0, time.perf_counter()
    with TableWriter(wspecifier, codec) as writer, progress("Computing", "utterances") as advance:
        for key, result in results:
            writer.write(key, result)
            done += 1
            advance(1)
    seconds = time.perf_counter() - start
    factor = seconds * 100 / utterances.frames if utterances.frames else float("inf")
    log.info("Time taken %gs: real-time factor assuming 100 frames/sec is %g", seconds, factor)
    log.info("Done %d utterances, failed for %d", done, utterances.failed)
    if not done:
        raise NothingDoneError(f"there are no usable utterances in {utterances.rspecifier}")


def compute_frames(
    model_in: str,
    rspecifier: str,
    wspecifier: str,
    device: Device,
    chunking: ChunkOptions,
    ivectors: IvectorOptions,
    output: OutputOptions,
    running: RunOptions,
    batching: BatchOptions | None = None,
) -> None:
    if output.use_priors:
        model = read_am(model_in)
        nnet, priors = require_finite(model.nnet, model_in), model.priors
        if not len(priors):
            log.warning("--use-priors changes nothing: the model has no priors")
    else:
        nnet, priors = read_model(model_in), None
    utterances = Utterances(rspecifier, nnet, ivectors)
    nnet = prepare_for_test(nnet)
    computer = FrameComputer(nnet, device, chunking, running, batching, priors, output.apply_exp)
    write_results(wspecifier, STREAMED_MATRIX, computer.outputs(utterances), utterances)
