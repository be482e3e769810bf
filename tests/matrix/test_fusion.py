"""Every fused kernel of the package computes what its plain formula does."""

import importlib
import pkgutil

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import pykaldi_nnet
from pykaldi_nnet.matrix import fusion, lstm, winograd
from pykaldi_nnet.matrix.activations import diff_tanh, softmax
from pykaldi_nnet.matrix.device import to_host
from pykaldi_nnet.matrix.fusion import Kernel, fused
from pykaldi_nnet.matrix.native import machine
from pykaldi_nnet.matrix.native.formulas import NativeFormula
from pykaldi_nnet.nnet3.components import nonlinear
from tests.support.data import randn, relative_error


def all_kernels():
    """Those of modules and classes, and some that are made on demand."""
    names = (
        module.name for module in pkgutil.walk_packages(pykaldi_nnet.__path__, "pykaldi_nnet.")
    )
    wanted = (name for name in names if "__main__" not in name and ".onnx" not in name)
    found = [value for name in wanted for value in vars(importlib.import_module(name)).values()]
    found += [value for kind in found if isinstance(kind, type) for value in vars(kind).values()]
    found += [lstm._forward_kernel(True), lstm._backward_kernel(True, True)]
    found += [nonlinear._with_squares(nonlinear.LogSoftmaxComponent.derivative)]
    found += winograd._transforms(3, True)
    kernels = (value for value in found if isinstance(value, Kernel))
    return {f"{k.formula.__module__}.{k.formula.__qualname__}": k for k in kernels}


KERNELS = all_kernels()


def case(kernel, rows, columns, dtype):
    """Arguments that broadcast in every way, and what the formula gives for them in float64."""
    shapes = [(rows, columns), (rows, columns), (columns,), (rows, 1)]
    arguments = [randn(n, *shapes[n % 4], dtype=dtype) for n in range(kernel.arguments)]
    with np.errstate(all="ignore"):
        wanted = kernel.formula(*np.broadcast_arrays(*(x.astype(float) for x in arguments)))
    return arguments, wanted if isinstance(wanted, tuple) else [wanted]


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_equals_its_formula(device, name):
    arguments, wanted = case(KERNELS[name], 5, 4, "d")
    arguments = [x if x.shape == (5, 4) else np.broadcast_to(x, (5, 4)).copy() for x in arguments]
    with np.errstate(all="ignore"):
        got = KERNELS[name].results(*map(device.put, arguments))
    for result, value in zip(got, wanted, strict=True):
        np.testing.assert_allclose(to_host(result), value, rtol=1e-9)


@pytest.fixture(params=["this processor", "one without AVX-512"])
def processor(request, monkeypatch):
    if request.param != "this processor":
        host = machine.host()
        monkeypatch.setattr(machine, "host", lambda: host._replace(lanes=8))


@pytest.mark.parametrize("name", KERNELS)
def test_the_compiled_loop_equals_the_formula_and_stays_in_bounds(processor, name):
    kernel = KERNELS[name]
    compiled = NativeFormula(kernel.trace)
    for columns in 9, 64, 77:
        arguments, wanted = case(kernel, 6, columns, "f")
        rooms = [np.full(np.add(value.shape, 3), 7, np.float32) for value in wanted]
        results = [room[(slice(1, -2),) * room.ndim] for room in rooms]
        if not compiled.run(arguments, results):
            assert any(term.function is np.power for term in kernel.trace.steps)
            return
        for room, result, value in zip(rooms, results, wanted, strict=True):
            np.testing.assert_allclose(result, value, rtol=1e-4, atol=1e-4)
            result[...] = 7
            assert (room == 7).all()


@pytest.mark.skipif(not fusion.native.available(), reason="nothing is compiled here")
@pytest.mark.parametrize("function", [np.exp, np.tanh, np.log])
def test_elementary_functions_are_accurate_for_any_float(processor, function):
    anything = np.random.default_rng(0).integers(2**32, size=500_000, dtype=np.uint32).view("f")
    special = np.array([0, -0.0, 1, np.inf, -np.inf, np.nan], np.float32)
    x = np.concatenate([anything, 30 * randn(0, 200_000), randn(1, 200_000), special])
    with np.errstate(all="ignore"):
        got, exact = fused(lambda x: function(x))(x), function(x.astype(float))
        finite = np.isfinite(rounded := exact.astype(np.float32))
        assert (abs(got - exact) / np.spacing(abs(rounded)))[finite].max() < 3
    np.testing.assert_array_equal(got[~finite], rounded[~finite])


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("compiled", [False, True])
def test_sums_of_a_large_matrix_that_is_overwritten(monkeypatch, threads, compiled):
    @fused
    def centre(x, scale):
        top = x.max(axis=1, keepdims=True)
        return (x - top) * scale, (x * x).sum(axis=0), top

    monkeypatch.setattr(fusion.native, "available", lambda: compiled)
    x = randn(0, 2111, 333)
    wanted = centre.formula(x.astype(float), 3)
    with threadpool_limits(threads):
        got = centre.results(x, 3, out=[x])
    assert got[0] is x
    assert max(map(relative_error, got, wanted)) < 1e-6


def test_a_nan_reaches_every_result_that_it_should():
    x = randn(0, 300, 300)
    x[7, 299] = np.nan
    assert np.isnan(softmax(x)).all(axis=1).nonzero()[0].tolist() == [7]
    for formula in (lambda a, b: np.maximum(a, b)), (lambda a, b: np.minimum(b, a)):
        assert np.isnan(fused(formula)(x, 0)).sum() == 1


def test_operands_that_the_compiled_loop_cannot_take_are_left_to_numpy():
    x = randn(0, 400, 400)
    for a, b in (x.T, x), (x[:, ::-1], x), (x, x.astype(float)), (x.reshape(4, 4, 25, 400),) * 2:
        assert relative_error(fusion.add(a, b), a + b) < 1e-7
    with pytest.raises(ValueError, match="broadcast"):
        fusion.add(x, x[:, 1:])
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fusion.add(x, x, out=x)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("shape", [(2111, 1001), (3, 700_001), (300_001,), (0, 3)])
def test_large_and_empty_arrays_in_place(threads, shape):
    y, dy = randn(0, *shape), randn(1, *shape)
    wanted = diff_tanh.formula(y, dy)
    with threadpool_limits(threads):
        diff_tanh(y, dy, out=dy)
    np.testing.assert_allclose(dy, wanted, rtol=1e-6, atol=1e-6)


def test_softmax_of_a_large_matrix():
    x = randn(0, 2111, 1001)
    with threadpool_limits(2):
        assert relative_error(softmax(x), np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)) < 1e-6


def test_a_formula_cannot_branch():
    with pytest.raises(TypeError, match="branch"):
        fused(lambda x: x if x > 0 else -x)(randn(0, 2))
