"""Time our tools beside Kaldi's, as whole processes, and print a Markdown table.

The two sides run in turn; each figure is the median of the runs. Without --kaldi only ours run.
"""

import argparse
import compileall
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.measure import Cost, measure
from benchmarks.networks import SIZES
from benchmarks.workloads import STANDARD, WORKLOADS, prepare

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the data and models are kept")
    parser.add_argument("--kaldi", type=Path, help="folder of Kaldi's programs")
    parser.add_argument("--ours", type=Path, default=ROOT / "bin", help="folder of our tools")
    parser.add_argument("--size", choices=SIZES, default="cpu")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    size, folder = SIZES[args.size], args.folder.resolve() / args.size
    sides = [path.resolve() for path in (args.ours, args.kaldi) if path]
    compileall.compile_dir(ROOT / "pykaldi_nnet", quiet=1)  # as installing does
    if not (folder / "ready").exists():
        folder.mkdir(parents=True, exist_ok=True)
        prepare(folder, size, sides[-1])

    print("| Workload | Frames/s | Ours, s | Kaldi, s | Ratio | Ours, MB | Kaldi, MB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = {}
    for name in args.only:
        share, template = WORKLOADS[name]
        command = template.format(gpu=size.use_gpu, scp=f"{name}.scp", out="out.model")
        runs = [[measure(command, side, folder) for side in sides] for _ in range(args.runs)]
        ours, *peers = (
            Cost(median(cost.seconds for cost in side), median(cost.megabytes for cost in side))
            for side in zip(*runs, strict=True)
        )
        rate = f"{size.frames * share / ours.seconds:,.0f}" if share else ""
        cells = [name, rate, f"{ours.seconds:.2f}", "", "", f"{ours.megabytes:.0f}", ""]
        for kaldi in peers:
            ratios[name] = kaldi.seconds / ours.seconds
            cells[3:5] = f"{kaldi.seconds:.2f}", f"{ratios[name]:.2f}"
            cells[6] = f"{kaldi.megabytes:.0f}"
        print(f"| {' | '.join(cells)} |", flush=True)
    if STANDARD.keys() <= ratios.keys():
        mean = geometric_mean(ratios[name] for name in STANDARD)
        print(f"\nGeometric mean of the first ten ratios: {mean:.2f}")


main()
