import itertools

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from pykaldi_nnet.matrix import blas
from pykaldi_nnet.matrix.device import to_host
from pykaldi_nnet.matrix.winograd import FastFilter
from tests.support.data import randn, relative_error
from tests.support.large import treat_as_large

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
        monkeypatch.setattr(blas, "cblas", lambda *_: None)
    assert relative_error(got, wanted) < 1e-6
    assert relative_error(got, 2 * a @ a + 3 * randn(1, 80, 80) - 4 * a) < 1e-6


def fenced(seed, rows, columns):
    """A matrix inside a larger one, and that one."""
    whole = randn(seed, rows + 2, columns + 5)
    return whole[1:-1, 2:-3], whole


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("by_columns", ["", "left", "right"])
@pytest.mark.parametrize(
    ("rows", "depths", "columns"),
    [
        (13, [2], 16), (12, [2700], 65), (127, [301, 17], 130), (256, [440], 1024),
        (513, [64, 64, 64], 80), (1201, [1300, 3], 21), (20, [256], 2048), (1100, [600], 160),
    ],
)  # fmt: skip
def test_large_products_write_their_result_and_nothing_else(
    monkeypatch, threads, by_columns, rows, depths, columns
):
    monkeypatch.setattr(blas, "TILED_FROM", 0)

    def operand(side, seed, *shape):
        return fenced(seed, *shape[::-1])[0].T if side == by_columns else fenced(seed, *shape)[0]

    lefts = [operand("left", n, rows, depth) for n, depth in enumerate(depths)]
    rights = [operand("right", 9 + n, depth, columns) for n, depth in enumerate(depths)]
    total, bias = sum(map(np.matmul, lefts, rights)), randn(5, columns)
    with threadpool_limits(threads):
        fixed = blas.FixedProduct(*rights, bias=bias)
        for multiply, formula in [
            (lambda y: blas.sum_products(lefts, rights, y, 0.5, -2), lambda y: total / 2 - 2 * y),
            (lambda y: blas.sum_products(lefts, rights, y, 3, 0, bias), lambda _: 3 * total + bias),
            (lambda y: fixed(lefts, y, add=True), lambda y: y + total + bias),
            (lambda y: fixed(lefts, y), lambda _: total + bias),
            (
                lambda y: blas.sum_products(lefts, rights, y, 1, 1, None, bias),
                lambda y: np.maximum(y + total, bias),
            ),
        ]:
            (out, got), (region, wanted) = fenced(7, rows, columns), fenced(7, rows, columns)
            region[...] = formula(region)
            multiply(out)
            assert abs(got - wanted).max() < 1e-5 * abs(wanted).max()


@pytest.mark.parametrize("rows", [0, 1, 2, 7])
def test_a_fixed_product_of_few_rows_ignores_what_the_result_held(rows):
    x, matrix = randn(0, rows, 1500), randn(1, 1500, 1600)
    blas.FixedProduct(matrix)([x], out := np.full((rows, 1600), np.nan, np.float32))
    np.testing.assert_allclose(out, x @ matrix, atol=1e-3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_fixed_product_takes_any_layout(monkeypatch, layout):
    treat_as_large(monkeypatch)
    x, out = (LAYOUTS[layout](randn(n, 400), 7, 9) for n in (0, 1))
    wanted = out + x @ (matrix := randn(2, 9, 9))
    blas.FixedProduct(matrix)([x], out, add=True)
    assert relative_error(out, wanted) < 1e-6


def test_a_nan_passes_the_floor_and_stays_in_its_row_and_column():
    a, b, out = randn(0, 301, 333), randn(1, 333, 201), randn(2, 301, 201)
    a[300, 332] = b[0, 200] = np.nan
    blas.sum_products([a], [b], out, floor=np.zeros(201, np.float32))
    assert np.isnan(out[300]).all() and np.isnan(out[:, 200]).all()
    assert (out[:300, :200] >= 0).all()


def test_a_fixed_product_refuses_operands_that_do_not_fit():
    product = blas.FixedProduct(randn(0, 200, 300))
    for x, out in (randn(0, 4, 201), randn(0, 4, 300)), (randn(0, 4, 200), randn(0, 3, 300)):
        with pytest.raises(ValueError, match="cannot multiply"):
            product([x], out)


@pytest.mark.parametrize("taps", [2, 3])
@pytest.mark.parametrize(("rows", "gap"), [(4, 1), (1001, 1), (700, 9), (900, 200)])
def test_the_fast_filter_equals_the_plain_sum(taps, rows, gap):
    x, weights = randn(0, rows + (taps - 1) * gap, 130), list(randn(1, taps, 150, 130))
    plain = sum(x[k * gap :][:rows].astype(float) @ w.T for k, w in enumerate(weights))
    bias, floor = randn(2, 2, 150)
    for ending, wanted in ((None, None), plain), ((bias, floor), np.maximum(plain + bias, floor)):
        FastFilter(weights, *ending)(x, y := np.full((rows, 150), np.nan, np.float32), gap)
        assert relative_error(y, wanted) < 2e-6
