import numpy as np
import pytest

from pykaldi_nnet.matrix.device import to_host
from pykaldi_nnet.nnet3.natural_gradient import Preconditioner, update_affine
from tests.support.data import load_table, randn, relative_error, save_table


def minibatch(step, rows, dim, decay=0.8, offset=0.0):
    """Rows whose covariance has a falling spectrum, and drifts."""
    mixing = randn(0, dim, dim) + step / 40 * randn(1, dim, dim)
    spread = randn(step + 2, rows, dim) * decay ** np.arange(dim)
    return (spread @ mixing + offset).astype(np.float32)


@pytest.mark.parametrize(
    ("settings", "data"),
    [
        pytest.param((8, 4, 2000, 4, 0), (200, 30), id="usual"),
        pytest.param((8, 1, 100, 1, 0), (20, 30), id="short-history"),
        pytest.param((8, 4, 2000, 4, 4), (50, 20), id="minibatch-history"),
        pytest.param((40, 4, 2000, 4, 0), (50, 6), id="rank-above-dim"),
        pytest.param((10, 2, 2000, 4, 0), (3, 24), id="fewer-rows-than-rank"),
        pytest.param((10, 4, 2000, 4, 0), (100, 24, 0.1), id="ill-conditioned"),
        pytest.param((5, 4, 2000, 4, 0), (300, 60, 0.9, 100.0), id="large-mean"),
    ],
)
def test_follows_kaldi_over_many_steps(kaldi, settings, data, gpu):
    keys = [f"frozen{step}" if step % 7 == 0 else f"free{step}" for step in range(60)]
    batches = {key: minibatch(step, *data) for step, key in enumerate(keys)}
    save_table("ark:in.ark", batches)
    kaldi(f"natural-gradient-probe {' '.join(map(str, settings))}")
    # With fewer rows than the rank, rounding decides some of the directions.
    tolerance = 5e-2 if data[0] < settings[0] else 5e-3
    for put in np.asarray, gpu.put:
        preconditioner = Preconditioner(*settings)
        for key, wanted in load_table("ark:out.ark").items():
            preconditioner.frozen = key.startswith("frozen")
            rows, scale = preconditioner.precondition(put(batches[key]))
            assert relative_error(rows[:1] * scale, wanted) < tolerance, key


@pytest.mark.parametrize("rows", [4, 9, 40])
def test_affine_update_is_the_product_of_preconditioned_rows(rows):
    ours, plain = ([Preconditioner(3), Preconditioner(2)] for _ in range(2))
    for step in range(4):
        x, dy = minibatch(step, rows, 12), minibatch(step + 9, rows, 6)
        weights, bias = np.ones((6, 12), np.float32), np.ones(6, np.float32)
        update_affine(weights, bias, [x[:, :5], x[:, 5:]], dy, 0.5, ours)
        x, x_scale = plain[0].precondition(np.pad(x, ((0, 0), (0, 1)), constant_values=1))
        dy, dy_scale = plain[1].precondition(dy)
        wanted = 1 + 0.5 * x_scale * dy_scale * dy.T @ x
        assert relative_error(np.column_stack([weights, bias]), wanted) < 1e-4


def test_recovers_from_a_failed_cholesky(monkeypatch, device):
    failures = []

    def fail(matrix):
        failures.append(matrix)
        raise np.linalg.LinAlgError

    monkeypatch.setattr(np.linalg, "cholesky", fail)
    preconditioner = Preconditioner(10)
    for step in range(12):
        x = minibatch(step, 100, 24, 0.01) * 1e3
        rows, scale = preconditioner.precondition(device.put(x))
        assert np.linalg.norm(to_host(rows)) * scale == pytest.approx(np.linalg.norm(x), rel=1e-2)
    assert failures


def test_zeros_and_overflow_do_not_spoil_the_estimate():
    preconditioner, x = Preconditioner(4), minibatch(0, 30, 10)
    rows, scale = preconditioner.precondition(0 * x)
    assert not rows.any() and scale == 1
    with np.errstate(all="ignore"):
        assert not np.isfinite(preconditioner.precondition(x * np.float32(1e30))[1])
    for _ in range(3):
        rows, scale = preconditioner.precondition(x)
        assert np.linalg.norm(rows) * scale == pytest.approx(np.linalg.norm(x), rel=1e-3)
