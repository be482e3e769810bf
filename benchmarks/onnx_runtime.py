"""Time the exported graphs in onnxruntime beside our own forward pass; print a Markdown table.

Both take whole utterances from memory, with the model loaded, and use all cores. Each figure is
frames of input a second, from the fastest run.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from onnx import ModelProto

from benchmarks.inputs import Inputs
from benchmarks.networks import SIZES
from pykaldi_nnet.cli import keep_freed_memory
from pykaldi_nnet.export.onnx.nnet1 import export_nnet1
from pykaldi_nnet.export.onnx.nnet3 import ExportOptions, export_nnet3
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.tables import read_table
from pykaldi_nnet.matrix.device import CPU, Array
from pykaldi_nnet.nnet1 import network
from pykaldi_nnet.nnet1.frontend import FrontEnd
from pykaldi_nnet.nnet1.inference import forward_table
from pykaldi_nnet.nnet3.collapse import prepare_for_test
from pykaldi_nnet.nnet3.inference.frames import FrameComputer
from pykaldi_nnet.nnet3.inference.options import ChunkOptions, RunOptions, XvectorOptions
from pykaldi_nnet.nnet3.inference.utterances import Utterance
from pykaldi_nnet.nnet3.inference.xvectors import XvectorComputer
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.options import CacheOptions

Table = list[tuple[str, Array]]
Forward = Callable[[Table], Iterable[Array]]
Pair = tuple[ModelProto, Forward]

_LONGEST = 800  # frames of an utterance


def _nnet1(inputs: Inputs, name: str, transform_name: str = "") -> Pair:
    nnet = network.Nnet.read(inputs.path(name))
    front_end = FrontEnd.read(transform_name and str(inputs.path(transform_name)), nnet.input_dim)
    model = export_nnet1(nnet, front_end.transform)
    return model, lambda table: (y for _, y in forward_table(nnet, front_end, table))


def _utterances(table: Table) -> Any:
    return [Utterance(*entry) for entry in table]


def _frames(inputs: Inputs, name: str, step: int = 1) -> Pair:
    nnet = prepare_for_test(Nnet.read(inputs.path(name)))
    computer = FrameComputer(nnet, chunking=ChunkOptions(_LONGEST, step))

    def forward(table: Table) -> Iterable[Array]:
        return (np.vstack(list(y.blocks)) for _, y in computer.outputs(_utterances(table)))

    return export_nnet3(nnet, ExportOptions(frame_subsampling_factor=step)), forward


def _xvector(inputs: Inputs) -> Pair:
    nnet = prepare_for_test(Nnet.read(inputs.path("xvector.raw")))
    computer = XvectorComputer(nnet, CPU, RunOptions(), CacheOptions())

    def forward(table: Table) -> Iterable[Array]:
        return (y for _, y in computer.vectors(_utterances(table), XvectorOptions()))

    return export_nnet3(nnet), forward


NETWORKS: dict[str, Callable[[Inputs], Pair]] = {
    "nnet1 DNN": partial(_nnet1, name="dnn.nnet", transform_name="splice.nnet"),
    "nnet1 RNN": partial(_nnet1, name="rnn.nnet"),
    "nnet1 LSTM": partial(_nnet1, name="lstm.nnet"),
    "TDNN": partial(_frames, name="tdnn.raw"),
    "TDNN-F, every third frame": partial(_frames, name="tdnnf.raw", step=3),
    "TDNN-LSTM": partial(_frames, name="tdnnlstm.raw"),
    "TDNN-LSTM, every third frame": partial(_frames, name="tdnnlstm.raw", step=3),
    "X-vector": _xvector,
}


def _runtime(model: ModelProto, threads: int, workers: int) -> Forward:
    """`workers` utterances at a time, each with `threads` threads."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def forward(table: Table) -> Iterable[Array]:
        with ThreadPoolExecutor(workers) as pool:
            yield from pool.map(
                lambda entry: session.run(None, {"input": entry[1][None]})[0][0], table
            )

    return forward


def _timed(forward: Forward, table: Table, runs: int) -> tuple[float, Array]:
    """The shortest time, and the first utterance's output."""
    first, *_ = forward(table[:2])
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        for _ in forward(table):
            pass
        seconds.append(time.perf_counter() - start)
    return min(seconds), first


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.onnx_runtime", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the data and models are kept")
    parser.add_argument("--size", choices=SIZES, default="cpu")
    parser.add_argument("--utterances", type=int, default=32)
    parser.add_argument("--runs", type=int, default=2)
    args = parser.parse_args()
    keep_freed_memory()  # as the tools do
    tools = Path(__file__).resolve().parent.parent / "bin"
    inputs = Inputs(args.folder.resolve() / args.size, SIZES[args.size], tools)
    table = list(islice(read_table(f"scp:{inputs.path('feats.scp')}", MATRIX), args.utterances))
    frames, cores = sum(len(x) for _, x in table), len(os.sched_getaffinity(0))

    heading = ["Ours", "onnxruntime, one utterance at a time", "One for each core", "Difference"]
    print(f"| Network | {' | '.join(heading)} |\n|---|{'--:|' * len(heading)}")
    for name, load in NETWORKS.items():
        model, forward = load(inputs)
        ours, wanted = _timed(forward, table, args.runs)
        shared, got = _timed(_runtime(model, cores, 1), table, args.runs)
        apart, _ = _timed(_runtime(model, 1, cores), table, args.runs)
        rates = [f"{frames / seconds:,.0f}" for seconds in (ours, shared, apart)]
        error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
        print(f"| {name} | {' | '.join(rates)} | {error:.0e} |", flush=True)


if __name__ == "__main__":
    main()
