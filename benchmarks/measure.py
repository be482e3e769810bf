"""Timing a whole process."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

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


def measure(command: str, tools: Path, folder: Path) -> Cost:
    """Run a shell command with `tools` first on PATH and the processor's best BLAS kernels."""
    env = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"}
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        env.pop(name, None)
    argv = [sys.executable, "-I", "-S", "-c", _STOPWATCH, command]
    done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, errors="replace")
    if done.returncode:
        raise SystemExit(f"{done.stderr[-1500:]}\nfailed: {command}")
    return Cost(*map(float, done.stdout.split()))


def product_peak(side: int = 2048) -> float:
    """The best rate of a large float32 matrix product, in operations a second."""
    a, b, out = np.ones((3, side, side), np.float32)
    times = []
    for _ in range(10):
        start = time.perf_counter()
        np.matmul(a, b, out=out)
        times.append(time.perf_counter() - start)
    return 2 * side**3 / min(times)
