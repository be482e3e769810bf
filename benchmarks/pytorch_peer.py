"""Time the DNN's and the RNN's bare training steps in PyTorch and here, on the same device.

PyTorch is no dependency of the project: install it beside it. On a GPU its step is replayed as a
CUDA graph. Both sides use float32 and plain SGD, the RNN with momentum.
"""

import argparse
import importlib
import importlib.util
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.networks import SIZES, Size, nnet1_protos
from pykaldi_nnet.io.posterior import Posterior
from pykaldi_nnet.matrix.device import select_device
from pykaldi_nnet.nnet1.corpus import Frames
from pykaldi_nnet.nnet1.losses import Xent
from pykaldi_nnet.nnet1.network import Nnet, component_from_line
from pykaldi_nnet.nnet1.sgd import Sgd
from pykaldi_nnet.nnet1.streams import Streams
from pykaldi_nnet.nnet1.training import run_epoch

_WARM_UP = 3


class Step(NamedTuple):
    frames: int
    streams: int
    sgd: Sgd

    @property
    def rows(self) -> int:
        return self.frames * self.streams


STEPS = {"dnn": Step(256, 1, Sgd(0.0005)), "rnn": Step(500, 20, Sgd(0.00001, momentum=0.9))}


class Stopwatch:
    """Iterating yields once for each step; `rate` is then the steps a second after the warm-up."""

    def __init__(self, seconds: float, synchronize: Callable[[], object]) -> None:
        self.seconds, self.synchronize, self.rate = seconds, synchronize, 0.0

    def __iter__(self) -> Iterator[int]:
        yield from range(_WARM_UP)
        self.synchronize()
        start = time.perf_counter()
        for done in itertools.count(1):
            yield done
            if time.perf_counter() - start > self.seconds:
                break
        self.synchronize()
        self.rate = done / (time.perf_counter() - start)


def _minibatch(name: str, size: Size) -> tuple[Any, Any]:
    rng, rows = np.random.default_rng(0), STEPS[name].rows
    dim = size.feat_dim * (11 if name == "dnn" else 1)
    return rng.standard_normal((rows, dim), np.float32), rng.integers(size.pdfs, size=rows)


def our_rate(name: str, size: Size, gpu: bool, seconds: float) -> float:
    """Frames a second."""
    step, rng = STEPS[name], np.random.default_rng(0)
    device = select_device("yes" if gpu else "no")
    nnet = Nnet(component_from_line(line, rng) for line in nnet1_protos(size)[name]).to(device)
    x, labels = _minibatch(name, size)
    streams = Streams([step.frames] * step.streams) if name == "rnn" else None
    weights = np.ones(step.rows, np.float32)
    batch = Frames(name, device.put(x), Posterior.of_alignment(labels), weights, streams)
    watch = Stopwatch(seconds, device.xp.cuda.runtime.deviceSynchronize if gpu else lambda: None)
    run_epoch(nnet, (batch for _ in watch), Xent(size.pdfs), step.sgd)
    return watch.rate * step.rows


def pytorch_rate(name: str, size: Size, gpu: bool, seconds: float) -> float:
    """Frames a second."""
    torch, step, device = importlib.import_module("torch"), STEPS[name], "cuda" if gpu else "cpu"
    nn, (layers, width) = torch.nn, size.dnn
    torch.backends.cudnn.allow_tf32 = False
    x, labels = (torch.from_numpy(array).to(device) for array in _minibatch(name, size))
    if name == "dnn":
        dims = [x.shape[1]] + [width] * (layers - 1)
        body = nn.Sequential(*(m for n in dims for m in (nn.Linear(n, width), nn.Sigmoid())))
    else:
        body, width = nn.RNN(size.feat_dim, size.rnn, num_layers=2), size.rnn
        x = x.view(step.frames, step.streams, -1)
    head = nn.Linear(width, size.pdfs)
    parameters = nn.ModuleList([body, head]).to(device).parameters()
    optimizer = torch.optim.SGD(parameters, step.sgd.learn_rate, step.sgd.momentum, fused=True)

    def train() -> None:
        optimizer.zero_grad()
        hidden = body(x) if name == "dnn" else body(x)[0].flatten(0, 1)
        nn.functional.cross_entropy(head(hidden), labels, reduction="sum").backward()
        optimizer.step()

    run = _captured(torch, train) if gpu else train
    watch = Stopwatch(seconds, torch.cuda.synchronize if gpu else lambda: None)
    for _ in watch:
        run()
    return watch.rate * step.rows


def _captured(torch: Any, train: Callable[[], None]) -> Any:
    """PyTorch asks for a warm-up on a side stream before it captures a backward pass."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP):
            train()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        train()
    return graph.replay


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pytorch_peer", description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="cpu")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=4, help="for each figure")
    args = parser.parse_args()
    if not importlib.util.find_spec("torch"):
        raise SystemExit("PyTorch is not installed")
    settings = SIZES[args.size], args.device == "cuda", args.seconds
    # Ours run before PyTorch starts its own pool of threads.
    ours = {name: our_rate(name, *settings) for name in STEPS}
    print("| Training step | Ours, frames/s | PyTorch, frames/s | Ratio |\n|---|--:|--:|--:|")
    for name, rate in ours.items():
        peer = pytorch_rate(name, *settings)
        print(f"| {name} | {rate:,.0f} | {peer:,.0f} | {rate / peer:.2f} |", flush=True)


if __name__ == "__main__":
    main()
