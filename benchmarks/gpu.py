"""Time the ten workloads on a GPU, as whole processes, and print Markdown tables.

Both sides default to float32, so the first table is also the comparison at equal precision.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from benchmarks.inputs import Inputs
from benchmarks.measure import measure
from benchmarks.networks import SIZES
from benchmarks.operations import operations_per_frame
from benchmarks.tables import Bench, Rows, show
from benchmarks.workloads import STANDARD
from pykaldi_nnet.errors import require
from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.device import seeded, select_device
from pykaldi_nnet.matrix.graphs import SWITCH

_TF32 = " --cuda-use-tf32-compute=true "
_REPEATS = 10
_FEWEST_FRAMES = 25_000  # an utterance for each stream of lstm-train


def product_peak(side: int, tf32: bool) -> tuple[str, float]:
    """The card's name, and its operations a second in a large product of random matrices."""
    device = select_device("yes", tf32=tf32)
    require(device.is_gpu, "the GPU benchmark needs CuPy")
    a, b, out = seeded(0, device.xp).standard_normal((3, side, side), "float32")
    runtime = device.xp.cuda.runtime
    for _ in range(2):  # the first round warms up
        start = time.perf_counter()
        for _ in range(_REPEATS):
            gemm(a, b, out)
        runtime.deviceSynchronize()
    rate = 2 * side**3 * _REPEATS / (time.perf_counter() - start)
    return runtime.getDeviceProperties(runtime.getDevice())["name"].decode(), rate


def _inputs(bench: Bench, size: str) -> Inputs:
    shape = replace(SIZES[size], use_gpu="yes", frames=max(SIZES[size].frames, _FEWEST_FRAMES))
    return Inputs(bench.folder / f"{size}-{shape.frames}", shape, bench.ours)


def _compared(ours: float, kaldi: float) -> list[str]:
    return [f"{x:.2f}" for x in (ours, kaldi, kaldi / ours)]


def _seconds(bench: Bench, command: str, inputs: Inputs) -> tuple[float, float]:
    ours, kaldi = bench.compare(command, inputs)
    return ours.seconds, kaldi.seconds


def workloads(bench: Bench, inputs: Inputs, names: list[str], peak: float) -> Rows:
    """The ratios are kept, so that the mean appears once all ten have run, in any calls."""
    record = inputs.folder / "gpu-ratios.json"
    ratios = json.loads(record.read_text()) if record.exists() else {}
    yield ["Workload", "Frames/s", "Ours, s", "Kaldi, s", "Ratio", "% of peak", "Without graphs, s"]
    for name in names:
        command, frames = inputs.command(name), inputs.frames(name)
        ours, kaldi = _seconds(bench, command, inputs)
        plain = bench.time(f"{SWITCH}=0 {command}", inputs).seconds
        share = 100 * frames * operations_per_frame(name, inputs) / ours / peak
        yield [
            name,
            f"{frames / ours:,.0f}",
            *_compared(ours, kaldi),
            f"{share:.0f}",
            f"{plain:.2f}",
        ]
        ratios[name] = kaldi / ours
        record.write_text(json.dumps(ratios))
    if ratios.keys() == STANDARD.keys():
        yield ["geometric mean", "", "", "", f"{geometric_mean(ratios.values()):.2f}"]


def with_tf32(bench: Bench, inputs: Inputs, names: list[str]) -> Rows:
    """Only Kaldi's nnet3 forward tools have the option."""
    yield ["With TF32", "Ours, s", "Kaldi, s", "Ratio"]
    for name in names:
        command = inputs.command(name).replace(" ", _TF32, 1)
        if name.endswith("-compute"):
            yield [name, *_compared(*_seconds(bench, command, inputs))]
        else:
            yield [name, f"{bench.time(command, inputs).seconds:.2f}"]


def batched(bench: Bench, inputs: Inputs, names: list[str]) -> Rows:
    yield ["nnet3-compute-batch", "Ours, s", "Kaldi, s", "Ratio"]
    for name in names:
        command = inputs.command(name).replace(" ", "-batch ", 1)
        yield [name, *_compared(*_seconds(bench, command, inputs))]


def start_up(bench: Bench, inputs: Inputs, names: list[str]) -> Rows:
    """A whole process on little data: two utterances, or one minibatch."""
    yield ["Start-up", "Ours, s", "Kaldi, s", "Ratio"]
    for name in names:
        if name != "lstm-train":  # it needs an utterance for each stream
            command = inputs.command(name).replace(f"scp:{name}.scp", "'scp:head -n2 feats.scp |'")
            if command.startswith("nnet3-train"):
                egs = f"ark:{name.removesuffix('-train')}.egs"
                measure(f"nnet3-subset-egs --n=1 {egs} ark:one.egs", bench.ours, inputs.folder)
                command = command.replace(egs, "ark:one.egs")
            yield [name, *_compared(*_seconds(bench, command, inputs))]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    option = parser.add_argument
    option("folder", type=Path, help="where the data and models are kept")
    option("--kaldi", type=Path, help="folder of the programs of Kaldi's CUDA build")
    option("--size", choices=SIZES, default="gpu")
    option("--only", nargs="+", choices=STANDARD, metavar="NAME", default=list(STANDARD))
    option("--runs", type=int, default=1)
    args = parser.parse_args()
    folder, kaldi = (path and path.resolve() for path in (args.folder, args.kaldi))
    ours = Path(__file__).resolve().parent.parent / "bin"
    bench = Bench(folder, args.size, ours, kaldi, args.runs, steady=False, reuse_kaldi=False)
    side = 4 * SIZES[args.size].dnn[1]
    (card, peak), (_, tf32_peak) = product_peak(side, False), product_peak(side, True)
    print(f"{card}: {peak / 1e12:.3g} TFLOP/s in float32, {tf32_peak / 1e12:.3g} in TF32")
    inputs, warm_up = _inputs(bench, args.size), _inputs(bench, "small")
    for name in args.only:  # CuPy compiles the kernels, and keeps them on disk
        measure(warm_up.command(name), ours, warm_up.folder)
    show(workloads(bench, inputs, args.only, peak))
    show(with_tf32(bench, inputs, args.only))
    if chunked := [name for name in args.only if STANDARD[name][1].startswith("nnet3-compute ")]:
        show(batched(bench, inputs, chunked))
    show(start_up(bench, inputs, args.only))


if __name__ == "__main__":
    main()
