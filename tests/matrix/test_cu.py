"""The matrix layer against Kaldi's library, and its derivatives against finite differences."""

import numpy as np
import pytest

from pykaldi_nnet.io.arrays import DOUBLE_MATRIX
from pykaldi_nnet.matrix import activations, cu
from pykaldi_nnet.matrix.device import to_host
from pykaldi_nnet.matrix.lstm import backprop_lstm_nonlinearity, compute_lstm_nonlinearity
from tests.support.data import load_table, numeric_gradient, randn, relative_error, save_table

CELLS = 4


def inputs():
    x = randn(0, 7, 6)
    x[1], x[2], x[3, :2], x[4, 0] = 0, x[2] * 1e-12, (300, -300), 0  # under the floor; huge
    given = {
        "x": x,
        "gradient": randn(1, 7, 6),
        "dy": randn(2, 7, 7),
        "rows": [[5, 0, 0, 3]],
        "offsets": [[-9, -1, 0, 2]],
        "columns": [[5, 0, 0, 2]],
        "peepholes": randn(3, 3, CELLS),
        "lstm_x": randn(4, 9, 5 * CELLS + 3),
        "lstm_dy": randn(5, 9, 2 * CELLS),
        "sums": abs(randn(6, 5, CELLS)),
        "config": [[0.15, 0.2, 0.25, 0.1, 0.2, 0.5, 0.25, 0.125, 1, 2]],
    }
    return {name: np.array(value, np.float64) for name, value in given.items()}


def results(device, dtype):
    """What tests/probes/cu-probe.cc computes."""
    given = inputs()
    g = {name: device.put(value.astype(dtype)) for name, value in given.items()}
    rows, offsets, columns = (
        g[name][0].astype(np.int32) for name in ("rows", "offsets", "columns")
    )
    x, weight, gradient = g["x"], g["x"].copy(), g["gradient"].copy()
    cu.regularize_l1(weight, gradient, 0.2, 0.5)
    out = {
        name: getattr(activations, name)(x)
        for name in ("sigmoid", "tanh", "softmax", "log_softmax")
    }
    out |= {
        "nonzero": cu.ensure_nonzero(x, 0.3),
        "nonzero_vector": cu.ensure_nonzero(x[0], 0.6)[None],
        "randomize": cu.randomize(x, rows, g["gradient"].copy()),
        "l1_weight": weight,
        "l1_gradient": gradient,
        "splice": cu.splice(x, offsets),
        "copy": cu.copy_columns(x, columns),
    }
    for log in (0, 1):
        dy = g["dy"][:, : 6 + log].copy()
        out[f"normalize{log}"] = cu.normalize_per_row(x, 0.7, bool(log))
        added = cu.diff_normalize_per_row(x, dy, 0.7, bool(log), g["gradient"].copy())
        out[f"normalize{log}_added"] = added
        if not log:
            cu.diff_normalize_per_row(x, dy, 0.7, out=dy)
            out["normalize0_in_place"] = dy
    for masks in (0, 3):
        x, sums = g["lstm_x"][:, : 5 * CELLS + masks], device.put(given["sums"])
        parts = {"dx": x.copy(), "dp": g["peepholes"].copy(), "repaired": g["sums"].copy()}
        parts |= {"values": sums.copy(), "derivs": sums.copy()}
        backprop_lstm_nonlinearity(
            x, g["peepholes"], g["lstm_dy"], sums, g["config"][0], 3.0,
            input_deriv=parts["dx"], params_deriv=parts["dp"], value_sum=parts["values"],
            deriv_sum=parts["derivs"], self_repair_sum=parts["repaired"],
        )  # fmt: skip
        out[f"lstm{masks}"] = compute_lstm_nonlinearity(x, g["peepholes"])
        out |= {f"lstm{masks}_{name}": value for name, value in parts.items()}
    return out


@pytest.mark.parametrize(("dtype", "tolerance"), [("float", 1e-5), ("double", 1e-11)])
def test_every_function_gives_kaldis_values(kaldi, device, dtype, tolerance):
    save_table("ark:in.ark", inputs(), DOUBLE_MATRIX)
    kaldi(f"cu-probe {dtype} in.ark out.ark")
    wanted = load_table("ark:out.ark", DOUBLE_MATRIX)
    real = np.float32 if dtype == "float" else np.float64
    got = results(device, real)
    assert got.keys() == wanted.keys()
    assert 0 < np.count_nonzero(wanted["lstm0_repaired"]) < 5 * CELLS
    for name, values in wanted.items():
        assert got[name].dtype == (np.float64 if name.endswith(("values", "derivs")) else real), (
            name
        )
        for row, wanted_row in zip(to_host(got[name]), values, strict=True):
            scale = max(np.linalg.norm(wanted_row), name == "tanh")  # Kaldi's tanh is coarse near 0
            assert np.linalg.norm(row - wanted_row) <= tolerance * scale, name


@pytest.mark.parametrize("add_log_stddev", [False, True])
def test_normalize_derivative(add_log_stddev):
    x, dy = randn(0, 3, 5, dtype="d"), randn(1, 3, 5 + add_log_stddev, dtype="d")
    wanted = numeric_gradient(lambda: (cu.normalize_per_row(x, 2.0, add_log_stddev) * dy).sum(), x)
    assert relative_error(cu.diff_normalize_per_row(x, dy, 2.0, add_log_stddev), wanted) < 1e-7
    cu.diff_normalize_per_row(x, dy, 2.0, add_log_stddev, out=dy)
    assert relative_error(dy[:, :5], wanted) < 1e-7


def test_normalize_in_place():
    x = randn(0, 3, 5)
    wanted = cu.normalize_per_row(x)
    cu.normalize_per_row(x, out=x)
    assert np.array_equal(x, wanted)


@pytest.mark.parametrize("name", ["sigmoid", "tanh", "softmax"])
def test_activation_derivatives(name):
    forward, backward = getattr(activations, name), getattr(activations, f"diff_{name}")
    x, dy = randn(0, 3, 5, dtype="d"), randn(1, 3, 5, dtype="d")
    wanted = numeric_gradient(lambda: (forward(x) * dy).sum(), x)
    assert relative_error(backward(forward(x), dy), wanted) < 1e-7


@pytest.mark.parametrize("masks", [0, 3])
@pytest.mark.parametrize("output", ["input_deriv", "params_deriv"])
def test_lstm_derivatives_each_asked_for_alone(masks, output):
    given = inputs()
    x, peepholes, dy = given["lstm_x"][:, : 5 * CELLS + masks], given["peepholes"], given["lstm_dy"]
    varied = x if output == "input_deriv" else peepholes
    wanted = numeric_gradient(lambda: (compute_lstm_nonlinearity(x, peepholes) * dy).sum(), varied)
    wanted[:, 5 * CELLS :] = 7  # the masks' derivatives are left as they were
    got = np.full(varied.shape, 7.0)
    backprop_lstm_nonlinearity(x, peepholes, dy, given["sums"], np.zeros(10), 0, **{output: got})
    assert relative_error(got, wanted) < 1e-7


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_activations_never_overflow(dtype):
    most = np.finfo(dtype).max
    x = np.array([[-most, -1e4, -100, 100, 1e4, most, np.inf, -np.inf]], dtype)
    high = [0, 0, 0, 1, 1, 1, 1, 0]
    with np.errstate(over="raise", invalid="raise"):
        assert activations.sigmoid(x)[0] == pytest.approx(high, abs=1e-20)
        assert activations.gate(x)[0].tolist() == high
        assert activations.tanh(x)[0].tolist() == [2 * h - 1 for h in high]


def test_sigmoid_keeps_its_precision_near_zero():
    assert activations.sigmoid(np.float32([-30]))[0] == pytest.approx(np.exp(-30), rel=1e-5, abs=0)
