"""Replay itself, and the mistakes that the simulation must catch."""

import numpy as np
import pytest

from pykaldi_nnet.matrix import graphs
from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.device import seeded, to_host
from pykaldi_nnet.matrix.graphs import WARM_UPS, Replay, through_time
from pykaldi_nnet.matrix.transfers import fetch, fetch_checked
from tests.support.data import randn, relative_error

CALLS = WARM_UPS + 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_graph_follows_its_inputs_and_the_contents_of_fixed_arrays(gpu, captures, dtype):
    weights, replay, calls = gpu.put(randn(0, 40, 30, dtype=dtype)), Replay(), []

    def work(x):
        calls.append(x)
        return gpu.xp.tanh(gemm(x, weights.T, alpha=0.1)).sum(axis=1)

    for step in range(CALLS):
        x, weights[...] = randn(step, 50, 30, dtype=dtype), weights * 0.9
        wanted = np.tanh(0.1 * x @ to_host(weights).T).sum(axis=1)
        got = replay(gpu.xp, work, [gpu.put(x)])
        assert relative_error(got, wanted) < 100 * np.finfo(dtype).eps
    assert (captures(), len(calls)) == (1, WARM_UPS + 1)


@pytest.mark.parametrize("change", ["object", "value", "shape"])
def test_a_change_ends_the_graph(gpu, captures, change):
    replay, offset, factor, rows = Replay(), gpu.put(randn(0, 3)), 2.0, 4
    for _ in range(2):
        for step in range(CALLS):
            x, work = randn(step, rows, 3), lambda x, a=factor, b=offset: a * x + b
            got = replay(gpu.xp, work, [gpu.put(x)], [offset], factor)
            assert relative_error(got, factor * x + to_host(offset)) < 1e-6
        offset = offset + 1 if change == "object" else offset
        factor, rows = factor + (change == "value"), rows + (change == "shape")
    assert captures() == 2


def test_a_result_outlives_its_graph(gpu, captures):
    replay, x = Replay(), randn(0, 300, 300)
    for _ in range(CALLS):
        result = replay(gpu.xp, lambda x: (x + 1) * 2, [gpu.put(x)])
    del replay
    assert captures() == 1 and relative_error(result, (x + 1) * 2) < 1e-6


def test_each_replay_draws_new_numbers(gpu, captures):
    replay, rng, plain = Replay(), seeded(1, gpu.xp), seeded(1, gpu.xp)
    for _ in range(CALLS):
        got = replay(gpu.xp, lambda: rng.random(9, dtype=np.float32))
        assert (to_host(got) == to_host(plain.random(9, dtype=np.float32))).all()
    assert captures() == 1


@pytest.mark.parametrize("reason", ["switch", "memory"])
def test_no_graph_is_captured_when_switched_off_or_over_budget(gpu, captures, monkeypatch, reason):
    if reason == "switch":
        monkeypatch.setenv(graphs.SWITCH, "0")
    else:
        monkeypatch.setattr(graphs, "_MEMORY_SHARE", -1)
    replay = Replay()
    for step in range(CALLS):
        assert float(replay(gpu.xp, lambda x: x + 1, [gpu.xp.asarray(step)])) == step + 1
    assert captures() == 0


def test_work_goes_on_after_a_capture_fails(gpu, captures, caplog):
    replay, total = Replay(), gpu.xp.zeros(())

    def work():
        total[...] += 1
        if gpu.xp.cuda.get_current_stream().is_capturing():
            raise MemoryError("no room")

    for _ in range(CALLS):
        replay(gpu.xp, work)
    assert float(total) == CALLS
    assert caplog.text.count("without CUDA graphs, as one could not be captured: no room") == 1


def _decay(steps, states, inputs, total, weights, factor):
    for t in range(steps):
        states[t + 1] = factor * gemm(states[t], weights) + inputs[t]
        total += states[t + 1]


@pytest.mark.parametrize("steps", [0, 1, 20, 32, 33, 64, 139])
def test_time_loops_of_any_length(gpu, captures, steps):
    for call in range(CALLS):
        factor, shapes = 0.1 + (call > 3) * 0.1, [(steps + 1, 2, 3), (steps, 2, 3), (2, 3), (3, 3)]
        wanted = [randn(call + n, *shape) for n, shape in enumerate(shapes)]
        states, inputs, total, weights = got = [gpu.put(array) for array in wanted]
        through_time(_decay, steps, [states[::-1]], [inputs], [total], [weights], [factor])
        _decay(steps, wanted[0][::-1], *wanted[1:], factor)
        assert max(map(relative_error, got, wanted)) < 1e-5
    assert (captures() > 0) == (steps > 0)


def test_many_arrays_cost_one_wait(gpu, counts):
    arrays = [randn(0, 4, 5), np.array([1, np.inf]), np.zeros((0, 3)), np.array(np.nan)]
    got, finite = zip(*fetch_checked(gpu.put(array).T for array in arrays), strict=True)
    assert finite == (True, False, True, False) and counts["waits"] == 1
    np.testing.assert_equal(list(got), [array.T for array in arrays])
    assert fetch([]) == []


MISTAKES = {
    "a wait": lambda xp, x: float(x.sum()),
    "a wait for the card": lambda xp, x: x[x > 0],
    "a copy from the host": lambda xp, x: x + xp.asarray(np.ones(3)),
    "cuBLAS": lambda xp, x: x @ x,
    "addresses": lambda xp, x: xp.stack([x] * 9),
    "freed": lambda xp, x, kept=[]: (kept.append(x + 1) or x) if not kept else kept.pop() * x,
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_simulation_refuses_what_a_card_would(gpu, captures, counts, mistake, monkeypatch):
    monkeypatch.setattr(graphs, "WARM_UPS", 1)
    replay, x = Replay(), gpu.put(randn(0, 3, 3))
    with pytest.raises(AssertionError, match=mistake):
        for _ in range(CALLS):
            replay(gpu.xp, lambda: MISTAKES[mistake](gpu.xp, x))


def test_the_simulation_freezes_undeclared_numbers(gpu, captures):
    replay, x = Replay(), gpu.xp.ones(())
    got = [float(replay(gpu.xp, lambda n=step: x * n)) for step in range(CALLS)]
    assert got == [min(step, WARM_UPS) for step in range(CALLS)]
