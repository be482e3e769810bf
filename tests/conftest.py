"""Fixtures. Every test runs in an empty folder of its own."""

import importlib.util
import os
import re
import sys

import pytest

from pykaldi_nnet.matrix.device import CPU, select_device
from tests.support.shell import KALDI, TESTS, Kaldi, Ours

SIMULATED_GPU = TESTS / "support" / "simulated_gpu"


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="save what Kaldi does, for replay")
    parser.addoption("--gpu", action="store_true", help="use the real GPU, not the simulated one")


def pytest_configure(config):
    if config.getoption("record") and not KALDI:
        raise pytest.UsageError("--record needs KALDI_PREFIX")
    if config.getoption("gpu") and not importlib.util.find_spec("cupy"):
        raise pytest.UsageError("--gpu needs CuPy")
    # The matrices are small and the tests run side by side, so BLAS threads would only compete.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        device = getattr(item, "callspec", None) and item.callspec.params.get("device")
        if device == "gpu" or {"gpu", "ours_on_gpu"} & set(item.fixturenames):
            item.add_marker("gpu")


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ours(tmp_path):
    """Runs a shell command with our tools on PATH."""
    return Ours(tmp_path)


@pytest.fixture
def kaldi(request, tmp_path):
    """Runs a shell command with Kaldi's tools and tests/probes on PATH, or replays it."""
    module = request.path.relative_to(TESTS).with_suffix("")
    name = re.sub(r"[^\w.-]+", "-", request.node.name).strip("-")
    recording = TESTS / "recordings" / module / f"{name}.zip"
    peer = Kaldi(tmp_path, recording, request.config.getoption("record"))
    yield peer
    peer.save()


@pytest.fixture
def live_kaldi(tmp_path):
    """Like `kaldi`, for comparisons too large to record: without Kaldi the test is skipped."""
    if not KALDI:
        pytest.skip("needs KALDI_PREFIX")
    return Kaldi(tmp_path, None, record=False)


@pytest.fixture
def gpu(request):
    """The GPU as a `Device`: the real one under --gpu, otherwise a strict simulation of CuPy."""
    if not request.config.getoption("gpu") and str(SIMULATED_GPU) not in sys.path:
        sys.path.insert(0, str(SIMULATED_GPU))
    return select_device("yes")


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return CPU if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture
def ours_on_gpu(request, tmp_path):
    """Like `ours`, where `--use-gpu=yes` finds the real or simulated GPU."""
    real = request.config.getoption("gpu")
    return Ours(tmp_path) if real else Ours(tmp_path, PYTHONPATH=str(SIMULATED_GPU))
