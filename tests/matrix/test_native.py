"""The compiled routes as a process meets them: their cache, other processors, threads and forks."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from pykaldi_nnet.matrix import native
from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.fusion import plus_scaled
from pykaldi_nnet.matrix.reductions import row_argmax
from tests.support.data import randn, relative_error
from tests.support.shell import ROOT

CPU_INFO = Path("/proc/cpuinfo")
SUITED = CPU_INFO.exists() and " avx2 " in CPU_INFO.read_text()
pytestmark = pytest.mark.skipif(not SUITED, reason="nothing is compiled here")

CHECK = """
import numpy as np
from pykaldi_nnet.matrix.activations import sigmoid
from pykaldi_nnet.matrix.blas import FixedProduct, gemm

def check():
    x, w = np.random.default_rng(0).standard_normal((2, 301, 301), "f") / 9
    for a in x, x.T:
        for b in w, w.T:
            wanted = a.astype(float) @ b + w[0]
            assert abs(sigmoid(gemm(a, b, bias=w[0])) - 1 / (1 + np.exp(-wanted))).max() < 1e-6
            FixedProduct(b, bias=w[0])([a[:2]], y := np.empty((2, 301), "f"))
            assert abs(y - wanted[:2]).max() < 1e-5
check()
"""


def run(before="", after="", **settings):
    env = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "2"}
    env |= {"XDG_CACHE_HOME": os.path.abspath("cache"), **settings}
    subprocess.run([sys.executable, "-c", before + CHECK + after], env=env, check=True, timeout=60)
    return {path: path.read_bytes() for path in Path("cache").glob("pykaldi-nnet/*")}


def test_code_is_kept_and_used_again():
    kept = run()
    assert len(kept) > 4
    refusing = "from pykaldi_nnet.matrix.native import machine\nmachine._compiled = None\n"
    assert run(refusing) == kept


def test_damaged_code_is_replaced():
    kept = run()
    for number, (path, code) in enumerate(kept.items()):
        path.write_bytes([b"", code[:-9], code[:99] + bytes(len(code) - 99)][number % 3])
    assert run() == kept


def test_a_cache_that_cannot_be_written_is_done_without():
    Path("cache").write_text("a file")
    assert run() == run(XDG_CACHE_HOME="relative") == {}
    assert os.listdir() == ["cache"]


def test_the_switch_leaves_llvm_unloaded():
    after = "import sys\nassert 'llvmlite' not in sys.modules"
    assert run(after=after, **{native.SWITCH: "0"}) == {}


def test_a_processor_with_only_avx2():
    narrow = "from pykaldi_nnet.matrix.native import machine\n"
    narrow += "host = machine.host()._replace(lanes=8)\nmachine.host = lambda: host\n"
    assert run(narrow)


def test_a_forked_child_can_compute():
    assert run(after="import os\nchild = os.fork()\ncheck()\nassert not (child and os.wait()[1])")


def test_threads_can_compute_at_once():
    matrices = randn(0, 16, 300, 300)
    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: gemm(x.T, x), matrices))
    assert relative_error(np.array(results), matrices.swapaxes(1, 2) @ matrices) < 1e-6


def test_more_threads_than_cores_lose_no_share():
    x, total = np.ones((600, 600), np.float32), np.zeros((600, 600), np.float32)
    with threadpool_limits(7):
        for step in range(2000):
            plus_scaled(total, x, 1, out=total)
            time.sleep(0.002 * (step % 50 == 0))  # long enough for the helpers to fall asleep
    assert (total == 2000).all()


def test_the_first_of_equal_largest_values_is_found():
    x = randn(0, 700, 501).round()
    x[3], x[4, -1] = -np.inf, 9
    assert (row_argmax(x) == x.argmax(axis=1)).all()
