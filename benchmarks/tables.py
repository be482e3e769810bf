"""The tables of the benchmark. Each yields its heading, then its rows as they are measured."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.inputs import Inputs
from benchmarks.measure import Cost, measure, product_peak
from benchmarks.networks import SIZES
from benchmarks.operations import operations_per_frame
from benchmarks.workloads import STANDARD

Rows = Iterator[list[str]]

_UNKNOWN = Cost(*[float("nan")] * 3)
_ONE_THREAD = "OMP_NUM_THREADS=1 "
_GROWTH_FRAMES = 50_000  # enough to fill the buffer of nnet1's shuffling


@dataclass
class Bench:
    folder: Path
    size: str
    ours: Path
    kaldi: Path | None
    runs: int
    steady: bool
    reuse_kaldi: bool

    def inputs(self, size: str, frames: int = 0) -> Inputs:
        folder = self.folder / (f"{size}-{frames}" if frames else size)
        shape = replace(SIZES[size], frames=frames or SIZES[size].frames)
        return Inputs(folder, shape, self.kaldi or self.ours)

    def quarter(self) -> Inputs:
        return self.inputs(self.size, SIZES[self.size].frames // 4)

    def time(self, command: str, inputs: Inputs, tools: Path | None = None) -> Cost:
        """Runs follow one another, as in a recipe, so each side reuses the memory that it freed."""
        tools = tools or self.ours
        return _median([measure(command, tools, inputs.folder) for _ in range(self.runs)])

    def compare(self, command: str, inputs: Inputs) -> tuple[Cost, Cost]:
        """Ours and Kaldi's."""
        record = inputs.folder / "kaldi.json"
        known = json.loads(record.read_text()) if record.exists() else {}
        if self.reuse_kaldi and command in known:
            return self.time(command, inputs), Cost(*known[command])
        if not self.kaldi:
            return self.time(command, inputs), _UNKNOWN
        ours, kaldi = self.time(command, inputs), self.time(command, inputs, self.kaldi)
        record.write_text(json.dumps(known | {command: kaldi}))
        return ours, kaldi


def show(rows: Rows) -> None:
    heading = next(rows)
    print(f"\n| {' | '.join(heading)} |\n|---|{'--:|' * (len(heading) - 1)}")
    for row in rows:
        print(f"| {' | '.join('' if cell == 'nan' else cell for cell in row)} |", flush=True)


def _median(costs: list[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def _times(ours: Cost, kaldi: Cost) -> list[str]:
    return [f"{x:.2f}" for x in (ours.seconds, kaldi.seconds, kaldi.seconds / ours.seconds)]


def _memory(*costs: Cost) -> list[str]:
    return [f"{cost.megabytes:.0f}" for cost in costs]


def networks(bench: Bench, names: list[str]) -> Rows:
    inputs, peak, ratios = bench.inputs(bench.size), product_peak(), {}
    heading = ["Workload", "Frames/s", "Ours, s", "Kaldi, s", "Ratio"]
    heading += [f"% of {peak / 1e9:.0f} GFLOP/s", "Ours, MB", "Kaldi, MB"]
    yield heading + ["Steady frames/s", "Kaldi's", "Ratio"] * bench.steady
    for name in names:
        ours, kaldi = both = bench.compare(inputs.command(name), inputs)
        frames, ratios[name] = inputs.frames(name), kaldi.seconds / ours.seconds
        share = frames * operations_per_frame(name, inputs) / ours.seconds / peak
        row = [name, f"{frames / ours.seconds:,.0f}", *_times(*both), f"{100 * share:.0f}"]
        row += _memory(*both)
        if bench.steady:
            less = bench.quarter()
            pairs = zip(both, bench.compare(less.command(name), less), strict=True)
            rates = [(frames - less.frames(name)) / (a.seconds - b.seconds) for a, b in pairs]
            row += [*(f"{rate:,.0f}" for rate in rates), f"{rates[0] / rates[1]:.2f}"]
        yield row
        if ratios.keys() == STANDARD.keys():
            yield [
                "geometric mean",
                "",
                "",
                "",
                f"{geometric_mean(ratios.values()):.2f}",
            ]


def tools(bench: Bench, names: list[str]) -> Rows:
    large, small = bench.inputs(bench.size), bench.inputs("small")
    python = f"{shlex.quote(sys.executable)} -c 'import numpy'"
    start = _median([measure(python, bench.ours, small.folder) for _ in range(9)]).seconds
    heading = ["Tool", "Ours, s", "Kaldi, s", "Ratio", "Ours, MB", "Kaldi, MB"]
    yield [*heading, "Small: ours, s", "Kaldi, s", f"Ours over numpy's import, {start:.3f} s"]
    for name in names:
        both = bench.compare(large.command(name), large)
        ours, kaldi = bench.compare(small.command(name), small)
        brief = [f"{ours.seconds:.3f}", f"{kaldi.seconds:.3f}", f"{ours.seconds / start:.1f}"]
        yield [name, *_times(*both), *_memory(*both), *brief]


def threads(bench: Bench, names: list[str]) -> Rows:
    """On a quarter of the data. Two jobs on two cores would ideally take as long as one thread."""
    inputs, core = bench.quarter(), min(os.sched_getaffinity(0))
    heading = ["Workload", "One thread: ours, s", "Kaldi, s", "Ratio", "Cores used"]
    yield [*heading, "Bound to one core, s", "Two jobs at once, s", "Over one thread"]
    for name in names:
        command, other = inputs.command(name), inputs.command(name, out="other.model")
        ours, kaldi = bench.compare(_ONE_THREAD + command, inputs)
        bound = bench.time(f"taskset -c {core} {command}", inputs).seconds
        pair = bench.time(f"{other} & {command} && wait $!", inputs).seconds
        figures = ours.cpu_seconds / ours.seconds, bound, pair, pair / ours.seconds
        yield [name, *_times(ours, kaldi), *(f"{x:.2f}" for x in figures)]


def growth(bench: Bench, names: list[str]) -> Rows:
    """With the small networks, beside whose needs any growth of memory shows."""
    yield ["Workload", "s", "Ten times the data, s", "Ratio", "MB", "Ten times the data, MB"]
    sizes = [bench.inputs("small", _GROWTH_FRAMES * factor) for factor in (1, 10)]
    for name in names:
        costs = [bench.time(inputs.command(name), inputs) for inputs in sizes]
        yield [name, *_times(*costs), *_memory(*costs)]
