"""Time each feature of the Python API beside the matching tools, and print a Markdown table.

The first call includes loading the model and compiling; a later one is the median of those that
follow. The tools are whole processes that do the same work from files.
"""

import argparse
import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import pykaldi_nnet as pk
from benchmarks.inputs import Inputs
from benchmarks.measure import best_blas, measure
from benchmarks.networks import SIZES

ROOT = Path(__file__).resolve().parent.parent
_UTTERANCES, _SHORT, _PIECE = 32, 200, 30
_CHAIN = {"frame_subsampling_factor": 3}
_CHUNKED = {"frames_per_chunk": 150, "extra_left_context": 40}
_SECONDS_PER_ROW, _MOST_CALLS = 0.5, 200

Call = Callable[[], object]


class Row(NamedTuple):
    name: str
    prepare: Callable[[], Call]
    command: str = ""


class Features:
    """The rows of the table. The tools' own inputs are written to `scratch`."""

    def __init__(self, inputs: Inputs, scratch: Path) -> None:
        self.path, self.scratch, self.inputs = inputs.path, scratch, inputs
        with pk.read_table(f"scp:{self.path('feats.scp')}") as table:
            self.many = [x for _, x in islice(table, _UTTERANCES)]
        self.short = self.many[0][:_SHORT]

    def load(self, name: str) -> pk.Model:
        transform = self.path("splice.nnet") if name == "dnn.nnet" else None
        return pk.load(self.path(name), feature_transform=transform)

    def table(self, values: Any, kind: Any = "matrix") -> str:
        specifier = f"ark:{self.scratch}/{len(os.listdir(self.scratch))}.ark"
        with pk.write_table(specifier, kind) as table:
            for number, value in enumerate(values):
                table[f"u{number:04}"] = value
        return specifier

    def loading(self) -> Iterator[Row]:
        for name, tool in ("dnn.nnet", "nnet-copy"), ("tdnnf.raw", "nnet3-copy"):
            load = partial(pk.load, self.path(name))
            yield Row(f"Load {name}", partial(partial, load), f"{tool} {name} /dev/null")

    def forward(self, title: str, utterances: list[Any]) -> Iterator[Row]:
        def compute(name: str, options: Any) -> Call:
            return partial(self.load(name).compute_many, utterances, **options)

        def embed() -> Call:
            return partial(self.load("xvector.raw").embed_many, utterances)

        files = f"{self.table(utterances)} ark:/dev/null"
        nnet3 = "nnet3-compute --use-gpu=no --frames-per-chunk=150"
        for name, detail, options, tool in [
            ("dnn.nnet", "", {}, "nnet-forward --feature-transform=splice.nnet"),
            ("lstm.nnet", "", {}, "nnet-forward"),
            ("tdnnf.raw", "", _CHAIN, f"{nnet3} --frame-subsampling-factor=3"),
            ("tdnnlstm.raw", " in chunks", _CHUNKED, f"{nnet3} --extra-left-context=40"),
            ("tdnnlstm.raw", " whole", {}, ""),
        ]:
            command = tool and f"{tool} {self.path(name)} {files}"
            yield Row(f"{title}, {name}{detail}", partial(compute, name, options), command)
        command = f"nnet3-xvector-compute {self.path('xvector.raw')} {files}"
        yield Row(f"{title}, xvector.raw", embed, command)

    def streaming(self) -> Iterator[Row]:
        def push(name: str) -> Call:
            stream = self.load(name).stream(frame_subsampling_factor=3, frames_per_chunk=_PIECE)
            stream.push(self.short)
            pieces = cycle(np.split(self.short[: _SHORT - _SHORT % _PIECE], _SHORT // _PIECE))
            return lambda: stream.push(next(pieces))

        for name in "tdnnf.raw", "tdnnlstm.raw":
            yield Row(f"Stream a piece of {_PIECE} frames, {name}", partial(push, name))

    def training(self, name: str, steps: int, sequences: int, frames: int, tool: str) -> Row:
        count, pdfs = steps * sequences, self.inputs.size.pdfs
        x = np.resize(np.concatenate(self.many), (count, frames, self.short.shape[1]))
        labels = np.random.default_rng(0).integers(pdfs, size=(count, frames))
        posteriors = self.table(map(pk.Posterior.of_alignment, labels), "posterior")
        data, model = f"{self.table(x)} {posteriors}", self.path(name)
        if tool == "nnet3-train":
            summary = self.load(name).summary()
            egs = f"ark:{self.scratch}/{name}.egs"
            command = (
                f"nnet3-get-egs --num-pdfs={pdfs} --num-frames={frames} "
                f"--left-context={summary['left_context']} "
                f"--right-context={summary['right_context']} {data} ark:- | "
                f"nnet3-merge-egs --minibatch-size={sequences} ark:- {egs}"
            )
            measure(command, ROOT / "bin", self.scratch)
            command = f"{tool} --use-gpu=no {model} {egs} /dev/null"
        else:
            command = f"{tool} --use-gpu=no --learn-rate=0.00001 {data} {model} /dev/null"

        def train() -> Call:
            trainer = self.load(name).trainer(0.00001)
            batches = list(zip(np.split(x, steps), np.split(labels, steps), strict=True))
            return lambda: [trainer.step(*batch) for batch in batches]

        return Row(f"{steps} steps of {sequences} x {frames} frames, {name}", train, command)

    def reading(self) -> Iterator[Row]:
        def read(specifier: str, kind: Any) -> Call:
            return lambda: list(pk.read_table(specifier, kind))

        features, posteriors = f"scp:{self.path('feats.scp')}", f"ark:{self.path('post.ark')}"
        yield Row("Read a table of compressed features", partial(read, features, "matrix"))
        yield Row("Read a table of posteriors", partial(read, posteriors, "posterior"))

    def rows(self) -> Iterator[Row]:
        yield from self.loading()
        yield from self.forward(f"{_SHORT} frames", [self.short])
        yield from self.forward(f"{sum(map(len, self.many)):,} frames", self.many)
        yield from self.streaming()
        yield self.training(
            "dnn.nnet", 20, 1, 256, "nnet-train-perutt --feature-transform=splice.nnet"
        )
        yield self.training("lstm.nnet", 10, 20, 20, "nnet-train-multistream-perutt")
        yield self.training("tdnn.raw", 4, 128, 8, "nnet3-train")
        yield from self.reading()


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _first_and_later(row: Row) -> list[float]:
    preparing, call = _timed(row.prepare)
    first, later = preparing + _timed(call)[0], [_timed(call)[0]]
    while sum(later) < _SECONDS_PER_ROW and len(later) < _MOST_CALLS:
        later.append(_timed(call)[0])
    return [first, median(later)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.python_api", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the data and models are kept")
    parser.add_argument("--kaldi", type=Path, help="folder of Kaldi's programs")
    parser.add_argument("--only", default="", help="time the rows whose name holds this text")
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # the x-vector network is untrained
    # The tools run with the processor's best kernels, which BLAS picks as it is loaded.
    if (kept := best_blas()) != os.environ:
        os.execve(sys.executable, sys.orig_argv, kept)
    sides = [ROOT / "bin", args.kaldi and args.kaldi.resolve()]
    inputs = Inputs(args.folder.resolve() / "cpu", SIZES["cpu"], sides[1] or sides[0])
    print("| Work | First call, ms | Later call, ms | Our tool, ms | Kaldi, ms |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for row in Features(inputs, Path(scratch)).rows():
            if args.only in row.name:
                seconds = _first_and_later(row) + [
                    measure(row.command, side, inputs.folder).seconds if side and row.command else 0
                    for side in sides
                ]
                cells = [f"{1000 * value:,.1f}" if value else "" for value in seconds]
                print(f"| {' | '.join([row.name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
