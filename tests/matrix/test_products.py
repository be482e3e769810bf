import itertools

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from pykaldi_nnet.matrix import blas
from pykaldi_nnet.matrix.device import to_host
from pykaldi_nnet.matrix.repeated import RepeatedProduct
from tests.support.data import randn, relative_error

LAYOUTS = {
    "plain": lambda m, r, c: m[: r * c].reshape(r, c),
    "transposed": lambda m, r, c: m[: r * c].reshape(c, r).T,
    "slice": lambda m, r, c: m.reshape(20, 20)[2 : 2 + r, 3 : 3 + c],
    "transposed slice": lambda m, r, c: m.reshape(20, 20)[2 : 2 + c, 3 : 3 + r].T,
    "every other": lambda m, r, c: m.reshape(20, 20)[: 2 * r : 2, : 2 * c : 2],
    "reversed": lambda m, r, c: m[: r * c].reshape(r, c)[::-1],
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [(5, 4, 3), (1, 4, 3), (5, 1, 3), (5, 4, 1), (5, 0, 3), (0, 4, 3)])
def test_gemm_on_every_layout(device, dtype, size):
    rows, inner, columns = size
    for lay_a, lay_b, lay_out in itertools.product(LAYOUTS.values(), repeat=3):
        a = lay_a(device.put(randn(0, 400, dtype=dtype)), rows, inner)
        b = lay_b(device.put(randn(1, 400, dtype=dtype)), inner, columns)
        memory, wanted = device.put(randn(2, 400, dtype=dtype)), randn(2, 400, dtype=dtype)
        region = lay_out(wanted, rows, columns)
        region[...] = 0.5 * to_host(a) @ to_host(b) - 2 * region
        blas.gemm(a, b, lay_out(memory, rows, columns), alpha=0.5, beta=-2)
        assert relative_error(memory, wanted) < 1e-6


def test_gemm_ignores_what_the_result_held_when_beta_is_zero(device):
    a, out = device.put(randn(0, 3, 3)), device.put(np.full((3, 3), np.nan, np.float32))
    assert relative_error(blas.gemm(a, a, out, alpha=2), 2 * to_host(a) @ to_host(a)) < 1e-6


def test_gemm_refuses_operands_that_do_not_fit():
    with pytest.raises(ValueError, match="cannot multiply"):
        blas.gemm(randn(0, 3, 4), randn(0, 3, 4), alpha=2)
    with pytest.raises(ValueError, match="cannot multiply"):
        blas.gemm(randn(0, 3, 3), randn(0, 3, 3, dtype="d"), alpha=2)


def test_a_numpy_without_blas_gives_the_same(monkeypatch):
    a, wanted, got = randn(0, 80, 80), randn(1, 80, 80), randn(1, 80, 80)
    for out in (wanted, got):
        blas.gemm(a, a, out, 2, 3)
        blas.add_scaled(out, a, -4)
        monkeypatch.setattr(blas, "_routine", lambda *_: None)
    assert relative_error(got, wanted) < 1e-6
    assert relative_error(got, 2 * a @ a + 3 * randn(1, 80, 80) - 4 * a) < 1e-6


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "size",
    [(20, 256, 2048), (7, 2048, 256), (3, 800, 200), (2, 5, 7), (4, 1031, 131), (40, 64, 64)],
)
def test_repeated_product(threads, size):
    rows, inner, columns = size
    matrix = randn(0, columns, inner).T
    with threadpool_limits(threads):
        product = RepeatedProduct(matrix, rows, repeats=100)
        for x in randn(1, 2, rows, inner):
            assert relative_error(product(x), x @ matrix) < 1e-5
