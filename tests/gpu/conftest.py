import logging

import pytest

from pykaldi_nnet.logs import log, verbosity
from pykaldi_nnet.matrix import graphs


@pytest.fixture
def captures(gpu, caplog, monkeypatch):
    """A function that gives the number of graphs captured so far. None may have failed."""
    monkeypatch.delenv(graphs.SWITCH, raising=False)
    monkeypatch.setattr(graphs._Graph, "failed", False)
    graphs._window_replay.cache_clear()
    caplog.set_level(verbosity(1), log.name)

    def count():
        warnings = [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING]
        assert not [text for text in warnings if "CUDA graphs" in text]
        return sum(text.startswith("Captured a CUDA graph") for text in caplog.messages)

    return count


@pytest.fixture
def counts(gpu):
    """The simulation's counts of launches and waits, from zero."""
    if not hasattr(gpu.xp, "counts"):
        pytest.skip("only the simulation counts")
    gpu.xp.counts.clear()
    return gpu.xp.counts
