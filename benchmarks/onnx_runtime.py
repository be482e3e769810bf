"""Time the exported graphs in onnxruntime beside the Python API; print a Markdown table.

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

import pykaldi_nnet as pk
from benchmarks.inputs import Inputs
from benchmarks.networks import SIZES
from pykaldi_nnet.matrix.device import Array

Forward = Callable[[list[Array]], Iterable[Array]]

# Each with its file, its feature transform and its frame subsampling factor.
NETWORKS = {
    "nnet1 DNN": ("dnn.nnet", "splice.nnet", 1),
    "nnet1 RNN": ("rnn.nnet", "", 1),
    "nnet1 LSTM": ("lstm.nnet", "", 1),
    "TDNN": ("tdnn.raw", "", 1),
    "TDNN-F, every third frame": ("tdnnf.raw", "", 3),
    "TDNN-LSTM": ("tdnnlstm.raw", "", 1),
    "TDNN-LSTM, every third frame": ("tdnnlstm.raw", "", 3),
    "X-vector": ("xvector.raw", "", 1),
}


def _exported(inputs: Inputs, name: str, transform: str, step: int) -> tuple[Path, Forward]:
    """The graph's file, and our own forward pass."""
    front = inputs.path(transform) if transform else None
    model = pk.load(inputs.path(name), feature_transform=front)
    options: Any = {"frame_subsampling_factor": step} if step > 1 else {}
    model.to_onnx(path := inputs.folder / "model.onnx", **options)
    embeds = name == "xvector.raw"
    return path, model.embed_many if embeds else partial(model.compute_many, **options)


def _runtime(path: Path, threads: int, workers: int) -> Forward:
    """`workers` utterances at a time, each with `threads` threads."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)

    def forward(table: list[Array]) -> Iterable[Array]:
        with ThreadPoolExecutor(workers) as pool:
            yield from pool.map(lambda x: session.run(None, {"input": x[None]})[0][0], table)

    return forward


def _timed(forward: Forward, table: list[Array], runs: int) -> tuple[float, Array]:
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
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    tools = Path(__file__).resolve().parent.parent / "bin"
    inputs = Inputs(args.folder.resolve() / args.size, SIZES[args.size], tools)
    with pk.read_table(f"scp:{inputs.path('feats.scp')}") as reader:
        table = [x for _, x in islice(reader, args.utterances)]
    frames, cores = sum(map(len, table)), len(os.sched_getaffinity(0))

    heading = ["Ours", "onnxruntime, one utterance at a time", "One for each core", "Difference"]
    print(f"| Network | {' | '.join(heading)} |\n|---|{'--:|' * len(heading)}")
    for name, files in NETWORKS.items():
        model, forward = _exported(inputs, *files)
        ours, wanted = _timed(forward, table, args.runs)
        shared, got = _timed(_runtime(model, cores, 1), table, args.runs)
        apart, _ = _timed(_runtime(model, 1, cores), table, args.runs)
        rates = [f"{frames / seconds:,.0f}" for seconds in (ours, shared, apart)]
        error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
        print(f"| {name} | {' | '.join(rates)} | {error:.0e} |", flush=True)


if __name__ == "__main__":
    main()
