"""Time our tools beside Kaldi's, as whole processes, and print Markdown tables.

Each figure is the median of runs in a row. Without --kaldi only ours run.
"""

import argparse
import compileall
from pathlib import Path

from benchmarks import tables
from benchmarks.networks import SIZES
from benchmarks.workloads import ARCHITECTURES, OTHERS, STANDARD, TOOLS, WORKLOADS

ROOT = Path(__file__).resolve().parent.parent
_STREAMING = ["ali-to-post", "nnet3-get-egs-1", "nnet3-shuffle-egs", "nnet3-merge-egs"]
GROUPS = {
    "main": (tables.networks, [*STANDARD, *OTHERS]),
    "architectures": (tables.networks, [*ARCHITECTURES]),
    "tools": (tables.tools, [*TOOLS]),
    "threads": (tables.threads, [*STANDARD]),
    "growth": (tables.growth, [*STANDARD, *_STREAMING]),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    option = parser.add_argument
    option("folder", type=Path, help="where the data and models are kept")
    option("--kaldi", type=Path, help="folder of Kaldi's programs")
    option("--ours", type=Path, default=ROOT / "bin", help="folder of our tools")
    option("--size", choices=SIZES, default="cpu")
    option("--groups", nargs="+", choices=GROUPS, default=["main"], help="the tables to print")
    option("--only", nargs="+", choices=WORKLOADS, metavar="NAME", help="the rows, in each table")
    option("--runs", type=int, default=3)
    option("--steady", action="store_true", help="add the slope from a quarter of the data to all")
    option("--reuse-kaldi", action="store_true", help="take Kaldi's figures from an earlier run")
    args = parser.parse_args()
    folder, ours, kaldi = (path and path.resolve() for path in (args.folder, args.ours, args.kaldi))
    bench = tables.Bench(folder, args.size, ours, kaldi, args.runs, args.steady, args.reuse_kaldi)
    compileall.compile_dir(ROOT / "pykaldi_nnet", quiet=1)  # as installing does
    for group in args.groups:
        table, names = GROUPS[group]
        tables.show(table(bench, args.only or names))


main()
