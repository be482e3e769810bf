"""Timing a whole process."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(command: str, tools: Path, folder: Path) -> Cost:
    """Run a shell command with `tools` first on PATH and the processor's best BLAS kernels."""
    env = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"}
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        env.pop(name, None)
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        argv = ["bash", "-o", "pipefail", "-c", command]
        process = subprocess.Popen(argv, cwd=folder, env=env, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{log.read()[-1500:].decode(errors='replace')}\nfailed: {command}")
    return Cost(seconds, usage.ru_maxrss / 1024)
