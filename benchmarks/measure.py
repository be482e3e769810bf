"""Timing a whole process."""

import os
import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.matrix.blas import FixedProduct
from pykaldi_nnet.matrix.device import zeros

# A child's peak memory starts from its parent's, so the parent is an interpreter with no imports.
_STOPWATCH = """
import posix, sys, time
start = time.perf_counter()
argv = ["bash", "-o", "pipefail", "-c", sys.argv[1]]
to_stderr = [(posix.POSIX_SPAWN_DUP2, 2, 1)]
child = posix.posix_spawnp("bash", argv, posix.environ, file_actions=to_stderr)
_, status, usage = posix.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float


def best_blas() -> dict[str, str]:
    """The environment, less what would hold OpenBLAS to another processor's kernels."""
    forcing = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"
    return {name: value for name, value in os.environ.items() if name not in forcing}


def measure(command: str, tools: Path, folder: Path) -> Cost:
    """Run a shell command with `tools` first on PATH and the processor's best BLAS kernels."""
    env = best_blas() | {"PATH": f"{tools}:{os.environ['PATH']}"}
    argv = [sys.executable, "-I", "-S", "-c", _STOPWATCH, command]
    done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, errors="replace")
    if done.returncode:
        raise SystemExit(f"{done.stderr[-1500:]}\nfailed: {command}")
    return Cost(*map(float, done.stdout.split()))


def _product_rates() -> list[float]:
    rates = []
    for rows, inner, columns in (2048, 2048, 2048), (288, 1024, 1024), (4096, 256, 256):
        a, b, out = (
            zeros(np.ones(1, np.float32), *shape)
            for shape in [(rows, inner), (inner, columns), (rows, columns)]
        )
        for way in partial(np.matmul, a, b, out), partial(FixedProduct(b), [a], out):
            rates.append(2 * rows * inner * columns / min(timeit.repeat(way, number=1, repeat=20)))
    return rates


def product_peak() -> float:
    """The best rate of float32 products, BLAS's or our own, in operations a second."""
    code = "from benchmarks.measure import _product_rates; print(max(_product_rates()))"
    root = Path(__file__).resolve().parent.parent
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=root, env=best_blas()))
